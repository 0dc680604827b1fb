"""Which candidate gets the next duel, and on which task."""

import random

from safla.config import ToolsSettings
from safla.learning.amendments import Amendment, Part
from safla.learning.duels import MAX_OPEN
from safla.projections.candidates import Contender
from safla.projections.traffic import StoredTask
from safla.projections.view import View
from safla.runtime import adoption, learning_budget, verdicts
from safla.runtime.context import Context
from safla.runtime.scoring import duel_scorer
from safla.safety import budgets

CALLS_IN_A_DUEL = 2
MAX_OPEN_IN_A_RUN = 3
MAX_UNANSWERED = 5
SYSTEM_PROMPT_REASON = (
    "have their own system prompt, which new instructions do not replace, so a duel would send both texts. "
    "Move that prompt into the agent's `instructions` and stop sending it, or propose a lesson"
)
ADVICE_REASON = (
    "came through `advise` or the middleware, where the caller's own instructions and model answer. Propose a lesson"
)


def why_impossible(context: Context) -> str | None:
    """Why there can be no duels with these settings, or None if there can."""
    settings = context.settings
    if not settings.learning.enabled:
        return "the policy is frozen (learning.enabled = false)"
    if not settings.learning.replay:
        return "duels are turned off (learning.replay = false)"
    if not context.models.tiers:
        return "the agent has no model to compare with"
    if context.opened.environment.tool_specs or isinstance(settings.environment, ToolsSettings):
        return "work with tools cannot be done twice"
    if context.opened.run.kind not in ("serve", "learn") and duel_scorer(context.opened) is None:
        return "only the environment can score its answers"
    return None


def get_untestable_reason(now: View, part: Part) -> str | None:
    """Why no stored task can test a new `part`. None if one can, or if no task is stored yet."""
    tasks = now.policy.candidates.traffic.get_tasks()
    if not tasks or any(task.can_test(part) for task in tasks):
        return None
    if all(task.is_advice for task in tasks):
        return f"all the stored tasks {ADVICE_REASON}"
    return f"all the stored tasks that the agent answered {SYSTEM_PROMPT_REASON}"


def are_possible(context: Context) -> bool:
    return why_impossible(context) is None


def restart_outdated_trials(context: Context) -> None:
    """Duels against a policy that is no longer in force say nothing of today's."""
    with context.writing() as now:
        for contender in now.policy.candidates.contenders():
            candidate = contender.candidate
            if not isinstance(candidate, Amendment) or not are_possible(context):
                continue
            if candidate.value == context.opened.setup.part(candidate.part):
                verdicts.settle_amendment(context, candidate, "retired", "it came into force with no trial")
            elif candidate.basis != context.models.basis:
                verdicts.settle_amendment(context, candidate, "trial", "the model or the instructions changed")


def are_due(context: Context, now: View) -> bool:
    """`learn` always looks once, since labels or another policy may have come."""
    has_not_looked = is_learning(context) and not context.state.get("duelled_until")
    if has_not_looked and now.policy.candidates.traffic.pools:
        return True
    return next_contender(context, now) is not None


def next_contender(context: Context, now: View) -> Contender | None:
    """Of those that can use another duel, the one that looks best. Only the first lane duels."""
    contenders = now.policy.candidates.contenders()
    if not contenders or context.state.get("lane") != 0 or not are_possible(context) or not _can_afford(context, now):
        return None
    ready = [contender for contender in contenders if _is_ready(context, now, contender)]
    return max(ready, key=lambda contender: contender.trial.duels.promise, default=None)


def dice_for(context: Context, contender: Contender) -> random.Random:
    """The same again after a crash."""
    candidate = contender.candidate
    return random.Random(f"{context.opened.run.seed}/{candidate.id}/{candidate.revision}/{contender.pool.used}")


def draw_task(context: Context, contender: Contender, dice: random.Random) -> StoredTask:
    return dice.choice(contender.pool.tasks(only_from_data=not is_learning(context)))


def is_learning(context: Context) -> bool:
    """Any other run has nobody to label for it, and is not there to try what a person proposed."""
    return context.opened.run.kind == "learn"


def lesson_may_duel(context: Context, now: View, contender: Contender) -> bool:
    """`learning.replay_budget` limits a `run`, and `budget.learning_share` the duels that nobody requested."""
    learning = context.settings.learning
    if not learning.lessons or contender.trial.duels.is_used_up:
        return False
    if context.opened.is_unrequested:
        return learning_budget.is_requested(contender.candidate) or learning_budget.can_afford_duel(context.opened, now)
    return is_learning(context) or now.policy.book.may_duel(learning.replay_budget)


def goes_unanswered(now: View, candidate: str) -> bool:
    """Neither side gave a usable reply in its latest duels, so more of them would only cost calls."""
    return now.progress.outcomes.unanswered_duels[candidate] >= MAX_UNANSWERED


def _can_afford(context: Context, now: View) -> bool:
    budget = context.opened.budget
    if budget.max_model_calls and now.spending.model_calls + CALLS_IN_A_DUEL > budget.max_model_calls:
        return False
    return not budgets.spent(budget, now.spending)


def _is_ready(context: Context, now: View, contender: Contender) -> bool:
    duels = contender.trial.duels
    candidate = contender.candidate
    if not contender.pool.has_any(only_from_data=not is_learning(context)):
        return False
    if goes_unanswered(now, candidate.id) or candidate.id in context.state.get("unreachable", []):
        return False
    if len(duels.open) >= (MAX_OPEN if is_learning(context) else MAX_OPEN_IN_A_RUN):
        return False
    if not isinstance(candidate, Amendment):
        return lesson_may_duel(context, now, contender)
    can_be_tried = adoption.can_use(context.opened.setup, candidate) and candidate.basis == context.models.basis
    return is_learning(context) and can_be_tried and not duels.is_used_up
