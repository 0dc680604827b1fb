"""Enforcement of `budget.learning_share`, the cap on learning that no person requested."""

from dataclasses import dataclass, replace

from safla.errors import ModelError
from safla.learning.amendments import Amendment
from safla.learning.duels import MAX_OPEN
from safla.learning.lessons import Lesson
from safla.projections.learning_usage import LearningUsage
from safla.projections.view import View
from safla.records.calls import CallEntry
from safla.records.runs import MAIN
from safla.runtime.open_run import OpenRun
from safla.safety.budgets import BudgetSpent

WAITING_MESSAGE = (
    "Background learning has used its budget.learning_share = {share:g} of the serving tokens, and waits for more "
    "traffic. Feedback is kept. To learn from it now, run `safla learn`, or raise the share."
)


class LearningBudgetSpent(BudgetSpent, ModelError):
    """It is also a `ModelError`, so that a refused reflection returns its failures to the backlog."""


@dataclass(frozen=True)
class LearningBudget:
    """The state of `budget.learning_share`. The counts are of all the agent's scopes."""

    share: float
    serving_tokens: int
    free_calls_left: int
    charged_tokens: int
    """Spent on background learning after its free calls."""
    is_waiting: bool
    """A reflection or a duel of this scope is due, and waits for budget."""


def get_status(opened: OpenRun, now: View) -> LearningBudget:
    usage = _get_usage(opened, now)
    return LearningBudget(
        _get_share(opened), usage.serving_tokens, usage.free_calls_left, usage.charged_tokens, is_waiting(opened, now)
    )


def is_requested(candidate: Lesson | Amendment) -> bool:
    """Whether a person proposed, taught or imported `candidate`, which exempts its duels."""
    return isinstance(candidate, Amendment) or candidate.taught or not candidate.sources


def can_afford_reflection(opened: OpenRun, now: View) -> bool:
    return _get_usage(opened, now).can_afford(_get_share(opened), ["reflector"])


def can_afford_duel(opened: OpenRun, now: View) -> bool:
    """Both answers, and both calls to the judge if there is one."""
    roles = ["policy", "judge"] if opened.setup.settings.learning.scorer == "judge" else ["policy"]
    return _get_usage(opened, now).can_afford(_get_share(opened), roles * 2)


def is_waiting(opened: OpenRun, now: View) -> bool:
    """Whether the scope of `now` has a reflection or a duel that is due and has no budget."""
    learning = opened.setup.settings.learning
    if not learning.enabled or not learning.lessons:
        return False
    if now.policy.backlog.reflection_is_due(learning.max_trials) and not can_afford_reflection(opened, now):
        return True
    if not learning.replay or can_afford_duel(opened, now):
        return False
    return any(
        not is_requested(contender.candidate)
        and contender.pool.has_any(only_from_data=False)
        and not contender.trial.duels.is_used_up
        and len(contender.trial.duels.open) < MAX_OPEN
        for contender in now.policy.candidates.contenders()
    )


def reserve_tokens(opened: OpenRun, now: View, call: CallEntry) -> CallEntry:
    """Return `call` with its `purpose` and reservation. Call it in the transaction that appends the entry.

    Raises `LearningBudgetSpent` if it is a background call whose estimate exceeds the balance.
    """
    if opened.run.kind == "serve" and call.role == "policy":
        return replace(call, purpose="serving")
    if not opened.is_unrequested:
        return call
    usage = _get_usage(opened, now)
    if usage.free_calls_left:
        return replace(call, purpose="background")
    tokens = usage.estimate_tokens(call)
    if tokens > usage.get_balance(_get_share(opened)):
        raise LearningBudgetSpent("learning_share", WAITING_MESSAGE.format(share=_get_share(opened)))
    return replace(call, purpose="background", reserved_tokens=tokens)


def _get_share(opened: OpenRun) -> float:
    return opened.setup.settings.budget.learning_share


def _get_usage(opened: OpenRun, now: View) -> LearningUsage:
    """Only the main branch counts the calls of every fork."""
    if opened.run.branch == MAIN:
        return now.branch.learning_usage
    with opened.setup.journal().reading() as main:
        return main.learning_usage
