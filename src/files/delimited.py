"""Streams the rows of a CSV or TSV file."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from safla.errors import InputError
from safla.files.columns import named_rows, numbered_rows
from safla.files.layout import ONE_COLUMN, find_layout
from safla.files.rows import Cells, Row
from safla.files.text import open_text

_SAMPLE_LINES = 300
_LONGEST_CELL = 2**31 - 1


class _TextAfterQuote(InputError):
    """A cell such as `"Hello" she said`."""


class DelimitedRows:
    """Every row has every column, as trimmed text."""

    def __init__(self, path: Path, encoding: str, wanted: Sequence[str], *, header: bool) -> None:
        self._has_header = header
        self._path = path
        self._encoding = encoding
        # The limit is the whole process's, and csv has no other way to allow a cell over 128 kB.
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        with open_text(path, encoding) as file:
            lines = [line.lstrip("\ufeff") for line in islice(file, _SAMPLE_LINES)]
        delimiters = "\t,;|" if path.suffix.lower() in (".tsv", ".tab") else ",;\t|"
        layout = find_layout(lines, wanted, delimiters, header=header)
        if layout is None:
            raise InputError(f"{path} is empty. Give it a header line and at least one row.")
        self._layout = layout
        self._quoted = True
        # A table copied from a chat keeps its code fence. The opening one is passed over as a title.
        self._fenced = any(line.startswith("```") for line in lines[: layout.line - 1])
        if layout.delimiter in ("\t", ONE_COLUMN):
            # Many programs write these with no quoting at all, and then a quote is an ordinary character.
            try:
                for _ in self._cells():
                    pass
            except _TextAfterQuote:
                if any('""' in line for line in lines):
                    raise
                self._quoted = False

    def __iter__(self) -> Iterator[Row]:
        advice = f", or put quotes around text that contains {self._layout.delimiter!r}"
        if self._has_header:
            return named_rows(self._cells(), self._where, advice)
        return numbered_rows(self._cells(), self._layout.width, self._where, advice)

    def _where(self, line: int) -> str:
        return f"{self._path}, line {line}"

    def _cells(self) -> Iterator[Cells]:
        """The header and the rows below it that are not empty, each with the line it starts on."""
        first = self._layout.line
        line = first
        with open_text(self._path, self._encoding) as file:
            reader = csv.reader(
                (text.lstrip("\ufeff").rstrip("\x1a") for text in islice(file, first - 1, None)),
                delimiter=self._layout.delimiter,
                quotechar=self._layout.quote,
                quoting=csv.QUOTE_MINIMAL if self._quoted else csv.QUOTE_NONE,
                skipinitialspace=True,
                strict=True,
            )
            try:
                for raw in reader:
                    texts = [text.strip() for text in raw]
                    if any(texts) and not (self._fenced and texts == ["```"]):
                        yield Cells(line, texts)
                    line = first + reader.line_num
            except csv.Error as error:
                where = self._where(line)
                if "expected after" in str(error) and first + reader.line_num - 1 == line:
                    raise _TextAfterQuote(
                        f'{where}: text follows a closing quote. Quote the whole cell, and write each " in it as "".'
                    ) from None
                raise InputError(
                    f'{where}: a quote is not closed. Close it, and write each " inside a quoted cell as "".'
                ) from None
