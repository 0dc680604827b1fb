"""Tasks that can be found again, by their meaning and by their spelling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from safla.learning import marks, wording
from safla.learning.divergence import Vector


@dataclass(frozen=True)
class Likeness:
    """How alike tasks are, in two ways. The arrays have one shape."""

    meaning: Vector
    """The cosine of their embeddings."""
    spelling: Vector

    def kernel(self, spelling_weight: float) -> Vector:
        mixed: Vector = (1 - spelling_weight) * np.exp(2 * (self.meaning - 1)) + spelling_weight * self.spelling
        return mixed


@dataclass(frozen=True)
class Points:
    """Some tasks, as memory compares them. Each array has a row for each task."""

    vectors: Vector
    signatures: wording.Signature
    bit_counts: Vector
    settings: NDArray[np.int64]
    """See `marks.setting`."""

    @classmethod
    def of_task(cls, text: str, vector: Vector) -> Points:
        signatures = wording.signature(marks.unmarked(text))[None]
        settings = np.array([marks.setting(text)], dtype=np.int64)
        return cls(vector[None], signatures, wording.shared_bits(signatures, signatures), settings)

    @classmethod
    def joined(cls, parts: Sequence[Points]) -> Points:
        return cls(
            np.concatenate([part.vectors for part in parts]),
            np.concatenate([part.signatures for part in parts]),
            np.concatenate([part.bit_counts for part in parts]),
            np.concatenate([part.settings for part in parts]),
        )

    def rows(self, rows: Any) -> Points:
        return Points(self.vectors[rows], self.signatures[rows], self.bit_counts[rows], self.settings[rows])

    def likeness_within(self) -> Likeness:
        """Of each task to each other."""
        shared = wording.shared_bits(self.signatures[:, None], self.signatures)
        spelling = wording.likeness(shared, self.bit_counts[:, None], self.bit_counts)
        return Likeness(self.vectors @ self.vectors.T, spelling)


class Index[T]:
    """Items, each with a task. Nothing is fitted, so to erase an item is to remove its row."""

    def __init__(self) -> None:
        self.items: list[T] = []
        """In the order of the rows."""
        self._ids: list[str] = []
        self._row_of: dict[str, int] = {}
        self._vectors: Vector = np.zeros((0, 0), dtype=np.float32)
        self._signature_bytes = np.zeros((wording.BITS // 8, 0), dtype=np.uint8)
        """Each task has a column here. Most bytes of a signature are 0, and a search skips their rows."""
        self._bit_counts: Vector = np.zeros(0, dtype=np.float32)
        self._settings = np.zeros(0, dtype=np.int64)
        self._access_keys = np.zeros(0, dtype=np.int64)

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)

    def get(self, item_id: str) -> T | None:
        return self.items[self._row_of[item_id]] if item_id in self._row_of else None

    def points(self, rows: NDArray[np.intp]) -> Points:
        signatures = np.ascontiguousarray(self._signature_bytes[:, rows].T).view(np.uint64)
        return Points(self._vectors[rows], signatures, self._bit_counts[rows], self._settings[rows])

    def cosines_with(self, vector: Vector) -> Vector:
        cosines: Vector = self._vectors[: len(self)] @ vector
        return cosines

    def likeness_to(self, task: Points) -> Likeness:
        shared = wording.shared_with_columns(self._signature_bytes[:, : len(self)], task.signatures[0])
        spelling = wording.likeness(shared, self._bit_counts[: len(self)], task.bit_counts)
        return Likeness(self.cosines_with(task.vectors[0]), spelling)

    def in_setting_of(self, task: Points) -> NDArray[np.bool_]:
        is_same: NDArray[np.bool_] = self._settings[: len(self)] == task.settings[0]
        return is_same

    @property
    def access_keys(self) -> NDArray[np.int64]:
        return self._access_keys[: len(self)]

    def vectors(self, item_ids: list[str]) -> Vector:
        return self._vectors[[self._row_of[item_id] for item_id in item_ids]]

    def add(self, item_id: str, item: T, task: Points, access_key: int = 0) -> None:
        row = len(self)
        if row == len(self._vectors):
            self._make_room(max(16, row // 8), width=task.vectors.shape[1])
        self._vectors[row] = task.vectors[0]
        self._signature_bytes[:, row] = task.signatures[0].view(np.uint8)
        self._bit_counts[row] = task.bit_counts[0]
        self._settings[row] = task.settings[0]
        self._access_keys[row] = access_key
        self._row_of[item_id] = row
        self._ids.append(item_id)
        self.items.append(item)

    def remove(self, item_id: str) -> None:
        row = self._row_of.pop(item_id)
        last_id = self._ids.pop()
        last = self.items.pop()
        if last_id == item_id:
            return
        # The last row fills the gap, so that no other has to move.
        self._ids[row] = last_id
        self.items[row] = last
        self._row_of[last_id] = row
        for stored in (self._vectors, self._signature_bytes.T, self._bit_counts, self._settings, self._access_keys):
            stored[row] = stored[len(self)]

    def _make_room(self, more: int, width: int) -> None:
        size = len(self._vectors) + more
        # In place, since a copy would hold a large index twice.
        self._vectors.resize((size, width), refcheck=False)
        self._bit_counts.resize(size, refcheck=False)
        self._settings.resize(size, refcheck=False)
        self._access_keys.resize(size, refcheck=False)
        self._signature_bytes = np.pad(self._signature_bytes, ((0, 0), (0, more)))


def highest(values: NDArray[Any], count: int) -> NDArray[np.intp]:
    """The positions of the highest values, the highest first."""
    top = np.argpartition(-values, count)[:count] if len(values) > count else np.arange(len(values))
    indices: NDArray[np.intp] = top[np.argsort(-values[top], kind="stable")]
    return indices
