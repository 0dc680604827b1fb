"""What a person could be asked about the columns of a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from safla.environments.dataset_columns import CONVERSATIONS, UnclearColumn, choose_columns, rival_answers
from safla.environments.dataset_names import Named, inner_paths, noticing_no_header, open_table


@dataclass(frozen=True)
class Question:
    setting: str
    """`input` or `expected`."""
    columns: Sequence[str]
    default: str | None = None


def open_question(source: Any, settled: Mapping[str, Any], *, input_was_asked: bool) -> Question | None:
    """`settled` holds arguments of `Dataset`. One who names only the input means no answer, unless they were asked."""
    named = Named.of(settled)
    if named.inputs and named.expected:
        return None
    try:
        with noticing_no_header(source, named):
            table = open_table(source, named)
            columns = choose_columns(table, named)
    except UnclearColumn as unclear:
        if not unclear.columns:
            raise
        return Question(unclear.setting, unclear.columns)
    if columns.expected is None:
        others = [name for name in [*columns.ignored(table), *inner_paths(table)] if not _overlaps(name, columns.task)]
        is_open = input_was_asked and others and columns.inputs[0] not in CONVERSATIONS
        return Question("expected", others) if is_open else None
    rivals = rival_answers(table, named, columns)
    return Question("expected", [columns.expected, *rivals], columns.expected) if rivals else None


def _overlaps(name: str, inputs: Sequence[str]) -> bool:
    return any(f"{name}.".startswith(f"{shown}.") for shown in inputs)
