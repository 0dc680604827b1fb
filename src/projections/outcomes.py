"""What a run's episodes came to."""

from collections import Counter, deque
from collections.abc import Container

from safla.records.candidates import DuelEntry
from safla.records.expiry import erased
from safla.records.feedback import FeedbackEntry
from safla.records.iterations import AuditEntry, ClaimEntry, ResultEntry

WINDOW = 100
_UNUSABLE_IN_A_DUEL = {None: 0, "present": 1, "candidate": 1, "both": 2}


class Rewards:
    """The count and the sum of a stream of rewards, with its first and its latest hundred."""

    def __init__(self) -> None:
        self.count = 0
        self.total = 0.0
        self.first: list[float] = []
        self.latest: deque[float] = deque(maxlen=WINDOW)

    @property
    def mean(self) -> float | None:
        return self.total / self.count if self.count else None

    def add(self, reward: float | None, replaces: float | None = None) -> None:
        if reward is None:
            return
        if replaces is not None:
            self.total += reward - replaces
            return
        self.total += reward
        self.count += 1
        self.latest.append(reward)
        if len(self.first) < WINDOW:
            self.first.append(reward)

    def first_and_latest(self) -> tuple[list[float], list[float]]:
        """Two stretches of the same length that do not overlap."""
        size = min(self.count // 2, WINDOW)
        latest = list(self.latest)
        return self.first[:size], latest[len(latest) - size :]


class Outcomes:
    def __init__(self) -> None:
        self.episodes_begun = 0
        self.episodes_finished = 0
        self.rewards = Rewards()
        self.last_score: float | None = None
        self.sources = Counter[str]()
        self.unusable_replies = 0
        self.why_unusable: str | None = None
        """Of the latest such reply, in an iteration or a duel."""
        self._latest_unusable = 0
        self.duel_replies = 0
        self.unusable_duel_replies = 0
        self.unanswered_duels = Counter[str]()
        """For each candidate, how many in a row got no usable reply from either side."""
        self.violations = 0
        self.goals_met: list[str] = []
        """At the latest iteration."""
        self.all_goals_met = False
        self.ending: str | None = None
        """How the latest episode ended, where the environment says."""
        self.succeeded: bool | None = None
        self.last_result: ResultEntry | None = None
        """The result that ended it."""
        self.endings = Counter[str]()
        self.judged_episodes = 0
        self.successes = 0
        self.steps_to_success = 0

    @property
    def no_reply_was_usable(self) -> bool:
        unusable = self.unusable_replies + self.unusable_duel_replies
        return 0 < unusable == self.sources["model"] + self.duel_replies

    def claim(self, entry: ClaimEntry) -> None:
        if entry.number is not None:
            self.episodes_begun += 1

    def result(self, entry: ResultEntry) -> None:
        self.sources[entry.source] += 1
        if entry.done:
            self.episodes_finished += 1
        if entry.ending is not None:
            self.last_result = entry
        if entry.skipped == "unusable":
            self.unusable_replies += 1
            self.why_unusable = entry.text
            self._latest_unusable = entry.id

    def duel(self, entry: DuelEntry) -> None:
        self.duel_replies += entry.present_cost.calls + entry.candidate_cost.calls
        self.unusable_duel_replies += _UNUSABLE_IN_A_DUEL[entry.unanswered]
        if entry.unanswered:
            self.why_unusable = entry.failure
            self._latest_unusable = entry.id
        if entry.unanswered == "both":
            self.unanswered_duels[entry.candidate] += 1
        else:
            del self.unanswered_duels[entry.candidate]

    def audit(self, entry: AuditEntry) -> None:
        if entry.iteration is None:
            return
        if entry.score is not None:
            self.last_score = entry.score
        if entry.broken:
            self.violations += 1
        if entry.feedback is None:
            self.goals_met = list(entry.met)
            self.all_goals_met = self.all_goals_met or entry.goal_met
            self.rewards.add(entry.reward)
        if entry.succeeded is not None:
            self._judge_episode(entry)

    def feedback(self, entry: FeedbackEntry) -> None:
        """Feedback from within the run was counted at its audit."""
        if entry.late and not entry.counted:
            self.rewards.add(entry.reward, replaces=entry.reward_before)

    def expire(self, expired: Container[int]) -> None:
        if self.last_result and self.last_result.id in expired:
            self.last_result = erased(self.last_result)
        if self._latest_unusable in expired:
            self.why_unusable = None

    def _judge_episode(self, entry: AuditEntry) -> None:
        self.ending = entry.ending
        self.succeeded = entry.succeeded
        self.judged_episodes += 1
        if entry.ending:
            self.endings[entry.ending] += 1
        if entry.succeeded:
            self.successes += 1
            self.steps_to_success += entry.steps or 0
