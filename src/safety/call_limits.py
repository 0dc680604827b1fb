"""The limits on tool calls that a whole run shares: their rate, their number and their cost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from safla.config import Budget, Safety
from safla.projections.spending import Spending
from safla.safety import rules
from safla.safety.rules import Call

IDLE_BEFORE_WAITING = 3
"""Iterations in a row without an action, after which a run stops for a rate limit."""


@dataclass(frozen=True)
class Excess:
    reason: str
    stops_run: str | None = None
    """The run's stop reason, where no other action could get round the limit."""


def excesses(calls: Sequence[Call], safety: Safety, budget: Budget, spending: Spending, idle: int) -> list[Excess]:
    """Each limit that these calls would break."""
    found = list(_over_rate_limits(calls, safety, spending, idle))
    if budget.max_tool_calls:
        left = budget.max_tool_calls - spending.tool_calls.total()
        if len(calls) > left:
            found.append(Excess(f"the budget has {left} tool calls left", "max_tool_calls" if left <= 0 else None))
    cost = sum(call.cost_usd for call in calls)
    if cost and budget.max_cost_usd:
        room = budget.max_cost_usd - spending.cost
        if cost > room + 1e-9:
            found.append(Excess(f"it costs ${cost:g}, and the budget has ${max(room, 0):.4g} left"))
    return found


def _over_rate_limits(calls: Sequence[Call], safety: Safety, spending: Spending, idle: int) -> Iterator[Excess]:
    lately = spending.tools_called_lately()
    for pattern, most in safety.rate_limits.items():
        wanted = len([call for call in calls if rules.listed(call.name, [pattern])])
        used = len([name for name in lately if rules.listed(name, [pattern])])
        if wanted and used + wanted > most:
            # The policy cannot wait, so the run does, and its task is not lost.
            waiting_helps = wanted <= most and idle >= IDLE_BEFORE_WAITING
            yield Excess(f"the rate limit for {pattern} is {most} a minute", "rate_limited" if waiting_helps else None)
