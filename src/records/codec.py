"""Between typed entries and the two JSON objects that are stored for each: `data`, and the erasable `text`."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, Field, dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from safla.errors import InputError
from safla.records.entry import Entry, Storage, TextRole

Json = dict[str, Any]
Converter = Callable[[Any], Any]

_COLUMNS = ("id", "at", "run_id", "scope", "lane", "tick", "episode", "claim_id", "iteration", "vector")
"""These fields have columns of their own."""


@dataclass(frozen=True)
class Text:
    """The value of one erasable field."""

    field: str
    role: TextRole
    value: Any


@dataclass(frozen=True)
class _Field:
    name: str
    key: str
    default: Any
    role: TextRole | None
    part: type | None

    def is_left_out(self, value: Any) -> bool:
        if self.default is MISSING:
            return False
        return value is None if self.default is None else not value

    def read(self, value: Any) -> Any:
        return value if self.part is None or value is None else self.part(**value)

    def write(self, value: Any) -> Any:
        return value if self.part is None or value is None else _part_as_json(value)


@dataclass(frozen=True)
class _Layout:
    """A kind's fields, by their keys in the JSON."""

    data: dict[str, _Field]
    text: dict[str, _Field]


def data_of(entry: Entry) -> Json:
    """The part of the payload that is kept for ever."""
    return _as_json(entry, _layout(type(entry)).data)


def text_of(entry: Entry) -> Json:
    """The part of the payload that can be erased."""
    return _as_json(entry, _layout(type(entry)).text)


def texts(entry: Entry) -> Iterator[Text]:
    """Each erasable field that has a value, as plain JSON."""
    for declared in _layout(type(entry)).text.values():
        value = getattr(entry, declared.name)
        if declared.role and not declared.is_left_out(value):
            yield Text(declared.name, declared.role, declared.write(value))


def without[R: Entry](entry: R, field_names: set[str]) -> R:
    """The entry as it reads once these erasable fields are erased."""
    erasable = _layout(type(entry)).text.values()
    erased = {declared.name: declared.default for declared in erasable if declared.name in field_names}
    return replace(entry, **erased)


def with_text[R: Entry](entry: R, text: Json) -> R:
    """The entry with its text as it was before redaction."""
    unredacted = _from_json(text, _layout(type(entry)).text)
    return replace(entry, **unredacted, masked=())


def with_masks(data: Json, text: Json, redacted: Json) -> Json:
    """An entry's data, with a note of the fields that redaction changed."""
    masked = [key for key, value in text.items() if redacted[key] != value or key in data.get("masked", ())]
    return data | {"masked": masked} if masked else data


def decode[R: Entry](entry_type: type[R], data: Json, text: Json, **columns: Any) -> R:
    layout = _layout(entry_type)
    return entry_type(**columns, **_from_json(data, layout.data), **_from_json(text, layout.text))


def dumps(value: Any, other: Converter | None = None) -> str:
    """JSON as it is stored. `other` converts an object that would be refused."""
    plain = partial(_plain, other=other)
    try:
        packed = json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False, default=plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"Only JSON values can be recorded: {error}.") from None
    # Half of a surrogate pair is not valid UTF-8.
    return packed.encode(errors="replace").decode()


def as_stored(value: Any, other: Converter | None = None) -> Any:
    """The value as it will read back from the ledger."""
    return json.loads(dumps(value, other))


def _plain(value: Any, other: Converter | None) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if other:
        return other(value)
    raise TypeError(f"got a {type(value).__name__}")


_LAYOUTS: dict[type[Entry], _Layout] = {}


def _layout(entry_type: type[Entry]) -> _Layout:
    if entry_type not in _LAYOUTS:
        declared = [_declared(field) for field in fields(entry_type) if field.name not in _COLUMNS]
        data = {field.key: field for field in declared if field.role is None}
        text = {field.key: field for field in declared if field.role is not None}
        _LAYOUTS[entry_type] = _Layout(data, text)
    return _LAYOUTS[entry_type]


def _declared(field: Field[Any]) -> _Field:
    storage = field.metadata.get(Storage, Storage())
    default = field.default if field.default_factory is MISSING else field.default_factory()
    return _Field(field.name, storage.name or field.name, default, storage.role, storage.part)


def _as_json(entry: Entry, side: Mapping[str, _Field]) -> Json:
    kept = entry.stored_even_if_empty()
    payload = {}
    for key, declared in side.items():
        value = getattr(entry, declared.name)
        if declared.name in kept or not declared.is_left_out(value):
            payload[key] = declared.write(value)
    return payload


def _from_json(payload: Json, side: Mapping[str, _Field]) -> Json:
    return {declared.name: declared.read(value) for key, value in payload.items() if (declared := side.get(key))}


def _part_as_json(part: Any) -> Json:
    """As for an entry, a field that has a default is left out while it has no value."""
    values = ((declared, getattr(part, declared.name)) for declared in fields(part))
    return {declared.name: value for declared, value in values if declared.default is MISSING or value is not None}
