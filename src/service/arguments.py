"""From the Python API's arguments to settings. Objects cannot be stored, so names stand in for them."""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safla import limits
from safla.config import PYTHON, loopfile
from safla.errors import InputError
from safla.signatures import Text, checked

MAX_LANES = 256
_CHAT_MODELS = ("policy", "reflector", "tiers")
_SHORTCUTS = {
    "model": ("models", "policy"),
    "reflector": ("models", "reflector"),
    "tiers": ("models", "tiers"),
    "api_base": ("models", "api_base"),
    "embeddings": ("models", "embeddings"),
    "scorer": ("learning", "scorer"),
}


class Tools(dict[str, Any]):
    """A `tools` environment: multi-step work on one task, or on each row of a file. Pass it to `Agent.run`.

    Args:
        task: What is to be done. Leave it out to give a `path` of tasks.
        **settings: The keys of the loop file's `[environment]`. They may hold functions where it holds names.

    Example:
        >>> from safla import Agent, Tools
        >>> from safla.testing import ScriptedModel, word_embeddings
        >>> model = ScriptedModel([{"calls": [{"name": "calculator", "args": {"expression": "6 * 7"}}]}, "42"])
        >>> Agent(model=model, embeddings=word_embeddings).run(Tools("What is 6 times 7?")).answer
        '42'
    """

    @checked
    def __init__(self, task: Text | None = None, **settings: Any) -> None:
        super().__init__(kind="tools")
        if task is not None:
            self["task"] = task
        self.update(settings)


def settings_from(arguments: Mapping[str, Any], objects: dict[str, Any]) -> dict[str, Any]:
    """The arguments as loop file values, with their paths made absolute. Objects among them are added to `objects`."""
    values = {name: value for name, value in arguments.items() if value is not None}
    for name, value in values.items():
        limits.check(_without_rows(value) if name == "environment" else value, f"`{name}`")
    for shortcut, (table, key) in _SHORTCUTS.items():
        if shortcut in values:
            given = values.pop(shortcut)
            values = loopfile.merged(values, {table: {key: given}})
    names = _Names(objects)
    tables = {
        "safety": names.safety,
        "environment": names.environment,
        "models": names.models,
        "learning": names.learning,
    }
    for table, with_names in tables.items():
        if isinstance(values.get(table), dict):
            values[table] = with_names(values[table])
    if "redact" in values:
        values["redact"] = names.function(values["redact"], "redact")
    if hasattr(values.get("answer_schema"), "model_json_schema"):
        objects[PYTHON + "answer_schema"] = values["answer_schema"]
        values["answer_schema"] = values["answer_schema"].model_json_schema()
    return loopfile.anchored(values, Path.cwd())


def _without_rows(environment: Any) -> Any:
    """The limits hold for each row of tasks, and not for all together. Nor do they for the user's own factory."""
    if not isinstance(environment, dict):
        return environment
    is_own = isinstance(environment.get("kind"), str) and ":" in environment["kind"]
    return None if is_own else environment | {"path": None}


def checked_seed(seed: int) -> int:
    limits.check(seed, "The seed")
    if not 0 <= seed <= limits.MAX_WHOLE_NUMBER:
        raise InputError(f"A seed must be a whole number, 0 or more; got {seed!r}.")
    return seed


def checked_lanes(count: int) -> int:
    if not 1 <= count <= MAX_LANES:
        raise InputError(f"Concurrency must be from 1 to {MAX_LANES}; got {count!r}.")
    return count


@dataclass(frozen=True)
class _Names:
    """Puts a name in the place of each object in a table of settings."""

    objects: dict[str, Any]

    def safety(self, table: dict[str, Any]) -> dict[str, Any]:
        return table | {"rules": self._plugins(table["rules"])} if "rules" in table else table

    def learning(self, table: dict[str, Any]) -> dict[str, Any]:
        return table | {"scorer": self.function(table["scorer"], "scorer")} if "scorer" in table else table

    def models(self, table: dict[str, Any]) -> dict[str, Any]:
        named: dict[str, Any] = {key: self._model(table[key]) for key in _CHAT_MODELS if key in table}
        if "embeddings" in table:
            named["embeddings"] = self.function(table["embeddings"], "embeddings")
        return table | named

    def environment(self, table: dict[str, Any]) -> dict[str, Any]:
        if ":" in str(table.get("kind")):
            # The user's own factory gets its arguments as they are.
            return table
        table = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in table.items()}
        for key in ("tools", "healing", "refresh", "scorer"):
            if key in table:
                table[key] = self._plugins(table[key])
        if table.get("kind") == "tools" and not isinstance(table.get("path"), str | None):
            table["path"] = self._kept("tasks", table["path"])
        return table

    def function(self, value: Any, label: str) -> Any:
        if not callable(value):
            return value
        return _importable_name(value) or self._kept(label, value)

    def _model(self, choice: Any) -> Any:
        if isinstance(choice, list | tuple):
            return [self._model(member) for member in choice]
        if hasattr(choice, "complete"):
            return self._kept(choice.name, choice)
        if not isinstance(choice, str | dict):
            raise InputError(f'A model is a LiteLLM name, such as "openai/gpt-6-luna"; got a {type(choice).__name__}.')
        return choice

    def _plugins(self, value: Any) -> Any:
        """One tool or rule, or a list of them."""
        if isinstance(value, list | tuple):
            return [self._plugins(item) for item in value]
        if isinstance(value, str | None):
            return value
        label = re.sub(r"\W", "", str(getattr(value, "name", None) or getattr(value, "__name__", "")))
        return _importable_name(value) or self._kept(label or "function", value)

    def _kept(self, label: str, thing: Any) -> str:
        """Keep the object under a name that no other has."""
        name = PYTHON + label
        while self.objects.setdefault(name, thing) is not thing:
            name += "_"
        return name


def _importable_name(function: Any) -> str | None:
    """A name that another process can import, if the function has one."""
    module = getattr(function, "__module__", "__main__")
    name = getattr(function, "__qualname__", "")
    if str(module).startswith("__") or getattr(sys.modules.get(module), name, None) is not function:
        return None
    return f"{module}:{name}"
