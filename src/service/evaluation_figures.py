"""What an evaluation came to."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from safla.errors import InputError
from safla.learning.answers import as_text, key
from safla.learning.intervals import paired_interval, score_interval
from safla.service.breakdown import FieldAccuracy, LabelAccuracy

WORST_ROWS = 20
NO_ANSWER = "(no answer)"


@dataclass(frozen=True)
class AnsweredRow:
    row: int
    """Counted from 1, without the header."""
    task: str
    expected: Any
    answer: Any
    score: float
    source: str
    """`memory`, or the model's name."""
    stood_in: bool
    """The answer is not the best model's."""
    confidence: float | None
    failure: str | None
    """Why there is no answer."""


Answers = Mapping[int, AnsweredRow]
"""By the number of the row."""


@dataclass(frozen=True)
class Sitting:
    """One agent's answers."""

    agent: str
    served: Answers
    alone: Answers | None
    """With no stand-in. None where there is no model."""
    in_memory: set[int]
    choices: Sequence[str] | None = None
    choices_from_data: bool = False


@dataclass(frozen=True)
class Difference:
    """The agent's score less the other's, on the rows that were scored for both."""

    mean: float
    interval: tuple[float, float]
    rows: int
    better: list[int]
    """The rows on which the agent scored more."""
    worse: list[int]


@dataclass(frozen=True)
class Score:
    mean_reward: float | None
    interval: tuple[float, float] | None
    scored: int
    unanswered: int
    """Of those, the rows that got no usable answer, and so scored 0."""


@dataclass(frozen=True)
class Figures(Score):
    """One agent's score as it serves, and what lies behind it."""

    agent: str
    without_stand_ins: Score | None
    """With the best model answering every row. None where there is no model."""
    stood_in: int
    in_memory: int
    """Rows whose task memory holds too."""
    not_in_memory: Score
    choices_from_data: bool
    worst: list[AnsweredRow]
    confusion: dict[str, dict[str, int]]
    """For each right label: how often each answer was given."""


@dataclass(frozen=True)
class Evaluation(Figures):
    """How a frozen agent did on labelled rows. `Agent.evaluate` returns one."""

    rows: int
    """Those with a right answer."""
    unlabelled: int
    against: Figures | None
    difference: Difference | None
    difference_without_stand_ins: Difference | None
    gaps: list[str]
    """Why the figures are not whole, if they are not."""
    model_calls: int
    tokens: int
    cost_usd: float | None
    by_field: list[FieldAccuracy] = field(default_factory=list)
    """Where the right answers are objects."""
    by_label: list[LabelAccuracy] = field(default_factory=list)
    """With `multi_label`."""

    def shortfalls(self, min_score: float | None = None) -> list[str]:
        """Why a check in CI should fail, as sentences. With none, it passes.

        Args:
            min_score: The mean must reach this, both as the agent serves and with no stand-in.
        """
        if min_score is not None and not 0 <= min_score <= 1:
            raise InputError(f"The least score must be from 0 to 1; got {min_score!r}.")
        return [
            *self.gaps,
            *_shortfalls("As it serves", self, self.difference, min_score),
            *_shortfalls("With no stand-in", self.without_stand_ins, self.difference_without_stand_ins, min_score),
        ]

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain JSON."""
        return asdict(self)


def figures_of(sitting: Sitting, *, answers_are_labels: bool, multi_label: bool) -> Figures:
    served = list(sitting.served.values())
    has_one_label = not multi_label and (answers_are_labels or sitting.choices)
    return Figures(
        **vars(_score_of(served)),
        agent=sitting.agent,
        without_stand_ins=None if sitting.alone is None else _score_of(sitting.alone.values()),
        stood_in=len([answered for answered in served if answered.stood_in]),
        in_memory=len(sitting.in_memory),
        not_in_memory=_score_of(answered for answered in served if answered.row not in sitting.in_memory),
        choices_from_data=sitting.choices_from_data,
        worst=_worst(served),
        confusion=_confusion(served) if has_one_label else {},
    )


def difference_between(ours: Answers | None, theirs: Answers | None) -> Difference | None:
    if ours is None or theirs is None:
        return None
    gains = {row: ours[row].score - theirs[row].score for row in sorted(ours.keys() & theirs.keys())}
    if not gains:
        return None
    return Difference(
        mean=fmean(gains.values()),
        interval=paired_interval(list(gains.values())),
        rows=len(gains),
        better=[row for row, gain in gains.items() if gain > 0],
        worse=[row for row, gain in gains.items() if gain < 0],
    )


def _score_of(answers: Iterable[AnsweredRow]) -> Score:
    answers = list(answers)
    if not answers:
        return Score(mean_reward=None, interval=None, scored=0, unanswered=0)
    scores = [answered.score for answered in answers]
    unanswered = [answered for answered in answers if answered.failure is not None]
    return Score(fmean(scores), score_interval(scores), len(scores), len(unanswered))


def _worst(answers: list[AnsweredRow]) -> list[AnsweredRow]:
    """The lowest scores first, and among equals those of which the agent was surest."""
    imperfect = [answered for answered in answers if answered.score < 1]
    imperfect.sort(key=lambda answered: (answered.score, -(answered.confidence or 0), answered.row))
    return imperfect[:WORST_ROWS]


def _confusion(answers: list[AnsweredRow]) -> dict[str, dict[str, int]]:
    """Labels that differ only in case or spacing are one."""
    spellings = {key(answered.expected): as_text(answered.expected) for answered in answers}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for answered in answers:
        given = NO_ANSWER if answered.failure is not None else as_text(answered.answer)
        counts[spellings[key(answered.expected)]][spellings.setdefault(key(given), given)] += 1
    return {label: dict(counts[label].most_common()) for label in sorted(counts)}


def _shortfalls(how: str, score: Score | None, difference: Difference | None, least: float | None) -> Iterator[str]:
    if least is not None and score and score.mean_reward is not None and score.mean_reward < least:
        yield f"{how}, the agent scores {score.mean_reward:.3f}, which is under {least:g}."
    if difference and difference.interval[1] < 0:
        yield f"{how}, the agent is shown to be worse than the other, by {-difference.mean:.3f}."
