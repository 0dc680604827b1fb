"""An agent's calls to models that have not ended, and how much each may yet take from a budget."""

import math
import time
from collections import deque
from dataclasses import dataclass
from datetime import datetime

from safla.records.calls import CallEntry, UsageEntry
from safla.records.entry import Entry

REPLIES_KEPT = 50
LIFETIME = 180.0
"""Seconds, for a call that states none."""


@dataclass(frozen=True)
class Amount:
    tokens: float
    cost: float


@dataclass(frozen=True)
class Kind:
    """Calls of one kind are of about one size."""

    model: str
    role: str


class CallsInFlight:
    def __init__(self) -> None:
        self._calls: dict[int, CallEntry] = {}
        self._tokens: dict[Kind, deque[int]] = {}
        self._costs: dict[Kind, deque[float]] = {}
        """Of the latest replies."""

    def begin(self, call: CallEntry) -> None:
        oldest = next(iter(self._calls.values()), None)
        if oldest and _deadline(oldest) + LIFETIME < _began(call):
            del self._calls[oldest.id]
        self._calls[call.id] = call

    def end(self, usage: UsageEntry) -> CallEntry | None:
        """Returns the call, unless it was given up."""
        call = self._calls.pop(usage.call, None)
        if call and usage.tokens is not None:
            kind = Kind(call.model, call.role)
            self._tokens.setdefault(kind, deque(maxlen=REPLIES_KEPT)).append(usage.tokens)
            if usage.cost is not None:
                self._costs.setdefault(kind, deque(maxlen=REPLIES_KEPT)).append(usage.cost)
        return call

    def abandon(self, entry: Entry) -> None:
        """The entry's lane has stopped or has a new holder, so its earlier calls will never end."""
        if entry.lane is not None:
            lane = (entry.run_id, entry.lane)
            self._calls = {call.id: call for call in self._calls.values() if (call.run_id, call.lane) != lane}

    def held_by_run(self, run_id: str) -> Amount:
        """The most that the calls of one run and its sub-agents may take."""
        amounts = [self.most_for(call) for call in self._live() if run_id == (call.team or call.run_id)]
        return Amount(sum(amount.tokens for amount in amounts), sum(amount.cost for amount in amounts))

    def cost_held_against(self, new: CallEntry) -> float:
        """The most that all calls may cost. One with no bound holds up only its own kind, or serving would stop."""
        held = 0.0
        for call in self._live():
            cost = self.most_for(call).cost
            if math.isfinite(cost) or Kind(call.model, call.role) == Kind(new.model, new.role):
                held += cost
        return held

    def most_for(self, call: CallEntry) -> Amount:
        """Its ceiling, or the largest of the latest replies of its kind if that is more. With neither, infinity."""
        kind = Kind(call.model, call.role)
        return Amount(_most(call.most_tokens, self._tokens.get(kind)), _most(call.most_cost, self._costs.get(kind)))

    def _live(self) -> list[CallEntry]:
        """A call that is past its deadline holds nothing, since its process may be dead."""
        now = time.time()
        return [call for call in self._calls.values() if now < _deadline(call)]


def _most(ceiling: float | None, latest: deque[int] | deque[float] | None) -> float:
    if latest:
        return max(ceiling or 0, *latest)
    return math.inf if ceiling is None else ceiling


def _began(call: CallEntry) -> float:
    return datetime.fromisoformat(call.at).timestamp()


def _deadline(call: CallEntry) -> float:
    return _began(call) + (call.lifetime or LIFETIME)
