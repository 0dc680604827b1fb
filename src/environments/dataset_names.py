"""What a user may say of a table's columns, and opening the table by it. A column has a name, a path or a number."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from safla.errors import InputError
from safla.files import nested
from safla.files.first_row import FirstRow
from safla.files.tables import Table

INPUTS = ("text", "input", "question", "message", "query", "prompt", "ticket", "task", "body", "utterance", "context")
ANSWERS = ("expected", "label", "answer", "target", "output", "intent", "category", "class", "team", "expected_output")
USUAL_NAMES = (*INPUTS, *ANSWERS, "id")
MOST_LISTED = 30
NO_HEADER = "seems to have no header. Name its columns by number, as with --input 1 --expected 2, or add a header."


@dataclass(frozen=True)
class Named:
    """As the arguments of `Dataset`."""

    inputs: Sequence[str] = ()
    expected: str | None = None
    context: Sequence[str] = ()
    metadata: Sequence[str] = ()
    score: str | Literal[False] | None = None
    note: str | None = None
    header: bool | None = None
    user: str | None = None
    share: bool | None = None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Named:
        score = arguments.get("score")
        return cls(
            inputs=_names(arguments.get("input")),
            expected=_name(arguments.get("expected")),
            context=_names(arguments.get("context")),
            metadata=_names(arguments.get("metadata")),
            score=False if score is False else _name(score),
            note=_name(arguments.get("note")),
            header=arguments.get("header"),
            user=_name(arguments.get("user")),
            share=arguments.get("share"),
        )

    @property
    def all(self) -> list[str]:
        names = [*self.inputs, self.expected, *self.context, *self.metadata, self.score, self.note, self.user]
        return [name for name in names if name]

    @property
    def are_numbers(self) -> bool:
        return bool(self.all) and all(name.isdecimal() for name in self.all)

    @property
    def wanted(self) -> list[str]:
        """The names that the header may hold: those that the user gave, or else the usual ones."""
        inputs = self.inputs if self.inputs and not self.are_numbers else INPUTS
        answers = [self.expected] if self.expected and not self.are_numbers else ANSWERS
        return [*inputs, *answers, *self.context, *self.metadata]


def open_table(source: Any, named: Named) -> Table:
    """Where every column is named by its number, the first row is data unless it looks like a header."""
    if named.header is False:
        return Table(source, wanted=named.all, header=False)
    if named.header is None and named.are_numbers:
        table = Table(source, wanted=named.all, header=False)
        if not table.is_grid:
            return table
        # Columns may be called 2023 and 2024.
        if set(named.all) <= set(next(iter(table)).values.values()):
            return Table(source, wanted=named.all)
        if not FirstRow(table).is_header(USUAL_NAMES):
            return table
    return Table(source, wanted=named.wanted)


@contextmanager
def noticing_no_header(source: Any, named: Named) -> Iterator[None]:
    """Where the columns cannot be made out, the cause may be that a row of data was taken for their names."""
    try:
        yield
    except InputError:
        if named.header is None and not named.are_numbers and _lacks_header(source, named):
            raise InputError(f"{source} {NO_HEADER}") from None
        raise


def existing(table: Table, name: str) -> str:
    """The column or the path, as the table spells it."""
    if column := table.column(name):
        return column
    if name.isdecimal() and 1 <= int(name) <= len(table.columns) and not table.is_numbered:
        return table.columns[int(name) - 1]
    first, *others = nested.steps_of(name)
    if others and (column := table.column(first)):
        path = ".".join([column, *others])
        if any(nested.value_at(row.values, path) is not None for row in table):
            return path
    raise InputError(f"{table.name} has no column `{name}`. {listing(table)}")


def listing(table: Table) -> str:
    text = f"Its columns are {', '.join(table.columns)}."
    if paths := inner_paths(table):
        text += f" Paths reach inside them: {', '.join(paths)}."
    return text


def inner_paths(table: Table) -> list[str]:
    """Those of the first row."""
    cells = next(iter(table)).values
    paths = (path for name, cell in cells.items() for path in nested.paths_in(cell, name) if path != name)
    return list(islice(paths, MOST_LISTED))


def _name(column: str | int | None) -> str | None:
    return None if column is None else str(column)


def _names(columns: str | int | Sequence[str | int] | None) -> list[str]:
    return [str(columns)] if isinstance(columns, str | int) else list(map(str, columns or ()))


def _lacks_header(source: Any, named: Named) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    try:
        table = Table(source, header=False)
    except InputError:
        return False
    first_cells = next(iter(table)).values.values()
    if not table.is_grid or len(table) < 2 or any(name in first_cells for name in named.all):
        return False
    return FirstRow(table).is_data([*USUAL_NAMES, *named.all])
