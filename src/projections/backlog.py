"""The failures of one scope that wait for the reflector, and when a reflection is due."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from safla.learning.divergence import Vector
from safla.projections.judged import JudgedEpisode
from safla.projections.lessonbook import Lessonbook
from safla.records.lessons import InquiryEntry, ReflectionEntry
from safla.records.words import GOOD

WEIGHT_NEEDED = 3
MAX_DOUBLINGS = 5
MAX_WEIGHT = WEIGHT_NEEDED * 2**MAX_DOUBLINGS
MAX_FAILURES = 200
MAX_OPEN_INQUIRIES = 300
FAILURES_AFTER_OUTAGE = 5


@dataclass(frozen=True, eq=False)
class FailedEpisode:
    episode: str
    vector: Vector
    weight: int


@dataclass(frozen=True)
class _OpenInquiry:
    """What an inquiry took from the backlog, to be put back if the reflector is down."""

    failures: list[FailedEpisode]
    weight: int


class Backlog:
    def __init__(self, book: Lessonbook) -> None:
        self._book = book
        self.failures: deque[FailedEpisode] = deque(maxlen=MAX_FAILURES)
        self.weight = 0
        """Of the failures that no reflection has been spent on."""
        self.failures_to_wait = 0
        """How many more must come before a reflector that was down is asked again."""
        self._inquiries: dict[int, _OpenInquiry] = {}

    @property
    def weight_needed(self) -> int:
        """It doubles with each reflection in a row that came to nothing."""
        doublings = min(self._book.fruitless_reflections, MAX_DOUBLINGS)
        return int(WEIGHT_NEEDED * 2**doublings)

    def reflection_is_due(self, max_trials: int) -> bool:
        has_room = self._book.first_trials() < max_trials
        return bool(self.failures) and self.weight >= self.weight_needed and has_room

    def related_failures(self, count: int) -> list[str]:
        """The latest failure and those most like it."""
        latest = self.failures[-1].vector
        order = np.argsort([-float(failure.vector @ latest) for failure in self.failures], kind="stable")
        return [self.failures[index].episode for index in sorted(order[:count])]

    def add_if_failed(self, judged: JudgedEpisode) -> None:
        feedback = judged.feedback
        # A lesson cannot mend an answer that no model gave.
        teachable = judged.decision.taught and not feedback.unanswered
        is_listed = any(failure.episode == feedback.episode for failure in self.failures)
        if not teachable or is_listed or not _failed(judged) or judged.observation.vector is None:
            return
        # A written note, or a whole failed episode, says as much as several bare scores.
        weight = WEIGHT_NEEDED if feedback.note or feedback.steps > 1 else 1
        self.failures.append(FailedEpisode(feedback.episode, judged.observation.vector, weight))
        self.weight = min(self.weight + weight, MAX_WEIGHT)
        self.failures_to_wait = max(self.failures_to_wait - 1, 0)

    def begin_inquiry(self, entry: InquiryEntry) -> None:
        taken = [failure for failure in self.failures if failure.episode in entry.sources]
        self.failures = deque((failure for failure in self.failures if failure not in taken), MAX_FAILURES)
        price = max(self.weight_needed, sum(failure.weight for failure in taken))
        spent = min(price, self.weight)
        self.weight -= spent
        if len(self._inquiries) > MAX_OPEN_INQUIRIES:
            del self._inquiries[next(iter(self._inquiries))]
        self._inquiries[entry.id] = _OpenInquiry(taken, spent)

    def end_inquiry(self, entry: ReflectionEntry) -> None:
        """An outage costs no failures. A reply that cannot be read would be no better the next time."""
        inquiry = self._inquiries.pop(entry.inquiry, None)
        self.failures_to_wait = FAILURES_AFTER_OUTAGE if entry.was_outage else 0
        if entry.was_outage and inquiry:
            self.failures.extend(inquiry.failures)
            self.weight += inquiry.weight


def _failed(judged: JudgedEpisode) -> bool:
    feedback = judged.feedback
    complained = bool(feedback.note) or judged.was_corrected
    if feedback.rejected:
        return True
    if feedback.mean is None:
        return complained
    return feedback.mean < GOOD or (feedback.mean < 1 and complained)
