"""The classic rule: a lesson is judged at once, by the one iteration that it was written from."""

from safla.learning.lessons import Lesson
from safla.policy.acceptance.rule import AcceptanceRule, Occasion
from safla.policy.acceptance.trial import TrialRule
from safla.projections.lessonbook import Lessonbook
from safla.records.state import Change

UNTRIED = "neither reward nor drift rose"


class ClassicRule(AcceptanceRule):
    def failures_to_reflect_on(self, occasion: Occasion) -> list[str]:
        """Every imperfect iteration is reflected on, unless no lesson could have mended it."""
        if occasion.audit is None or occasion.audit.score is None or occasion.audit.score >= 1:
            return []
        if occasion.result and (occasion.result.had_no_answer or occasion.result.outage):
            return []
        return [occasion.episode]

    def judge_new(self, lesson: Lesson, occasion: Occasion) -> Change | None:
        if occasion.audit is None:
            return None
        improved = bool(occasion.audit.improved)
        reason = "reward improved" if improved else self.drift_reason
        drift = occasion.audit.jsd or 0
        change = self.accept_if(lesson, self.accepted_status, reason, reward_improved=improved, drift=drift)
        change["otherwise"] = {"status": "retired", "reason": UNTRIED}
        return change

    def judge(self, lesson: Lesson, occasion: Occasion) -> Change | None:
        """This rule never looks at a lesson again. But a trial that a person began still runs to its verdict."""
        if occasion.audit is None or lesson.trial is None:
            return None
        return TrialRule(self.learning, self.basis).judge(lesson, occasion)

    def lessons_tried(self, book: Lessonbook) -> list[Lesson]:
        """A lesson that was turned down was never tried, so it may come again."""
        return [lesson for lesson in book.lessons.values() if lesson.reason != UNTRIED]
