"""Lessons: their life from trial to retirement, and which of them a prompt gets."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from safla.learning.answers import key
from safla.learning.divergence import Vector
from safla.learning.drift import Decline
from safla.learning.measured import Measured
from safla.learning.trials import Trial, Verdict

Status = Literal["trial", "provisional", "review", "active", "pinned", "retired"]
SourceKind = Literal["shared", "labels", "private"]
"""What a lesson was written from: only datasets and shared cases, or also end users' requests whose replies are only
labels, or also other requests."""
STATUSES = get_args(Status)
ODDS: dict[Status, float] = {"trial": 0.5, "provisional": 0.8, "active": 1.0, "pinned": 1.0}
"""The chance that a relevant lesson is shown, for each status that reaches a prompt."""
UNREAD = "it waits in the queue for approval before its trial"
RETRY_AFTER_USES = 2000
MAX_TRIAL_AGE = 10_000
"""The episodes, since its start or its latest duel, after which a trial with no verdict ends as unproven."""
REWORDING = 0.8
"""The similarity at which two lessons may say the same."""
LEAST_WORTH = 0.05
"""The effect that an accepted lesson must still be able to have, or it is retired."""
RADIUS_SHARE = 0.35
"""Where relevance begins, on the way from a typical task's similarity (0) to the anchor's own (1)."""

# A word with a digit or an underscore in it, or anything in quotes.
_NAME = re.compile(r"(?<!\w)(\w*[\d_]\w*)|(?<!\w)[\"'`“‘]([^\"'`”’]+)")


@dataclass(eq=False)
class Lesson:
    id: str
    text: str
    status: Status
    meaning: Vector | None = None
    anchor: Vector | None = None
    radius: float | None = None
    """A task is relevant if it is at least this similar to the anchor. None means every task."""
    sources: list[str] = field(default_factory=list)
    """The episodes that the reflector saw."""
    source_kind: SourceKind = "shared"
    origin: int = 0
    """The ledger entry that proposed it."""
    reason: str = ""
    held_as: Status = "active"
    """Its status when it was last in the policy, which a rollback restores."""
    bases: set[str] = field(default_factory=set)
    """Fingerprints of each model and instructions that it was tried with. Two may serve side by side."""
    revision: int = 0
    settled: int = 0
    """The ledger entry of its latest verdict."""
    since: int = 0
    uses: int = 0
    trial: Trial | None = None
    proof: Trial | None = None
    """The latest trial that ended."""
    elsewhere: Measured | None = None
    """What the database that it was imported from had measured."""
    watch: Decline = field(default_factory=Decline)
    doubted: bool = False
    """A `reward_drift` alarm came after its last verdict."""
    flagged: bool = False
    """One of its sources was forgotten or withdrawn, or it names a label that was renamed."""
    approved: bool = False
    """A person has let it in, or put it on trial."""
    taught: bool = False
    """A person gave its words. To pin or approve what a model wrote is not to teach it."""

    @property
    def is_unapproved(self) -> bool:
        """A model wrote it, and no person has let it in. An imported one has a `source_kind` and no `sources`."""
        return (bool(self.sources) or self.source_kind != "shared") and not self.approved

    @property
    def is_unread(self) -> bool:
        """A model wrote it, and neither a person nor a trial has let it in."""
        return self.is_unapproved and not self.accepted

    @property
    def is_public(self) -> bool:
        """Its text may reach any end user."""
        return not self.is_unapproved or self.source_kind == "shared"

    @property
    def needs_approval(self) -> bool:
        """No trial can let it reach requests like those that it was written from."""
        return self.is_unapproved and self.source_kind == "private" and self.status != "retired"

    @property
    def has_passed(self) -> bool:
        return self.accepted and self.status != "provisional"

    @property
    def accepted(self) -> bool:
        return self.status in ("active", "pinned", "provisional") or bool(self.trial and self.trial.again)

    @property
    def tokens(self) -> int:
        return tokens(self.text)

    def closeness(self, task: Vector) -> float:
        return 1.0 if self.anchor is None else float(self.anchor @ task)

    def applies_to(self, task: Vector) -> bool:
        return self.radius is None or self.closeness(task) >= self.radius

    def due(self, *, now: int, basis: str | None, review: bool) -> tuple[Status, str] | None:
        """The change of status that the evidence calls for, with its reason."""
        if self._basis_changed(basis) and (self.trial or self.status == "active"):
            return "trial", "the model or the instructions changed"
        if self.trial:
            return self._due_on_trial(self.trial, now, review=review)
        if self.status == "active" and (reason := self._reason_to_try_again()):
            return "trial", reason
        return None

    def helped(self, *, now: int, basis: str | None) -> bool:
        """Whether its trial has shown that it helps, with the model and the instructions that are in use."""
        if self.trial is None or self._basis_changed(basis):
            return False
        return self._verdict(self.trial, now) == "helps"

    def _basis_changed(self, basis: str | None) -> bool:
        return basis is not None and bool(self.bases) and basis not in self.bases

    def _verdict(self, trial: Trial, now: int) -> Verdict | None:
        if trial.verdict is None and now - self.since >= MAX_TRIAL_AGE:
            return "unproven"
        return trial.verdict

    def _due_on_trial(self, trial: Trial, now: int, *, review: bool) -> tuple[Status, str] | None:
        match self._verdict(trial, now):
            case None:
                return None
            case "helps" if trial.again:
                return "active", "it still helps"
            case "helps":
                return ("review" if review or self.needs_approval else "active"), "it helps"
            case "does not help":
                return "retired", "it does not help"
            case "unproven" if not trial.again:
                return "retired", "unproven"
            case "unproven" if _shown_worthless(trial):
                return "retired", "it no longer helps"
            case "unproven":
                return "active", "no harm was shown"

    def _reason_to_try_again(self) -> str | None:
        if self.doubted:
            return "a drift alarm"
        if self.watch.alarmed:
            return "its reward fell"
        if self.uses >= RETRY_AFTER_USES:
            return f"used {RETRY_AFTER_USES} times"
        return None


def tokens(text: str) -> int:
    """An estimate that needs no tokenizer."""
    return len(text.encode()) // 4 + 2


def recall(lessons: Iterable[Lesson], task: Vector, max_tokens: int) -> list[Lesson]:
    """The relevant lessons that fit, oldest first. It is settled before any draw, so a draw cannot bias it."""
    relevant = [lesson for lesson in lessons if lesson.status in ODDS and lesson.applies_to(task)]
    relevant.sort(key=lambda lesson: (lesson.status != "pinned", not lesson.accepted, -lesson.closeness(task)))
    # Accepted lessons leave some room, or a full prompt would end all learning.
    reserved = min(sum(lesson.tokens for lesson in relevant if not lesson.accepted), max_tokens // 4)
    tokens_left = max_tokens
    kept = []
    for lesson in relevant:
        must_leave_room = lesson.accepted and lesson.status != "pinned"
        available = tokens_left - reserved if must_leave_room else tokens_left
        if lesson.tokens <= available:
            kept.append(lesson)
            tokens_left -= lesson.tokens
    return sorted(kept, key=lambda lesson: lesson.origin)


def radius(similarities: Vector) -> float:
    """A little under halfway from a typical task to the anchor itself, on any embedding model's scale."""
    typical = float(np.median(similarities)) if len(similarities) else 0.0
    return round(typical + RADIUS_SHARE * (1 - typical), 4)


def twin(lessons: Iterable[Lesson], text: str, meaning: Vector) -> Lesson | None:
    """An earlier lesson that says the same."""
    for lesson in lessons:
        if key(lesson.text).strip(".") == key(text).strip("."):
            return lesson
        close = lesson.meaning is not None and float(lesson.meaning @ meaning) >= REWORDING
        if close and not _differ(lesson.text, text):
            return lesson
    return None


def _shown_worthless(trial: Trial) -> bool:
    effect = trial.effect()
    return effect is not None and effect.high < LEAST_WORTH


def _differ(first: str, second: str) -> bool:
    """Embeddings hardly tell "send it to team_a" from "send it to team_b", so each side's own names count."""
    return _names_more_than(first, second) and _names_more_than(second, first)


def _names_more_than(text: str, other: str) -> bool:
    """Whether `text` has a name that `other` lacks."""
    names = {word or quoted for word, quoted in _NAME.findall(key(text))}
    return any(not re.search(rf"(?<!\w){re.escape(name)}(?!\w)", key(other)) for name in names)
