"""The entries of feedback that waits for a person."""

from collections.abc import Mapping
from typing import Any, Literal

from safla.records.entry import Entry, TextRole, erasable

Resolution = Literal["approved", "rejected", "corrected", "withdrawn"]


class HeldFeedbackEntry(Entry, kind="held_feedback", charged=False, bounds_fork=False):
    """Feedback as an end user gave it. Nothing is learned from it: approving it writes a `FeedbackEntry`."""

    score: float | None
    """On the agent's own range."""
    signal: str | None = None
    implicit: str | None = None
    better_than: str | None = None
    type: str | None = None
    share: bool | None = None
    is_keyed: bool = False
    fingerprint: int | None = erasable(TextRole.ATTACHED)
    """A hash of its key or its words, so it is erased with them. It is a number, which redaction leaves alone."""
    expected: Any = erasable(TextRole.GIVEN)
    note: str | None = erasable(TextRole.GIVEN)
    answer: Any = erasable(TextRole.ANSWERED)
    metadata: Mapping[str, Any] | None = erasable(TextRole.ATTACHED)

    @property
    def is_forgotten(self) -> bool:
        return self.fingerprint is None


class ResolutionEntry(Entry, kind="resolution", charged=False, bounds_fork=False):
    """Held feedback left the queue."""

    held: int
    resolution: Resolution
    ruled_after: int | None = None
    """Where a person decided: their ruling wrote all that lies between that entry and this one."""
