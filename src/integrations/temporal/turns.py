"""A worker's turn at a lane: take its lease, drive the graph for a while, and hand the lane back."""

import logging
import threading
import time
from contextlib import closing
from dataclasses import dataclass, replace

from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl

from safla.environments.protocol import Environment
from safla.environments.single import Idle
from safla.errors import Fenced, Halted, InputError, StorageError
from safla.integrations.temporal.kept_runs import KeptRuns
from safla.integrations.temporal.modules import Modules
from safla.integrations.temporal.workflow import Turn
from safla.models.protocol import Unavailable
from safla.records.entry import Place
from safla.records.runs import LeaseEntry, WithdrawalEntry
from safla.runtime import environments
from safla.runtime.context import Context
from safla.runtime.lanes import record_failure
from safla.runtime.lease import HeldLanes
from safla.runtime.observers import Observer
from safla.runtime.open_run import OpenRun
from safla.safety.budgets import BudgetSpent
from safla.service.compiling import drive_fenced
from safla.storage.checkpoints import thread_id
from safla.storage.ledger import Ledger

SECONDS = 20
"""A turn ends with the first episode that ends after this long. Then other runs, and new workers, get their share."""
OUTAGE_ATTEMPTS = 6


class Turns:
    """Takes the turns that one worker is given."""

    def __init__(self, ledger: Ledger) -> None:
        self._database = ledger.database
        self._runs = KeptRuns(ledger)
        self._modules = Modules()

    def take(self, turn: Turn, attempt: int, control: RunControl, halt: threading.Event) -> bool:
        """Returns whether the lane needs another turn. What it raises, Temporal may retry."""
        deadline = time.monotonic() + SECONDS
        with self._database.holding(turn.run_id, shared=True):
            kept = self._runs.get(turn.run_id)
            opened = replace(
                kept,
                extra_observers=(_TurnEnder(kept, control, deadline),),
                halt=halt,
                held=HeldLanes(taken_by_worker=True),
                forks={},
            )
            if not _take_lease(opened, turn, attempt):
                return False
            try:
                self._modules.check(opened.setup)
            except InputError:
                withdraw(opened)
                raise
            return _drive(opened, turn.lane, attempt, control)


@dataclass(frozen=True)
class _TurnEnder(Observer):
    """Ends the turn once the run is withdrawn, or at the end of an episode once the time is up."""

    opened: OpenRun
    control: RunControl
    deadline: float

    def iteration_ended(self, *, episode_done: bool) -> None:
        with self.opened.reading() as now:
            is_withdrawn = not now.progress.lanes.dispatched
        if is_withdrawn or (episode_done and time.monotonic() > self.deadline):
            self.control.request_drain()


def withdraw(opened: OpenRun) -> None:
    """Take the run back from the workers. Those that are at it finish their iteration."""
    opened.journal.append(WithdrawalEntry(reason="interrupted"), Place(run_id=opened.run.id))


def _take_lease(opened: OpenRun, turn: Turn, attempt: int) -> bool:
    """False where the run is no longer with the workers."""
    order = [turn.dispatch, turn.number, attempt]
    with opened.writing() as now:
        lane = now.progress.lanes[turn.lane]
        if not 0 < now.progress.lanes.dispatched <= turn.dispatch:
            return False
        if order <= list(lane.turn):
            raise Fenced(f"Lane {turn.lane} of run {turn.run_id} has gone to another worker.")
        thread = lane.threads.get(turn.run_id) or thread_id(turn.run_id, turn.lane)
        lease = LeaseEntry(locked=False, thread=thread, given=lane.given, turn=order)
        opened.held.leases[turn.lane] = opened.journal.append(lease, Place(run_id=turn.run_id, lane=turn.lane)).id
        return True


def _drive(opened: OpenRun, lane: int, attempt: int, control: RunControl) -> bool:
    """Returns whether the lane was only paused."""
    try:
        with closing(_environment(opened)) as environment:
            drive_fenced(replace(opened, environment=environment), lane, control)
    except GraphDrained, Halted:
        return True
    except BudgetSpent:
        pass
    except Exception as error:
        if _may_pass(error, attempt):
            raise
        _fail(opened, lane, error)
    return False


def _environment(opened: OpenRun) -> Environment:
    if opened.run.kind == "learn":
        return Idle()
    return environments.from_settings(opened.setup, opened.run, on_worker=True)


def _may_pass(error: Exception, attempt: int) -> bool:
    """The database is waited for without end, and a model for a few attempts."""
    return isinstance(error, StorageError) or (isinstance(error, Unavailable) and attempt < OUTAGE_ATTEMPTS)


def _fail(opened: OpenRun, lane: int, error: Exception) -> None:
    """As in one process, a lane that fails stops the others."""
    logging.getLogger("safla").warning("Run %s failed: %s: %s", opened.run.id, type(error).__name__, error)
    with opened.writing() as now:
        opened.lease(lane).check()
        # A node records its own failure, but the environment may have failed to build.
        stop = now.progress.lanes[lane].stop
        if stop is None or stop.withdrawn:
            record_failure(Context(opened, {"lane": lane}), error)
        withdraw(opened)
