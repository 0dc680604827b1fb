"""Works out a CSV file's delimiter and header from its first lines.

`csv.Sniffer` is no use here: it is misled by title rows, by prose full of commas and by a single column.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from safla.files.columns import loose

# The csv module needs a delimiter even for a single column. This one, ASCII's unit separator, is not in text.
ONE_COLUMN = "\x1f"
_MAX_TITLE_ROWS = 30


@dataclass(frozen=True)
class Layout:
    """How the cells are separated, and the line that the header, or else the first row, starts on."""

    delimiter: str
    line: int
    quote: str = '"'
    width: int | None = None
    """How many columns a table with no header has."""


@dataclass(frozen=True)
class _Record:
    """A row that is not empty."""

    line: int
    cells: list[str]
    filled: list[int]
    """The positions of the cells that hold text."""
    after_gap: bool
    """An empty row stands between this and the record above."""


class _Rank(NamedTuple):
    """How good a reading of the file is. The fields are compared in order, and higher is better."""

    known_names: int
    has_columns: bool
    regularity: float
    earliness: int
    named_columns: int


class _RankWithoutHeader(NamedTuple):
    has_columns: bool
    is_unlike_prose: bool
    regularity: float
    has_usual_quotes: bool


@dataclass(frozen=True)
class _Reading:
    layout: Layout
    rank: _Rank | _RankWithoutHeader


def find_layout(lines: list[str], wanted: Sequence[str], delimiters: str, *, header: bool = True) -> Layout | None:
    """The best reading of `lines`, or None if they hold no cells. Of equal readings the first delimiter wins."""
    declared = _declared_delimiter(lines)
    if declared and declared != '"':
        delimiters = declared
    skipped = 1 if declared else 0
    names = {loose(name) for name in wanted} - {""}
    readings = []
    for delimiter in delimiters:
        records = _records(lines[skipped:], delimiter, skipped)
        if not records:
            return None
        if header:
            readings.append(_reading(records, names, delimiter, is_declared=bool(declared)))
            continue
        for quote in _quotes_in(lines, delimiter):
            records = _records(lines[skipped:], delimiter, skipped, quote) or records
            readings.append(_reading_without_header(records, wanted, delimiter, quote))
    return max(readings, key=lambda reading: reading.rank).layout


def _declared_delimiter(lines: list[str]) -> str | None:
    """Excel's `sep=;` on the first line."""
    if not lines:
        return None
    declaration = re.fullmatch(r'"?sep=(.)"?[,;\t ]*', lines[0].rstrip("\n"), re.IGNORECASE)
    return declaration[1] if declaration else None


def _records(lines: Iterable[str], delimiter: str, skipped: int, quote: str = '"') -> list[_Record]:
    reader = csv.reader(lines, delimiter=delimiter, quotechar=quote)
    records: list[_Record] = []
    line = skipped + 1
    last_was_empty = False
    for cells in reader:
        filled = [position for position, cell in enumerate(cells) if cell.strip()]
        if filled:
            records.append(_Record(line, cells, filled, after_gap=last_was_empty and bool(records)))
        line = skipped + reader.line_num + 1
        last_was_empty = not filled
    return records


def _reading(records: list[_Record], names: set[str], delimiter: str, *, is_declared: bool) -> _Reading:
    position = _header(records, names)
    header = records[position]
    body = records[position + 1 :]
    has_columns = len(header.cells) > 1
    if has_columns:
        regularity = _agreement(header, body)
    elif body and _agreement(body[0], body) == 1 and all(map(_is_tabular, body)):
        # Rows that all split in the same way under a one-name header are a mistake to report, not prose.
        regularity = 1
    else:
        regularity = 0
        delimiter = delimiter if is_declared else ONE_COLUMN
    rank = _Rank(_known_names(header, names), has_columns, regularity, -header.line, len(header.filled))
    return _Reading(Layout(delimiter, header.line), rank)


def _quotes_in(lines: list[str], delimiter: str) -> str:
    """Some programs put single quotes around a cell that holds the delimiter."""
    mark = re.escape(delimiter)
    quoted_cell = re.compile(rf"(^|{mark})'[^{mark}]*{mark}.*'({mark}|$)")
    return "\"'" if any(quoted_cell.search(line[:10_000]) for line in lines) else '"'


def _reading_without_header(records: list[_Record], wanted: Sequence[str], delimiter: str, quote: str) -> _Reading:
    """`wanted` holds the numbers of the columns that the caller asks for."""
    rows = records[_header_by_shape(records) :]
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda width: (widths[width], width))
    highest_wanted = max((int(name) for name in wanted if name.isdecimal()), default=1)
    is_prose = delimiter in ",;" and sum(map(_padded, rows)) > len(rows) / 2
    has_columns = width > 1 and (highest_wanted > 1 or not is_prose)
    rank = _RankWithoutHeader(has_columns, not is_prose, widths[width] / len(rows), quote == '"')
    if has_columns:
        return _Reading(Layout(delimiter, rows[0].line, quote, width), rank)
    if 1 < highest_wanted <= max(widths):
        # Most rows leave out their last cells, as where few have a label.
        layout = Layout(delimiter, records[0].line, quote, max(widths))
        return _Reading(layout, rank._replace(has_columns=True, regularity=0))
    return _Reading(Layout(ONE_COLUMN, records[0].line, width=1), rank)


def _header(records: list[_Record], names: set[str]) -> int:
    """The header's position: the plausible row with the most known names, or else the one that the shape suggests."""
    by_shape = _header_by_shape(records)
    best = by_shape
    most_known = 0
    for position, record in enumerate(records[:_MAX_TITLE_ROWS]):
        known = _known_names(record, names)
        # One known name is weak evidence, since a label may be "question". The shape must speak for the row too.
        plausible = position <= by_shape or known > 1 or (not most_known and _stands_apart(records, position))
        if (known > most_known and plausible) or (known == most_known and position == by_shape):
            best = position
            most_known = known
    return best


def _stands_apart(records: list[_Record], position: int) -> bool:
    """Whether a row has rows below it, and is wider than all above it or follows the only empty row."""
    width = len(records[position].filled)
    is_widest = all(len(above.filled) < width for above in records[:position])
    after_gaps = [index for index, record in enumerate(records) if record.after_gap]
    return position < len(records) - 1 and (is_widest or after_gaps == [position])


def _header_by_shape(records: list[_Record]) -> int:
    """The first row that is not a title. A title is one cell, or a narrower block that an empty row sets apart."""
    top = records[:_MAX_TITLE_ROWS]
    first_wide = next((position for position, record in enumerate(top) if len(record.filled) > 1), 0)
    after_gap = next((position for position in range(first_wide + 1, len(top) - 1) if top[position].after_gap), None)
    if after_gap is not None and all(_is_narrower(above, top[after_gap]) for above in top[:after_gap]):
        candidate = after_gap
    elif first_wide > 0 and top[first_wide - 1].filled[0] > top[first_wide].filled[0]:
        # A lone name to the right of the next row's first cell is a header over a data frame's unnamed index.
        return first_wide - 1
    else:
        candidate = first_wide
    fits_the_rows = _agreement(top[candidate], records[candidate + 1 :]) > 0.5
    return candidate if fits_the_rows and not _padded(top[candidate]) else 0


def _is_narrower(record: _Record, other: _Record) -> bool:
    return len(record.filled) < len(other.filled) and record.filled[-1] < other.filled[-1]


def _known_names(record: _Record, names: set[str]) -> int:
    return len(names & {loose(cell).strip('"') for cell in record.cells if len(cell) < 200})


def _agreement(header: _Record, body: list[_Record]) -> float:
    """The share of rows that have as many cells as the header."""
    return sum(len(record.cells) == len(header.cells) for record in body) / len(body) if body else 0.0


def _padded(record: _Record) -> bool:
    """Whether a space follows the delimiter, as it does in a sentence."""
    return any(record.cells[position].startswith(" ") for position in record.filled[1:])


def _is_tabular(record: _Record) -> bool:
    return len(record.filled) > 1 and not _padded(record)
