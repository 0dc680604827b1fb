"""The conditional edges: pure functions of the state. The first three are the algorithm's own."""

from typing import Literal

from safla.graph.state import Change, State, Verdict


def safety_gating(state: State) -> Literal["execute", "approve", "audit"]:
    """An action runs only if the gate allows it. A denied one goes straight to its audit."""
    if state["verdict"] == "allow":
        return "execute"
    return "approve" if state["verdict"] == "ask" else "audit"


def patch_acceptance(state: State) -> Literal["update_policy", "monitor"]:
    """The policy is patched when any candidate gets a verdict."""
    return "update_policy" if any(verdict_on(change) for change in state["changes"]) else "monitor"


def verdict_on(change: Change) -> Verdict | None:
    """A candidate is accepted if reward improved or drift > ε. The rules in `policy/acceptance/` measure both."""
    evidence = change.get("evidence")
    if evidence is None:
        # It is being retired or sent back on trial, which needs no acceptance.
        return change
    if evidence["reward_improved"] or evidence["drift"] > evidence["epsilon"]:
        return change
    return change.get("otherwise")


def termination(state: State) -> Literal["perceive", "__end__"]:
    """The loop goes round until `monitor` gives a reason to stop."""
    return "__end__" if state["stop_reason"] else "perceive"


def after_goals(state: State) -> Literal["perceive", "audit", "duel"]:
    """Feedback is about an answer that was already given, and so is a duel's label."""
    if state.get("recorded"):
        return "audit"
    return "duel" if state.get("duelling") else "perceive"


def after_perceive(state: State) -> Literal["select_action", "duel", "monitor"]:
    """There may be nothing left to claim, or duels to answer first."""
    if state["stop_reason"]:
        return "monitor"
    return "duel" if state.get("duelling") else "select_action"


def after_approve(state: State) -> Literal["gate", "audit"]:
    """An approved action is gated again, since it may have been edited."""
    return "audit" if state["verdict"] == "deny" else "gate"


def after_execute(state: State) -> Literal["audit", "monitor", "approve"]:
    """A person is asked when a crash left it unknown whether the action ran."""
    if state["verdict"] == "ask":
        return "approve"
    return "audit" if state["scored"] else "monitor"
