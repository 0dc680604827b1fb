"""The geometry of the report's line charts. The template draws them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

WIDTH = 960
LEFT_MARGIN = 48
RIGHT_MARGIN = 20
TOP_MARGIN = 22
BOTTOM_MARGIN = 26
MOST_POINTS = 480
MOST_X_TICKS = 8


@dataclass(frozen=True, slots=True)
class Point:
    iteration: int
    value: float


@dataclass(frozen=True)
class Chart:
    last: int
    """The last iteration."""
    low: float
    high: float
    height: int

    def x(self, iteration: float) -> float:
        return round(LEFT_MARGIN + (WIDTH - LEFT_MARGIN - RIGHT_MARGIN) * (iteration / max(self.last, 1)), 1)

    def y(self, value: float) -> float:
        inner_height = self.height - TOP_MARGIN - BOTTOM_MARGIN
        return round(TOP_MARGIN + inner_height * (self.high - value) / (self.high - self.low), 1)

    def line(self, points: Sequence[Point]) -> str:
        return " ".join(f"{self.x(point.iteration)},{self.y(point.value)}" for point in points)

    @property
    def x_ticks(self) -> range:
        """In steps of 1, 2 or 5 times a power of ten."""
        unit = 10 ** math.floor(math.log10(max(self.last / MOST_X_TICKS, 1)))
        step = next(unit * times for times in (1, 2, 5, 10) if self.last / (unit * times) <= MOST_X_TICKS)
        return range(0, self.last + 1, step)

    @property
    def y_ticks(self) -> list[float]:
        parts = 4 if self.height > 200 else 2
        return [self.low + (self.high - self.low) * part / parts for part in range(parts + 1)]


def window(count: int) -> int:
    """How many of `count` values to average for each point of a curve."""
    if count <= 20:
        return 1
    for_short_run = min(count // 4, 40)
    for_long_run = min(count // 15, 500)
    return max(for_short_run, for_long_run)


def smoothed(points: Sequence[Point], size: int) -> list[Point]:
    """The mean of the last `size` values. It starts once there are enough for that to mean something."""
    if not points:
        return []
    sums = [0.0, *accumulate(point.value for point in points)]
    first_end = min(size, 10, len(points))
    stride = max(len(points) // MOST_POINTS, 1)
    curve = []
    # Counted from the end, so that the curve always reaches the last point.
    for end in reversed(range(len(points), first_end - 1, -stride)):
        start = max(end - size, 0)
        curve.append(Point(points[end - 1].iteration, (sums[end] - sums[start]) / (end - start)))
    return curve
