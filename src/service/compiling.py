"""Compiling the graph, with each node set in its lane. Importing this loads LangGraph, so others import it late."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from langchain_core.runnables import Runnable
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import RunControl, get_runtime

from safla.awaiting import in_own_thread
from safla.errors import InputError
from safla.records.state import State
from safla.runtime.channels import GraphInput, GraphState
from safla.runtime.lanes import Node, NodeInLane
from safla.runtime.open_run import OpenRun
from safla.runtime.setup import Setup
from safla.service import hosting
from safla.service.checkpointed import drive_lane
from safla.service.stages import Replacement, replaced

Graph = CompiledStateGraph[GraphState, Any, GraphInput, GraphState]
RunNode = Callable[[NodeInLane, GraphState, Any], Any]
"""Runs a node on the state, with the context that the graph was invoked with."""
# Budgets end a run, each with its reason. LangGraph's default would cut one off after about 1,100 iterations.
RECURSION_LIMIT = 2**31 - 1


def compile_graph(
    checkpointer: BaseCheckpointSaver[Any] | bool | None = None,
    interrupt_before: Sequence[str] = (),
    nodes: Mapping[str, Replacement] | None = None,
    run_node: RunNode = NodeInLane.run,
    *,
    takes_requests: bool = True,
) -> Graph:
    # Late, because importing anything of `safla.graph` builds its public `graph` with this very function.
    from safla.graph.wiring import NODES, wire

    replacements = nodes or {}
    for argument, names in {"interrupt_before": interrupt_before, "nodes": replacements}.items():
        if unknown := [name for name in names if name not in NODES]:
            raise InputError(f"`{argument}`: There is no node {unknown[0]!r}. The nodes are {', '.join(NODES)}.")

    def for_langgraph(name: str, node: Node) -> Any:
        chosen = replaced(name, node, replacements[name]) if name in replacements else node
        return _Stage(NodeInLane(name, chosen, _Host()), run_node)

    builder = wire(for_langgraph, hosting.Options, takes_requests=takes_requests)
    compiled = builder.compile(checkpointer, interrupt_before=list(interrupt_before), name="safla")
    return compiled.with_config(recursion_limit=RECURSION_LIMIT)


@cache
def graph_without_checkpoints() -> Graph:
    return compile_graph(takes_requests=False)


def drive_fenced(opened: OpenRun, lane: int | None = None, control: RunControl | None = None) -> None:
    """For a worker's lane, or with no lane for a sub-agent. Once either has lost its place, it saves no checkpoint."""
    database = opened.setup.ledger.database
    saver: Any = copy.copy(database.saver)
    saver.fence = opened.lease(lane).check
    with database.explained(files=False):
        drive_lane(compile_graph(saver), opened, lane or 0, control)


class _Host:
    def find_run(self, state: State, given: Any, *, starting: bool) -> OpenRun:
        return hosting.find_run(state, given, starting=starting)

    def setup_for_fork(self, setup: Setup, given: Any) -> Setup:
        return hosting.with_overrides(setup, given)

    def drive_child(self, child: OpenRun) -> None:
        drive_fenced(child)


class _Stage(Runnable[GraphState, Any]):
    """Under `ainvoke`, LangGraph would run a plain function in the event loop's small pool."""

    def __init__(self, node: NodeInLane, run_node: RunNode) -> None:
        self.name = node.name
        self._node = node
        self._run_node = run_node
        # Studio shows it as the node's description.
        self.__doc__ = node.node.__doc__

    def invoke(self, input: GraphState, *_: Any, **__: Any) -> Any:
        return self._run_node(self._node, input, get_runtime().context)

    async def ainvoke(self, input: GraphState, *_: Any, **__: Any) -> Any:
        return await in_own_thread(self.invoke, input)
