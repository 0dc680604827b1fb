"""What the caller of a chat completion asks of the reply, beyond its messages."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

ANY_OBJECT = {"type": "object"}
CAPS = ("max_completion_tokens", "max_tokens")
FOR_ONE_REQUEST = ("user", "safety_identifier", "prompt_cache_key", "store")
"""They may name a person, and have no bearing on the answer."""
MOVABLE_REFERENCES = ("#/$defs/", "#/definitions/")
"""They still hold once the schema is a part of ours."""


@dataclass(frozen=True)
class Terms:
    parameters: Mapping[str, Any]
    """By OpenAI's names. The door has checked that each may go to a provider."""

    @cached_property
    def schema(self) -> Mapping[str, Any] | None:
        """That of `response_format`, where it asks for JSON, and as far as we can check an answer against it."""
        if self._json_format is None:
            return None
        named = self._json_format.get("json_schema", {})
        schema: Mapping[str, Any] | None = named.get("schema")
        if not schema or self._has_foreign_pattern:
            return ANY_OBJECT
        if not named.get("description"):
            return schema
        return {**schema, "description": f"{named['description']}\n{schema.get('description', '')}".strip()}

    @property
    def tool_names(self) -> list[str]:
        return sorted(tool["function"]["name"] for tool in self.parameters.get("tools") or ())

    @property
    def defining(self) -> list[Any]:
        """What makes the same messages another task: the form of the reply, and the tools."""
        return [part for part in (self._json_format, self.parameters.get("tools")) if part]

    @property
    def most_tokens(self) -> int | None:
        return next(filter(None, map(self.parameters.get, CAPS)), None)

    @property
    def stops(self) -> list[str]:
        stop = self.parameters.get("stop") or []
        return [stop] if isinstance(stop, str) else list(stop)

    @property
    def bind_the_wording(self) -> bool:
        """They would mean something else if the model wrote more than the answer."""
        references = _texts_under("$ref", self._json_format)
        is_rooted = not all(reference.startswith(MOVABLE_REFERENCES) for reference in references)
        shapes_tokens = self.most_tokens or self.stops or self.parameters.get("logit_bias")
        return bool(self.tool_names or shapes_tokens or is_rooted or self._has_foreign_pattern)

    @property
    def without_format(self) -> dict[str, Any]:
        return {name: value for name, value in self.parameters.items() if name != "response_format"}

    @property
    def to_store(self) -> dict[str, Any]:
        return {name: value for name, value in self.parameters.items() if name not in FOR_ONE_REQUEST}

    @property
    def _json_format(self) -> Mapping[str, Any] | None:
        wanted = self.parameters.get("response_format") or {}
        return wanted if wanted.get("type") in ("json_object", "json_schema") else None

    @cached_property
    def _has_foreign_pattern(self) -> bool:
        """JSON Schema has JavaScript's patterns, and Python cannot read all of them."""
        try:
            for pattern in _texts_under("pattern", self._json_format):
                re.compile(pattern)
        except re.error, OverflowError:
            return True
        return False


def _texts_under(keyword: str, value: Any) -> Iterator[str]:
    """At any depth."""
    if isinstance(value, Mapping):
        if isinstance(value.get(keyword), str):
            yield value[keyword]
        value = list(value.values())
    if isinstance(value, list):
        for part in value:
            yield from _texts_under(keyword, part)
