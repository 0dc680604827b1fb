"""Writing rows as CSV, TSV, JSON Lines or xlsx. Text stays text, and a file is replaced whole or not at all."""

import csv
import json
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safla.errors import InputError
from safla.learning.answers import as_text

FORMATS = (".csv", ".tsv", ".jsonl", ".json", ".xlsx")
LONGEST_CELL = 32_767
_FORMULA = re.compile(r"'*[\s\ufeff]*[=+\-@＝＋－＠]|[\t\r]")  # noqa: RUF001
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?%?")
_UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def check_target(path: Path, formats: Sequence[str] = FORMATS, keep: Iterable[str | Path] = ()) -> None:
    """Refuse a path that cannot be written, before any work is spent. `keep` names files not to overwrite."""
    if path.exists() and any(Path(other).exists() and path.samefile(other) for other in keep):
        raise InputError(f"{path} is one of this command's inputs. Write to another file.")
    if path.suffix.lower() not in formats:
        raise InputError(f"{path} must end in {', '.join(formats)}.")
    if path.is_dir() or not path.absolute().parent.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder, or its folder does not exist.")


def write_rows(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> int:
    """Write in the format that the path's suffix names, and return the number of rows."""
    count = 0

    def counted() -> Iterator[list[Any]]:
        nonlocal count
        for row in rows:
            count += 1
            yield [row.get(name) for name in columns]

    with replacing(path) as draft:
        match path.suffix.lower():
            case ".xlsx":
                _write_sheet(draft, columns, counted())
            case ".json":
                draft.write_text("[\n" + ",\n".join(_json_objects(columns, counted())) + "\n]\n", encoding="utf-8")
            case ".jsonl":
                with draft.open("w", encoding="utf-8") as file:
                    file.writelines(f"{line}\n" for line in _json_objects(columns, counted()))
            case ".tsv":
                _write_delimited(draft, columns, counted(), "\t")
            case _:
                _write_delimited(draft, columns, counted(), ",")
    return count


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yield the path of a draft, which takes the file's place only if the block succeeds.

    The draft is a new file, so any hard link to the old one is left alone.
    """
    draft = path.with_name(f".safla-{secrets.token_hex(4)}")
    try:
        yield draft
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Like `drafting`, for a file that the user named: a failure to write it is told as an `InputError`."""
    try:
        with drafting(path) as draft:
            yield draft
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Any earlier file is unchanged.") from None


def unguarded(text: str) -> str:
    """Without the apostrophe that kept a spreadsheet from running it."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text[1:]) else text


def is_json(path: Path) -> bool:
    return path.suffix.lower() in (".json", ".jsonl")


def in_sheet(text: str) -> str:
    """The text as a cell of a workbook can hold it."""
    return _UNWRITABLE.sub("\ufffd", text)[:LONGEST_CELL]


def _json_objects(columns: Sequence[str], rows: Iterable[list[Any]]) -> Iterator[str]:
    for row in rows:
        yield json.dumps(dict(zip(columns, row, strict=True)), ensure_ascii=False, default=str)


def _write_delimited(path: Path, columns: Sequence[str], rows: Iterable[list[Any]], delimiter: str) -> None:
    # Without the BOM, Excel takes the file for Windows-1252.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        # Text is always quoted, or a spreadsheet that splits at semicolons could find a formula inside it.
        writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_guarded, columns))
        writer.writerows(map(_guarded, row) for row in rows)


def _guarded(value: Any) -> Any:
    """With an apostrophe before text that a spreadsheet would run as a formula."""
    if value is None or (isinstance(value, int | float) and not isinstance(value, bool)):
        return value
    text = as_text(value).replace("\0", "\ufffd")
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _write_sheet(path: Path, columns: Sequence[str], rows: Iterable[list[Any]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("SAFLA")

    def cell(value: Any) -> Any:
        if isinstance(value, int | float):
            return value
        # An empty cell is text too, so that what a person types into it stays as typed.
        text = WriteOnlyCell(sheet, None if value is None else in_sheet(as_text(value)))
        text.data_type = "n" if value is None else "s"
        text.number_format = "@"
        return text

    sheet.freeze_panes = "A2"
    sheet.append(list(map(cell, columns)))
    for row in rows:
        sheet.append(list(map(cell, row)))
    book.save(path)
