"""One reader for rows: CSV, TSV, JSON Lines, a JSON array, xlsx, Parquet, a list of dicts or a data frame."""

import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from safla import limits
from safla.errors import InputError
from safla.files import formats, parquet
from safla.files.columns import loose, refuse_duplicates
from safla.files.delimited import DelimitedRows
from safla.files.in_memory import rows_in_memory
from safla.files.json_rows import JsonRows
from safla.files.rows import Row
from safla.files.sheets import SheetRows
from safla.files.text import find_encoding, open_text

_JSON = (".json", ".jsonl", ".ndjson")


class Table:
    """A file of rows, streamed afresh on each iteration.

    Construction reads the file through, so a bad line is reported before any work is spent on the lines above it.
    `wanted` holds the column names that the caller would recognise, which help to tell the header from a title.
    Without a `header`, the columns of a CSV file or a sheet are called 1, 2 and so on.
    """

    def __init__(self, source: Any, *, wanted: Sequence[str] = (), header: bool = True) -> None:
        is_file = isinstance(source, str | os.PathLike)
        self.name: str = str(source) if is_file else "The data"
        self._rows = _open(Path(source), wanted, header=header) if is_file else rows_in_memory(source)
        wrapped = self._rows.wrapped if isinstance(self._rows, JsonRows) else None
        self.place = wrapped.place if wrapped else None
        """Where the rows are, in a file that is one JSON object."""
        self._unit = "line" if isinstance(self._rows, DelimitedRows | JsonRows) and not wrapped else "row"
        self.delimited = isinstance(self._rows, DelimitedRows)
        self.is_grid = isinstance(self._rows, DelimitedRows | SheetRows)
        """Its cells are all text, and only a header could name them."""
        self.is_numbered = self.is_grid and not header
        self._length = 0
        self.columns: list[str] = []
        self._survey()

    def column(self, name: str) -> str | None:
        """The column called `name`, whatever its case, spaces, hyphens or underscores."""
        if name in self.columns:
            return name
        matches = [column for column in self.columns if loose(column) == loose(name)]
        if len(matches) > 1:
            raise InputError(f"{self.name}: {name!r} could be column {matches[0]!r} or {matches[1]!r}. Rename one.")
        return matches[0] if matches else None

    def where(self, line: int) -> str:
        return f"{self.name}, {self._unit} {line}"

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    def __len__(self) -> int:
        return self._length

    def _survey(self) -> None:
        """Count and check the rows, and gather their columns, since each row of JSON can bring new ones."""
        names: set[str] = set()
        folded_names: set[str] = set()
        for row in self._rows:
            self._length += 1
            if reason := limits.excess(row.values, pictures=True):
                raise InputError(
                    f"{self.where(row.line)}: this row {reason}. Shorten it, or look for an unclosed quote."
                )
            if names.issuperset(row.values):
                continue
            new_names = [name for name in row.values if name not in names]
            self.columns += new_names
            names.update(new_names)
            folded_names.update(name.casefold() for name in new_names)
            if len(folded_names) < len(names):
                refuse_duplicates(self.columns, self.where(row.line))
        if not self._length:
            raise InputError(f"{self.name} has no rows of data. Add at least one.")


def blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _is_workbook(path: Path) -> bool:
    """By content, since exports are often misnamed."""
    try:
        if not path.is_file():
            return False
        with zipfile.ZipFile(path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except OSError, ValueError, NotImplementedError, zipfile.BadZipFile:
        return False


def _open(path: Path, wanted: Sequence[str], *, header: bool) -> Iterable[Row]:
    if _is_workbook(path):
        return SheetRows(path, wanted, header=header)
    opening = formats.opening_of(path)
    if parquet.OPENING.match(opening):
        return parquet.ParquetRows(path)
    formats.refuse_by_opening_or_suffix(path, opening)
    encoding = find_encoding(path)
    with open_text(path, encoding) as file:
        start = file.read(1 << 16).lstrip("\ufeff").lstrip()
    # By content first, since exports are often misnamed. A title such as "[Draft]" is not JSON.
    if re.match(r'\{\s*"|\[\s*\{', start) or (start and path.suffix.lower() in _JSON):
        return JsonRows(path, encoding, start, wanted)
    formats.refuse_by_text(path, start)
    return DelimitedRows(path, encoding, wanted, header=header)
