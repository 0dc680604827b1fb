"""The drift detectors of one scope, and the alarm that is in force."""

from safla.learning.drift import Decline, Histogram, Inputs
from safla.projections.judged import JudgedEpisode
from safla.projections.lessonbook import Lessonbook
from safla.records.feedback import AlertEntry
from safla.records.iterations import DecisionEntry, ObservationEntry
from safla.records.lessons import VerdictEntry

DRIFT_ALERTS = ("input_drift", "answer_drift", "reward_drift")
ALARM_EPISODES = 300
ANSWER_BUCKETS = 256
ERASED_IN_A_ROW = 3
"""What is left between such gaps is mostly what memory kept, which is no fair picture of earlier inputs."""


class DriftWatch:
    def __init__(self, book: Lessonbook) -> None:
        self._book = book
        self.inputs = Inputs()
        self.answers = Histogram()
        self.rewards = Decline()
        self.tasks_seen = 0
        self._erased_in_a_row = 0
        self._alarm_ends = 0
        self._alarm_jsd = 0.0

    @property
    def alarm(self) -> float | None:
        """The JSD of the drift alarm in force."""
        return self._alarm_jsd if self._book.episodes < self._alarm_ends else None

    def observe(self, entry: ObservationEntry) -> None:
        if entry.position is None:
            return
        self.tasks_seen += 1
        if entry.vector is not None:
            self.inputs.add(entry.vector)
        self._erased_in_a_row = self._erased_in_a_row + 1 if entry.text is None else 0
        if self._erased_in_a_row == ERASED_IN_A_ROW:
            self.inputs.restart()

    def note_answer(self, entry: DecisionEntry) -> None:
        if entry.digest is not None:
            self.answers.add(entry.digest % ANSWER_BUCKETS)

    def note_reward(self, judged: JudgedEpisode) -> None:
        if judged.score is not None and judged.feedback.before is None:
            self.rewards.add(judged.score)

    def expect_change(self, entry: VerdictEntry) -> None:
        """The change in answers and reward that follows a change of lessons is our own doing, and not drift."""
        self.answers.restart()
        if entry.again:
            self.rewards = Decline()

    def raise_alarm(self, entry: AlertEntry) -> None:
        if entry.name == "input_drift":
            self.inputs.restart()
        elif entry.name == "answer_drift":
            self.answers.restart()
        else:
            self.rewards = Decline()
        self._alarm_jsd = max(entry.jsd or 0, self.alarm or 0)
        self._alarm_ends = self._book.episodes + ALARM_EPISODES
