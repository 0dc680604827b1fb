"""The calls and the money that standing in has saved, net of learning."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeGuard

from safla.records.calls import CallEntry, StandInEntry, UsageEntry
from safla.records.entry import Entry
from safla.records.iterations import DecisionEntry
from safla.service.bills import Bill
from safla.service.periods import Period

READ = (CallEntry, UsageEntry, DecisionEntry, StandInEntry)
"""The kinds of entry that savings are worked out from."""
PRICED_BY = (CallEntry, UsageEntry)


@dataclass(frozen=True)
class MemorySavings:
    """What the savings would have been, had memory given the answers that it only predicted."""

    answers: int
    """The further answers that memory would have given."""
    calls: int
    cost_usd: float | None
    """These two replace those of `Savings`, so they are also net of learning."""


@dataclass(frozen=True)
class Savings:
    by_memory: int
    by_cheaper_models: int
    """How many answers each gave in the best model's place."""
    checks: int
    """Replies that a second model gave to a task, only to be compared."""
    calls: int
    """The calls that the best model was spared, less the checks and the learning calls. It can be negative."""
    cost_usd: float | None
    """An estimate, net of the checks and of learning. None where it takes a price that is unknown."""
    learning_calls: int
    """Replies for reflection, duels, judges and drafts, whether or not a person requested them."""
    learning_cost_usd: float | None
    with_memory: MemorySavings | None
    """None if memory would have given no further answer."""


@dataclass(frozen=True, slots=True)
class PaidReply:
    model: str
    cost: float | None


@dataclass(slots=True)
class Answering:
    """Who answered in one iteration, and the replies that were paid for."""

    replies: list[PaidReply] = field(default_factory=list)
    route: str = ""
    model: str | None = None
    """None where no model gave the answer."""
    stood_in_for: str | None = None
    would_stand_in: bool = False
    models_by_call: dict[int, str] = field(default_factory=dict)

    def take(self, entry: Entry) -> None:
        """The calls of the reflector and the judge are left out."""
        match entry:
            case CallEntry(role="policy"):
                self.models_by_call[entry.id] = entry.model
            case UsageEntry(tokens=int()) if entry.call in self.models_by_call:
                self.replies.append(PaidReply(self.models_by_call.pop(entry.call), entry.cost))
            case DecisionEntry():
                self.route = entry.route
                self.model = entry.model
                self.would_stand_in = entry.would_stand_in and not entry.skipped
            case StandInEntry():
                self.stood_in_for = entry.best

    @property
    def checks(self) -> list[PaidReply]:
        """A route is named after its first model, and a fallback may have answered for that."""
        if self.model is None and self.stood_in_for is None:
            return []
        return [reply for reply in self.replies if reply.model not in (self.route, self.model)]

    @property
    def extra_replies(self) -> list[PaidReply]:
        """Those that the best model alone would not have needed."""
        return self.replies if self.stood_in_for else self.checks


class LearningCalls:
    """Tells which usage entries belong to learning calls. It must be given entries in ledger order."""

    def __init__(self) -> None:
        self._pending_ids: set[int] = set()

    def is_learning_reply(self, entry: Entry) -> TypeGuard[UsageEntry]:
        # Duels, replays and drafts also use the policy model, but in no iteration.
        if isinstance(entry, CallEntry) and (entry.role != "policy" or entry.iteration is None):
            self._pending_ids.add(entry.id)
        if not isinstance(entry, UsageEntry) or entry.call not in self._pending_ids:
            return False
        self._pending_ids.remove(entry.call)
        return entry.tokens is not None


class Tally:
    """What some iterations come to."""

    def __init__(self, answerings: Iterable[Answering] = ()) -> None:
        self._by_memory = 0
        self._checks = 0
        self._spared_calls = Counter[str]()
        self._paid: dict[str, Bill] = defaultdict(Bill)
        """These two are by model."""
        self._extra = Bill()
        self.learning = Bill()
        self._shadow_answers = 0
        self._shadow_calls = 0
        self._shadow_bill = Bill()
        """These three are of the answers that memory would have given."""
        for answering in answerings:
            self.add(answering)

    def add(self, answering: Answering, weight: int = 1) -> None:
        """A weight of −1 takes it out again."""
        if answering.stood_in_for:
            self._spared_calls[answering.stood_in_for] += weight
            self._by_memory += weight if answering.model is None else 0
        self._checks += weight * len(answering.checks)
        for reply in answering.replies:
            self._paid[reply.model].add(reply.cost, weight)
        for reply in answering.extra_replies:
            self._extra.add(reply.cost, weight)
        if answering.would_stand_in:
            self._add_shadow(answering, weight)

    def _add_shadow(self, answering: Answering, weight: int) -> None:
        self._shadow_answers += weight
        # The best model's call is already counted as spared where a cheaper model answered.
        self._shadow_calls += weight * (len(answering.checks) + (answering.stood_in_for is None))
        for reply in answering.replies:
            self._shadow_bill.add(reply.cost, weight)

    def merge(self, other: Tally) -> None:
        self._by_memory += other._by_memory
        self._checks += other._checks
        self._spared_calls.update(other._spared_calls)
        for model, bill in other._paid.items():
            self._paid[model].merge(bill)
        self._extra.merge(other._extra)
        self.learning.merge(other.learning)
        self._shadow_answers += other._shadow_answers
        self._shadow_calls += other._shadow_calls
        self._shadow_bill.merge(other._shadow_bill)

    @property
    def prices(self) -> dict[str, float]:
        """The mean cost of one reply, for each model that has a price."""
        return {model: bill.mean for model, bill in self._paid.items() if bill.mean is not None}

    @property
    def lacks_a_price(self) -> bool:
        return not self._spared_calls.keys() <= self.prices.keys()

    def savings(self, other_prices: Mapping[str, float]) -> Savings:
        """`other_prices` serve for a model that gave no priced reply here."""
        stand_ins = self._spared_calls.total()
        calls = stand_ins - self._checks - self.learning.reply_count
        cost_usd = self._money({**other_prices, **self.prices})
        return Savings(
            by_memory=self._by_memory,
            by_cheaper_models=stand_ins - self._by_memory,
            checks=self._checks,
            calls=calls,
            cost_usd=cost_usd,
            learning_calls=self.learning.reply_count,
            learning_cost_usd=self.learning.total,
            with_memory=self._build_memory_savings(calls, cost_usd),
        )

    def _build_memory_savings(self, calls: int, cost_usd: float | None) -> MemorySavings | None:
        if not self._shadow_answers:
            return None
        shadow_cost = self._shadow_bill.total
        total_cost = None if cost_usd is None or shadow_cost is None else round(cost_usd + shadow_cost, 9)
        return MemorySavings(self._shadow_answers, calls + self._shadow_calls, total_cost)

    def _money(self, prices: Mapping[str, float]) -> float | None:
        if self._extra.total is None or self.learning.total is None or not self._spared_calls.keys() <= prices.keys():
            return None
        spared = math.fsum(calls * prices[model] for model, calls in self._spared_calls.items())
        return round(spared - self._extra.total - self.learning.total, 9)


def savings_of(entries: Iterable[Entry], period: Period) -> Savings:
    """`entries` are of the kinds in `READ`. Those from outside the period may still supply a price."""
    every, in_period, learning = _answerings(entries, period)
    tally = Tally(in_period)
    tally.learning.merge(learning)
    return tally.savings(Tally(every).prices)


def prices_in(entries: Iterable[Entry]) -> dict[str, float]:
    """`entries` are of the kinds in `PRICED_BY`."""
    every, _, _ = _answerings(entries, Period())
    return Tally(every).prices


def _answerings(entries: Iterable[Entry], period: Period) -> tuple[list[Answering], list[Answering], Bill]:
    """All of them, those that were decided in the period, and the period's learning replies."""
    learning_calls = LearningCalls()
    learning = Bill()
    by_claim: dict[int | None, Answering] = defaultdict(Answering)
    is_in_period: dict[int | None, bool] = {}
    for entry in entries:
        if learning_calls.is_learning_reply(entry) and period.holds(entry):
            learning.add(entry.cost)
        if entry.iteration is None:
            continue
        by_claim[entry.claim_id].take(entry)
        if isinstance(entry, DecisionEntry):
            is_in_period[entry.claim_id] = period.holds(entry)
    in_period = [answering for claim, answering in by_claim.items() if is_in_period.get(claim)]
    return list(by_claim.values()), in_period, learning
