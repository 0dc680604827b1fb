"""The graph for others to invoke. Importing this loads LangGraph, so others import it late."""

from collections.abc import Mapping, Sequence
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from safla.records.work_view import is_edited
from safla.runtime.channels import GraphState
from safla.runtime.lanes import FIRST_NODE, NodeInLane
from safla.service import edits, graph_inputs, hosted_passes
from safla.service.compiling import Graph, compile_graph
from safla.service.stages import Replacement, Stage
from safla.signatures import checked

__all__ = ["Stage", "build_graph"]


@checked
def build_graph(
    checkpointer: BaseCheckpointSaver[Any] | bool | None = None,
    *,
    interrupt_before: Sequence[str] = (),
    nodes: Mapping[str, Replacement] | None = None,
) -> Graph:
    """Compile SAFLA's graph, to invoke it yourself or to put nodes of your own in it.

    Args:
        checkpointer: Any LangGraph checkpointer. Without one, a run cannot pause.
        interrupt_before: The names of the nodes to pause before.
        nodes: Replacements by name. Each is a function of the state and a `Stage`.

    Example:
        >>> from safla import Agent
        >>> from safla.graph import build_graph
        >>> from safla.testing import word_embeddings
        >>> agent = Agent(environment={"kind": "counter"}, embeddings=word_embeddings)
        >>> build_graph().invoke({}, context=agent)["stop_reason"]
        'finished'
    """
    return compile_graph(checkpointer, interrupt_before, nodes, _run_node)


def _run_node(node: NodeInLane, state: GraphState, given: Any) -> Any:
    return _begin(node, state, given) if node.name == FIRST_NODE else _carry_on(node, state, given)


def _begin(node: NodeInLane, state: GraphState, given: Any) -> Any:
    graph_inputs.check(state)
    if purpose := graph_inputs.purpose_of(state):
        return hosted_passes.begin(node, state, given, purpose)
    cleared = hosted_passes.cleared_for_loop(state, given)
    return {**cleared, **node.run(state | cleared, given)}


def _carry_on(node: NodeInLane, state: GraphState, given: Any) -> Any:
    if is_edited(state):
        is_deciding = node.name == edits.DECIDING_NODE
        return edits.decide_again(node, state, given) if is_deciding else edits.send_back(node.name)
    if state.get("single"):
        return hosted_passes.carry_on(node, state, hosted_passes.find_run(state, given))
    return node.run(state, given)
