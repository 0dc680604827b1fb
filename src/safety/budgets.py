"""Budgets. A limit's name is also the reason that a run gives when it stops there."""

from safla.config import Budget
from safla.errors import SaflaError
from safla.projections.spending import Spending

WARN_AT = 0.8
DEFAULT_CALLS = 1000


class BudgetSpent(SaflaError):
    def __init__(self, reason: str, message: str | None = None) -> None:
        super().__init__(message or f"The run's budget is spent ({reason}). Resume it with a larger one.")
        self.reason = reason


def finite(budget: Budget, episodes: int | None, calls_each: int) -> Budget:
    """A run with a model is never unbounded."""
    if budget != Budget(daily_cost_usd=budget.daily_cost_usd, learning_share=budget.learning_share):
        return budget
    return budget.model_copy(update={"max_model_calls": DEFAULT_CALLS + calls_each * (episodes or 0)})


def finite_in_calls(budget: Budget) -> Budget:
    """For a run with no tasks, which no limit on iterations or tool calls would stop."""
    if budget.max_model_calls or budget.max_tokens or budget.max_cost_usd or budget.max_seconds:
        return budget
    return budget.model_copy(update={"max_model_calls": DEFAULT_CALLS})


def limits_amounts(budget: Budget) -> bool:
    """Whether the run has a limit whose use is known only when a call has ended."""
    return bool(budget.max_tokens or budget.max_cost_usd)


def shares(budget: Budget, spending: Spending) -> dict[str, float]:
    """How much of each limit is used. A call in flight counts as a call, but has no tokens or cost yet."""
    used = {
        "max_iterations": spending.finished_iterations + spending.delegated_iterations,
        "max_tool_calls": spending.tool_calls.total(),
        "max_model_calls": spending.model_calls,
        "max_tokens": spending.tokens,
        "max_cost_usd": spending.cost,
        "max_seconds": spending.seconds_now(),
    }
    return {name: amount / limit for name, amount in used.items() if (limit := getattr(budget, name))}


def out_of_iterations(budget: Budget, spending: Spending) -> bool:
    claimed = spending.claimed_iterations + spending.delegated_iterations
    return budget.max_iterations is not None and claimed >= budget.max_iterations


def spent(budget: Budget, spending: Spending, *, tokens: float = 0, cost: float = 0) -> str | None:
    """The limit that forbids another model call, once these tokens and this cost are spent too."""
    if budget.max_cost_usd and spending.unpriced_replies:
        return "cost_unknown"
    used = shares(budget, spending)
    # The result of the last tool call is still worth an answer; the run stops when it wants another.
    used.pop("max_iterations", None)
    used.pop("max_tool_calls", None)
    if budget.max_tokens:
        used["max_tokens"] += tokens / budget.max_tokens
    if budget.max_cost_usd:
        used["max_cost_usd"] += cost / budget.max_cost_usd
    return next((name for name, share in used.items() if share >= 1), None)
