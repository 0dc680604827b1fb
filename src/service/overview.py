"""The latest days at a glance: the answers, their accuracy, what was saved and spent, and the alerts."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from threading import Lock
from weakref import WeakKeyDictionary

from safla import processes
from safla.errors import InputError
from safla.projections.accuracy import Accuracy, accuracy_of
from safla.projections.performance import Scores
from safla.records.feedback import AlertEntry
from safla.runtime import learning_budget
from safla.runtime.context import Context
from safla.runtime.learning_budget import LearningBudget
from safla.service import savings
from safla.service.agents import OpenAgent
from safla.service.day_figures import DayFigures, Figures, Watching
from safla.service.savings import Savings
from safla.storage import by_time
from safla.storage.ledger import Ledger

MOST_DAYS = 366
MOST_DAILY_STRETCHES = 14
DAYS_IN_A_WEEK = 7
SCOPES_KEPT = 32


@dataclass(frozen=True)
class Watched:
    """The answers that a model gave in watch-only mode."""

    answers: int
    would_answer: int
    """How many of them memory would have given, and so spared the call."""
    corrected: int
    """How many of those were a person's correction of the very task."""
    agreed: int
    """In how many of the others it would have said what the model said."""
    cost_usd: float | None
    """What those calls cost, or None for an unknown price. `Savings.with_memory` has the saving, net of learning."""


@dataclass(frozen=True)
class Day:
    date: str
    """In UTC."""
    answers: int
    saved: Savings
    watched: Watched | None


@dataclass(frozen=True)
class Stretch:
    first_day: str
    last_day: str
    answers: int
    accuracy: Accuracy


@dataclass(frozen=True)
class Alert:
    at: str
    name: str
    message: str


@dataclass(frozen=True)
class Overview:
    answers: int
    scored: int
    accuracy: Accuracy
    saved: Savings
    spent_usd: float | None
    """On all the scope's calls to models, with those for learning. None where a price is unknown."""
    watched: Watched | None
    """None if no answer was watched."""
    learning_budget: LearningBudget
    days: list[Day]
    """The oldest first, with the empty ones."""
    accuracy_over_time: list[Stretch]
    """By day for up to 14 days. Otherwise by week, and the last week ends today."""
    alerts: list[Alert]
    """The latest first."""


@dataclass
class _Kept:
    """What this process has read of one scope."""

    lock: Lock = field(default_factory=processes.new_lock)
    figures: DayFigures | None = None


_KEPT: WeakKeyDictionary[OpenAgent, OrderedDict[str, _Kept]] = WeakKeyDictionary()
"""By scope, the longest unused first."""
_KEEPING = processes.new_lock()


class _Feedback:
    """What is known today of how good some answers were. It is a copy, so that summing it up takes no lock."""

    def __init__(self, context: Context, figures: Figures) -> None:
        with context.reading() as now:
            changes = list(now.policy.performance.changes)
            self._was_right = now.policy.performance.was_right.copy()
            self._labelling = now.policy.labelling.sample_from(figures.answers[0] if figures.answers else 0)
        answers = set(figures.answers)
        self.scores = Scores()
        # `ask` raises on a reply that cannot be used, so nobody gets an id to score it by.
        self._refused = set(figures.unusable)
        for change in changes:
            if change.decision in answers:
                self.scores.take(change)
                self._refused.discard(change.decision)

    def answers_in(self, figures: Figures) -> list[int]:
        return [answer for answer in figures.answers if answer not in self._refused]

    def accuracy_of(self, answers: Sequence[int]) -> Accuracy:
        return accuracy_of(self._was_right, self._labelling, answers)


def overview(agent: OpenAgent, *, scope: str | None = None, days: int = 30) -> Overview:
    """Of today and the days before it. A later call with the same agent reads only what is new."""
    if not 1 <= days <= MOST_DAYS:
        raise InputError(f"`days` must be from 1 to {MOST_DAYS}; got {days!r}.")
    today = datetime.now(UTC).date()
    dates = [today - timedelta(days=ago) for ago in reversed(range(days))]
    context = agent.context(scope)
    with agent.apart() as apart:
        daily = _daily_figures(_kept_for(agent, context.scope), apart.ledger, context, dates)
        whole = _together(daily.values())
        prices = _prices(apart.ledger, context, whole, dates[0])
    feedback = _Feedback(context, whole)
    answers = {day: feedback.answers_in(figures) for day, figures in daily.items()}
    all_answers = feedback.answers_in(whole)
    with context.reading() as now:
        budget_status = learning_budget.get_status(context.opened, now)
    return Overview(
        answers=len(all_answers),
        scored=feedback.scores.count,
        accuracy=feedback.accuracy_of(all_answers),
        saved=whole.saved.savings(prices),
        spent_usd=whole.spent.total,
        watched=_watched(whole.watching),
        learning_budget=budget_status,
        days=[
            Day(day.isoformat(), len(answers[day]), figures.saved.savings(prices), _watched(figures.watching))
            for day, figures in daily.items()
        ],
        accuracy_over_time=[_stretch(stretch, answers, feedback) for stretch in _in_stretches(dates)],
        alerts=[_alert(context, entry_id) for entry_id in reversed(whole.alerts)],
    )


def _kept_for(agent: OpenAgent, scope: str) -> _Kept:
    with _KEEPING:
        by_scope = _KEPT.setdefault(agent, OrderedDict())
        kept = by_scope.setdefault(scope, _Kept())
        by_scope.move_to_end(scope)
        if len(by_scope) > SCOPES_KEPT:
            by_scope.popitem(last=False)
        return kept


def _daily_figures(kept: _Kept, ledger: Ledger, context: Context, dates: Sequence[date]) -> dict[date, Figures]:
    with kept.lock:
        if kept.figures is None or dates[0] < kept.figures.first_day:
            kept.figures = DayFigures(ledger, context.journal.line, context.scope, dates[0])
        kept.figures.read_on(ledger)
        kept.figures.drop_before(dates[-1] - timedelta(days=MOST_DAYS))
        return {day: kept.figures.of(day) for day in dates}


def _together(days: Iterable[Figures]) -> Figures:
    whole = Figures()
    for figures in days:
        whole.merge(figures)
    return whole


def _prices(ledger: Ledger, context: Context, whole: Figures, first_day: date) -> dict[str, float]:
    """A model that was spared every call of the period is priced by its last calls before it."""
    if not whole.saved.lacks_a_price:
        return whole.saved.prices
    start = datetime.combine(first_day, time(), UTC)
    earlier = by_time.page_before(ledger, context.journal.line, context.scope, savings.PRICED_BY, start)
    return savings.prices_in(earlier) | whole.saved.prices


def _watched(watching: Watching) -> Watched | None:
    if not watching.answers:
        return None
    return Watched(watching.answers, watching.would_answer, watching.corrected, watching.agreed, watching.bill.total)


def _in_stretches(dates: Sequence[date]) -> list[Sequence[date]]:
    """The first week may be short."""
    length = 1 if len(dates) <= MOST_DAILY_STRETCHES else DAYS_IN_A_WEEK
    ends = reversed(range(len(dates), 0, -length))
    return [dates[max(end - length, 0) : end] for end in ends]


def _stretch(dates: Sequence[date], by_day: Mapping[date, list[int]], feedback: _Feedback) -> Stretch:
    answers = [answer for day in dates for answer in by_day[day]]
    return Stretch(dates[0].isoformat(), dates[-1].isoformat(), len(answers), feedback.accuracy_of(answers))


def _alert(context: Context, entry_id: int) -> Alert:
    entry = context.journal.entry(entry_id, AlertEntry)
    return Alert(entry.at, entry.name, entry.message)
