"""The cap on what all of an agent's calls to models may cost in one day, whichever process or run makes them."""

from safla.errors import ModelError
from safla.projections.days import Day
from safla.safety.budgets import BudgetSpent


class DailyBudgetSpent(BudgetSpent, ModelError):
    """To whoever asked, it is one more reason why no model answered."""


def is_spent(cap: float | None, day: Day) -> bool:
    return cap is not None and day.cost >= cap


def check(cap: float, day: Day, model: str, *, is_priced: bool) -> None:
    """Raises if the model may not be called. `is_priced` says that its price is known before it replies."""
    if is_spent(cap, day):
        raise DailyBudgetSpent(
            "daily_cost_usd",
            f"Today's budget is spent: ${day.cost:,.6g} of budget.daily_cost_usd = {cap:,g}. "
            "No model is called until 00:00 UTC, unless you raise it.",
        )
    if model in day.unpriced_models and not is_priced:
        raise DailyBudgetSpent(
            "cost_unknown",
            f"budget.daily_cost_usd needs the price of {model}, which is not known. "
            "Set models.input_price and models.output_price.",
        )
