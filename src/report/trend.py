"""Whether reward rose, from a run's first scores to its last."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from safla.learning.intervals import difference_margin

LEAST_STRETCH = 10


@dataclass(frozen=True)
class Trend:
    headline: str
    grounds: str
    """What the headline rests on."""


def trend_of(rewards: Sequence[float]) -> Trend:
    """Each stretch has 100 rewards, or a tenth of them if that is more, but never over half."""
    size = min(len(rewards) // 2, max(100, len(rewards) // 10))
    if size < LEAST_STRETCH:
        grounds = f"A trend takes at least {2 * LEAST_STRETCH} scores. There are {len(rewards)}."
        return Trend("Too early to tell", grounds)
    first = fmean(rewards[:size])
    last = fmean(rewards[-size:])
    gain = last - first
    margin = difference_margin(rewards[:size], rewards[-size:])
    return Trend(
        _headline(gain, margin),
        f"Mean reward went from {first:.2f} on the first {size:,} scores to {last:.2f} on the last {size:,}: "
        f"{gain:+.2f}, with a 95% interval of {gain - margin:+.2f} to {gain + margin:+.2f}.",
    )


def _headline(gain: float, margin: float) -> str:
    if gain > margin:
        return "It got better"
    if gain < -margin:
        return "It got worse"
    return "No clear change"
