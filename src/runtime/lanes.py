"""What surrounds every node: finding its run, holding its lane, noticing a fork, and naming a failure."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol, cast

from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp

from safla.errors import EnvironmentFailed, Halted, InputError, ModelError, SaflaError, StorageError, described
from safla.records.entry import Place
from safla.records.runs import LaneInput, LeaseEntry, StopEntry
from safla.records.state import State
from safla.runtime import former_replays, showing
from safla.runtime.context import Context
from safla.runtime.open_run import OpenRun
from safla.runtime.opening import open_run
from safla.runtime.restoring import restored_state
from safla.runtime.running_step import running
from safla.runtime.setup import Setup
from safla.safety.budgets import BudgetSpent
from safla.storage import checkpoints

Node = Callable[[State, Context], State]
FIRST_NODE = "goals"
LAST_NODE = "monitor"
THIN_EVERY = 200
"""Nodes, which is about 30 iterations."""
STOP_REASONS: dict[type[Exception], str] = {
    Halted: "interrupted",
    ModelError: "model_error",
    StorageError: "storage_error",
    InputError: "input_error",
    EnvironmentFailed: "environment_error",
    SaflaError: "environment_error",
}


class Host(Protocol):
    """What a lane needs from the layers above. `given` is the context that the graph was invoked with."""

    def find_run(self, state: State, given: Any, *, starting: bool) -> OpenRun:
        """For a graph that was invoked directly or by the LangGraph server, with no open run as its context."""

    def setup_for_fork(self, setup: Setup, given: Any) -> Setup:
        """With the model and the budget that the request names."""

    def drive_child(self, child: OpenRun) -> None:
        """Take a sub-agent's run through the graph."""


@dataclass(frozen=True)
class NodeInLane:
    name: str
    node: Node
    host: Host

    def run(self, state: State, given: Any) -> State:
        """Run the node, and return only what changed, since each key is a row in the checkpoints."""
        opened, fresh = self._find_run(state, given)
        if former_replays.is_in_one(state | fresh):
            if instead := former_replays.in_place_of(self.name):
                return {**instead, "node": self.name, "tick": state.get("tick", 0) + 1}
            fresh |= former_replays.left_behind()
        state = state | fresh
        lane = state.get("lane", 0)
        tick = state.get("tick", 0)
        resumed = lane is not None and opened.held.next_ticks.get(lane) != tick
        if lane is not None and resumed and not opened.held.taken_by_worker:
            opened = self._take_lane(opened, state, lane, given)
        if opened.environment.tool_specs:
            opened = replace(opened, drive_child=self.host.drive_child)

        place: State = {"run_id": opened.run.id, "lane": lane}
        context = Context(opened, {**state, **place, "tick": tick, "resumed": resumed})
        update = _call(self.node, context) if lane is None else self._call_in_lane(context, lane, tick)
        # Nobody can see the state of a pass that `Agent.ask` or `Agent.feedback` makes.
        if lane is not None or state.get("single"):
            update = update | showing.after_node(self.name, context.at(update))
        update = {**update, **place, "watermark": opened.journal.cursor}
        changed = {key: value for key, value in update.items() if state.get(key, ...) != value}
        return {**fresh, **cast(State, changed), "node": self.name, "tick": tick + 1}

    def _find_run(self, state: State, given: Any) -> tuple[OpenRun, State]:
        """The run, and what new input from outside resets in the thread's state."""
        starting = self.name == FIRST_NODE
        is_ours = isinstance(given, OpenRun)
        opened = given if is_ours else self.host.find_run(state, given, starting=starting)
        opened = opened.forks.get(state.get("run_id", ""), opened)
        if starting and not is_ours:
            return opened, _state_for_new_input(opened, state)
        return opened, {}

    def _take_lane(self, opened: OpenRun, state: State, lane: int, given: Any) -> OpenRun:
        """Lease the lane, which fences off its last holder. If the lane has gone past this state, fork first."""
        with opened.writing() as now:
            if opened.lead:
                opened.lead.check()
            # After a crash only one node runs again, so the ledger holds nothing from a later tick.
            if now.progress.lanes[lane].tick > state.get("tick", 0):
                opened = fork(opened, self.host, given, state.get("watermark", 0))
            named = LaneInput(state.get("scope") or None, state.get("strategy") or None)
            lease = LeaseEntry(locked=isinstance(given, OpenRun), thread=_thread(), given=named)
            opened.held.leases[lane] = opened.journal.append(lease, Place(run_id=opened.run.id, lane=lane)).id
        return opened

    def _call_in_lane(self, context: Context, lane: int, tick: int) -> State:
        next_ticks = context.opened.held.next_ticks
        # Unless the node returns and the lane goes on, whatever runs next in this lane must take it anew.
        next_ticks.pop(lane, None)
        try:
            update = _call(self.node, context)
            is_last = self.name == LAST_NODE and bool(update.get("stop_reason"))
            if is_last or tick % THIN_EVERY == THIN_EVERY - 1:
                _thin_checkpoints(context)
        except GraphBubbleUp:
            raise
        except Exception as error:
            record_failure(context, error)
            raise
        if not is_last:
            next_ticks[lane] = tick + 1
        return update


def stop_for(error: Exception) -> StopEntry:
    reason = next((reason for kind, reason in STOP_REASONS.items() if isinstance(error, kind)), "error")
    if isinstance(error, BudgetSpent):
        reason = error.reason
    return StopEntry(reason=reason, message=described(error))


def record_failure(context: Context, error: Exception) -> None:
    # Where the ledger itself is what failed, the first error is the one to report.
    with suppress(Exception):
        context.recorder.append(stop_for(error))


def fork(parent: OpenRun, host: Host, given: Any, point: int) -> OpenRun:
    """It shares the parent's entries up to `point`."""
    setup = host.setup_for_fork(parent.setup, given)
    with parent.writing() as now:
        run = setup.ledger.add_run(parent.run.agent, "run", parent.run.seed, parent=parent.run, forked_at=point)
        opened = open_run(setup, run, parent.environment, now.progress.lanes_started)
    parent.forks[run.id] = replace(opened, forks=parent.forks, halt=parent.halt)
    return parent.forks[run.id]


def _call(node: Node, context: Context) -> State:
    if context.opened.lead:
        # A sub-agent stops when its lead is told to.
        context.opened.sleep(0)
    with running(context):
        return node(context.state, context)


def _state_for_new_input(opened: OpenRun, state: State) -> State:
    """Nothing changes where the thread's state is already that of the run that the input names."""
    with opened.reading() as now:
        thread = now.progress.lanes[0].threads.get(opened.run.id)
    if state.get("tick") and state.get("run_id") == opened.run.id and thread == _thread():
        return {}
    clean: State = {"episode": {}, "step": {}, "done": True, "carry": None, "exhausted": False}
    return clean | (restored_state(opened, 0) or {})


def _thin_checkpoints(context: Context) -> None:
    run = context.opened.run
    thread = _thread()
    with context.reading() as now:
        is_long = now.progress.spending.claimed_iterations >= checkpoints.KEEP
    # A short run has nothing to lose, and finding that out from the checkpoints would read all of them.
    if thread and (is_long or run.kind == "learn"):
        checkpoints.thin(context.journal.ledger, run, thread)


def _thread() -> str | None:
    thread = get_config().get("configurable", {}).get("thread_id")
    return str(thread) if thread else None
