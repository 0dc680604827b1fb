"""A run that this process has open: what all its lanes and nodes share."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from safla.awaiting import CANCELLED
from safla.config import Budget
from safla.environments.protocol import Environment
from safla.errors import Halted
from safla.projections.journal import Journal
from safla.projections.tasks import TasksAtHand
from safla.projections.view import View
from safla.records.runs import Run
from safla.runtime.lease import HeldLanes, Lease
from safla.runtime.observers import AlertLog, Observer, Webhook
from safla.runtime.reader import Reader
from safla.runtime.receipts import Receipt
from safla.runtime.setup import Setup
from safla.safety import daily_budget

FIRST_PAUSE = 0.01
LONGEST_PAUSE = 0.25
"""Seconds between two looks at the calls in flight, which may be another process's."""


@dataclass(frozen=True)
class OpenRun:
    setup: Setup
    run: Run
    journal: Journal
    environment: Environment
    budget: Budget = field(default_factory=Budget)
    extra_observers: tuple[Observer, ...] = ()
    halt: threading.Event = field(default_factory=threading.Event)
    """Set when the run is told to stop."""
    held: HeldLanes = field(default_factory=HeldLanes)
    forks: dict[str, OpenRun] = field(default_factory=dict)
    """The forks that LangGraph made of it, by their ids."""
    lead: Lease | None = None
    """For a sub-agent: the lease of the node that waits for it."""
    drive_child: Callable[[OpenRun], None] | None = None
    """Takes a sub-agent's run through the graph."""
    tasks_at_hand: TasksAtHand = field(default_factory=TasksAtHand)
    reader: Reader | None = None
    """For a streamed question: the caller who reads the answer as it is written."""
    caller_left: threading.Event | None = None
    """For a question: set when its stream is dropped, or the task that awaits it is cancelled."""
    watch_only: bool = False
    """For a question: the best model answers, and is shown nothing that was learned."""
    receipt: Receipt | None = None
    """For a question that may be sent again."""
    is_background: bool = False
    """For a `learn` run: the server's learner started it."""

    @property
    def is_unrequested(self) -> bool:
        """Whether its learning counts against `budget.learning_share`."""
        return self.is_background or self.run.kind == "serve"

    @property
    def observers(self) -> tuple[Observer, ...]:
        return (AlertLog(), Webhook(self.run.agent, self.setup.settings.monitor), *self.extra_observers)

    @property
    def daily_cap(self) -> float | None:
        """It is the agent's, so it also binds a question, whose run has no budget."""
        return self.setup.settings.budget.daily_cost_usd

    def day_is_spent(self) -> bool:
        if self.daily_cap is None:
            return False
        with self.setup.journal().reading() as main:
            return daily_budget.is_spent(self.daily_cap, main.days.today)

    def for_caller(self, reader: Reader | None) -> OpenRun:
        """The same run, which stops when nobody waits for its answer any more."""
        left = reader.dropped if reader else CANCELLED.get()
        return replace(self, reader=reader, halt=left, caller_left=left) if left else self

    def check_still_wanted(self) -> None:
        if self.caller_left and self.caller_left.is_set():
            raise Halted("The caller left before the answer was finished, so there is none.")

    def lease(self, lane: int | None) -> Lease:
        return Lease(self.journal, self.run.id, lane, self.held, self.lead)

    @contextmanager
    def reading(self, scope: str | None = None) -> Iterator[View]:
        """The projections, up to date and still until the block ends. By default the scope is that of the settings."""
        with self.journal.reading() as branch:
            yield View(branch, self.run, self.setup.settings.scope if scope is None else scope)

    @contextmanager
    def writing(self, scope: str | None = None) -> Iterator[View]:
        """Like `reading`, but no other process writes meanwhile, and all that is recorded lands or none of it."""
        scope = self.setup.settings.scope if scope is None else scope
        with self.journal.writing(scope) as branch:
            yield View(branch, self.run, scope)

    @contextmanager
    def writing_when(self, has_room: Callable[[View], bool], scope: str | None = None) -> Iterator[View]:
        """Like `writing`, as soon as calls in flight have left room in a budget. Until then it holds no lock."""
        while True:
            with self.writing(scope) as now:
                if has_room(now):
                    yield now
                    return
            self._wait_until(has_room)

    def sleep(self, seconds: float) -> None:
        """Raises `Halted` if the run is told to stop."""
        if self.halt.wait(seconds):
            raise Halted("The run was interrupted.")

    def _wait_until(self, has_room: Callable[[View], bool]) -> None:
        pause = FIRST_PAUSE
        while True:
            self.sleep(pause)
            with self.reading() as now:
                if has_room(now):
                    return
            pause = min(2 * pause, LONGEST_PAUSE)
