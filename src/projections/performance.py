"""How an agent's answers have been scored, on a scale of 0 to 1, and what those scores can show."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from safla.learning.answers import digest
from safla.projections.accuracy import Accuracy
from safla.projections.judged import JudgedEpisode
from safla.projections.outcomes import Rewards
from safla.records.words import BAD, GOOD

Gauge = Callable[[Sequence[int]], Accuracy]
"""Gives the accuracy of some answers, from the ids of their first decisions."""


@dataclass(frozen=True, slots=True)
class ScoreChange:
    """An answer's mean score, after one piece of feedback and before it."""

    decision: int
    mean: float
    before: float | None


class Performance:
    def __init__(self) -> None:
        self.changes: list[ScoreChange] = []
        """In the order of the feedback. They are summed up on demand, for whichever answers are asked about."""
        self.was_right: dict[int, bool] = {}
        """For each answer with a score or a right answer, by its first decision."""

    def add(self, judged: JudgedEpisode) -> None:
        feedback = judged.feedback
        if feedback.score is not None and feedback.mean is not None:
            self.changes.append(ScoreChange(feedback.decision, feedback.mean, feedback.before))
        if (was_right := _was_right(judged)) is not None:
            self.was_right[feedback.decision] = was_right


def _was_right(judged: JudgedEpisode) -> bool | None:
    """None where the feedback does not say."""
    feedback = judged.feedback
    if feedback.mean is None and feedback.truth is not None and feedback.answer is not None:
        # The answer is not the decision's action, as after advice.
        return feedback.truth == digest(feedback.answer)
    if judged.outcome is None or (feedback.mean is None and judged.decision.source == "advice"):
        return None
    return judged.outcome >= GOOD


@dataclass(frozen=True, slots=True)
class Origin:
    """Who gave an answer, and with which strategy."""

    route: str
    strategy: str | None


@dataclass
class Scores:
    """Those of one group of answers."""

    answers: list[int] = field(default_factory=list)
    """Their first decisions."""
    count: int = 0
    total: float = 0.0
    positive: int = 0
    negative: int = 0

    def take(self, change: ScoreChange) -> None:
        self._add(change.mean, 1)
        if change.before is not None:
            self._add(change.before, -1)

    def summary(self, gauge: Gauge) -> dict[str, Any]:
        return {
            "answers": len(self.answers),
            "scored": self.count,
            **asdict(gauge(self.answers)),
            "mean_reward": self._share(self.total),
            "positive_rate": self._share(self.positive),
            "negative_rate": self._share(self.negative),
        }

    def _add(self, score: float, weight: int) -> None:
        """A weight of −1 takes a score out again."""
        self.count += weight
        self.total += weight * score
        if score >= GOOD:
            self.positive += weight
        if score < BAD:
            self.negative += weight

    def _share(self, amount: float) -> float | None:
        return amount / self.count if self.count else None


class Scoreboard:
    """The scores of some answers: all together, by source and by strategy."""

    def __init__(self, answers: Mapping[int, Origin], changes: Sequence[ScoreChange]) -> None:
        """`answers` is by the id of each one's first decision."""
        self._overall = Scores()
        self._by_strategy: dict[str, Scores] = defaultdict(Scores)
        self._by_source: dict[str, Scores] = defaultdict(Scores)
        self._in_order = Rewards()
        for decision, origin in answers.items():
            for scores in self._groups_of(origin):
                scores.answers.append(decision)
        for change in changes:
            if change.decision in answers:
                self._take(change, answers[change.decision])

    def summary(self, gauge: Gauge) -> dict[str, Any]:
        first, latest = self._in_order.first_and_latest()
        return self._overall.summary(gauge) | {
            "improvement_rate": (sum(latest) - sum(first)) / len(first) if first else None,
            "by_strategy": _summaries(self._by_strategy, gauge),
            "by_source": _summaries(self._by_source, gauge),
        }

    def _take(self, change: ScoreChange, origin: Origin) -> None:
        for scores in self._groups_of(origin):
            scores.take(change)
        self._in_order.add(change.mean, replaces=change.before)

    def _groups_of(self, origin: Origin) -> list[Scores]:
        groups = [self._overall, self._by_source[origin.route]]
        if origin.strategy:
            groups.append(self._by_strategy[origin.strategy])
        return groups


def _summaries(groups: Mapping[str, Scores], gauge: Gauge) -> dict[str, dict[str, Any]]:
    """Of the groups of which anything is known."""
    summaries = {name: scores.summary(gauge) for name, scores in sorted(groups.items())}
    return {
        name: figures for name, figures in summaries.items() if figures["scored"] or figures["accuracy"] is not None
    }
