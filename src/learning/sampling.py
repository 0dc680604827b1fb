"""An accuracy from a random sample that was drawn more thinly from some stretches of time than from others."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from safla.learning.intervals import share_interval

FEW_DRAWS = 10
THIN = 3
"""How many times the weight of the earlier labels makes a stretch too thinly drawn from."""


def lot_of(name: str) -> float:
    """A number from 0 to 1 that is as good as random, and the same in every process."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) / 2**64


@dataclass(frozen=True)
class Stratum:
    """Answers that all had the same chance to be drawn, with what is known of those that were."""

    answers: int
    right: int
    wrong: int
    skipped: int

    @property
    def drawn(self) -> int:
        return self.right + self.wrong + self.skipped

    @property
    def weight(self) -> float:
        """How many answers each drawn one speaks for."""
        return self.answers / self.drawn


@dataclass(frozen=True)
class SampledAccuracy:
    accuracy: float
    interval: tuple[float, float]
    labels: int
    skipped: int
    """Answers that were drawn, and of which nobody has said whether they were right."""
    answers: int
    """Those that the sample was drawn from."""


def sampled_accuracy(strata: Sequence[Stratum]) -> SampledAccuracy | None:
    """Wilson's interval, on Kish's effective size of the sample. None where there is no label.

    People skip what is hard, so the interval allows that the skipped answers were all wrong, or all right.
    """
    labels = sum(stratum.right + stratum.wrong for stratum in strata)
    if not labels:
        return None
    right = sum(stratum.weight * stratum.right for stratum in strata)
    wrong = sum(stratum.weight * stratum.wrong for stratum in strata)
    skipped = sum(stratum.weight * stratum.skipped for stratum in strata)
    total = right + wrong + skipped
    size = total**2 / sum(stratum.weight**2 * stratum.drawn for stratum in strata)
    low, _ = share_interval(size * (right / total), size)
    _, high = share_interval(size * (1 - wrong / total), size)
    return SampledAccuracy(
        accuracy=right / (right + wrong),
        interval=(low, high),
        labels=labels,
        skipped=sum(stratum.skipped for stratum in strata),
        answers=sum(stratum.answers for stratum in strata),
    )


def without_thin_end(strata: Sequence[Stratum]) -> Sequence[Stratum]:
    """After a burst of traffic, its first few labels would outweigh all the others, so the burst waits for more."""
    for start in range(1, len(strata)):
        earlier = strata[:start]
        later = strata[start:]
        if sum(stratum.drawn for stratum in later) < FEW_DRAWS and _mean_weight(later) > THIN * _mean_weight(earlier):
            return earlier
    return strata


def _mean_weight(strata: Sequence[Stratum]) -> float:
    return sum(stratum.answers for stratum in strata) / sum(stratum.drawn for stratum in strata)
