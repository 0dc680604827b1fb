"""Streams the objects of a JSON Lines file or of a JSON array. A file that is one object is read whole."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn, TextIO

from safla.errors import InputError
from safla.files.json_document import Wrapped, wrapped_rows
from safla.files.rows import Row
from safla.files.text import open_text

_CHUNK = 1 << 16
_SPACE = re.compile(r"(?:[\s\ufeff\x1a]+|(?:```|//|#).*)*")
"""What may stand between values, with a chat's code fence and a comment."""
_OPEN_FIRST_LINE = re.compile(r"\{(?:[^\n]*(?:[\[{]|[^}\s],))?[ \t\r]*\n")
"""That of an object which is spread over several lines."""
_SHAPE = "Write one {...} object a line, or one [...] array of objects."


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` that refuses a repeated key, where `json` would keep the last."""
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f"the key {key!r} appears twice. Remove one")
        values[key] = value
    return values


def _refuse_constant(word: str) -> NoReturn:
    raise ValueError(f"{word} is not JSON. Write null for a missing value")


_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys, parse_constant=_refuse_constant)


class JsonRows:
    """A row has only its own keys, and values keep their types. `start` is the text that the file starts with."""

    def __init__(self, path: Path, encoding: str, start: str, wanted: Sequence[str]) -> None:
        self._path = path
        self._encoding = encoding
        self._start = _SPACE.sub("", start, count=1)
        self.wrapped = self._wrapped(wanted) if self._start.startswith("{") else None

    @property
    def unit(self) -> str:
        """What the numbers of its rows count."""
        return "row" if self.wrapped else "line"

    def __iter__(self) -> Iterator[Row]:
        return (row for row in self._rows() if row.values)

    def _rows(self) -> Iterator[Row]:
        if self.wrapped:
            yield from (self._row(number, value) for number, value in enumerate(self.wrapped.rows, 1))
            return
        with open_text(self._path, self._encoding) as file:
            if self._start.startswith("["):
                yield from self._from_array(file)
            elif _OPEN_FIRST_LINE.match(self._start):
                yield from self._from_objects(file)
            else:
                yield from self._from_lines(file)

    def _wrapped(self, wanted: Sequence[str]) -> Wrapped | None:
        with open_text(self._path, self._encoding) as file:
            cursor = _Cursor(file)
            cursor.peek()
            try:
                document = cursor.value()
            except ValueError, RecursionError:
                return None  # Reading the rows finds the same error, and its line.
            is_all = not cursor.peek()
        return wrapped_rows(self._path, document, wanted) if document and is_all else None

    def _from_lines(self, file: TextIO) -> Iterator[Row]:
        for line, raw in enumerate(file, 1):
            text = raw.strip().strip("\ufeff\x1a")
            # A chat's code fence and a comment are no rows.
            if not text or text.startswith(("```", "//", "#")):
                continue
            try:
                value = _DECODER.decode(text)
            except (ValueError, RecursionError) as error:
                raise self._error(line, error) from None
            yield self._row(line, value)

    def _from_array(self, file: TextIO) -> Iterator[Row]:
        cursor = _Cursor(file)
        cursor.take("[")
        has_more = not cursor.take("]")
        while has_more:
            yield self._next_row(cursor)
            has_more = cursor.take(",")
            if not has_more and not cursor.take("]"):
                raise InputError(f"{self._path}, line {cursor.line}: the array needs a comma or its closing ]. Add it.")
        if cursor.peek():
            raise InputError(f"{self._path}, line {cursor.line}: text follows the end of the array. {_SHAPE}")

    def _from_objects(self, file: TextIO) -> Iterator[Row]:
        """One after another, each on several lines, as `jq` writes them."""
        cursor = _Cursor(file)
        while cursor.peek():
            yield self._next_row(cursor)

    def _next_row(self, cursor: _Cursor) -> Row:
        cursor.peek()
        first_line = cursor.line
        try:
            value = cursor.value()
        except (ValueError, RecursionError) as error:
            raise self._error(cursor.line, error) from None
        return self._row(first_line, value)

    def _row(self, line: int, value: Any) -> Row:
        if not isinstance(value, dict):
            raise InputError(f"{self._path}, {self.unit} {line}: this row is not a JSON object. {_SHAPE}")
        try:
            values = unique_keys([(key.strip(), item) for key, item in value.items()])
            # JSON can spell half of an emoji, which no database or model call could take later.
            json.dumps(values, ensure_ascii=False).encode()
        except (ValueError, RecursionError) as error:
            raise self._error(line, error) from None
        return Row(line, values)

    def _error(self, line: int, error: Exception) -> InputError:
        match error:
            case json.JSONDecodeError():
                problem = f"this is not valid JSON ({error.msg.removesuffix(' at')}). {_SHAPE}"
            case UnicodeEncodeError():
                problem = "a \\u escape is only half of a character. Remove it."
            case RecursionError():
                problem = "the JSON is nested too deeply. Flatten it."
            case _:
                problem = f"{error}."
        return InputError(f"{self._path}, {self.unit} {line}: {problem}")


class _Cursor:
    """A position in a file of JSON, with only the text near it in memory."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._text = ""
        self._at = 0
        self.line = 1

    def peek(self) -> str:
        """Skip white space and return the next character, or "" at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._move(space.end() if space else self._at)
            if self._at < len(self._text) or not self._fill():
                return self._text[self._at : self._at + 1]

    def take(self, mark: str) -> bool:
        """Move past the next character if it is `mark`."""
        if self.peek() != mark:
            return False
        self._at += 1
        return True

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # More text can mend only an open string, or an error at the very end of what is held.
                cut = error.msg.startswith("Unterminated") or len(self._text) - error.pos < 16
                if cut and self._fill():
                    continue
                self._move(error.pos)
                raise
            self._move(end)
            return value

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def _fill(self) -> bool:
        # Doubling keeps one very long value from being parsed again for every chunk.
        more = self._file.read(max(_CHUNK, len(self._text) - self._at))
        if more:
            self._text = self._text[self._at :] + more
            self._at = 0
        return bool(more)
