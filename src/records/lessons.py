"""The entries of a lesson's life: reflection, proposal, replay and verdicts."""

from collections.abc import Sequence
from typing import Literal

from safla.learning.lessons import SourceKind, Status
from safla.records.entry import Entry, TextRole, erasable, stored

TAUGHT = "taught by a person"
PROPOSED = "proposed by a person"
"""Stored verdicts are known by these two reasons, so never reword them."""


class InquiryEntry(Entry, kind="inquiry", charged=False, bounds_fork=False):
    """A lane took failed episodes to reflect on, so that no other lane does."""

    sources: Sequence[str]


class ReflectionEntry(Entry, kind="reflection", charged=False, bounds_fork=True):
    """What the reflector made of an inquiry."""

    inquiry: int
    tokens: int
    sources: Sequence[str] | None = None
    lesson: str | None = None
    """The id of the lesson that went on trial."""
    dropped: str | None = None
    """Why its lesson did not."""
    failed: bool = False
    unusable: bool | None = None
    """Where it failed: a reply came and could not be read, as against an outage."""
    critique: str | None = erasable(TextRole.ECHOED)
    text: str | None = erasable(TextRole.ECHOED, name="lesson")
    error: str | None = erasable(TextRole.ECHOED)

    @property
    def was_outage(self) -> bool:
        return self.failed and not self.unusable

    def stored_even_if_empty(self) -> tuple[str, ...]:
        return () if self.failed else ("text",)


class LessonEntry(Entry, kind="lesson", charged=False, bounds_fork=True):
    """A new lesson. Its vector has two rows: the lesson's meaning, and the centre of the tasks that it is about."""

    lesson: str
    basis: str | None
    """A fingerprint of the model and the instructions that its evidence holds for."""
    radius: float | None
    sources: Sequence[str] | None = None
    """The episodes that the reflector saw."""
    about: Sequence[str] | None = None
    """Those among them that the reflector said it is about."""
    source_kind: SourceKind | None = None
    """Formats 1 and 2 lack it: `projections/lesson_sources.py` derives theirs."""
    replayable: bool | None = None
    text: str | None = erasable(TextRole.ECHOED, name="lesson")
    only_like: Sequence[str] = erasable(TextRole.ECHOED, default=())
    """For an imported lesson: the tasks that it is about."""


class ReplayEntry(Entry, kind="replay", charged=False, bounds_fork=False):
    """Only in format 1: a stored case was chosen for a lesson's trial."""

    lesson: str
    revision: int
    case: str | None
    passed_over: Sequence[str] = stored(name="passed")
    """Cases that memory would answer, so that no lesson could change their answer."""


class VerdictEntry(Entry, kind="verdict", charged=False, bounds_fork=True):
    """A lesson got a new status."""

    lesson: str
    origin: int
    """The entry that proposed it."""
    status: Status
    reason: str
    basis: str | None
    again: bool
    """An accepted lesson goes back on trial."""
    replayable: bool
    version: int | None = None
    """The policy's new version, where the lesson joined it or left it."""
    change: Literal["added", "removed"] | None = None
    by_person: bool = False
    margin: float = 0
    """By how much it may be worse, and still pass the trial that this begins."""
    is_approval: bool = False
    """A person let the lesson reach end users. Its status and its trial stay as they are."""
    taught_elsewhere: bool = False
    """It was imported, and its file says that a person wrote it."""

    @property
    def is_teaching(self) -> bool:
        """A replaced `reflect` node also teaches, but its words may come from users' tasks, so that does not count."""
        is_from_a_node = self.lane is not None or bool(self.episode)
        return not is_from_a_node and (self.taught_elsewhere or self.reason in (TAUGHT, PROPOSED))
