"""The options that say how a data file is read, and the question at a terminal where its columns are unclear."""

import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from safla.cli import options, output

Reading = dict[str, Any]
"""Arguments of `Dataset`, which are also keys of a loop file's [environment]."""

_OPTIONS = options.together(
    click.option(
        "--input", multiple=True, metavar="COLUMN", help="A column with the task: a name, a path or a number."
    ),
    click.option("--expected", metavar="COLUMN", help="The column with the right answer, or with a log's answer."),
    click.option("--context", multiple=True, metavar="COLUMN", help="A column with the task's context."),
    click.option("--score", metavar="COLUMN", help="In a log, the column with each answer's score."),
    click.option("--no-score", is_flag=True, help="Take each answer as right, whatever scores stand beside it."),
    click.option("--note", metavar="COLUMN", help="In a log, the column that says what was wrong."),
    click.option("--header/--no-header", default=None, help="Whether the first row names the columns."),
    click.option("--user", metavar="COLUMN", help="The column with each row's end user."),
    click.option(
        "--share/--no-share",
        default=None,
        help="Whether any user's requests may use the rows. [default: not for a log, a trace or rows with user ids]",
    ),
    click.option("--scorer", metavar="NAME", help="How answers are scored. The default suits the file."),
)
_KEYS = ("input", "expected", "context", "score", "note", "header", "user", "share", "scorer")


def reading(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options, and passes on those that were given as one dict, `reading`."""

    @_OPTIONS
    @functools.wraps(command)
    def with_reading(*arguments: Any, no_score: bool, **given: Any) -> Any:
        chosen = {name: given.pop(name) for name in _KEYS}
        chosen = {name: list(value) if isinstance(value, tuple) else value for name, value in chosen.items()}
        chosen = {name: value for name, value in chosen.items() if value not in (None, [])}
        return command(*arguments, reading=chosen | ({"score": False} if no_score else {}), **given)

    return with_reading


def ask_about_columns(file: Path | str, settled: Mapping[str, Any], *, quiet: bool) -> Reading:
    """What the person at the terminal adds to what is settled. Anywhere else, that is nothing."""
    answers: Reading = {}
    if quiet or not at_terminal():
        return answers

    from safla.environments.dataset_questions import open_question

    while question := open_question(file, {**settled, **answers}, input_was_asked="input" in answers):
        role = "the task" if question.setting == "input" else "the right answer"
        output.note(f"Which column of {Path(file).name} holds {role}?")
        answers[question.setting] = _prompt(question.columns, question.default)
    return answers


def at_terminal() -> bool:
    """A script that was started from a terminal usually takes the output, and must not be left waiting."""
    return all(stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)) and not os.environ.get("CI")


def _prompt(columns: Sequence[str], default: str | None) -> str:
    for number, column in enumerate(columns, 1):
        output.note(f"  {number}  {column}")
    numbered = {str(number): column for number, column in enumerate(columns, 1)}
    answers = {column: column for column in columns} | numbered
    reply = click.prompt("Its number or name", default, type=click.Choice(list(answers)), show_choices=False, err=True)
    return answers[reply]
