"""Taking one lane through the graph, from wherever its checkpoints stand."""

from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import RunControl
from langgraph.types import StateSnapshot

from safla.records.state import State
from safla.records.work_view import is_edited
from safla.runtime.open_run import OpenRun
from safla.runtime.restoring import restored_state
from safla.runtime.step_entries import needs_erased_text
from safla.runtime.tracing import apart_from_host
from safla.storage.checkpoints import thread_id


@apart_from_host()
def drive_lane(graph: Any, opened: OpenRun, lane: int, control: RunControl | None = None) -> None:
    config, snapshot = _position(graph, opened, lane)
    if snapshot is None and (state := restored_state(opened, lane)):
        # The thread may have taken a question or feedback since.
        config = graph.update_state(config, state | {"single": {}, "recorded": None}, as_node="monitor")
    # `next` is empty for a node that finished just before a crash; `tasks` is not.
    is_paused = snapshot and snapshot.tasks and not needs_erased_text(opened.journal, cast(State, snapshot.values))
    new_input = None if is_paused else {"run_id": opened.run.id, "lane": lane}
    # One thread saves a lane's checkpoints. More would only take turns at the database.
    config = config | {"metadata": {"safla_run": opened.run.id, "graph_id": "safla"}, "max_concurrency": 1}
    # With any other durability, a crash would run many nodes again.
    # `invoke` would read the whole state after each node, for a result that is in the ledger.
    for _ in graph.stream(new_input, config, context=opened, control=control, durability="sync", stream_mode=[]):
        pass


def _position(graph: Any, opened: OpenRun, lane: int) -> tuple[RunnableConfig, StateSnapshot | None]:
    """The lane's thread and its checkpoint there. A fork that LangGraph made may have become the thread's head."""
    run_id = opened.run.id
    with opened.reading() as now:
        thread = now.progress.lanes[lane].threads.get(run_id) or thread_id(run_id, lane)
        tick = now.progress.lanes[lane].tick
    config: RunnableConfig = {"configurable": {"thread_id": thread}}

    def is_current(snapshot: StateSnapshot) -> bool:
        state = snapshot.values
        # An edited answer is a fork's, and a question on the same thread is no part of the run.
        if is_edited(state) or state.get("single"):
            return False
        return bool(state.get("run_id") == run_id and state.get("tick", 0) >= tick)

    head = graph.get_state(config)
    if is_current(head):
        return config, head
    earlier = next(filter(is_current, graph.get_state_history(config)), None) if head.values else None
    return (earlier.config, earlier) if earlier else (config, None)
