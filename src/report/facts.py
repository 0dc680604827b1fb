"""What there is to say about a run. The HTML report and `safla show` both say it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from safla.learning.answers import as_text, key, same_answer
from safla.learning.intervals import mean_or_none
from safla.learning.sampling import SampledAccuracy, sampled_accuracy
from safla.projections.coverage import rests_on
from safla.projections.journal import Journal
from safla.records.iterations import DecisionEntry
from safla.records.lessons import LessonEntry
from safla.records.queue import OfferEntry
from safla.records.runs import Run
from safla.records.words import GOOD
from safla.report.activity import Activity, activity_of
from safla.report.chart import Point
from safla.report.figures import share_within, what_breakdown_rests_on, what_sample_rests_on, what_scores_rest_on
from safla.report.trend import Trend, trend_of
from safla.service import breakdown, iterations, results, savings
from safla.service.breakdown import FieldAccuracy, LabelAccuracy, Marked
from safla.service.iterations import Iteration
from safla.service.lesson_views import Lesson, describe
from safla.service.periods import Period
from safla.service.results import RunResult
from safla.storage.ledger import Ledger

CONFUSIONS_KEPT = 10


@dataclass(frozen=True)
class Group:
    """Episodes that have something in common."""

    name: str
    count: int
    share: float
    scored: int
    reward: float | None


@dataclass(frozen=True)
class Confusion:
    """One wrong answer, given in place of one right answer."""

    right: str
    given: str
    count: int
    latest_task: str | None


@dataclass
class Facts:
    result: RunResult
    iterations: list[Iteration]
    bounds: tuple[float, float]
    """The lowest and the highest reward that there can be."""
    lessons: list[Lesson]
    activity: Activity
    saved: savings.Savings
    sampled: SampledAccuracy | None = None
    """What the queue's random labels say of the run's answers."""
    multi_label: bool = False

    @cached_property
    def marked(self) -> list[Marked]:
        """The answers whose right answer is known: it was given, or the answer got the full score."""
        last_steps = {step.id: step for step in self.iterations}.values()
        # After advice, the answer may never have been recorded.
        known = [step for step in last_steps if step.answer is not None or step.source != "advice"]
        marked = [Marked(step.answer, _right_answer(step)) for step in known]
        return [answer for answer in marked if answer.expected is not None]

    @property
    def fields(self) -> list[FieldAccuracy]:
        return breakdown.by_field(self.marked)

    @property
    def labels(self) -> list[LabelAccuracy]:
        return breakdown.by_label(self.marked) if self.multi_label else []

    @property
    def breakdown_basis(self) -> str:
        return what_breakdown_rests_on(len(self.marked), self.answers)

    @property
    def answers(self) -> int:
        return len({step.id for step in self.iterations if step.done or step.reward is not None})

    @property
    def scored_answers(self) -> int:
        return len({step.id for step in self.iterations if step.reward is not None})

    @property
    def is_measured(self) -> bool:
        return rests_on(self.scored_answers, self.answers) == "all_answers"

    @property
    def basis(self) -> str:
        """What the rewards rest on, in a sentence."""
        return what_scores_rest_on(self.scored_answers, self.answers)

    @property
    def rewards(self) -> list[Point]:
        return [Point(step.iteration, step.reward) for step in self.iterations if step.reward is not None]

    @property
    def trend(self) -> Trend:
        if not self.iterations:
            return Trend("Nothing has run yet", "This run has no iterations.")
        if self.sampled and not self.is_measured:
            return _sampled_trend(self.sampled)
        if self.answers and not self.is_measured:
            return Trend("Too few answers are scored to tell", self.basis)
        return trend_of([point.value for point in self.rewards])

    @property
    def confusions(self) -> list[Confusion]:
        """The commonest first."""
        by_answers: dict[tuple[str, str], list[Iteration]] = defaultdict(list)
        for step in filter(_is_confused, self.iterations):
            by_answers[key(step.expected), key(step.answer)].append(step)
        commonest = sorted(by_answers.values(), key=len, reverse=True)[:CONFUSIONS_KEPT]
        return [
            Confusion(as_text(steps[-1].expected), as_text(steps[-1].answer), len(steps), steps[-1].gist)
            for steps in commonest
        ]

    def episodes_by(self, name_of: Callable[[Iteration], str | None]) -> list[Group]:
        """Grouped by something about their last iteration, the largest group first."""
        last_steps = {step.id: step for step in self.iterations}.values()
        rewards_by_name: dict[str, list[float | None]] = defaultdict(list)
        for step in last_steps:
            if name := name_of(step):
                rewards_by_name[name].append(step.reward)
        groups = [
            Group(
                name=name,
                count=len(rewards),
                share=len(rewards) / len(last_steps),
                scored=len(rewards) - rewards.count(None),
                reward=mean_or_none(rewards),
            )
            for name, rewards in rewards_by_name.items()
        ]
        return sorted(groups, key=lambda group: -group.count)


def gather(ledger: Ledger, run: Run) -> Facts:
    result = results.read(ledger, run)
    steps = iterations.of_run(ledger, run)
    scopes = {step.scope for step in steps} or {ledger.settings(run).loop.get("scope", "")}
    return Facts(
        result=result,
        iterations=steps,
        bounds=_reward_bounds(ledger, run),
        lessons=_lessons(ledger, run, scopes),
        activity=activity_of(ledger, run, result.children),
        saved=savings.savings_of(ledger.of_run(run, *savings.READ), Period()),
        sampled=_sampled(ledger, run, scopes),
        multi_label=ledger.settings(run).loop.get("multi_label", False),
    )


def _sampled(ledger: Ledger, run: Run, scopes: set[str]) -> SampledAccuracy | None:
    line = ledger.line(run)
    if next(ledger.search(line, OfferEntry), None) is None:
        return None
    decisions = [decision.id for decision in ledger.of_run(run, DecisionEntry)]
    with Journal(ledger, line).reading() as branch:
        samples = [branch.policies[scope].labelling.strata(decisions) for scope in sorted(scopes)]
    return sampled_accuracy([stratum for strata in samples for stratum in strata])


def _sampled_trend(sampled: SampledAccuracy) -> Trend:
    headline = f"Right on {share_within(sampled.accuracy, sampled.interval)} of its answers"
    return Trend(headline, what_sample_rests_on(sampled.labels, sampled.skipped, sampled.answers))


def _right_answer(step: Iteration) -> Any:
    return step.answer if step.expected is None and step.score == 1 else step.expected


def _is_confused(step: Iteration) -> bool:
    if step.expected is None or step.answer is None:
        return False
    return (step.score or 0) < GOOD and not same_answer(step.expected, step.answer)


def _reward_bounds(ledger: Ledger, run: Run) -> tuple[float, float]:
    """The standing run has no settings of its own, so its agent's stand in."""
    entry = ledger.settings_entry(run)
    low, high = entry.reward_range if entry else ledger.settings(run).loop.get("score_range", (0, 1))
    return low, high


def _lessons(ledger: Ledger, run: Run, scopes: set[str]) -> list[Lesson]:
    """The accepted ones first, then those on trial, then the retired; each kind by its effect."""
    line = ledger.line(run)
    # Loading the policy reads the whole ledger, which is wasted on an agent with no lessons.
    if next(ledger.search(line, LessonEntry), None) is None:
        return []
    with Journal(ledger, line).reading() as branch:
        lessons = [
            describe(lesson, scope)
            for scope in sorted(scopes)
            for lesson in branch.policies[scope].book.lessons.values()
        ]
    return sorted(
        lessons, key=lambda lesson: (lesson.status == "retired", lesson.status == "trial", -(lesson.effect or 0))
    )
