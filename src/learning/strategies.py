"""Choosing among prompt variants."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from safla.learning.divergence import Vector
from safla.learning.ridge import Ridge

BUILT_IN = {
    "detailed": "Give a thorough answer, with the reasons and the details that matter.",
    "concise": "Give the shortest answer that is complete.",
    "friendly": "Answer warmly, in plain everyday words.",
    "technical": "Answer precisely, with the exact terms and figures that an expert would want.",
}
MEMORY = 2000
"""The latest rewards that each strategy is judged by."""
NEUTRAL_REWARD = 0.5

# The rate of ε-greedy adapts after each window of rewards.
WINDOW = 20
FIRST_RATE = 0.3
MIN_RATE = 0.1
MAX_RATE = 0.5
RATE_DECAY = 0.8
RATE_GROWTH = 1.15
NEARLY_PERFECT = 0.9

# Most of the posterior's spread lies in directions that no two tasks share. Feedback cannot shrink that, so Thompson
# sampling scales the spread down, and adds a second term that keeps a little-tried strategy in play.
POSTERIOR_SPREAD = 0.12
UNTRIED_SPREAD = 1.2


class Sample(NamedTuple):
    features: Vector
    gain: float
    """The reward less `NEUTRAL_REWARD`."""


@dataclass
class Arm:
    """One strategy's latest rewards, and a linear model of them."""

    ridge: Ridge = field(default_factory=lambda: Ridge(penalty=2.5))
    samples: deque[Sample] = field(default_factory=deque)
    weighted: NDArray[np.float64] | float = 0.0
    """The sum of the samples' features, each weighted by its gain."""
    total: float = 0.0

    @property
    def mean_gain(self) -> float:
        """It counts one imagined perfect reward, so that every strategy gets tried."""
        return (self.total + (1 - NEUTRAL_REWARD)) / (len(self.samples) + 1)

    def add(self, sample: Sample) -> None:
        self._count(sample, weight=1)
        self.samples.append(sample)
        if len(self.samples) > MEMORY:
            self._count(self.samples.popleft(), weight=-1)

    def withdraw(self, sample: Sample) -> None:
        """Take out the latest sample that equals this one, if it is still held."""
        for index in reversed(range(len(self.samples))):
            held = self.samples[index]
            if held.gain == sample.gain and np.array_equal(held.features, sample.features):
                self._count(held, weight=-1)
                del self.samples[index]
                return

    def predict(self, features: Vector) -> tuple[float, float]:
        """The gain to expect on a task, and its spread."""
        leaning = self.ridge.solve(features)
        deviation = np.sqrt(max(float(features @ leaning), 0))
        spread = POSTERIOR_SPREAD * deviation + UNTRIED_SPREAD / (len(self.samples) + 1)
        return float(np.sum(self.weighted * leaning)), float(spread)

    def _count(self, sample: Sample, weight: float) -> None:
        self.ridge.add(sample.features, weight)
        self.weighted = self.weighted + weight * sample.gain * sample.features.astype(float)
        self.total += weight * sample.gain


class Strategies:
    """A bandit with an arm for each strategy."""

    def __init__(self) -> None:
        self.rate = FIRST_RATE
        """How often ε-greedy explores."""
        self._arms: dict[str, Arm] = defaultdict(Arm)
        self._rewards: list[float] = []
        self._last_mean: float | None = None

    def learn(self, name: str, task: Vector, reward: float, before: float | None = None) -> None:
        """`before` is the reward that this one replaces."""
        arm = self._arms[name]
        features = _features(task)
        if before is None:
            self._adapt_rate(reward)
        else:
            arm.withdraw(Sample(features, before - NEUTRAL_REWARD))
        arm.add(Sample(features, reward - NEUTRAL_REWARD))

    def greedy(self, names: list[str], rng: np.random.Generator | None, boost: float = 1.0) -> str:
        """ε-greedy over mean rewards. Without `rng`, it does not explore."""
        if rng is not None and rng.random() < min(self.rate * boost, MAX_RATE):
            return names[rng.integers(len(names))]
        return max(names, key=lambda name: self._arms[name].mean_gain)

    def thompson(self, names: list[str], task: Vector, rng: np.random.Generator | None, boost: float = 1.0) -> str:
        """Thompson sampling over a linear model of reward for each strategy. Without `rng`, it does not explore."""
        features = _features(task)
        draws = []
        for name in names:
            gain, spread = self._arms[name].predict(features)
            if rng is not None:
                gain += spread * boost * rng.normal()
            draws.append(gain)
        return names[int(np.argmax(draws))]

    def _adapt_rate(self, reward: float) -> None:
        self._rewards.append(reward)
        if len(self._rewards) < WINDOW:
            return
        mean = sum(self._rewards) / WINDOW
        if self._last_mean is not None:
            # Nothing improves on a window that is all but perfect, and exploring more would only spoil it.
            improving = mean > self._last_mean or mean >= NEARLY_PERFECT
            factor = RATE_DECAY if improving else RATE_GROWTH
            self.rate = min(max(self.rate * factor, MIN_RATE), MAX_RATE)
        self._rewards = []
        self._last_mean = mean


def _features(task: Vector) -> Vector:
    """The task's vector, and a constant that lets the model learn a strategy's worth on any task."""
    return np.append(task, np.float32(0.5))
