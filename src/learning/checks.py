"""A stand-in's record: the tasks on which its answer was compared with the best model's."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from safla.learning.index import highest

KEPT = 2000
STRATUM = 25
"""Checks of about the same sureness are counted together, this many at a time."""
STANDARD_ERRORS = 1.645
"""For a one-sided bound at 95%."""
IMAGINED_DISAGREEMENTS = 0.2
LEAST_RATE = 0.01

NEAR_THRESHOLD = 0.2
NEAR_SPOT_CHECKS = 0.2
FAR_SPOT_CHECKS = 0.05

SIMILAR_CHECKS = 100
SURPRISE_ODDS = 2.5
"""The change that is watched for: the odds of a disagreement have grown by this factor."""
SURPRISE_LIMIT = math.log(10_000)

LEAST_SCORES = 10
LEAST_LEAD = 10
"""In disputes won. A few are too easily had by chance, or from one person."""
FAILING_MODEL = 0.5
LEAST_UNSCORED = 0.7
"""The stand-in is tried while its score is unknown on more than this share of similar tasks."""

_COLUMNS = (
    "position",
    "sureness",
    "weight",
    "unlike_model",
    "disagreed",  # Unless feedback says that nothing was lost by it.
    "stand_in",  # The two answers' scores, or NaN where no fair sample has them.
    "model",
)
_CHECK = np.dtype([(name, "f8") for name in _COLUMNS])
Numbers = NDArray[np.float64]


@dataclass(frozen=True)
class Check:
    position: int
    """Its episode's."""
    sureness: float
    """Higher where the stand-in is more likely to agree. It is known before any model is asked."""
    disagreed: bool
    weight: float
    """How many tasks it speaks for: 1 over the chance that it was checked."""


class Checks:
    def __init__(self) -> None:
        self._rows = np.zeros(0, dtype=_CHECK)
        self._own_answers = np.zeros(0, dtype=_CHECK)
        self._surprise = 0.0
        self._checks_since_calm = 0

    def add(self, check: Check) -> None:
        self._watch_for_change(check)
        row = (check.position, check.sureness, check.weight, check.disagreed, check.disagreed, np.nan, np.nan)
        self._rows = _with_row(self._rows, row)

    def score_own_answer(self, position: int, sureness: float, score: float) -> None:
        """A fair sample scored an answer that the stand-in gave. That is no check: lenient scores would hide losses."""
        others = self._own_answers[self._own_answers["position"] != position]
        self._own_answers = _with_row(others, (position, sureness, 0, 0, 0, score, np.nan))

    def amend(self, position: int, *, disagreed: bool) -> None:
        """Feedback has said whether anything would have been lost by the stand-in's answer."""
        self._rows["disagreed"][self._rows["position"] == position] = disagreed

    def measure(self, position: int, *, stand_in: float | None, model: float | None) -> None:
        """Add what a fair sample says of the two answers' scores."""
        row = self._rows["position"] == position
        if stand_in is not None:
            self._rows["stand_in"][row] = stand_in
        if model is not None:
            self._rows["model"][row] = model

    def chance_of_check(self, sureness: float, max_disagreement: float) -> float:
        """The chance with which a task must go to the best model. It is 1 where nothing may stand in."""
        threshold = self.threshold(max_disagreement)
        if sureness >= threshold + NEAR_THRESHOLD or self._is_better(sureness):
            return FAR_SPOT_CHECKS
        return NEAR_SPOT_CHECKS if sureness >= threshold else 1.0

    def chance_of_check_in_shadow(self, sureness: float) -> float:
        """Like `chance_of_check`, but agreement earns nothing: only labels on the two answers' disputes do."""
        return FAR_SPOT_CHECKS if self.wins_disputes(sureness) else 1.0

    def threshold(self, max_disagreement: float) -> float:
        """The lowest sureness above which the upper bound on disagreement is within the limit."""
        if len(self._rows) < STRATUM:
            return math.inf
        rows = self._rows[np.argsort(-self._rows["sureness"], kind="stable")]
        starts = _strata(rows["sureness"])
        sizes = np.diff(starts, append=len(rows))
        disagreements = np.add.reduceat(rows["disagreed"], starts)
        bounds = _upper_bounds(sizes.astype(float), disagreements, np.add.reduceat(rows["weight"], starts))
        within = np.flatnonzero(bounds <= max_disagreement)
        if not len(within):
            return math.inf
        return float(rows["sureness"][starts[within[-1]] + sizes[within[-1]] - 1])

    def is_worth_a_try(self, sureness: float) -> bool:
        """The model is measured to fail on most tasks like this, and the stand-in must answer some to be scored."""
        model = _scores_near(self._rows, "model", sureness)
        if len(model) < LEAST_SCORES or model.mean() + STANDARD_ERRORS * math.sqrt(_variance(model)) > FAILING_MODEL:
            return False
        similar = _similar(np.concatenate([self._rows, self._own_answers]), sureness)
        return bool(np.isnan(similar["stand_in"]).mean() > LEAST_UNSCORED)

    def wins_disputes(self, sureness: float) -> bool:
        """Whether a fair sample shows that, where the two differ, the stand-in is the one to believe."""
        disputes = self._rows[(self._rows["unlike_model"] == 1) & (self._rows["sureness"] <= sureness)]
        scored = disputes[~np.isnan(disputes["stand_in"] - disputes["model"])]
        similar = _similar(scored, sureness)
        leads = similar["stand_in"] - similar["model"]
        return bool(leads.sum() > max(LEAST_LEAD, STANDARD_ERRORS * math.sqrt((leads**2).sum())))

    def _is_better(self, sureness: float) -> bool:
        """Whether a fair sample shows the stand-in to beat the model. Only tasks where it was no surer vouch for it."""
        answers = np.concatenate([self._rows, self._own_answers])
        stand_in = _scores_near(answers[answers["sureness"] <= sureness], "stand_in", sureness)
        model = _scores_near(self._rows, "model", sureness)
        if min(len(stand_in), len(model)) < LEAST_SCORES:
            return False
        return bool(
            stand_in.mean() - model.mean() > STANDARD_ERRORS * math.sqrt(_variance(stand_in) + _variance(model))
        )

    def _watch_for_change(self, check: Check) -> None:
        """A CUSUM test. When checks go clearly worse than similar ones did, the earlier record no longer holds."""
        if len(self._rows) < SIMILAR_CHECKS:
            return
        similar = _similar(self._rows, check.sureness)["unlike_model"]
        expected = (similar.sum() + 0.5) / (len(similar) + 1)
        self._surprise -= math.log(1 + (SURPRISE_ODDS - 1) * expected)
        if check.disagreed:
            self._surprise += math.log(SURPRISE_ODDS)
        if self._surprise > SURPRISE_LIMIT:
            self._rows = self._rows[-self._checks_since_calm :]
            self._own_answers = self._own_answers[:0]
        if 0 < self._surprise <= SURPRISE_LIMIT:
            self._checks_since_calm += 1
        else:
            self._surprise = 0
            self._checks_since_calm = 0


def _with_row(rows: NDArray[np.void], row: tuple[float, ...]) -> NDArray[np.void]:
    return np.concatenate([rows[1 - KEPT :], np.array([row], dtype=_CHECK)])


def _similar(rows: NDArray[np.void], sureness: float) -> NDArray[np.void]:
    """The checks that are nearest in sureness."""
    return rows[highest(-np.abs(rows["sureness"] - sureness), SIMILAR_CHECKS)]


def _scores_near(rows: NDArray[np.void], whose: str, sureness: float) -> Numbers:
    scored = rows[~np.isnan(rows[whose])]
    scores: Numbers = _similar(scored, sureness)[whose]
    return scores


def _variance(scores: Numbers) -> float:
    """Of their mean. One imagined success and one failure keep it from being 0."""
    rate = (scores.sum() + 1) / (len(scores) + 2)
    return float(rate * (1 - rate) / len(scores))


def _strata(sureness: Numbers) -> NDArray[np.intp]:
    """Where each stratum starts. Checks of equal sureness stay together, since no threshold can part them."""
    wanted = np.arange(len(sureness) // STRATUM) * STRATUM
    return np.unique(np.searchsorted(-sureness, -sureness[wanted]))


def _upper_bounds(sizes: Numbers, disagreements: Numbers, tasks: Numbers) -> Numbers:
    """For the first stratum, the first two, and so on: Wilson's bound on the share of their tasks that disagree."""
    all_tasks = np.maximum(tasks.cumsum(), 1)
    rate = (tasks * disagreements / sizes).cumsum() / all_tasks
    # A stratum with no disagreement so far is not taken to be free of them.
    cautious = np.maximum((disagreements + IMAGINED_DISAGREEMENTS) / (sizes + 1), rate / 2)
    variance = np.maximum((tasks**2 * cautious * (1 - cautious) / sizes).cumsum(), 1e-9) / all_tasks**2
    kish_size = all_tasks**2 / np.maximum((tasks**2 / sizes).cumsum(), 1)
    # The size of a plain random sample with this variance, kept between Kish's estimate and the real count.
    size = np.clip(np.maximum(rate, LEAST_RATE) * (1 - rate) / variance, kish_size, sizes.cumsum())
    spread = STANDARD_ERRORS**2 / size
    bounds: Numbers = (rate + spread / 2 + np.sqrt(spread * rate * (1 - rate) + spread**2 / 4)) / (1 + spread)
    return bounds
