"""Adding up what replies cost."""

from dataclasses import dataclass

UNITS_IN_A_DOLLAR = 10**15
"""Whole numbers add up to the same in any order, and leave nothing behind when they are taken out again."""


@dataclass(slots=True)
class Bill:
    units: int = 0
    priced: int = 0
    unpriced: int = 0
    """How many replies had a price, and how many had none."""

    def add(self, cost: float | None, weight: int = 1) -> None:
        """A weight of −1 takes a reply out again."""
        if cost is None:
            self.unpriced += weight
        else:
            self.priced += weight
            self.units += weight * round(cost * UNITS_IN_A_DOLLAR)

    def merge(self, other: Bill) -> None:
        self.units += other.units
        self.priced += other.priced
        self.unpriced += other.unpriced

    @property
    def reply_count(self) -> int:
        return self.priced + self.unpriced

    @property
    def total(self) -> float | None:
        """None where a price is unknown."""
        return None if self.unpriced else self.units / UNITS_IN_A_DOLLAR

    @property
    def mean(self) -> float | None:
        """Of the replies that had a price."""
        return self.units / (self.priced * UNITS_IN_A_DOLLAR) if self.priced else None
