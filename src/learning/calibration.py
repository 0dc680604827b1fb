"""Confidence as a rate: how often answers like this one turned out right."""

import math

import numpy as np

from safla.learning.index import highest

KEPT = 1500
SIMILAR_ANSWERS = 100
LEAST_OUTCOMES = 30
GUESS_WEIGHT = 5
"""The first guess counts as this many outcomes."""
MAX_CONFIDENCE = 0.999
"""A confidence of 1 is kept for a task whose answer is known."""

_OUTCOME = np.dtype([("position", "i8"), ("support", "f8"), ("guess", "f8"), ("score", "f8")])


def guess_from_gap(gap: float) -> float:
    """A first guess at memory's chance of being right, until there are outcomes."""
    return round(min(1 - 0.7 * math.exp(-4 * gap), MAX_CONFIDENCE), 4)


class Calibration:
    """An answer's `support` is memory's gap, made negative if memory would have answered otherwise."""

    def __init__(self) -> None:
        self._rows = np.zeros(0, dtype=_OUTCOME)

    def learn(self, position: int, support: float, guess: float, score: float) -> None:
        """It replaces the outcome that this episode had."""
        others = self._rows[self._rows["position"] != position]
        self._rows = np.concatenate([others[1 - KEPT :], np.array([(position, support, guess, score)], dtype=_OUTCOME)])

    def confidence(self, support: float, guess: float) -> float | None:
        """None while there are too few outcomes."""
        if len(self._rows) < LEAST_OUTCOMES:
            return None
        distance = np.abs(self._rows["support"] - support) + np.abs(self._rows["guess"] - guess)
        count = min(SIMILAR_ANSWERS, len(self._rows) // 3)
        scores = self._rows["score"][highest(-distance, count)]
        return round(min(float(scores.sum() + GUESS_WEIGHT * guess) / (count + GUESS_WEIGHT), MAX_CONFIDENCE), 4)
