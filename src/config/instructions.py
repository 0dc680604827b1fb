"""`instructions_file`. Settings that are validated hold both its path and its text, so they outlive the file."""

import logging
from collections.abc import Container, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from safla import limits
from safla.errors import InputError
from safla.files.text import read_text


def refuse_both(keys: Container[str]) -> None:
    """`keys` were given in one place, so that neither overrides the other."""
    if "instructions" in keys and "instructions_file" in keys:
        raise InputError("Give `instructions` or `instructions_file`, not both.")


def with_text(values: Mapping[str, Any]) -> dict[str, Any]:
    """The settings with the text of their file, unless they have it already."""
    path = values.get("instructions_file")
    if not path or "instructions" in values:
        return dict(values)
    return {**values, "instructions": _read(Path(path))}


def refreshed(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings with what their file says now, or with their own text if it can no longer be read."""
    path = stored.get("instructions_file")
    if not path:
        return dict(stored)
    try:
        return {**stored, "instructions": _read(Path(path))}
    except InputError as error:
        logging.getLogger("safla").warning("%s Until then, the stored instructions are used.", error)
        return dict(stored)


def _read(path: Path) -> str:
    try:
        return _checked_text(path)
    except InputError as error:
        raise InputError(f"`instructions_file`: {error}") from None


def _checked_text(path: Path) -> str:
    # The reader explains a file that cannot be reached.
    with suppress(OSError):
        if path.stat().st_size > 4 * limits.MAX_CHARACTERS:
            raise InputError(f"{path} is over {limits.MAX_CHARACTERS:,} characters. Make it smaller.")
    text = read_text(path).strip()
    limits.check(text, str(path))
    if not text:
        raise InputError(f"{path} is empty. Write the instructions in it.")
    return text
