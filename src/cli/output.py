"""Printing. Results go to stdout and the rest to stderr, and what users or models wrote stays plain text."""

import json
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import click

from safla.report import figures

if TYPE_CHECKING:
    from rich.console import Console

# Control characters, and those that reverse the direction of text: either could disguise an action up for approval.
# Half of a character cannot be printed at all.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(value: object) -> str:
    return _UNSAFE.sub(lambda unsafe: f"\\u{ord(unsafe[0]):04x}", str(value).replace("\r\n", "\n"))


def say(text: object = "") -> None:
    click.echo(plain(text))


def note(text: str) -> None:
    errors().print(plain(text), soft_wrap=True)


def dump(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def result(value: Any, text: str, *, as_json: bool) -> None:
    """A command's result: the value for a program, or the text for a person."""
    if as_json:
        dump(value)
    else:
        say(text)


@cache
def errors() -> Console:
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    grid = Table(box=None, pad_edge=False, show_header=any(headings))
    for heading in headings:
        # An id is there to be copied.
        grid.add_column(heading, overflow="fold", no_wrap=heading.lower() == "id")
    for row in rows:
        grid.add_row(*("" if cell is None else plain(cell) for cell in row))
    with console.capture() as captured:
        console.print(grid)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def one_line(value: Any, most: int = 40) -> str:
    """The value on one line, cut to fit a table. An object's keys stay in their order."""
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False)
    return figures.short(" ".join(figures.text(value).split()), most)


class _ToConsole(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextmanager
def showing_alerts() -> Iterator[None]:
    log = logging.getLogger("safla")
    handler = _ToConsole()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
