"""Jensen–Shannon divergence, in bits: 0 for equal distributions, 1 for disjoint ones."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

Vector = NDArray[np.float32]

NATS_PER_BIT = math.log(2)


def entropy(shares: NDArray[np.float64]) -> NDArray[np.float64]:
    """The entropy of each row, in bits."""
    from scipy.special import entr

    bits: NDArray[np.float64] = entr(shares).sum(axis=-1) / NATS_PER_BIT
    return bits


def jsd(first: ArrayLike, second: ArrayLike) -> float:
    """Either side may be counts."""
    p = _shares(first)
    q = _shares(second)
    # These two answers are exact, and a short command that meets only them never waits for scipy to load.
    if (p == q).all():
        return 0.0
    if p @ q == 0:
        return 1.0
    of_mixture, of_first, of_second = entropy(np.array([(p + q) / 2, p, q])).tolist()
    return float(min(max(of_mixture - (of_first + of_second) / 2, 0), 1))


def unit(vectors: ArrayLike) -> Vector:
    """Each vector scaled to length 1. A vector of zeros stays as it is."""
    array = np.asarray(vectors, dtype=np.float32)
    scaled: Vector = array / np.maximum(np.linalg.norm(array, axis=-1, keepdims=True), np.float32(1e-12))
    return scaled


def _shares(counts: ArrayLike) -> NDArray[np.float64]:
    array = np.asarray(counts, dtype=float)
    shares: NDArray[np.float64] = array / array.sum()
    return shares
