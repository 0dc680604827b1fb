"""The row that every table format is read into. Its types are not frozen, which would slow a large file."""

from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class Row:
    """One row, and the line of the file that it starts on."""

    line: int
    values: dict[str, Any]


@dataclass(slots=True)
class Cells:
    """The texts of one row of a CSV file or a sheet, before the header has named them."""

    line: int
    texts: list[str]
