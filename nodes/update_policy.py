"""Patch the policy: accept, retire or retry the candidates that `reflect` found due."""

from collections.abc import Callable

from safla.learning.amendments import Amendment
from safla.learning.lessons import Lesson
from safla.records.state import Change, State, Verdict
from safla.runtime import duelling, verdicts
from safla.runtime.context import Context


def update_policy(state: State, context: Context, *, verdict_on: Callable[[Change], Verdict | None]) -> State:
    """Apply the verdicts. A lesson that joins or leaves the policy makes a new version."""
    with context.writing() as now:
        for change in state["changes"]:
            candidate = now.policy.candidates.find(change["lesson"])
            verdict = verdict_on(change)
            # Another lane, a person, or this node before a crash may have got there first.
            if verdict and candidate.revision == change["revision"]:
                _record(context, candidate, verdict)
    return {"changes": []}


def _record(context: Context, candidate: Lesson | Amendment, verdict: Verdict) -> None:
    if isinstance(candidate, Amendment):
        if candidate.due():
            verdicts.settle_amendment(context, candidate, verdict["status"], verdict["reason"])
    else:
        margin = candidate.trial.duels.margin if candidate.trial else 0
        replayable = duelling.are_possible(context)
        verdicts.settle(context, candidate, verdict["status"], verdict["reason"], replayable=replayable, margin=margin)
