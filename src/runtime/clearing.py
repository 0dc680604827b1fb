"""Clearing calls to run: the rules first, then the limits that the whole run shares."""

from collections.abc import Sequence
from functools import partial

from safla.projections.view import View
from safla.records.approvals import ClearanceEntry, ConsentEntry, consent_key
from safla.runtime.context import Context
from safla.safety import call_limits, rules
from safla.safety.budgets import BudgetSpent
from safla.safety.clearance import Clearance
from safla.safety.rules import Call


def clear(context: Context, calls: Sequence[Call], name: str, *, approved: bool, may_stop_run: bool) -> Clearance:
    """Allowed calls are counted against the limits, once for each `name` in an iteration."""
    safety = context.settings.safety
    clearance = _by_the_rules(context, calls, approved=approved)
    are_counted = context.opened.environment.tool_specs or safety.rate_limits or context.opened.budget.max_tool_calls
    if not calls or not are_counted or clearance.verdict == "deny":
        return clearance

    key = f"{context.action_key}/cleared/{name}"
    cost = sum(call.cost_usd for call in calls)
    with context.opened.writing_when(partial(_can_tell_if_affordable, context, cost), context.scope) as now:
        if context.journal.find(key, ClearanceEntry):
            return clearance
        idle = context.state.get("idle", 0)
        excesses = call_limits.excesses(calls, safety, context.opened.budget, now.spending, idle)
        if excesses:
            return _refusal(excesses, may_stop_run=may_stop_run)
        if clearance.verdict == "allow":
            entry = ClearanceEntry(calls=[call.name for call in calls], cost=cost)
            context.recorder.append(entry, key=key)
    return clearance


def allows_unasked(context: Context, call: Call) -> bool:
    """Such a call is not counted, so a tool that has a rate limit gets none. Nor does a fork act without consent."""
    run = context.opened.run
    if rules.listed(call.name, list(context.settings.safety.rate_limits)):
        return False
    if run.is_fork and call.effect != "read_only" and not context.journal.find(consent_key(run.id), ConsentEntry):
        return False
    return _by_the_rules(context, [call], approved=False).verdict == "allow"


def _can_tell_if_affordable(context: Context, cost: float, now: View) -> bool:
    """Not while that depends on what the models' calls in flight will cost."""
    limit = context.opened.budget.max_cost_usd
    if not cost or not limit:
        return True
    spare = limit - now.spending.cost - cost
    return spare < 0 or now.held_in_flight.cost <= spare


def _by_the_rules(context: Context, calls: Sequence[Call], *, approved: bool) -> Clearance:
    safety = context.settings.safety
    own_rules = [context.opened.setup.plugins.load(rule) for rule in safety.rules]
    return Clearance.from_objections(rules.objections(calls, safety, own_rules), approved=approved)


def _refusal(excesses: list[call_limits.Excess], *, may_stop_run: bool) -> Clearance:
    for excess in excesses:
        if may_stop_run and excess.stops_run:
            raise BudgetSpent(excess.stops_run)
    return Clearance.because("deny", [excess.reason for excess in excesses])
