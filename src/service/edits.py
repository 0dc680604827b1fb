"""An answer that a person edited in the state's `view`. The run forks, and decides that iteration again with it."""

from dataclasses import replace
from typing import Any, cast

from langgraph.types import Command

from safla import limits
from safla.errors import InputError
from safla.models.replies import Proposal
from safla.nodes import select_action
from safla.records.state import EpisodeState, State
from safla.records.words import ERASED
from safla.runtime import lanes, showing
from safla.runtime.channels import GraphState
from safla.runtime.context import Context
from safla.runtime.lanes import NodeInLane
from safla.runtime.open_run import OpenRun
from safla.service import forks, hosted_passes, hosting

DECIDING_NODE = "select_action"
BEFORE_A_PLAIN_EDGE = ("audit", "duel", "update_policy")
"""LangGraph follows such an edge whatever the node says, so these leave the way back to the next node."""
RATIONALE = "A person edited the answer."


def send_back(name: str) -> Command[Any] | GraphState:
    """What any other node does in place of its work."""
    return {} if name in BEFORE_A_PLAIN_EDGE else Command(goto=DECIDING_NODE, update={"rerouted": True})


def decide_again(node: NodeInLane, state: GraphState, given: Any) -> GraphState:
    """A replacement for the node has no say, since a person has decided. The gate comes next, as ever."""
    is_single = bool(state.get("single"))
    parent = hosted_passes.find_run(state, given) if is_single else hosting.find_run(state, given, starting=False)
    proposal = Proposal(_action_in(state, parent), RATIONALE)
    point = state["step"]["observation"]
    fork = hosted_passes.fork(parent, point) if is_single else lanes.fork(parent, node.host, given, point)

    def take_edit(state: State, context: Context) -> State:
        return select_action.select_action(state, context, proposal)

    node = replace(node, node=take_edit)
    rewound = _before_decision(state) | {"run_id": fork.run.id, "watermark": point}
    update = hosted_passes.carry_on(node, state | rewound, fork) if is_single else node.run(state | rewound, given)
    return cast(GraphState, {**rewound, **update})


def _action_in(state: GraphState, opened: OpenRun) -> Any:
    answer = state["view"]["answer"]
    if "observation" not in state.get("step", {}):
        raise InputError("This checkpoint has no answer to edit. Choose one from `perceive` on, or give `feedback`.")
    hosted_passes.check_not_forgotten(opened, state)
    if answer == ERASED:
        raise InputError(
            "The edited answer was not saved, since redaction would change it. "
            "Give it with the run itself, as the `update` of a `Command`."
        )
    if isinstance(answer, str) and showing.CUT in answer:
        raise InputError(f"The edited answer still has the `{showing.CUT.strip()}` of a shortened one. Give all of it.")
    limits.check(answer, "The edited answer")
    return forks.as_proposed(answer, Context(opened, state).form())


def _before_decision(state: State) -> GraphState:
    step = state["step"]
    episode = cast(EpisodeState, dict(state["episode"]))
    if episode.get("choice") == step.get("decision"):
        episode.pop("choice", None)
    return {
        "episode": episode,
        "step": {"claim": step["claim"], "iteration": step["iteration"], "observation": step["observation"]},
        "done": False,
        "exhausted": False,
        "stop_reason": None,
    }
