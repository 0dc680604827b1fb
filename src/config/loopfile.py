"""Reading a loop file into settings, with errors that name the key."""

import glob
import importlib
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from safla import limits
from safla.config import instructions, problems, syntax
from safla.config.fields import PYTHON
from safla.config.loop import Loop
from safla.errors import InputError
from safla.files.text import read_text, with_home
from safla.records import codec

_PATH_KEYS = ("path", "workspace", "documents")
_ALTERNATIVES = (("policy", "tiers"), ("instructions", "instructions_file"))


def read(path: Path) -> dict[str, Any]:
    """The file's values, with its paths made absolute. The agent's name defaults to the file's."""
    values = syntax.parse_file(path)
    values.pop("$schema", None)
    values = anchored({"name": path.stem, **values}, path.resolve().parent)
    environment = values.get("environment")
    if isinstance(environment, dict) and environment.get("kind") == "tools":
        protected = environment.setdefault("protect", [])
        if isinstance(protected, list):
            # An agent that could edit these files could widen what its next run may do.
            files = filter(None, [path, values.get("instructions_file")])
            protected.extend(glob.escape(Path(file).resolve().as_posix()) for file in files)
    return values


def read_any(path: Path) -> dict[str, Any]:
    """The values of a loop file, or those that run a data file with no loop file."""
    if syntax.is_loop_file(path):
        return read(path)
    return {"name": path.stem, "environment": {"kind": "dataset", "path": str(path.resolve())}}


def anchored(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Resolve paths against a folder, and take in a schema file, so that stored settings work from anywhere."""
    result = dict(values)
    environment = result.get("environment")
    # The keys of a user's own environment are its factory's to interpret.
    if isinstance(environment, dict) and ":" not in str(environment.get("kind")):
        result["environment"] = environment | _absolute_paths(environment, folder)
    if (instructions_file := result.pop("instructions_file", None)) is not None:
        instructions.refuse_both(values)
        if not isinstance(instructions_file, str | os.PathLike) or not instructions_file:
            raise InputError(f"`instructions_file` must be the path of a text file; got {instructions_file!r}.")
        result["instructions_file"] = _absolute(os.fspath(instructions_file), folder, "instructions_file")
    if isinstance(schema_path := result.get("answer_schema"), str):
        limits.checked_path(schema_path, "`answer_schema`")
        try:
            result["answer_schema"] = json.loads(read_text(folder / schema_path))
        except InputError as error:
            raise InputError(f"`answer_schema`: {error}") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{folder / schema_path} is not valid JSON: {error}.") from None
        limits.check(result["answer_schema"], "`answer_schema`")
    return result


def _absolute_paths(environment: Mapping[str, Any], folder: Path) -> dict[str, str]:
    paths = {}
    for key in _PATH_KEYS:
        path = environment.get(key)
        if isinstance(path, str) and not path.startswith(PYTHON):
            paths[key] = _absolute(path, folder, f"environment.{key}")
    return paths


def _absolute(path: str, folder: Path, key: str) -> str:
    if re.search(r"[\x00-\x1f]", path):
        raise InputError(f"`{key}`: A backslash in a path was read as an escape, such as \\t. Write / in its place.")
    limits.checked_path(path, f"`{key}`")
    return str(folder / with_home(path.replace("\\", "/")))


def overrides(pairs: Iterable[str]) -> dict[str, Any]:
    """Settings from `KEY=VALUE` pairs. A value is read as TOML or JSON if it can be, and as text otherwise."""
    values: dict[str, Any] = {}
    keys = set()
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set takes KEY=VALUE, such as budget.max_iterations=100; got {key!r}.")
        keys.add(key.strip())
        change = syntax.parse_value(text)
        for name in reversed(key.strip().split(".")):
            change = {name: change}
        limits.check(change, "--set")
        values = merged(values, change)
    instructions.refuse_both(keys)
    return anchored(values, Path.cwd())


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The settings with the changes laid over them, section by section."""
    result = dict(base)
    for key, value in changes.items():
        result[key] = _merged_value(key, base.get(key), value)
    # One of these replaces the other, unless the changes themselves give both.
    for first, second in _ALTERNATIVES:
        for given, other in ((first, second), (second, first)):
            if given in changes and other not in changes:
                result.pop(other, None)
    return result


def _merged_value(key: str, old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict) and key != "answer_schema":
        return merged(old, new)
    # Overrides only add to what is protected, or they would drop the loop file's own entry.
    if key == "protect" and isinstance(old, list) and isinstance(new, list):
        return [*old, *(pattern for pattern in new if pattern not in old)]
    return new


def validate(values: Mapping[str, Any], source: str = "settings") -> Loop:
    """The values as settings, with the text of an `instructions_file`. `source` names them in an error."""
    try:
        return _storable(Loop.model_validate(instructions.with_text(values)), source)
    except ValidationError as error:
        problem = problems.explained(error)
    # Raised outside the handler, because pydantic's error quotes the value, which may be a key.
    raise InputError(f"{source}: {problem}")


def _storable(settings: Loop, source: str) -> Loop:
    """Some settings take any value, but each must be stored with the run."""
    for key in ("name", "scope"):
        limits.checked_name(getattr(settings, key), f"{source}: `{key}`")
    for key in sorted(settings.model_fields_set):
        try:
            codec.dumps(settings.model_dump(mode="json", include={key}, exclude_unset=True))
        except (ValueError, TypeError) as error:
            raise InputError(f"{source}: `{key}` cannot be stored. {str(error).splitlines()[0]}") from None
    return settings


def schema() -> dict[str, Any]:
    """The JSON Schema of a loop file."""
    loop_schema = Loop.model_json_schema()
    properties = loop_schema["properties"]
    properties["$schema"] = {"type": "string"}
    for name in ("goals", "constraints"):
        properties[name]["items"] = {"anyOf": [properties[name]["items"], {"type": "string"}]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **loop_schema}


def imported(name: str, folder: Path) -> Any:
    """What `"package.module:attribute"` names. Modules beside the loop file are found too."""
    module, _, attribute = name.partition(":")
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        return reduce(getattr, attribute.split("."), sys.modules.get(module) or importlib.import_module(module))
    except Exception as error:
        raise InputError(f"Cannot load {name!r}: {type(error).__name__}: {error}.") from error
