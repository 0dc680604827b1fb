"""What a run has used of each thing that a budget can limit."""

import time
from collections import Counter, deque
from datetime import datetime

from safla.records.approvals import ClearanceEntry
from safla.records.calls import UsageEntry
from safla.records.entry import Entry
from safla.records.iterations import ClaimEntry
from safla.records.runs import LeaseEntry

RATE_WINDOW = 60
"""Seconds over which tool calls are counted for rate limits."""


class Spending:
    def __init__(self) -> None:
        self.claimed_iterations = 0
        self.finished_iterations = 0
        self.delegated_iterations = 0
        """Those of sub-agents."""
        self.model_calls = 0
        self.unpriced_replies = 0
        self.tokens = 0
        self.tokens_estimated = False
        self.cost = 0.0
        self.tool_calls = Counter[str]()
        self.seconds = 0.0
        self._recent_tools: deque[tuple[float, str]] = deque()
        self._last_write: float | None = None

    @property
    def known_cost(self) -> float | None:
        """None when any reply's price is unknown."""
        return None if self.unpriced_replies else round(self.cost, 9)

    def seconds_now(self) -> float:
        since_last_write = max(time.time() - self._last_write, 0) if self._last_write else 0
        return self.seconds + since_last_write

    def tools_called_lately(self) -> list[str]:
        start = time.time() - RATE_WINDOW
        return [name for at, name in self._recent_tools if at > start]

    def count_time(self, entry: Entry) -> None:
        at = _timestamp(entry)
        # The time before a lease is a pause.
        if self._last_write and not isinstance(entry, LeaseEntry):
            self.seconds += max(at - self._last_write, 0)
        # Machines' clocks differ, and each jump back and forth would otherwise count.
        self._last_write = max(at, self._last_write or at)

    def claim(self, entry: ClaimEntry) -> None:
        if entry.iteration is not None:
            self.claimed_iterations += 1

    def begin_call(self) -> None:
        self.model_calls += 1

    def end_call(self, entry: UsageEntry) -> None:
        if entry.tokens is None:
            return
        self.tokens += entry.tokens
        self.tokens_estimated = self.tokens_estimated or entry.estimated
        if entry.cost is None:
            self.unpriced_replies += 1
        else:
            self.cost += entry.cost

    def clear_tools(self, entry: ClearanceEntry) -> None:
        at = _timestamp(entry)
        self.tool_calls.update(entry.calls)
        self.cost += entry.cost
        self._recent_tools.extend((at, name) for name in entry.calls)
        while self._recent_tools[0][0] < at - RATE_WINDOW:
            self._recent_tools.popleft()


def _timestamp(entry: Entry) -> float:
    return datetime.fromisoformat(entry.at).timestamp()
