"""The one graph that every use of SAFLA goes through."""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, get_args, get_type_hints

from langchain_core.runnables import Runnable
from langgraph.graph import END, START, StateGraph

from safla.graph import edges
from safla.graph.state import GraphInput, GraphState, Input, State
from safla.nodes import (
    approve,
    audit,
    duel,
    execute,
    gate,
    goals,
    monitor,
    perceive,
    reflect,
    select_action,
    update_policy,
)
from safla.records.work_view import is_edited
from safla.runtime.lanes import Node

Builder = StateGraph[GraphState, Any, GraphInput, GraphState]

NODES: dict[str, Node] = {
    "goals": goals.goals,
    "perceive": perceive.perceive,
    "select_action": select_action.select_action,
    "gate": gate.gate,
    "approve": approve.approve,
    "execute": execute.execute,
    "audit": audit.audit,
    "duel": duel.duel,
    "reflect": reflect.reflect,
    "update_policy": update_wrapper(
        partial(update_policy.update_policy, verdict_on=edges.verdict_on), update_policy.update_policy
    ),
    "monitor": monitor.monitor,
}


def wire(for_langgraph: Callable[[str, Node], Any], context_schema: type, *, takes_requests: bool) -> Builder:
    """`for_langgraph` turns a node into something that LangGraph can call.

    Each key of the state costs time at every node, so those of a caller's request are there only where one can come.
    """
    state: Any = GraphState if takes_requests else State
    given: Any = GraphInput if takes_requests else Input
    builder: Builder = StateGraph(state, context_schema=context_schema, input_schema=given)
    for name, node in NODES.items():
        builder.add_node(name, for_langgraph(name, node), input_schema=state)

    builder.add_edge(START, "goals")
    _branch(builder, "goals", edges.after_goals)
    _branch(builder, "perceive", edges.after_perceive)
    builder.add_edge("select_action", "gate")
    _branch(builder, "gate", edges.safety_gating)
    _branch(builder, "approve", edges.after_approve)
    _branch(builder, "execute", edges.after_execute)
    builder.add_edge("audit", "reflect")
    builder.add_edge("duel", "reflect")
    _branch(builder, "reflect", edges.patch_acceptance)
    builder.add_edge("update_policy", "monitor")
    _branch(builder, "monitor", edges.termination)
    return builder


def _branch(builder: Builder, source: str, choose: Callable[[State], str]) -> None:
    """The edge's return type lists where it can lead."""
    destinations = get_args(get_type_hints(choose)["return"])
    builder.add_conditional_edges(source, _Edge(choose), list(destinations))


class _Edge(Runnable[GraphState, str | list[str]]):
    """LangGraph would trace a plain function as a run of its own, which takes as long as most nodes."""

    def __init__(self, choose: Callable[[State], str]) -> None:
        self.name = choose.__name__
        self._choose = choose

    def invoke(self, input: GraphState, *_: Any, **__: Any) -> str | list[str]:
        """An edited answer goes back to `select_action`, even from the end of a run. See `service/edits.py`."""
        if input.get("rerouted"):
            return []
        chosen = self._choose(input)
        return "perceive" if chosen == END and is_edited(input) else chosen

    async def ainvoke(self, input: GraphState, *_: Any, **__: Any) -> str | list[str]:
        """It is too quick to need a thread."""
        return self.invoke(input)
