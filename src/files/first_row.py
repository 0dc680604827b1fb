"""Whether the first row of a table is its header. Each test takes the top of a table that was read without one."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from safla.files.columns import loose
from safla.files.rows import Row

_SAMPLE_ROWS = 300
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)*")
_WORDS_IN_A_SENTENCE = 4


class FirstRow:
    def __init__(self, rows: Iterable[Row]) -> None:
        first, *others = (row.values for row in islice(rows, _SAMPLE_ROWS))
        self._cells: dict[str, str] = {column: cell for column, cell in first.items() if cell}
        # Files joined end to end repeat their header.
        self._below = [values for values in others if values != first]

    def is_data(self, usual_names: Iterable[str]) -> bool:
        """Whether something speaks for that."""
        if self._counts_the_columns():
            return False
        if any(cell in below for cell, below in self._columns()):
            return True
        if self._has_any(usual_names):
            return False
        return any(is_sentence(cell) or _are_numbers([cell, *below]) for cell, below in self._columns())

    def is_header(self, usual_names: Iterable[str]) -> bool:
        """Whether something speaks for that, and nothing against it."""
        if self.is_data(usual_names):
            return False
        is_unlike_the_rest = any(_are_numbers(below) or _are_labels(below) for _, below in self._columns())
        return self._counts_the_columns() or self._has_any(usual_names) or is_unlike_the_rest

    def _columns(self) -> Iterator[tuple[str, list[str]]]:
        """Each cell, with the filled ones below it."""
        for column, cell in self._cells.items():
            yield cell, [values[column] for values in self._below if values.get(column)]

    def _has_any(self, names: Iterable[str]) -> bool:
        return not set(map(loose, names)).isdisjoint(map(loose, self._cells.values()))

    def _counts_the_columns(self) -> bool:
        """A data frame with no names writes 0, 1, 2 in their place."""
        cells = list(self._cells.values())
        return len(cells) > 1 and cells == [str(number) for number in range(len(cells))]


def is_sentence(text: str) -> bool:
    return len(text.split()) >= _WORDS_IN_A_SENTENCE or text.endswith(("?", "!", "。", "\N{FULLWIDTH QUESTION MARK}"))


def _are_numbers(cells: list[str]) -> bool:
    return bool(cells) and all(map(_NUMBER.fullmatch, cells))


def _are_labels(cells: list[str]) -> bool:
    """Each comes often enough that a label seen only once would be a surprise."""
    return min(Counter(cells).values(), default=0) >= 3
