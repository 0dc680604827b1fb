"""What the answers of one scope came to on each day. It reads each entry once, and holds no text."""

from array import array
from collections import OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta

from safla.records.calls import UsageEntry
from safla.records.entry import Entry
from safla.records.feedback import AlertEntry
from safla.records.iterations import ClaimEntry, DecisionEntry, ObservationEntry
from safla.service import savings
from safla.service.bills import Bill
from safla.storage import by_time
from safla.storage.ledger import Ledger
from safla.storage.queries import Line

MOST_ALERTS = 50
ITERATIONS_KEPT = 256
"""An earlier one that gets another entry, as after a pause for approval, is read again."""
CLOCK_SKEW = timedelta(minutes=10)
"""Ids rise with time only as far as the machines' clocks agree."""
_OF_AN_ITERATION: tuple[type[Entry], ...] = (ClaimEntry, *savings.READ)


@dataclass
class Watching:
    """What memory would have done with the answers that were only watched."""

    answers: int = 0
    would_answer: int = 0
    corrected: int = 0
    agreed: int = 0
    bill: Bill = field(default_factory=Bill)

    def merge(self, other: Watching) -> None:
        self.answers += other.answers
        self.would_answer += other.would_answer
        self.corrected += other.corrected
        self.agreed += other.agreed
        self.bill.merge(other.bill)


@dataclass
class Figures:
    """Those of a day, or of several. Nothing in them depends on feedback, so they never go out of date."""

    answers: array[int] = field(default_factory=lambda: array("q"))
    """Their first decisions."""
    unusable: set[int] = field(default_factory=set)
    """Those of them in which the reply could not be used."""
    saved: savings.Tally = field(default_factory=savings.Tally)
    spent: Bill = field(default_factory=Bill)
    watching: Watching = field(default_factory=Watching)
    alerts: deque[int] = field(default_factory=lambda: deque(maxlen=MOST_ALERTS))
    """The ids of the latest. A message can be erased, so it is read when it is wanted."""

    def merge(self, later: Figures) -> None:
        self.answers.extend(later.answers)
        self.unusable |= later.unusable
        self.saved.merge(later.saved)
        self.spent.merge(later.spent)
        self.watching.merge(later.watching)
        self.alerts.extend(later.alerts)


@dataclass(slots=True)
class _Iteration:
    answering: savings.Answering = field(default_factory=savings.Answering)
    begins_answer: bool = False
    day: str | None = None
    """That of its decision, which all of it belongs to."""

    def take(self, entry: Entry) -> None:
        self.answering.take(entry)
        if isinstance(entry, ClaimEntry):
            self.begins_answer = entry.begins_episode
        elif isinstance(entry, DecisionEntry):
            self.day = _day_of(entry)


class DayFigures:
    """From `first_day` on. One thread may use it at a time."""

    def __init__(self, ledger: Ledger, line: Line, scope: str, first_day: date) -> None:
        self.first_day = first_day
        self._line = line
        self._scope = scope
        self._cursor = by_time.last_id_before(ledger, line, datetime.combine(first_day, time(), UTC) - CLOCK_SKEW)
        self._days: dict[str, Figures] = defaultdict(Figures)
        self._iterations: OrderedDict[int, _Iteration] = OrderedDict()
        """By their claims."""
        self._learning_calls = savings.LearningCalls()

    def of(self, day: date) -> Figures:
        """A copy."""
        figures = Figures()
        figures.merge(self._days[day.isoformat()])
        return figures

    def read_on(self, ledger: Ledger) -> None:
        for entry in by_time.after(ledger, self._line, self._scope, (*_OF_AN_ITERATION, AlertEntry), self._cursor):
            self._take(ledger, entry)
            self._cursor = entry.id

    def drop_before(self, day: date) -> None:
        self.first_day = max(self.first_day, day)
        for earlier in [name for name in self._days if name < day.isoformat()]:
            del self._days[earlier]

    def _take(self, ledger: Ledger, entry: Entry) -> None:
        if isinstance(entry, AlertEntry):
            self._days[_day_of(entry)].alerts.append(entry.id)
            return
        if entry.iteration is not None:
            self._follow_iteration(ledger, entry)
        if isinstance(entry, UsageEntry) and entry.tokens is not None:
            self._days[_day_of(entry)].spent.add(entry.cost)
        if self._learning_calls.is_learning_reply(entry):
            self._days[_day_of(entry)].saved.learning.add(entry.cost)

    def _follow_iteration(self, ledger: Ledger, entry: Entry) -> None:
        """Whatever is read comes before any change, so that a read that fails can be tried again."""
        iteration = self._iteration_of(ledger, entry)
        if isinstance(entry, DecisionEntry) and iteration.begins_answer and iteration.day is None:
            self._count_answer(ledger, entry, iteration.answering)
        if iteration.day:
            self._days[iteration.day].saved.add(iteration.answering, -1)
        iteration.take(entry)
        if iteration.day:
            self._days[iteration.day].saved.add(iteration.answering)

    def _iteration_of(self, ledger: Ledger, entry: Entry) -> _Iteration:
        """As it stood before this entry."""
        claim = _claim_of(entry)
        if claim not in self._iterations:
            self._iterations[claim] = _Iteration() if claim == entry.id else self._read_up_to(ledger, entry)
            if len(self._iterations) > ITERATIONS_KEPT:
                self._iterations.popitem(last=False)
        return self._iterations[claim]

    def _read_up_to(self, ledger: Ledger, entry: Entry) -> _Iteration:
        iteration = _Iteration()
        for earlier in ledger.of_episode(self._line, entry.episode, *_OF_AN_ITERATION):
            if earlier.id < entry.id and _claim_of(earlier) == _claim_of(entry):
                iteration.take(earlier)
        return iteration

    def _count_answer(self, ledger: Ledger, decision: DecisionEntry, answering: savings.Answering) -> None:
        figures = self._days[_day_of(decision)]
        if decision.skipped == "unusable":
            figures.unusable.add(decision.id)
        elif decision.watched:
            figures.watching.merge(_watching(ledger, decision, answering))
        figures.answers.append(decision.id)


def _watching(ledger: Ledger, decision: DecisionEntry, answering: savings.Answering) -> Watching:
    if not decision.would_stand_in:
        return Watching(answers=1)
    observation = ledger.get(decision.observation)
    vote = observation.vote if isinstance(observation, ObservationEntry) else None
    is_correction = vote is not None and vote.standing == "corrected"
    has_agreed = not is_correction and decision.agrees_with(vote)
    watching = Watching(answers=1, would_answer=1, corrected=int(is_correction), agreed=int(has_agreed))
    for reply in answering.replies:
        watching.bill.add(reply.cost)
    return watching


def _claim_of(entry: Entry) -> int:
    return entry.id if isinstance(entry, ClaimEntry) else entry.claim_id or 0


def _day_of(entry: Entry) -> str:
    return entry.at.partition("T")[0]
