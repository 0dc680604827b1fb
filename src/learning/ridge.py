"""The shared half of an online ridge regression: the inverse of (penalty × I + XᵀX)."""

import numpy as np
from numpy.typing import NDArray

from safla.learning.divergence import Vector

BATCH = 256
MAX_UPDATES = 32
"""With more new rows than this, inverting again is cheaper than updating the inverse for each."""
FEW_ROWS = 64
"""Up to this many, the rows are all that is kept: the matrix and its inverse take megabytes, however few they are."""


class Ridge:
    """Rows are folded in when a solution is needed, so that reading a long ledger costs one inversion."""

    def __init__(self, penalty: float) -> None:
        self.penalty = penalty
        self._pending: list[tuple[Vector, float]] = []
        self._gram: NDArray[np.float64] | None = None
        self._inverse: NDArray[np.float64] | None = None
        self._applied = 0
        """How many of the pending rows the inverse already allows for."""

    def add(self, row: Vector, weight: float = 1.0) -> None:
        """A weight of −1 takes a row out again."""
        self._pending.append((row, weight))
        if len(self._pending) >= BATCH:
            self._fold()

    def solve(self, row: Vector) -> NDArray[np.float64]:
        if self._gram is None and len(self._pending) <= FEW_ROWS:
            return self._solve_by_rows(row)
        inverse = self._inverse
        if inverse is None or len(self._pending) - self._applied > MAX_UPDATES:
            inverse = np.linalg.inv(self._fold()).astype(np.float64)
        for added, weight in self._pending[self._applied :]:
            # The Sherman–Morrison formula updates an inverse for one more row.
            leaning = inverse @ added
            inverse -= np.outer(leaning, leaning * (weight / (1 + weight * float(added @ leaning))))
        self._inverse = inverse
        self._applied = len(self._pending)
        product: NDArray[np.float64] = inverse @ row
        return product

    def _solve_by_rows(self, row: Vector) -> NDArray[np.float64]:
        """By the Woodbury identity, which needs a matrix only as large as the number of rows."""
        rows = np.array([added for added, _ in self._pending], dtype=float).reshape(-1, len(row))
        kernel = rows @ rows.T + np.diag([self.penalty / weight for _, weight in self._pending])
        solved: NDArray[np.float64] = (row - rows.T @ np.linalg.solve(kernel, rows @ row)) / self.penalty
        return solved

    def _fold(self) -> NDArray[np.float64]:
        if self._gram is None:
            first_row, _ = self._pending[0]
            self._gram = np.eye(len(first_row)) * self.penalty
        if self._pending:
            rows = np.array([row for row, _ in self._pending], dtype=float)
            self._gram += (rows.T * [weight for _, weight in self._pending]) @ rows
        self._pending = []
        self._applied = 0
        self._inverse = None
        return self._gram
