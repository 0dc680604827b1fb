"""How a cheaper model has done beside the best one, on tasks like the one at hand."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from safla.learning.checks import KEPT, Check, Checks
from safla.learning.index import Index, Points, highest
from safla.learning.vote import NEIGHBOURS, SPELLING_WEIGHTS

LEAST_FAMILIAR = 0.2
SIMILAR_TASKS = 100
PENALTY = 1.0
"""It is high, since one comparison says little of the next."""
PROMISING = 0.6
"""Below this sureness, a comparison is seldom worth its call."""


@dataclass
class _Comparison:
    disagreed: bool


class TierRecord:
    def __init__(self) -> None:
        self.checks = Checks()
        self._index: Index[_Comparison] = Index()
        self._in_order: deque[str] = deque()

    def add(self, check: Check, task: Points | None) -> None:
        """`task` is None once it is erased."""
        self.checks.add(check)
        if task is None:
            return
        self._index.add(str(check.position), _Comparison(check.disagreed), task)
        self._in_order.append(str(check.position))
        if len(self._in_order) > KEPT:
            self._index.remove(self._in_order.popleft())

    def amend(self, position: int, *, disagreed: bool) -> None:
        self.checks.amend(position, disagreed=disagreed)
        if comparison := self._index.get(str(position)):
            comparison.disagreed = disagreed

    def sureness(self, task: Points) -> float | None:
        """Its chance to agree, by kernel ridge regression. None for a task like none that it was compared on."""
        if not len(self._index):
            return None
        nearness = self._index.likeness_to(task).kernel(SPELLING_WEIGHTS[0])
        rows = highest(nearness, SIMILAR_TASKS)
        if nearness[rows[0]] < LEAST_FAMILIAR:
            return None
        kernel = self._index.points(rows).likeness_within().kernel(SPELLING_WEIGHTS[0])
        weights = np.linalg.solve(kernel + PENALTY * np.eye(len(rows)), nearness[rows])
        agreed = np.array([not self._index.items[row].disagreed for row in rows])
        return round(float(agreed.mean() + weights @ (agreed - agreed.mean())), 4)

    def is_worth_comparing(self, sureness: float) -> bool:
        return sureness >= PROMISING or len(self._index) < NEIGHBOURS
