"""Says what is wrong with settings, in one line that names the key."""

import difflib
from collections.abc import Sequence

from pydantic import BaseModel, ValidationError

from safla.config.environments import CounterSettings, DatasetSettings, HttpSettings, McpServer, Member, ToolsSettings
from safla.config.loop import Endpoint, Goal, Loop

_Location = Sequence[str | int]
_ENVIRONMENTS: dict[str, type[BaseModel]] = {
    "dataset": DatasetSettings,
    "counter": CounterSettings,
    "http": HttpSettings,
    "tools": ToolsSettings,
}
# Each section, by the name that pydantic gives it in an error's location.
_SECTIONS: dict[str, type[BaseModel]] = {
    **_ENVIRONMENTS,
    "goals": Goal,
    "constraints": Goal,
    **{name: type(field.default) for name, field in Loop.model_fields.items() if isinstance(field.default, BaseModel)},
    "Endpoint": Endpoint,
    "mcp_servers": McpServer,
    "team": Member,
}


def explained(error: ValidationError) -> str:
    # A union reports once for each of its members. An unknown key, or else the deepest report, is the cause.
    problem = max(error.errors(), key=lambda report: (report["type"] == "extra_forbidden", len(report["loc"])))
    key = _dotted_key(problem["loc"])
    if problem["type"] == "extra_forbidden":
        return f"unknown key `{key}`. {_suggestion(problem['loc'])}"
    message = "is required" if problem["type"] == "missing" else problem["msg"].removeprefix("Value error, ")
    message = message.rstrip(".")
    return f"`{key}`: {message}." if key else f"{message}."


def _dotted_key(location: _Location) -> str:
    """The key as a user would write it, such as `goals[2].check`."""
    if location and location[0] == "environment":
        location = [location[0], *location[2:]]  # The second part is the environment's kind.
    key = ""
    for part in location:
        if isinstance(part, int):
            key += f"[{part + 1}]"
        elif not _is_union_member(part):
            key += f".{part}"
    return key.lstrip(".")


def _is_union_member(part: str) -> bool:
    """Pydantic puts the members of a union in an error's location, beside the keys."""
    return part in {"str", "int", "float", "Endpoint"} or "[" in part or part.startswith("constrained-")


def _suggestion(location: _Location) -> str:
    """What an unknown key was likely meant to be, or where it belongs."""
    *parents, unknown = map(str, location)
    section = next((_SECTIONS[name] for name in reversed(parents) if name in _SECTIONS), Loop)
    keys = list(section.model_fields)
    if nearest := difflib.get_close_matches(unknown.lower(), keys, n=1, cutoff=0.7):
        return f"Did you mean `{nearest[0]}`?"
    if unknown in Loop.model_fields:
        return "It belongs at the top, above the first [section]."
    for name, other in _SECTIONS.items():
        if unknown in other.model_fields:
            return f"It belongs in [{'environment' if name in _ENVIRONMENTS else name}]."
    nearest = difflib.get_close_matches(unknown.lower(), keys, n=1, cutoff=0)
    return f"Did you mean `{nearest[0]}`? The keys here are {', '.join(keys)}."
