"""The background learner's duels. They need a `learn` run, which is started only where one is due."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from safla.environments.single import Idle
from safla.errors import Halted, SaflaError
from safla.learning.amendments import Amendment
from safla.projections.candidates import Contender
from safla.projections.view import View
from safla.records.runs import Run
from safla.runtime import adoption, duelling, opening
from safla.runtime.context import Context
from safla.runtime.observers import Observer
from safla.runtime.open_run import OpenRun
from safla.service import passes, results, runs
from safla.service.agents import OpenAgent
from safla.service.driving import Driver
from safla.service.learner_jobs import Job, as_learning

SHORTEST_GAP = 2.0
LONGEST_GAP = 900.0
"""Seconds between two runs of a scope. While tasks only trickle in, each gap is twice the last."""
RUNNING_LOW = 10
"""With fewer open duels than this, whoever has just settled one gets more at once."""
STINT = 30.0
"""Seconds after which a run pauses, so that feedback and other scopes get their turn."""


@dataclass
class _Pace:
    """Of one scope that has trials."""

    trials: frozenset[tuple[str, int]] = frozenset()
    labels: int = 0
    """These two are as the last run left them."""
    ran_at: float = 0.0
    gap: float = 0.0
    unfinished: Run | None = None
    """It is carried on, so that an outage does not pile up runs."""
    settled_at: float = 0.0
    settled_up_to: int = 0
    restarted: set[tuple[str, str | None]] = field(default_factory=set)
    """Each candidate, with a basis that its trial was begun afresh on."""

    def next_run(self, contenders: list[Contender]) -> float:
        if self.unfinished:
            return 0.0
        is_urgent = self._has_new_trial(contenders) or self._reviewer_wants_more(contenders)
        return self.ran_at + (SHORTEST_GAP if is_urgent else self.gap)

    def note_run(self, contenders: list[Contender]) -> None:
        self.gap = SHORTEST_GAP if self._has_new_trial(contenders) else min(2 * self.gap, LONGEST_GAP)
        self.ran_at = time.monotonic()
        self.trials = _trials(contenders)
        self.labels = _labels(contenders)

    def _has_new_trial(self, contenders: list[Contender]) -> bool:
        return not _trials(contenders) <= self.trials

    def _reviewer_wants_more(self, contenders: list[Contender]) -> bool:
        still_open = sum(len(contender.trial.duels.open) for contender in contenders)
        return still_open < RUNNING_LOW and _labels(contenders) != self.labels


class _EndWhenHalted(Observer):
    """The `duel` node breaks off when the run is halted, but the lane would come back to it."""

    def __init__(self, halt: threading.Event) -> None:
        self._halt = halt

    def iteration_ended(self, *, episode_done: bool) -> None:
        if self._halt.is_set():
            raise Halted("The run was interrupted.")


class DuelJobs:
    def __init__(self, agent: OpenAgent) -> None:
        self._agent = agent
        self._paces: dict[str, _Pace] = {}
        self._running: OpenRun | None = None
        self._is_stopped = False

    def stop(self) -> None:
        """Any thread may call it. The run at hand ends after its present duel."""
        self._is_stopped = True
        if running := self._running:
            running.halt.set()

    def due_in(self, context: Context) -> list[Job]:
        learning = as_learning(context)
        with learning.reading() as now:
            if not now.policy.candidates.traffic.pools:
                self._paces.pop(context.scope, None)
                return []
            pace = self._paces.setdefault(context.scope, _Pace())
            return [*_restarts(context, now, pace), *_settlings(context, now, pace), *self._runs(learning, now, pace)]

    def _runs(self, context: Context, now: View, pace: _Pace) -> Iterator[Job]:
        if duelling.next_contender(context, now) is None:
            return
        contenders = now.policy.candidates.contenders()
        names = ", ".join(contender.candidate.id for contender in contenders)
        work = partial(self._run, context, pace)
        yield Job(f"Answering duels for {names}", work, calls_models=True, not_before=pace.next_run(contenders))

    def _run(self, context: Context, pace: _Pace) -> None:
        with context.reading() as now:
            if duelling.next_contender(context, now) is None:
                # A reflection has used the learning budget since this job was scheduled.
                return
        duels_before = _duel_counts(context)
        opened = replace(self._open(context.scope, pace.unfinished), is_background=True)
        pace.unfinished = opened.run
        self._drive(opened)
        result = results.of_open_run(opened, live=False)
        if result.stop_reason != "interrupted":
            pace.unfinished = None
        with context.reading() as now:
            pace.note_run(now.policy.candidates.contenders())
        if _duel_counts(context) == duels_before:
            raise SaflaError(f"Run {opened.run.id} got no duel answered. {result.message or ''}".strip())

    def _open(self, scope: str, unfinished: Run | None) -> OpenRun:
        setup = runs.learning_setup(self._agent, scope, runs.RunOptions())
        if unfinished:
            return opening.open_run(adoption.in_force(setup), unfinished, Idle())
        return opening.start_run(setup, Idle(), "learn", self._agent.seed)

    def _drive(self, opened: OpenRun) -> None:
        """With no reflection first, which would stop at a piece of feedback that cannot be taken."""
        stint = threading.Timer(STINT, opened.halt.set)
        stint.daemon = True
        stint.start()
        self._running = opened
        try:
            if self._is_stopped:
                opened.halt.set()
            with self._agent.ledger.database.holding(opened.run.id):
                Driver().drive(replace(opened, extra_observers=(_EndWhenHalted(opened.halt),)), 1)
        finally:
            self._running = None
            stint.cancel()


def _restarts(context: Context, now: View, pace: _Pace) -> Iterator[Job]:
    """Once for each basis, or two processes with different settings would undo each other's trials for ever."""
    basis = context.models.basis
    candidates = [contender.candidate for contender in now.policy.candidates.contenders()]
    outdated = {(one.id, basis) for one in candidates if isinstance(one, Amendment) and one.basis != basis}

    def restart() -> None:
        duelling.restart_outdated_trials(context)
        pace.restarted |= outdated

    if not outdated <= pace.restarted:
        yield Job(f"Starting the trials of the scope {context.scope!r} afresh", restart)


def _settlings(context: Context, now: View, pace: _Pace) -> Iterator[Job]:
    """A right answer that has come may settle an open duel, and a process may have died before it gave a verdict."""
    last_entry = now.branch.scopes.last_entries[context.scope]
    trials = [now.policy.candidates.find(name).trial for name in now.policy.candidates.traffic.pools]

    def settle() -> None:
        passes.settle_duels(context.opened, context.scope)
        pace.settled_at = time.monotonic()
        pace.settled_up_to = last_entry

    if last_entry > pace.settled_up_to and any(trial and (trial.duels.open or trial.verdict) for trial in trials):
        name = f"Settling the duels of the scope {context.scope!r}"
        yield Job(name, settle, not_before=pace.settled_at + SHORTEST_GAP)


def _trials(contenders: list[Contender]) -> frozenset[tuple[str, int]]:
    return frozenset((contender.candidate.id, contender.candidate.revision) for contender in contenders)


def _labels(contenders: list[Contender]) -> int:
    return sum(contender.trial.duels.labels for contender in contenders)


def _duel_counts(context: Context) -> dict[str, int]:
    """A duel in which neither side gave an answer is not counted."""
    with context.reading() as now:
        return {one.candidate.id: one.trial.duels.count for one in now.policy.candidates.contenders()}
