"""The thread that learns beside a server, whose routes record feedback and do not wait.

It keeps no work of its own. What is due follows from the ledger, so any process can carry on where another stopped.
"""

import contextvars
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime
from itertools import islice

from safla.runtime import learning_budget
from safla.runtime.context import Context
from safla.service.agents import OpenAgent
from safla.service.learner_duels import DuelJobs
from safla.service.learner_jobs import Job, Setbacks
from safla.service.learner_reflection import feedback_jobs, reflection_jobs
from safla.service.sole_charge import sole_charge_of
from safla.storage.backend import Live

BETWEEN_ROUNDS = 1.0
LEAST_BETWEEN_ROUNDS = 0.05
BETWEEN_LOOKS_AT_BUDGET = 300.0
LONGEST_STOP = 10.0
"""These are in seconds."""
FEEDBACK_IN_A_TURN = 200
DEFERRED_SCOPES_PER_ROUND = 4
ROUND = "Learning in the background"


class Learner:
    def __init__(self, agent: OpenAgent) -> None:
        self._agent = agent
        self._woken = threading.Event()
        self._rounds: _Rounds | None = None
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """A frozen policy gets no thread."""
        if self._thread or not self._agent.settings.learning.enabled:
            return
        self._rounds = _Rounds(self._agent, self._woken)
        self._thread = threading.Thread(
            target=contextvars.copy_context().run, args=[self._rounds.keep_going], name="safla-learner", daemon=True
        )
        self._thread.start()

    def wake(self) -> None:
        """There may be something to do. It returns at once."""
        self._woken.set()

    def stop(self) -> None:
        """It waits for the reflection or the duel at hand, but not for ever."""
        if self._rounds and self._thread:
            self._rounds.stop()
            self._thread.join(LONGEST_STOP)
            self._thread = None


class _Rounds:
    def __init__(self, agent: OpenAgent, woken: threading.Event) -> None:
        self._agent = agent
        self._woken = woken
        self._stopped = threading.Event()
        self._setbacks = Setbacks()
        self._duels = DuelJobs(agent)
        self._next_looks: dict[str, float] = {}
        """By scope. One stays here until a look finds nothing to do, so a round that is skipped loses nothing."""
        self._deferred_scopes: dict[str, None] = {}
        """Those that wait for `budget.learning_share`, in FIFO order. Traffic in any scope adds to that budget."""
        self._cursor: int | None = None
        self._versions: int | None = None
        self._spent_day: date | None = None

    def stop(self) -> None:
        self._stopped.set()
        self._woken.set()
        self._duels.stop()

    def keep_going(self) -> None:
        while not self._stopped.is_set() and not self._agent.ledger.database.closed:
            self._woken.clear()
            with self._trying(ROUND), suppress(Live):
                self._round()
            self._stopped.wait(max(LEAST_BETWEEN_ROUNDS, self._setbacks.not_before(ROUND) - time.monotonic()))
            if not self._stopped.is_set():
                self._woken.wait(BETWEEN_ROUNDS)

    def _round(self) -> None:
        self._note_changes()
        now = time.monotonic()
        scopes = [scope for scope, at in list(self._next_looks.items()) if at <= now and self._look_at(scope)]
        if not scopes and not self._feedback_due():
            return
        with sole_charge_of("learning", self._agent.setup):
            self._take_feedback()
            for scope in scopes:
                # Again, since the feedback or another process may have done some of it.
                for job in self._look_at(scope):
                    self._do(job)
                self._take_feedback()

    def _note_changes(self) -> None:
        with self._agent.setup.journal().reading() as branch:
            if branch.cursor == self._cursor:
                return
            last_entries = branch.scopes.last_entries
            if self._cursor is None:
                changed = last_entries.keys() & {self._agent.settings.scope}
            else:
                changed = {scope for scope, entry_id in last_entries.items() if entry_id > self._cursor}
            # Other instructions or another model outdate the trials of every scope.
            if len(branch.versions.history) != self._versions:
                changed.update(branch.trial_scopes.values())
            self._cursor = branch.cursor
            self._versions = len(branch.versions.history)
        for scope in list(islice(self._deferred_scopes, DEFERRED_SCOPES_PER_ROUND)):
            del self._deferred_scopes[scope]
            self._next_looks[scope] = 0.0
        self._next_looks.update(dict.fromkeys(changed, 0.0))

    def _look_at(self, scope: str) -> list[Job]:
        """The jobs that are due now. It notes when to look again."""
        name = f"Looking for work in the scope {scope!r}"
        if not self._stopped.is_set() and self._setbacks.not_before(name) <= time.monotonic():
            with self._trying(name):
                return self._schedule(self._agent.context(scope))
        return []

    def _schedule(self, context: Context) -> list[Job]:
        jobs = [*reflection_jobs(context), *self._duels.due_in(context)]
        with context.reading() as now:
            if learning_budget.is_waiting(context.opened, now):
                self._deferred_scopes[context.scope] = None
        timed = [(job, self._time_of(job, context)) for job in jobs]
        if timed:
            self._next_looks[context.scope] = min(at for _, at in timed)
        else:
            self._next_looks.pop(context.scope, None)
        return [job for job, at in timed if at <= time.monotonic()]

    def _time_of(self, job: Job, context: Context) -> float:
        if job.calls_models and context.opened.day_is_spent():
            self._warn_of_budget()
            return time.monotonic() + BETWEEN_LOOKS_AT_BUDGET
        return max(job.not_before, self._setbacks.not_before(job.name))

    def _warn_of_budget(self) -> None:
        today = datetime.now(UTC).date()
        if self._spent_day != today:
            self._spent_day = today
            logging.getLogger("safla").warning("Today's budget is spent, so reflection and duels wait until 00:00 UTC.")

    def _feedback_due(self) -> list[Job]:
        now = time.monotonic()
        due = (job for job in feedback_jobs(self._agent) if self._setbacks.not_before(job.name) <= now)
        return list(islice(due, FEEDBACK_IN_A_TURN))

    def _take_feedback(self) -> None:
        jobs = self._feedback_due()
        for job in jobs:
            self._do(job)
        if len(jobs) == FEEDBACK_IN_A_TURN:
            self._woken.set()

    def _do(self, job: Job) -> None:
        if not self._stopped.is_set():
            with self._trying(job.name):
                job.work()

    @contextmanager
    def _trying(self, name: str) -> Iterator[None]:
        """No failure gets past it."""
        try:
            yield
        except Exception as error:
            # Once it is told to stop, the database may be closed under it.
            if not self._stopped.is_set():
                self._setbacks.note_failure(name, error)
        else:
            self._setbacks.note_success(name)
