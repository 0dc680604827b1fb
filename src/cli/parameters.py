"""Checking what was typed, as `signatures.py` checks the arguments of a call."""

import math
from typing import Any

import click

from safla import limits
from safla.errors import InputError

PATHS = frozenset({"db", "target"})
"""Text that may be a path. Paths and `TEXTS` may hold bytes that are not UTF-8, and a name or an id may not."""
TEXTS = frozenset({"text", "passages", "note", "expected", "answer", "reject", "containing", "lesson", "instructions"})


def check_all(command: click.Command) -> None:
    """Have each parameter of the command and of its subcommands checked once click has read it."""
    for parameter in command.params:
        parameter.callback = parameter.callback or _checked
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            check_all(subcommand)


def _checked(context: click.Context, parameter: click.Parameter, value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_checked(context, parameter, item) for item in value)
    what = parameter.opts[0] if isinstance(parameter, click.Option) else parameter.human_readable_name.strip("[]")
    _check_number(value, what)
    if value is not None and (isinstance(parameter.type, click.Path) or parameter.name in PATHS):
        return limits.checked_path(value, what)
    if isinstance(value, str):
        return limits.checked_text(value, what) if parameter.name in TEXTS else limits.checked_name(value, what)
    return value


def _check_number(value: Any, what: str) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{what} must be a number; got {value}.")
    if isinstance(value, int) and abs(value) > limits.MAX_WHOLE_NUMBER:
        raise InputError(f"{what} is too large a number.")
