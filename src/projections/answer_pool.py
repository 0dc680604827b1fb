"""The finished answers of one scope, in a few bytes each, for the queue to draw from."""

import zlib
from array import array
from collections import OrderedDict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from safla.learning.answers import key
from safla.learning.sampling import lot_of
from safla.records.iterations import DecisionEntry, ObservationEntry, ResultEntry

MAX_UNDER_WAY = 4096
ERASED_TASK = -1
EXPIRED_TASK = -2
"""Like an erased one it can get no label, but the sample still speaks for it."""


@dataclass(frozen=True)
class Answers:
    """One column for each thing that is known of them."""

    decisions: NDArray[np.int64]
    """The id of each one's first decision."""
    lots: NDArray[np.float64]
    """The lowest are drawn first. A lot depends on the answer's id alone."""
    doubts: NDArray[np.float64]
    """From 0 to 2: how much a label is likely to teach."""
    tasks: NDArray[np.int64]
    """A checksum of each task, or `ERASED_TASK`, or `EXPIRED_TASK`."""


@dataclass
class _UnderWay:
    observation: ObservationEntry
    decision: DecisionEntry | None = None


class AnswerPool:
    def __init__(self) -> None:
        self._decisions = array("q")
        self._lots = array("d")
        self._doubts = array("d")
        self._tasks = array("q")
        self._under_way: OrderedDict[str, _UnderWay] = OrderedDict()

    def note(self, entry: ObservationEntry | DecisionEntry | ResultEntry) -> None:
        """A replay has no iteration, and is no answer."""
        if entry.iteration is None:
            return
        episode = self._under_way.get(entry.episode)
        match entry:
            case ObservationEntry(step_number=0):
                self._under_way[entry.episode] = _UnderWay(entry)
                if len(self._under_way) > MAX_UNDER_WAY:
                    self._under_way.popitem(last=False)
            case DecisionEntry() if episode and episode.decision is None:
                episode.decision = entry
            case ResultEntry(done=True) if episode and episode.decision:
                del self._under_way[entry.episode]
                self._add(episode.observation, episode.decision)

    def answers(self) -> Answers:
        """A copy."""
        return Answers(np.array(self._decisions), np.array(self._lots), np.array(self._doubts), np.array(self._tasks))

    def copy_from(self, first_decision: int) -> AnswerPool:
        """With that answer and the later ones. It may have some earlier ones, which took long to finish."""
        rows = np.flatnonzero(np.array(self._decisions) >= first_decision)
        start = int(rows[0]) if len(rows) else len(self._decisions)
        pool = AnswerPool()
        pool._decisions = self._decisions[start:]
        pool._lots = self._lots[start:]
        pool._doubts = self._doubts[start:]
        pool._tasks = self._tasks[start:]
        return pool

    def mark_expired(self, rows: NDArray[np.intp]) -> None:
        for row in rows.tolist():
            self._tasks[row] = EXPIRED_TASK

    def _add(self, observation: ObservationEntry, decision: DecisionEntry) -> None:
        if decision.skipped == "unusable":
            # `ask` raised, so nobody got an answer.
            return
        self._decisions.append(decision.id)
        self._lots.append(lot_of(decision.episode))
        self._doubts.append(_doubt(observation, decision))
        self._tasks.append(ERASED_TASK if observation.text is None else _checksum(observation.text))


def _doubt(observation: ObservationEntry, decision: DecisionEntry) -> float:
    """A disagreement between memory and the model counts for as much as memory was sure."""
    unsureness = 1 - (decision.guess if decision.confidence is None else decision.confidence)
    vote = observation.vote
    if vote and decision.source == "model" and (decision.overruled or not decision.agrees_with(vote)):
        return unsureness + vote.confidence
    return unsureness


def _checksum(task: str) -> int:
    return zlib.crc32(key(task).encode(errors="replace"))
