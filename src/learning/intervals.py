"""Means and shares, and their 95% intervals."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, variance

CONFIDENCE = 0.95
Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)


@dataclass(frozen=True)
class Estimate:
    """A mean, and how uncertain it is."""

    mean: float
    variance_of_mean: float
    degrees_of_freedom: float

    @property
    def margin(self) -> float:
        return t_margin(self.variance_of_mean, self.degrees_of_freedom)

    def minus(self, other: Estimate) -> Estimate:
        """The difference from an independent estimate, with Welch's degrees of freedom."""
        difference = self.mean - other.mean
        total = self.variance_of_mean + other.variance_of_mean
        if total == 0:
            return Estimate(difference, 0.0, self.degrees_of_freedom + other.degrees_of_freedom)
        inverse_freedom = sum((side.variance_of_mean / total) ** 2 / side.degrees_of_freedom for side in (self, other))
        return Estimate(difference, total, 1 / inverse_freedom)


def mean_or_none(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are known."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def t_margin(variance_of_mean: float, degrees_of_freedom: float) -> float:
    """Half the width of a 95% interval."""
    if variance_of_mean == 0:
        return 0.0
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2)) * math.sqrt(variance_of_mean)


def mean_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """The lower and upper bounds of the mean. Fewer than two values have none."""
    if len(values) < 2:
        return None
    estimate = _estimate_mean(values)
    return estimate.mean - estimate.margin, estimate.mean + estimate.margin


def share_interval(hits: float, count: float) -> tuple[float, float]:
    """Wilson's bounds for a share. They stay within 0 to 1, and keep a width when every row is a hit or none is.

    With a count of zero nothing is known, so the bounds are 0 and 1.
    """
    if count == 0:
        return 0.0, 1.0
    centre = (hits + Z**2 / 2) / (count + Z**2)
    margin = Z * math.sqrt(hits * (count - hits) / count + Z**2 / 4) / (count + Z**2)
    low = 0.0 if hits == 0 else centre - margin
    high = 1.0 if hits == count else centre + margin
    return low, high


def score_interval(scores: Sequence[float]) -> tuple[float, float]:
    """The bounds of a mean of scores from 0 to 1: Wilson's where each is 0 or 1, and otherwise a t interval."""
    if set(scores) <= {0, 1}:
        return share_interval(sum(scores), len(scores))
    low, high = mean_interval(scores) or (0.0, 1.0)
    return max(low, 0.0), min(high, 1.0)


def paired_interval(gains: Sequence[float]) -> tuple[float, float]:
    """The bounds of a mean of paired differences between scores from 0 to 1.

    Where each pair is won, lost or tied outright, one win and one loss are added first (Bonett and Price). A few pairs
    that all went the same way then prove nothing.
    """
    if set(gains) <= {-1, 0, 1}:
        count = len(gains) + 2
        centre = sum(gains) / count
        untied_share = (sum(map(abs, gains)) + 2) / count
        margin = Z * math.sqrt((untied_share - centre**2) / count)
        low = centre - margin
        high = centre + margin
    else:
        low, high = mean_interval(gains) or (-1.0, 1.0)
    return max(low, -1.0), min(high, 1.0)


def difference_margin(first: Sequence[float], second: Sequence[float]) -> float:
    """The margin of the difference between the means of two independent samples, each of at least two values."""
    return _estimate_mean(first).minus(_estimate_mean(second)).margin


def _estimate_mean(values: Sequence[float]) -> Estimate:
    return Estimate(fmean(values), variance(values) / len(values), len(values) - 1)
