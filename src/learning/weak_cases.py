"""Weak cases: what the best model answered, where nobody has said whether it was right."""

from collections import OrderedDict
from datetime import datetime, timedelta

from safla.learning.cases import Case
from safla.learning.index import Index, Points

MAX_WEAK_CASES = 5000
LIFETIME = timedelta(days=30)


class WeakCases:
    """They are labels, and vote only where a request's reply is only labels. None is shown to a model or exported."""

    def __init__(self) -> None:
        self.index: Index[Case] = Index()
        self._answered_at: OrderedDict[str, datetime] = OrderedDict()
        """By the case's id, the oldest first."""
        self._by_task: dict[str, str] = {}

    def add(self, case: Case, task: Points, at: datetime) -> None:
        """It replaces the one with the same task, and those that are too old by then expire."""
        self.discard_task(case.task)
        self.discard(case.id)
        self.index.add(case.id, case, task)
        self._answered_at[case.id] = at
        self._by_task[case.task.strip()] = case.id
        while at - next(iter(self._answered_at.values())) > LIFETIME:
            self._discard_oldest()

    def discard(self, case_id: str) -> None:
        if case := self.index.get(case_id):
            self.index.remove(case_id)
            del self._answered_at[case_id]
            del self._by_task[case.task.strip()]

    def discard_task(self, task: str) -> None:
        self.discard(self._by_task.get(task.strip(), ""))

    def fit_into(self, room: int) -> None:
        while len(self.index) > max(min(room, MAX_WEAK_CASES), 0):
            self._discard_oldest()

    def _discard_oldest(self) -> None:
        self.discard(next(iter(self._answered_at)))
