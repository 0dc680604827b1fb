"""Resuming a run that format 1 paused in a replay. That half-answered pair is dropped, and duels go on from there."""

from safla.records.state import State

_BETWEEN_EPISODES: State = {"episode": {}, "step": {}, "done": True}
_ON_THE_WAY_TO_AUDIT = ("select_action", "gate", "execute")


def is_in_one(state: State) -> bool:
    return "replay" in state.get("episode", {})


def in_place_of(node: str) -> State | None:
    """What a node that would answer or score the replay does instead. None for any other node."""
    if node in _ON_THE_WAY_TO_AUDIT:
        return {"verdict": "deny", "scored": True}
    return left_behind() if node == "audit" else None


def left_behind() -> State:
    return _BETWEEN_EPISODES.copy()
