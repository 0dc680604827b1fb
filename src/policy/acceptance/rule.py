"""What the `reflect` node asks of an acceptance rule.

A rule says when to reflect, and measures each lesson. It changes nothing itself: it returns a `Change`, whose
evidence the `patch_acceptance` edge weighs, and the `update_policy` node records the verdict.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from safla.config import Learning
from safla.learning.amendments import Amendment
from safla.learning.lessons import Lesson, Status
from safla.projections.lessonbook import Lessonbook
from safla.projections.policy import Policy
from safla.records.iterations import AuditEntry, ResultEntry
from safla.records.state import Change, Evidence


@dataclass(frozen=True)
class Occasion:
    """What is known when the graph reaches `reflect`."""

    policy: Policy
    episode: str
    audit: AuditEntry | None
    """None where there is no new reward, as when `learn` works through old failures."""
    result: ResultEntry | None
    """None for feedback that came later."""
    has_budget: bool
    asked_to_learn: bool
    """A person ran `learn`."""


@dataclass(frozen=True)
class AcceptanceRule(ABC):
    learning: Learning
    basis: str | None
    """A fingerprint of the models and the instructions in use."""

    @abstractmethod
    def failures_to_reflect_on(self, occasion: Occasion) -> list[str]:
        """The episodes that the reflector should read now, or none."""

    @abstractmethod
    def judge_new(self, lesson: Lesson, occasion: Occasion) -> Change | None:
        """For the lesson that the reflector has just written. With None it stays on trial."""

    @abstractmethod
    def judge(self, lesson: Lesson, occasion: Occasion) -> Change | None:
        """For each other lesson that is not retired. With None it stays as it is."""

    def judge_amendment(self, amendment: Amendment) -> Change | None:
        """Instructions and models are judged by their duels, whatever the rule for lessons is."""
        due = amendment.due()
        if due is None:
            return None
        status, reason = due
        if amendment.trial.verdict == "helps":
            return self.accept_if(amendment, status, reason, reward_improved=True)
        return self.change(amendment, status, reason)

    def has_room(self, book: Lessonbook) -> bool:
        """Whether one more lesson may be taken in."""
        return True

    def lessons_tried(self, book: Lessonbook) -> list[Lesson]:
        """Those that the reflector is told of, and may not propose again."""
        return list(book.lessons.values())

    @property
    def accepted_status(self) -> Status:
        return "review" if self.learning.review else "active"

    def accept_if(
        self,
        lesson: Lesson | Amendment,
        status: Status,
        reason: str,
        *,
        reward_improved: bool = False,
        drift: float = 0.0,
    ) -> Change:
        """A verdict that the lesson gets only if reward improved or the drift exceeds ε."""
        evidence = Evidence(reward_improved=reward_improved, drift=drift, epsilon=self.learning.epsilon)
        return Change(lesson=lesson.id, revision=lesson.revision, status=status, reason=reason, evidence=evidence)

    def change(self, lesson: Lesson | Amendment, status: Status, reason: str) -> Change:
        """A verdict that needs no acceptance, such as retirement."""
        return Change(lesson=lesson.id, revision=lesson.revision, status=status, reason=reason)

    @property
    def drift_reason(self) -> str:
        return f"drift > {self.learning.epsilon:g}"
