"""Extracts the text that a user or a model wrote from a JSON value, without the JSON's or the chat format's syntax."""

import json
from collections.abc import Iterator
from typing import Any

from safla.learning import marks
from safla.learning.characters import folded
from safla.limits import is_data_url
from safla.records.chat import ROLES

_PROTOCOL_KEYS = frozenset({"role", "type", "id", "tool_call_id", "cache_control", "input_audio"})
"""Keys of a chat message, a content block or a tool call whose values are not text."""


def extract_texts(value: Any) -> list[str]:
    """Return each non-empty string and number in `value`, stripped and case-folded.

    Field names, message roles, block types, tool names, content hashes and data URLs are excluded.
    """
    return [text for part in _iterate_strings(value) if (text := folded(marks.unmarked(part).strip()))]


def is_message(value: Any) -> bool:
    """Return whether `value` is a chat message in OpenAI's format."""
    return isinstance(value, dict) and value.get("role") in ROLES and ("content" in value or "tool_calls" in value)


def _iterate_strings(value: Any) -> Iterator[str]:
    """Iterative, because JSON inside a string can be nested deeper than the recursion limit."""
    stack = [value]
    while stack:
        match item := stack.pop():
            case str() if (parsed := _parse_json_container(item)) is not None:
                stack.append(parsed)
            case str() | int() | float() if not isinstance(item, bool) and not is_data_url(item):
                yield str(item)
            case dict() if is_message(item):
                stack.append(_get_message_values(item))
            case dict():
                stack.append([*filter(_is_data_key, item), *item.values()])
            case list() | tuple():
                stack.extend(reversed(item))


def _get_message_values(message: dict[str, Any]) -> list[Any]:
    values: list[Any] = []
    for key, value in message.items():
        if key in ("content", "tool_calls") and isinstance(value, list):
            values += map(_get_block_values, value)
        elif key not in _PROTOCOL_KEYS:
            values.append(value)
    return values


def _get_block_values(block: Any) -> Any:
    """Return the text of a content block or a tool call."""
    match block:
        case {"function": {"arguments": text}} | {"image_url": {"url": text}}:
            return text
        case dict():
            return [value for key, value in block.items() if key not in _PROTOCOL_KEYS]
    return block


def _parse_json_container(text: str) -> Any:
    """Return the object or array that `text` encodes, as a tool result does, or None. Numbers keep their spelling."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    try:
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=_flatten_pairs)
    except ValueError, RecursionError:
        return None


def _flatten_pairs(pairs: list[tuple[str, Any]]) -> Any:
    """Keep every value of a duplicated key, which `dict` would drop."""
    fields = dict(pairs)
    return fields if len(fields) == len(pairs) else [{key: value} for key, value in pairs]


def _is_data_key(key: Any) -> bool:
    """Return whether `key` is data, such as an e-mail address, and not an identifier that names a field."""
    return isinstance(key, str) and not key.replace("-", "_").isidentifier()
