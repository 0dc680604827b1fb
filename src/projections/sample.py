"""Which feedback may count toward a rate. What people chose to report says nothing of how often the agent is right."""

from collections import OrderedDict
from dataclasses import dataclass, field, replace

from safla.projections.coverage import MEASURED_SHARE
from safla.projections.judged import JudgedEpisode

STRETCH = 20
KEPT_STRETCHES = 250


@dataclass
class _Stretch:
    answers: int = 0
    judged: set[int] = field(default_factory=set)
    waiting: list[JudgedEpisode] = field(default_factory=list)
    counted: set[int] = field(default_factory=set)
    """The positions whose feedback has counted."""

    @property
    def is_covered(self) -> bool:
        return len(self.judged) >= MEASURED_SHARE * self.answers


class FairSample:
    """Feedback waits until nearly every answer of its stretch has some, so it may come late and in any order.

    The labels of the queue's random sample count at once.
    """

    def __init__(self) -> None:
        self._stretches: OrderedDict[int, _Stretch] = OrderedDict()

    def note_answer(self, position: int) -> None:
        self._stretches.setdefault(_number_of(position), _Stretch()).answers += 1
        if len(self._stretches) > KEPT_STRETCHES:
            self._stretches.popitem(last=False)

    def admit(self, judged: JudgedEpisode) -> list[JudgedEpisode]:
        """The feedback that counts from now on: none, this piece, or this with those that waited."""
        position = judged.decision.position
        if position is None or judged.outcome is None:
            return []
        stretch = self._stretches.get(_number_of(position))
        if stretch is None:
            return []
        stretch.judged.add(position)
        stretch.waiting.append(judged)
        # A stretch that has only begun is covered by one complaint, so the one before must vouch for it.
        if not stretch.is_covered or (stretch.answers < STRETCH and not self.covers(position)):
            return []
        admitted = stretch.waiting
        stretch.waiting = []
        stretch.counted |= stretch.judged
        return admitted

    def admit_drawn(self, labels: list[JudgedEpisode]) -> list[JudgedEpisode]:
        """Those of the random labels that have not counted yet, each without what others said of its answer."""
        admitted = []
        for judged in labels:
            position = judged.decision.position
            if position is not None and not judged.feedback.frozen and self._take_out(position):
                alone = replace(judged.feedback, mean=judged.feedback.score, before=None, known=False)
                admitted.append(replace(judged, feedback=alone))
        return admitted

    def covers(self, position: int | None) -> bool:
        """Whether nearly every answer had feedback in the stretch before this episode's, or so far in the first."""
        if position is None:
            return False
        stretch = self._stretches.get(max(_number_of(position) - 1, 0))
        return stretch is not None and stretch.is_covered

    def _take_out(self, position: int) -> bool:
        """Keep an answer's feedback from counting again with its stretch. False if it has counted already."""
        stretch = self._stretches.get(_number_of(position))
        if stretch is None:
            return True
        stretch.waiting = [judged for judged in stretch.waiting if judged.decision.position != position]
        return position not in stretch.counted


def _number_of(position: int) -> int:
    return (position - 1) // STRETCH
