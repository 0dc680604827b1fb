"""The entries that change how earlier ones are read. A journal that meets one reads its branch afresh."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from safla.records.entry import Entry, TextRole, erasable


class Totals(TypedDict):
    """The fields of a `FeedbackEntry` that depend on its episode's earlier feedback."""

    mean: float | None
    before: float | None
    known: bool
    first: bool
    counted: bool
    reward: float | None
    reward_before: float | None


class Remerged(TypedDict):
    """The fields of a `FeedbackEntry` that depend on the corrections before it."""

    truth: int | None
    score: float | None
    masked: Sequence[str]


class RetractionEntry(Entry, kind="retraction", charged=False, bounds_fork=False):
    """Feedback or a ruling on this episode was taken back, so it is read as if it had never been given."""

    feedback: Sequence[int]
    totals: Mapping[str, Totals]
    """What the episode's later feedback adds up to without it, by the id of each entry."""
    first_correction: int | None = None
    """The first of them that gave an expected answer. Replays since then may have been scored against it."""
    remerged: Mapping[str, Remerged] | None = None
    """For each later correction of some fields, by its entry's id: what it comes to without them."""
    corrections: Mapping[str, Any] | None = erasable(TextRole.GIVEN)
    """The whole right answer of each of those."""
    rulings: Sequence[int] = ()
    """Entries that are no feedback, in which a person decided an item of the queue."""


class RelabelEntry(Entry, kind="relabel", charged=False, bounds_fork=False):
    """A label of this scope was renamed, or merged into another. Entries that hold the old name read as the new."""

    in_sets: bool = False
    """Answers were sets of labels."""
    old: str | None = erasable(TextRole.GIVEN)
    new: str | None = erasable(TextRole.GIVEN)
