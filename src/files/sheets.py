"""Streams the rows of an xlsx workbook."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from safla.errors import InputError
from safla.files.columns import loose, named_rows, numbered_rows
from safla.files.layout import find_layout
from safla.files.rows import Cells, Row

MAX_UNPACKED = 2_000_000_000
UNKNOWN = "\0"
"""The text of a cell with no saved value: an empty one, or a formula that was never worked out."""
_SAMPLE_ROWS = 300


class _Rank(NamedTuple):
    """How much a header looks like that of the data. The fields are compared in order, and higher is better."""

    known_names: int
    has_columns: bool


@dataclass(frozen=True)
class _Header:
    sheet: str
    line: int
    rank: _Rank


@dataclass(frozen=True)
class _Merge:
    """A cell that is merged downward."""

    column: int
    last_line: int


class SheetRows:
    """The rows of the sheet that holds the data. Cells become the text that a CSV file of the sheet would hold."""

    def __init__(self, path: Path, wanted: Sequence[str], *, header: bool) -> None:
        self._path = path
        self._has_header = header
        with self._open() as book:
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            headers = [found for sheet in visible if (found := _find_header(sheet, wanted if header else ()))]
        if not headers:
            raise InputError(f"{path} is empty. Give it a header row and at least one row of data.")
        best_rank = max(header.rank for header in headers)
        best = [header for header in headers if header.rank == best_rank]
        if len(best) > 1:
            raise InputError(
                f"{path}: the sheets {best[0].sheet!r} and {best[1].sheet!r} could each be the data. Hide one."
            )
        self._header = best[0]

    def __iter__(self) -> Iterator[Row]:
        if self._has_header:
            return named_rows(self._cells(), self._where, "")
        return numbered_rows(self._cells(), None, self._where, "")

    def _where(self, line: int) -> str:
        return f"{self._path}, row {line}"

    def _cells(self) -> Iterator[Cells]:
        """The header and the rows below it that are not empty."""
        name = self._header.sheet
        with self._open() as book, self._open(values=False) as formulas:
            above_data = self._header.line if self._has_header else self._header.line - 1
            rows = _unmerged(_shown_rows(book[name]), _merges(book[name]), above_data)
            for row, typed_cells in zip(rows, _all_rows(formulas[name]), strict=False):
                if row.line < self._header.line:
                    continue
                self._refuse_broken_cells(row, typed_cells)
                texts = ["" if text == UNKNOWN else text for text in row.texts]
                if any(texts):
                    yield Cells(row.line, texts)

    def _refuse_broken_cells(self, row: Cells, typed_cells: Sequence[Any]) -> None:
        for text, cell in zip(row.texts, typed_cells, strict=False):
            if cell.data_type == "e":
                cause = f"shows the error {text}"
            elif cell.data_type == "f" and text == UNKNOWN:
                cause = "is a formula with no saved value"
            else:
                continue
            raise InputError(f"{self._path}: cell {cell.coordinate} {cause}. Fix it in a spreadsheet, and save.")

    @contextmanager
    def _open(self, *, values: bool = True) -> Iterator[Any]:
        from openpyxl import load_workbook

        try:
            with self._path.open("rb") as file:
                if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_UNPACKED:
                    raise InputError(f"{self._path} unpacks to over {MAX_UNPACKED:,} bytes. Save it as CSV.")
                with warnings.catch_warnings(action="ignore"):
                    book = load_workbook(file, read_only=True, data_only=values)
                with closing(book):
                    yield book
        except InputError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"[:100]
            raise InputError(f"{self._path} cannot be read as xlsx ({cause}). Save it again, or as CSV.") from None


def _all_rows(sheet: Any) -> Iterator[Sequence[Any]]:
    # Some programs write wrong dimensions, and reading would stop there without a word.
    sheet.reset_dimensions()
    yield from sheet.iter_rows()


def _shown_rows(sheet: Any) -> Iterator[Cells]:
    for line, row in enumerate(_all_rows(sheet), 1):
        yield Cells(line, [_text(cell) for cell in row])


def _merges(sheet: Any) -> dict[int, list[_Merge]]:
    """The merged cells, by their first line. They are read from the XML, since a streamed sheet omits them."""
    from openpyxl.utils import range_boundaries

    ranges: set[bytes] = set()
    tail = b""
    with sheet._get_source() as source:
        while chunk := source.read(1 << 20):
            ranges.update(re.findall(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"', tail + chunk))
            tail = chunk[-100:]
    merges: dict[int, list[_Merge]] = {}
    for cell_range in ranges:
        column, first_line, _, last_line = range_boundaries(cell_range.decode())
        merges.setdefault(first_line or 0, []).append(_Merge((column or 1) - 1, last_line or 0))
    return merges


def _unmerged(rows: Iterator[Cells], merges: dict[int, list[_Merge]], header_line: int) -> Iterator[Cells]:
    """A merged cell's text holds for each of its rows."""
    running: dict[_Merge, str] = {}
    for row in rows:
        running = {merge: text for merge, text in running.items() if row.line <= merge.last_line}
        texts = row.texts
        if set(texts) - {"", UNKNOWN}:
            texts = _overlaid(texts, {merge.column: text for merge, text in running.items()})
        if row.line > header_line:
            running |= {merge: texts[merge.column] for merge in merges.get(row.line, ()) if merge.column < len(texts)}
        yield Cells(row.line, texts)


def _overlaid(texts: list[str], by_column: dict[int, str]) -> list[str]:
    missing = max(by_column, default=0) + 1 - len(texts)
    return [by_column.get(column, text) for column, text in enumerate(texts + [""] * missing)]


def _find_header(sheet: Any, wanted: Sequence[str]) -> _Header | None:
    sample = [row.texts for row in islice(_shown_rows(sheet), _SAMPLE_ROWS)]
    line = _header_line(sample, wanted)
    if line is None:
        return None
    names = [name for name in sample[line - 1] if name]
    known_names = set(map(loose, wanted)) & set(map(loose, sample[line - 1]))
    return _Header(sheet.title, line, _Rank(len(known_names), has_columns=len(names) > 1))


def _header_line(sample: list[list[str]], wanted: Sequence[str]) -> int | None:
    """By the same rules as in a CSV file."""
    width = max(map(len, sample), default=0)
    rows = [["" if cell == UNKNOWN else " ".join(cell.split()) for cell in row] for row in sample]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(row + [""] * (width - len(row)) for row in rows)
    layout = find_layout(text.getvalue().splitlines(keepends=True), wanted, ",")
    return layout.line if layout else None


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        # A formula that gave empty text is typed as text. One that was never worked out is not.
        return UNKNOWN if cell.data_type == "n" else ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, int | float):
        return _number_text(value, getattr(cell, "number_format", None) or "")
    return re.sub(r"_x000D_\n?|\r\n?", "\n", str(value)).strip()


def _number_text(value: float, number_format: str) -> str:
    if re.fullmatch(r"0{2,}", number_format) and value == int(value):
        return f"{int(value):0{len(number_format)}}"
    if percent := re.fullmatch(r"0(?:\.(0+))? ?%", number_format):
        return f"{_decimals(value * 100, len(percent[1]))}%" if percent[1] else f"{value * 100:.12g}%"
    # The decimals that are shown set the tolerance of the number scorer.
    places = re.search(r"0\.(0+)(?![#0E])", number_format)
    return _decimals(value, len(places[1]) if places else 0)


def _decimals(value: float, least: int) -> str:
    if isinstance(value, int):
        return f"{value}.{'0' * least}".rstrip(".")
    padded = f"{value:.{least}f}"
    return padded if float(padded) == float(f"{value:.15g}") else f"{value:.15g}"
