"""Drift detectors, calibrated so that a steady stream rarely alarms."""

from collections import deque
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from safla.learning.divergence import Vector, entropy, jsd, unit


class Windows(NamedTuple):
    """The sizes of two stretches of a stream that are compared."""

    reference: int
    recent: int

    @property
    def total(self) -> int:
        return self.reference + self.recent


SUDDEN = Windows(reference=500, recent=100)
SLOW = Windows(reference=900, recent=300)
WINDOWS = (SUDDEN, SLOW)
LEAST_REFERENCE = 200
HISTORY = max(windows.total for windows in WINDOWS)
EVERY = 25
"""The episodes between two tests for a shift."""
BLOCK = 10
PERMUTATIONS = 999

CLUSTERS = 32
FIT_ON = 300
"""The first inputs, which the clusters are fitted on."""
K_MEANS_ROUNDS = 10
ROUNDING_ERROR = 1e-5

TOLERATED_FALL = 0.05
WARM_UP = 20
ALARM_WEALTH = 1000
MAX_WEALTH = 1e6
REFERENCE_SPAN = 500
RECENT_SPAN = 10


class Histogram:
    """A stream of bucket numbers."""

    def __init__(self) -> None:
        self.buckets: deque[int] = deque(maxlen=HISTORY)

    def add(self, bucket: int) -> None:
        self.buckets.append(bucket)

    def restart(self) -> None:
        self.buckets.clear()

    def shift(self) -> float | None:
        return shift(np.array(self.buckets, dtype=int))


class Inputs:
    """A stream of embeddings, bucketed by spherical k-means. Raw embeddings show no change at all under JSD."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._sample: list[Vector] = []
        self._centres: Vector | None = None
        self._fitted_on = 0
        self._sample_buckets = np.zeros(0, dtype=np.int64)
        self._unsorted: deque[Vector] = deque(maxlen=HISTORY)
        self._buckets: deque[int] = deque(maxlen=HISTORY)

    def add(self, vector: Vector) -> None:
        if len(self._sample) < FIT_ON:
            self._sample.append(vector)
        else:
            self._unsorted.append(vector)

    def divergence(self, vector: Vector) -> float:
        """JSD between the latest inputs, ending with this one, and those before them."""
        if not self._sample:
            return 0.0
        buckets = self._buckets_after_sample()
        if len(buckets) < SUDDEN.total:
            buckets = np.concatenate([self._buckets_of_sample(), buckets])
        buckets = np.append(buckets, self._sort([vector]))[-SUDDEN.total :]
        recent = min(SUDDEN.recent, len(buckets) // 2)
        earlier_counts = np.bincount(buckets[:-recent], minlength=CLUSTERS)
        recent_counts = np.bincount(buckets[-recent:], minlength=CLUSTERS)
        return jsd(earlier_counts, recent_counts)

    def shift(self) -> float | None:
        # The inputs that the clusters were fitted on fall into them too evenly to serve as a reference.
        return shift(self._buckets_after_sample())

    def _buckets_of_sample(self) -> NDArray[np.int64]:
        if len(self._sample_buckets) != len(self._sample):
            self._sample_buckets = self._sort(self._sample)
        return self._sample_buckets

    def _buckets_after_sample(self) -> NDArray[np.int64]:
        if self._unsorted:
            self._buckets.extend(self._sort(list(self._unsorted)).tolist())
            self._unsorted.clear()
        return np.fromiter(self._buckets, np.int64, len(self._buckets))

    def _sort(self, vectors: list[Vector]) -> NDArray[np.int64]:
        """The bucket of each vector. While the sample grows, the clusters are fitted again each time it doubles."""
        size = FIT_ON if len(self._sample) == FIT_ON else _power_of_two_within(len(self._sample))
        if self._centres is None or size != self._fitted_on:
            self._centres = _centres(np.array(self._sample[:size]))
            self._fitted_on = size
        return _nearest(np.array(vectors), self._centres)


class Decline:
    """Watches for a fall in reward.

    It bets that each reward will be more than `TOLERATED_FALL` below the running mean, and alarms when the winnings
    are too large for luck.
    """

    def __init__(self) -> None:
        self.count = 0
        self.reference = 0.0
        self.recent = 0.0
        self.wealth = 1.0
        self.alarmed = False

    def add(self, reward: float) -> None:
        self.count += 1
        if self.count > WARM_UP:
            payout = 1 + self.reference - TOLERATED_FALL - reward
            # Wealth is topped up to 1, or a long good stretch would hide a later fall.
            self.wealth = min(max(self.wealth, 1) * payout, MAX_WEALTH)
            self.alarmed = self.alarmed or self.wealth >= ALARM_WEALTH
        self.reference += (reward - self.reference) / min(self.count, REFERENCE_SPAN)
        self.recent += (reward - self.recent) / min(self.count, RECENT_SPAN)

    def divergence(self) -> float:
        return jsd([self.reference, 1 - self.reference], [self.recent, 1 - self.recent])


def shift(buckets: NDArray[np.int64]) -> float | None:
    """The JSD between a recent window and its reference, if no reshuffle of the stream gives one as large."""
    for reference, recent in WINDOWS:
        size = min(len(buckets), reference + recent) // BLOCK * BLOCK
        if size < recent + LEAST_REFERENCE:
            continue
        counts = _counts_by_block(buckets[-size:])
        late = _splits(size // BLOCK, recent // BLOCK) @ counts
        early = counts.sum(axis=0) - late
        # The size-weighted JSD, less a term that is the same for every split.
        scores = -(recent * entropy(late / recent) + (size - recent) * entropy(early / (size - recent)))
        if scores[0] > scores[1:].max() + 1e-9:
            return jsd(early[0], late[0])
    return None


def _nearest(vectors: Vector, centres: Vector) -> NDArray[np.int64]:
    """Each vector's centre. A tie goes to the first, so that it does not turn on how a processor rounds."""
    similarities = vectors @ centres.T
    is_nearest = similarities >= similarities.max(axis=1, keepdims=True) - ROUNDING_ERROR
    numbers: NDArray[np.int64] = is_nearest.argmax(axis=1)
    return numbers


def _counts_by_block(buckets: NDArray[np.int64]) -> NDArray[np.float64]:
    """A row for each block, and a column for each bucket. Whole blocks are shuffled, as traffic comes in bursts."""
    _, columns = np.unique(buckets, return_inverse=True)
    rows = np.arange(len(buckets)) // BLOCK
    counts = np.zeros((len(buckets) // BLOCK, columns.max() + 1))
    np.add.at(counts, (rows, columns), 1)
    return counts


@lru_cache(maxsize=8)
def _splits(blocks: int, recent: int) -> NDArray[np.float64]:
    """One row for each way to call some blocks recent. The first row is the true one."""
    truth = (np.arange(blocks) >= blocks - recent).astype(float)
    return np.vstack([truth, np.random.default_rng(0).permuted(np.tile(truth, (PERMUTATIONS, 1)), axis=1)])


def _centres(vectors: Vector) -> Vector:
    count = min(CLUSTERS, len(vectors) // 8 + 2, len(vectors))
    centres = vectors[np.random.default_rng(0).choice(len(vectors), count, replace=False)]
    for _ in range(K_MEANS_ROUNDS):
        members = _nearest(vectors, centres) == np.arange(count)[:, None]
        centres = np.where(members.any(axis=1, keepdims=True), unit(members @ vectors), centres)
    return centres


def _power_of_two_within(number: int) -> int:
    return 1 << (number.bit_length() - 1)
