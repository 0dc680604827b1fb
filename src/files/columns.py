"""The rules for column names, which every table format shares."""

import re
from collections.abc import Callable, Iterable, Iterator

from safla.errors import InputError
from safla.files.rows import Cells, Row
from safla.learning import characters


def loose(name: str) -> str:
    """A column's name without its case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", characters.normalised(name).casefold())


def refuse_duplicates(names: Iterable[str], where: str) -> None:
    """Names that differ only in case count as duplicates. `id` and `_id` do not."""
    seen: dict[str, str] = {}
    for name in names:
        if (key := name.casefold()) in seen:
            raise InputError(f"{where}: two columns have the same name, {seen[key]!r} and {name!r}. Rename one.")
        seen[key] = name


def named_rows(rows: Iterator[Cells], where: Callable[[int], str], advice: str) -> Iterator[Row]:
    """The first row is the header. Every row below it gets every column."""
    header = next(rows, Cells(1, []))
    refuse_duplicates(filter(None, header.texts), where(header.line))
    names = {column: name for column, name in enumerate(header.texts) if name}
    for row in rows:
        if row.texts == header.texts and len(names) > 1:
            continue  # Files joined end to end repeat their header.
        if (column := _unnamed_column(row, names)) is not None:
            raise InputError(
                f"{where(row.line)}: column {column + 1} holds {row.texts[column][:30]!r} "
                f"but has no name in the header on line {header.line}. Name it{advice}."
            )
        width = len(row.texts)
        yield Row(row.line, {name: row.texts[column] if column < width else "" for column, name in names.items()})


def numbered_rows(rows: Iterator[Cells], width: int | None, where: Callable[[int], str], advice: str) -> Iterator[Row]:
    """For a table with no header, whose columns are called 1, 2 and so on. No row may be wider than `width`."""
    for row in rows:
        filled = max(column for column, text in enumerate(row.texts, 1) if text)
        if width and filled > width:
            raise InputError(
                f"{where(row.line)}: column {filled} holds {row.texts[filled - 1][:30]!r}, "
                f"but most rows end at column {width}. Remove it{advice}."
            )
        yield Row(row.line, {str(column): text for column, text in enumerate(row.texts[:filled], 1)})


def _unnamed_column(row: Cells, names: dict[int, str]) -> int | None:
    for column, text in enumerate(row.texts):
        # A number under an unnamed first column is a data frame's index.
        if text and column not in names and not (column == 0 and text.isdigit()):
            return column
    return None
