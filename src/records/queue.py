"""The entries that say what the queue has offered, and to whom."""

from collections.abc import Sequence
from typing import Literal

from safla.records.entry import Entry


class OfferEntry(Entry, kind="offer", charged=False, bounds_fork=False):
    """Why the queue now offers an answer for a label. An answer with no such entry was not drawn."""

    decision: int
    """The episode's first."""
    reason: Literal["drawn", "doubted"]


class UnsureEntry(Entry, kind="unsure", charged=False, bounds_fork=False):
    """A person could not tell whether an answer was right, so it leaves the queue with no label."""

    decision: int
    """The episode's first."""


class ReservationEntry(Entry, kind="reservation", charged=False, bounds_fork=False):
    """Items are kept for one reviewer for a while, in place of those that were kept for them before."""

    reviewer: int
    """A checksum of their name."""
    items: Sequence[str]
    seconds: float
