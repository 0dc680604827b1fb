"""Calling chat models under the budgets. Each request is in the ledger before it is sent."""

from collections.abc import Callable
from dataclasses import replace

from safla.models.chain import Chain, Sender
from safla.models.protocol import BoundedModel, Model, Reply, Request
from safla.projections.view import View
from safla.records.calls import CallEntry, UsageEntry
from safla.runtime import learning_budget
from safla.runtime.open_run import OpenRun
from safla.runtime.recorder import Recorder
from safla.runtime.sending import TracedSender
from safla.safety import budgets, daily_budget

CHARACTERS_IN_A_TOKEN = 4
TIMEOUTS_IN_A_LIFETIME = 1.5


class MeteredCalls:
    def __init__(self, opened: OpenRun, recorder: Recorder) -> None:
        self._opened = opened
        self._recorder = recorder
        self._call_id = 0
        self.tokens = 0
        """Of all the replies so far, usable or not."""
        self.output_tokens = 0
        self.cost: float | None = 0.0
        """None once a price is unknown."""

    def ask[T](
        self, chain: Chain, request: Request, parse: Callable[[Reply], T], sender: Sender | None = None
    ) -> tuple[T, str]:
        """The first usable reply, parsed, and the name of the model that gave it."""
        sender = sender or TracedSender(self._opened.journal.redact)
        return chain.call(request, parse, self, sleep=self._opened.sleep, sender=sender)

    def reserve(self, model: Model, request: Request) -> None:
        """Where the calls in flight may use up a budget, it waits to see what they leave."""
        call = self._entry_for(model, request)
        with self._opened.writing_when(lambda now: self._has_room(now, model, call)) as now:
            self._call_id = self._recorder.append(learning_budget.reserve_tokens(self._opened, now, call)).id

    def record(self, model: str, reply: Reply | None) -> None:
        if reply is None:
            self._recorder.append(UsageEntry(call=self._call_id))
            return
        tokens = reply.input_tokens + reply.output_tokens
        self.tokens += tokens
        self.output_tokens += reply.output_tokens
        self.cost = None if self.cost is None or reply.cost_usd is None else self.cost + reply.cost_usd
        usage = UsageEntry(call=self._call_id, tokens=tokens, cost=reply.cost_usd, estimated=reply.estimated)
        self._recorder.append(usage)

    def _entry_for(self, model: Model, request: Request) -> CallEntry:
        call = CallEntry(role=request.role, model=model.name, tokens=len(request.prompt) // CHARACTERS_IN_A_TOKEN)
        if not (self._opened.daily_cap or budgets.limits_amounts(self._opened.budget)):
            return call
        call = replace(call, lifetime=TIMEOUTS_IN_A_LIFETIME * self._opened.setup.settings.models.timeout)
        if isinstance(model, BoundedModel) and (longest := model.longest_reply(request)):
            return replace(call, most_tokens=longest.input_tokens + longest.output_tokens, most_cost=longest.cost_usd)
        return call

    def _has_room(self, now: View, model: Model, call: CallEntry) -> bool:
        """Raises where a budget is spent, whatever comes of the calls in flight."""
        self._opened.check_still_wanted()
        budget = self._opened.budget
        if limit := budgets.spent(budget, now.spending, tokens=call.tokens):
            raise budgets.BudgetSpent(limit)
        if not self._day_has_room(model, call):
            return False
        if not budgets.limits_amounts(budget):
            return True
        held = now.held_in_flight
        return not budgets.spent(budget, now.spending, tokens=call.tokens + held.tokens, cost=held.cost)

    def _day_has_room(self, model: Model, call: CallEntry) -> bool:
        cap = self._opened.daily_cap
        if cap is None:
            return True
        with self._opened.setup.journal().reading() as main:
            today = main.days.today
            daily_budget.check(cap, today, model.name, is_priced=isinstance(model, BoundedModel) and model.priced)
            return today.cost + main.in_flight.cost_held_against(call) < cap
