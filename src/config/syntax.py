"""Parses the TOML or JSON of a loop file, as people type and paste it."""

import json
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from safla import limits
from safla.errors import InputError
from safla.files.json_rows import unique_keys
from safla.files.text import find_encoding, open_text, read_text

_FENCE = re.compile(r"\A(\s*)```\w*(?=\n)|(?<=\n)```(?=\s*\Z)")
_BEFORE_VALUE = re.compile(r"^[\w. \u00a0]*=[ \u00a0]*|^[ \u00a0]+", re.MULTILINE)
_ENDLESS_KEY = re.compile(r"""^[\[ \t]*+(?:[\w"'-]++[ \t]*+\.[ \t]*+){1000}""", re.MULTILINE)
"""The time and the memory that `tomllib` takes grow as the square of a key's parts."""
_JSON_COMMENT = re.compile(r"^[ \t]*//.*", re.MULTILINE)


def parse_file(path: Path) -> dict[str, Any]:
    if path.is_file() and path.stat().st_size > 4 * limits.MAX_CHARACTERS:
        raise InputError(f"{path} is over {limits.MAX_CHARACTERS:,} characters, so it cannot be a loop file.")
    source = _unwrapped(read_text(path))
    is_json = path.suffix.lower() == ".json" or source.lstrip().startswith("{")
    if not is_json and _ENDLESS_KEY.search(source):
        raise _too_deep(path)
    try:
        values = json.loads(source, object_pairs_hook=unique_keys) if is_json else tomllib.loads(source)
    except RecursionError:
        raise _too_deep(path) from None
    except ValueError as error:
        language = "JSON" if is_json else "TOML"
        raise InputError(f"{path} is not valid {language}: {error}.{_hint(source, str(error))}") from None
    limits.check(values, str(path))
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold one object of settings.")
    return values


def _too_deep(what: object) -> InputError:
    return InputError(f"{what} is nested over {limits.MAX_DEPTH} deep. Make it smaller.")


def parse_value(text: str) -> Any:
    """A value from the command line: JSON or TOML if it can be read so, and text otherwise."""
    try:
        with suppress(ValueError):
            return json.loads(text)
        return tomllib.loads(f"value = {text}")["value"] if text.lstrip().startswith(("[", "{", "'")) else text
    except ValueError:
        return text
    except RecursionError:
        raise _too_deep("--set") from None


def is_loop_file(path: Path) -> bool:
    """A .json file may hold settings or rows. Rows come as an array, or as one object to a line."""
    if path.suffix.lower() != ".json":
        return path.suffix.lower() == ".toml"
    with open_text(path, find_encoding(path)) as file:
        start = _unwrapped(file.read(1 << 16).lstrip("\ufeff")).strip()
    return start.startswith("{") and not re.search(r"\}[ \t]*[\r\n]+\{", start)


def _unwrapped(source: str) -> str:
    """Without a chat's code fence, a web page's no-break spaces or JSON's `//` comments. Lines keep their numbers."""
    if source.lstrip().startswith("```"):
        source = _FENCE.sub(r"\1", source)
    source = _BEFORE_VALUE.sub(lambda match: match[0].replace("\u00a0", " "), source)
    uncommented = _JSON_COMMENT.sub("", source)
    return uncommented if uncommented.lstrip().startswith("{") else source


def _hint(source: str, error: str) -> str:
    """A sentence on the likely cause of a syntax error, with a space before it, or nothing."""
    lines = source.split("\n")
    number = re.search(r"line (\d+)", error)
    line = lines[min(int(number[1]), len(lines)) - 1] if number else ""
    if re.search("[“”‘’]", line):
        return " Retype its curly quotes as straight ones."
    if re.search(r",\s*[\]}]", source) and "Expecting" in error:
        return " JSON allows no comma before a closing bracket."
    if re.search(r"[\u00a0\u200b]", line):
        return " Retype its spaces: one is a non-breaking or invisible one."
    if "\\" in line:
        return " In a path, write / in place of a backslash."
    return ""
