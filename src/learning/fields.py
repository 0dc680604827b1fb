"""The fields of structured answers: listing them, correcting some of them, and leaving some out."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from safla.learning.answers import as_text

Path = tuple[str, ...]
"""The names that lead to a field, the outermost first."""
NOT_SHOWN = "(not shown)"


def structure_in(answer: Any, openings: str = "{[") -> Any:
    """An object or a list that was written as JSON text with one of these openings, or else the answer as it is."""
    if not isinstance(answer, str) or not answer.lstrip().startswith(tuple(openings)):
        return answer
    try:
        return json.loads(answer, parse_constant=str)
    except ValueError, RecursionError:
        return answer


def values_of(answer: Mapping[str, Any]) -> dict[Path, Any]:
    """Each field that has a value. A nested object gives its own fields, and a list is one field."""
    return dict(_values(answer, ()))


def merged(answer: Mapping[str, Any], part: Mapping[str, Any]) -> dict[str, Any]:
    """The answer with the part's fields in place of its own."""
    whole = dict(answer)
    for name, value in part.items():
        present = whole.get(name)
        whole[name] = merged(present, value) if isinstance(present, dict) and isinstance(value, dict) else value
    return whole


def in_common(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """The fields on which two answers agree."""
    common: dict[str, Any] = {}
    for name in (name for name in first if name in second):
        if isinstance(first[name], dict) and isinstance(second[name], dict):
            common[name] = in_common(first[name], second[name])
        elif first[name] == second[name]:
            common[name] = first[name]
    return common


def nulls_in(part: Mapping[str, Any], outer: Path = ()) -> Iterator[Path]:
    for name, value in part.items():
        if isinstance(value, dict):
            yield from nulls_in(value, (*outer, name))
        elif value is None:
            yield (*outer, name)


def removed(answer: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """The answer less the field at this path, which it must have."""
    name = path[0]
    if len(path) > 1:
        return {**answer, name: removed(answer[name], path[1:])}
    return {other: value for other, value in answer.items() if other != name}


def without(answer: Any, private: Sequence[str]) -> Any:
    """The answer less the named fields, at any depth. `customer.email` names only the `email` of a `customer`."""
    if not private:
        return answer
    structure = structure_in(answer)
    if isinstance(structure, str) and any(f'"{name.split(".")[-1]}"' in structure for name in private):
        # It is broken or wrapped JSON, from which no field can be taken.
        return NOT_SHOWN
    public = _without(structure, [tuple(name.casefold().split(".")) for name in private], ())
    if public == structure:
        return answer
    return as_text(public) if isinstance(answer, str) else public


def may_be_in(schema: Any, name: str) -> bool:
    """Whether a JSON Schema names the field at any depth, or has an object whose fields it leaves open."""
    if isinstance(schema, list):
        return any(may_be_in(part, name) for part in schema)
    if not isinstance(schema, dict):
        return False
    is_open = schema.get("type") == "object" and ("properties" not in schema or schema.get("additionalProperties"))
    is_named = name.casefold() in map(str.casefold, schema.get("properties") or ())
    return bool(is_open) or is_named or may_be_in(list(schema.values()), name)


def _values(answer: Mapping[str, Any], outer: Path) -> Iterator[tuple[Path, Any]]:
    for name, value in answer.items():
        if isinstance(value, dict):
            yield from _values(value, (*outer, name))
        elif value is not None:
            yield (*outer, name), value


def _without(value: Any, private: Sequence[Path], outer: Path) -> Any:
    if isinstance(value, list):
        return [_without(item, private, outer) for item in value]
    if not isinstance(value, dict):
        return value
    public = {}
    for name, item in value.items():
        path = (*outer, *str(name).casefold().split("."))
        if not any(path[-len(ending) :] == ending for ending in private):
            public[name] = _without(item, private, path)
    return public
