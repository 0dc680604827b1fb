"""What an agent's calls to models have cost on each of the latest days. A day begins at 00:00 UTC."""

import math
from dataclasses import dataclass, field
from datetime import UTC, datetime

from safla.records.entry import Entry

KEPT = 3
"""More than one, since machines' clocks differ."""


@dataclass
class Day:
    cost: float = 0.0
    unpriced_models: set[str] = field(default_factory=set)
    """Those that gave a reply whose cost could not even be estimated."""
    was_warned_of: bool = False
    has_learning_share_alert: bool = False

    def charge_estimate(self, model: str, cost: float) -> None:
        """For a reply that came with no price, as a stream that broke off may."""
        if math.isinf(cost):
            self.unpriced_models.add(model)
        else:
            self.cost += cost


class Days:
    def __init__(self) -> None:
        self._by_date: dict[str, Day] = {}

    @property
    def today(self) -> Day:
        return self._by_date.get(datetime.now(UTC).date().isoformat()) or Day()

    def of(self, entry: Entry) -> Day:
        date, _, _ = entry.at.partition("T")
        if date not in self._by_date:
            self._by_date = dict(list(self._by_date.items())[1 - KEPT :]) | {date: Day()}
        return self._by_date[date]
