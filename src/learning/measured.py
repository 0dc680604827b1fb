"""What a trial found, without the data that it rests on."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Measured:
    effect: float | None
    interval: Sequence[float] | None
    samples: int
    """Answers in the randomised trial."""
    pairs: int
    """Tasks that were answered both with the change and without it."""
    labels: int
    """Those of a candidate's duels."""
