"""How a lane's state follows its episode."""

from safla.records.iterations import ClaimEntry, ResultEntry
from safla.records.state import EpisodeState, State


def claimed_episode(state: State, claim: ClaimEntry) -> EpisodeState:
    """The lane's episode once it has claimed another iteration."""
    if claim.begins_episode:
        return {"id": claim.episode, "steps": 1}
    return {**state["episode"], "steps": state["episode"]["steps"] + 1}


def after_result(state: State, result: ResultEntry) -> State:
    """What a result changes in the lane's state, beyond the step itself."""
    is_lone_answer = result.done and result.steps == 1
    has_feedback = result.reward is not None or result.facts is not None or result.expected is not None
    return {
        "scored": has_feedback or not is_lone_answer,
        "idle": state["idle"] + 1 if _is_stuck(result) else 0,
        "carry": result.id if result.next else None,
    }


def _is_stuck(result: ResultEntry) -> bool:
    """A person's no, or an empty memory that is now told the answer, is no sign of being stuck."""
    if result.ending == "blocked":
        return False
    return result.skipped in ("unusable", "denied") or (result.skipped == "no answer" and not result.done)
