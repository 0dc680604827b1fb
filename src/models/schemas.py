"""JSON Schemas: writing those that a reply must fit, and checking a value against one."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from safla.errors import InputError

if TYPE_CHECKING:
    from jsonschema import ValidationError

_STRICT_KEYWORDS = {"type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf"}
_STRICT_KEYWORDS |= {"title", "description", "$defs", "$ref"}
_MAPS_OF_SCHEMAS = ("properties", "$defs", "definitions")
_HOLDERS_OF_SCHEMAS = ("items", "prefixItems", "anyOf", "oneOf", "allOf")


def violation(schema: Mapping[str, Any], value: Any) -> ValidationError | None:
    """The most telling way in which the value breaks the schema, or None if it fits."""
    from jsonschema.exceptions import best_match

    error: ValidationError | None = best_match(violations(schema, value))
    return error


def violations(schema: Mapping[str, Any], value: Any) -> list[ValidationError]:
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # An empty registry keeps a `$ref` from being fetched.
    validator = validator_for(schema)(schema, registry=Registry())
    try:
        return list(validator.iter_errors(value))
    except Unresolvable, RecursionError:
        raise InputError("The answer's JSON Schema has a $ref that leads nowhere, or only to itself.") from None


def closed(properties: Mapping[str, Any]) -> dict[str, Any]:
    """The schema of an object that has all of these properties and no other."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def allows_strict(schema: Any) -> bool:
    """A server's strict mode takes few keywords, and only closed objects whose every property is required."""
    if not isinstance(schema, dict) or not schema.keys() <= _STRICT_KEYWORDS:
        return False
    if "$ref" in schema:
        return len(schema) == 1
    kinds = schema.get("type", [])
    if not kinds and "anyOf" not in schema:
        return False
    if "object" in kinds and not _is_closed(schema):
        return False
    parts = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", [])]
    if "array" in kinds:
        parts.append(schema.get("items"))
    return all(map(allows_strict, parts))


def has_open_object(schema: Any) -> bool:
    """Whether any part of it is an object whose keys the writer chooses, such as a dict."""
    if isinstance(schema, list):
        return any(map(has_open_object, schema))
    if not isinstance(schema, dict):
        return False
    if "object" in schema.get("type", ()):
        takes_other_keys = schema.get("additionalProperties", not schema.get("properties")) is not False
        if takes_other_keys or "patternProperties" in schema:
            return True
    named = [part for name in _MAPS_OF_SCHEMAS for part in schema.get(name, {}).values()]
    return has_open_object([*named, *map(schema.get, _HOLDERS_OF_SCHEMAS)])


def _is_closed(schema: dict[str, Any]) -> bool:
    if "properties" not in schema or schema.get("additionalProperties") is not False:
        return False
    return set(schema.get("required", [])) == set(schema["properties"])
