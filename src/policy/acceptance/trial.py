"""The default rule: reward has improved when a lesson's trial says so. `learning/trials.py` has the statistics."""

from safla.learning.lessons import UNREAD, Lesson
from safla.policy.acceptance.rule import AcceptanceRule, Occasion
from safla.projections.lessonbook import Lessonbook
from safla.records.state import Change

FAILURES_SHOWN = 5


class TrialRule(AcceptanceRule):
    def failures_to_reflect_on(self, occasion: Occasion) -> list[str]:
        """Reflection waits until failures have gathered, since one alone shows no pattern."""
        backlog = occasion.policy.backlog
        if backlog.failures_to_wait and not occasion.asked_to_learn:
            return []
        if not occasion.has_budget or not backlog.reflection_is_due(self.learning.max_trials):
            return []
        return backlog.related_failures(FAILURES_SHOWN)

    def judge_new(self, lesson: Lesson, occasion: Occasion) -> Change | None:
        """It has no samples yet, so only a drift alarm can let it in, and only until its trial ends."""
        if self.learning.review == "first":
            return self.change(lesson, "review", UNREAD)
        alarm = occasion.policy.drift.alarm
        # Only a run has a result. End users get no lesson before it has passed.
        if alarm is None or self.learning.review or occasion.result is None or lesson.needs_approval:
            return None
        return self.accept_if(lesson, "provisional", self.drift_reason, drift=alarm)

    def judge(self, lesson: Lesson, occasion: Occasion) -> Change | None:
        if self.learning.review == "first" and lesson.trial and lesson.is_unread:
            return self.change(lesson, "review", UNREAD)
        episodes = self._get_episode_count(lesson, occasion)
        due = lesson.due(now=episodes, basis=self.basis, review=self.learning.review is True)
        if due is None:
            return None
        status, reason = due
        if lesson.helped(now=episodes, basis=self.basis):
            return self.accept_if(lesson, status, reason, reward_improved=True)
        return self.change(lesson, status, reason)

    def has_room(self, book: Lessonbook) -> bool:
        return book.first_trials() < self.learning.max_trials

    def _get_episode_count(self, lesson: Lesson, occasion: Occasion) -> int:
        """The count that `MAX_TRIAL_AGE` is checked against. A trial with pending duels has an age of 0."""
        contender = occasion.policy.candidates.contender(lesson.id)
        if contender and contender.has_pending_duels(can_duel=self.learning.replay):
            return lesson.since
        return occasion.policy.book.episodes
