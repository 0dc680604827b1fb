"""Finds the rows in a file that is one JSON object, such as `{"data": [...]}`. That object may also be the only row."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safla.errors import InputError
from safla.files.columns import loose
from safla.files.nested import steps_of

_SPEAKER_KEYS = frozenset({"role", "from", "author"})
_SPEECH_KEYS = frozenset({"content", "value", "parts", "tool_calls"})
_AS_RECORDS = 'Save an object for each row, as pandas does with orient="records". If it is one row, put [ ] around it.'


@dataclass(frozen=True)
class Wrapped:
    """Rows, and the path to them."""

    place: str
    rows: list[Any]


def wrapped_rows(path: Path, document: dict[str, Any], wanted: Sequence[str]) -> Wrapped | None:
    """None where the object is itself a row. `wanted` holds the names of columns that the caller would recognise."""
    if questions := _squad_questions(document):
        return Wrapped("data.paragraphs.qas", questions)
    names = {loose(steps_of(name)[0]) for name in wanted}
    if path.suffix.lower() not in (".jsonl", ".ndjson"):
        _refuse_other_layouts(path, document, names)
    known = _count_known(document, names)
    found = [
        wrapped for wrapped in _lists_of_objects(document) if not known or _count_known(wrapped.rows[0], names) > known
    ]
    likely = [wrapped for wrapped in found if _count_known(wrapped.rows[0], names)] or found
    if len(likely) > 1:
        places = ", ".join(f"`{wrapped.place}`" for wrapped in likely[:10])
        raise InputError(f"{path} holds several lists of rows: {places}. Save the one to use as a file of its own.")
    return likely[0] if likely else None


def _count_known(row: Mapping[str, Any], names: set[str]) -> int:
    return len(names.intersection(map(loose, row)))


def _lists_of_objects(document: dict[str, Any]) -> Iterator[Wrapped]:
    """Those in the object, or in an object that is all it holds. A conversation is no list of rows."""
    for name, value in document.items():
        if isinstance(value, dict) and len(document) == 1:
            inner = ((f"{name}.{inner_name}", item) for inner_name, item in value.items())
            yield from (Wrapped(place, item) for place, item in inner if _is_list_of_rows(item))
        elif _is_list_of_rows(value):
            yield Wrapped(name, value)


def _is_list_of_rows(value: Any) -> bool:
    if not isinstance(value, list) or not value or not isinstance(value[0], dict):
        return False
    keys = value[0].keys()
    is_langchain_turn = value[0].get("type") in ("system", "human", "ai")
    return not is_langchain_turn and not (keys & _SPEAKER_KEYS and keys & _SPEECH_KEYS)


def _squad_questions(document: dict[str, Any]) -> list[dict[str, Any]]:
    """One row for each question, with its passage and its answers."""
    try:
        return [
            {"id": question.get("id"), "title": article.get("title"), "context": paragraph.get("context")}
            | {"question": question.get("question"), "answers": question.get("answers")}
            for article in document["data"]
            for paragraph in article["paragraphs"]
            for question in paragraph["qas"]
        ]
    except KeyError, TypeError, AttributeError:
        return []


def _refuse_other_layouts(path: Path, document: dict[str, Any], names: set[str]) -> None:
    """Each of these would be taken for a single row."""
    values = list(document.values())
    if all(map(_is_numbered, values)) or (_are_columns(values) and _count_known(document, names)):
        raise InputError(f"{path} holds a table column by column, which SAFLA does not read. {_AS_RECORDS}")
    if _is_numbered(document) and all(isinstance(value, dict) for value in values):
        raise InputError(f"{path} holds rows under their numbers, which SAFLA does not read. {_AS_RECORDS}")
    if not _count_known(document, names) and any(map(_is_list_of_lists, values)):
        raise InputError(f"{path} holds rows as lists with no names, which SAFLA does not read. {_AS_RECORDS}")


def _is_numbered(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(name.isdecimal() for name in value)


def _are_columns(values: list[Any]) -> bool:
    """Lists of one length, of which some hold plain values. A conversation beside its accepted answers is a row."""
    if not all(isinstance(value, list) and len(value) == len(values[0]) > 1 for value in values):
        return False
    return not any(isinstance(value[0], dict) for value in values)


def _is_list_of_lists(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, list) for item in value)
