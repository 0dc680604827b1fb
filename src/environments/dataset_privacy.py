"""Decides whether a table holds end users' text, and which user each row belongs to."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from safla.environments import dataset_logs as logs
from safla.environments.dataset_exports import PRIVATE_COLUMN, DataOfExport, holds_exported_answers
from safla.errors import InputError
from safla.files.columns import loose
from safla.files.nested import value_at
from safla.files.tables import Table, blank
from safla.learning.answers import as_text, key
from safla.learning.fields import structure_in
from safla.records.tasks import Task

USER_ID_NAMES = ("user_id", "end_user_id", "customer_id", "safety_identifier", "user_email", "customer_email")
AMBIGUOUS_USER_NAMES = ("end_user", "user", "customer", "username")
"""A column with one of these names can also hold the user's message."""
TRACE_COLUMNS = (
    *("trace_id", "span_id", "observation_id", "parent_observation_id", "parent_run_id", "run_type", "request_id"),
    *("session_id", "conversation_id", "thread_id", "latency", "latency_ms", "prompt_tokens", "total_tokens"),
    # SAFLA's own exports of events and of the review queue.
    *("state_repr", "option_0"),
)
TRACE_CONTAINERS = ("observations", "traces", "spans")
MISSING_USER_IDS = ("nan", "na", "n/a", "null", "none", "undefined", "unknown", "anonymous", "guest", "-")
"""Rows with one of these come from different people, so it must not make them one user."""
SERVED_ANSWER_ID = re.compile(r"s[0-9a-f]{8}-")
"""An answer's id starts with that of its run, whose first letter is its kind: `s` for `serve`."""
MAX_PATH_LENGTH = 3

_USER_NAME_RANKS = {loose(name): rank for rank, name in enumerate((*USER_ID_NAMES, *AMBIGUOUS_USER_NAMES))}

KeyPath = tuple[str, ...]
"""A column's name, then the keys that lead into its cell. A key can contain a dot, as `user.id` does."""


@dataclass(frozen=True)
class Privacy:
    """How the rows of one table are attributed to end users."""

    user_paths: Sequence[KeyPath] = ()
    """Where a row's user id is. The first path that has a value counts."""
    trace_evidence: str | None = None
    """What shows that the table records served traffic."""
    has_private_column: bool = False
    """The table is SAFLA's own export, and says of each row whether it is private."""
    share: bool | None = None
    """The developer's choice for the whole table, which overrides all evidence."""

    @property
    def user_columns(self) -> list[str]:
        return [".".join(path) for path in self.user_paths]

    def attribute_task(self, task: Task, cells: Mapping[str, Any]) -> Task:
        """Return `task` with the user and the visibility that its row's `cells` give it."""
        user_ids = (_parse_user_id(_get_value(cells, path)) for path in self.user_paths)
        user = next(filter(None, user_ids), None)
        if user is None and not self.has_private_column:
            user = _parse_user_id(task.user)
        # A row without an id, among rows that have one, is an anonymous end user's.
        is_traffic = bool(user or self.user_paths or self.trace_evidence)
        is_private = key(cells.get(PRIVATE_COLUMN)) != "false" if self.has_private_column else is_traffic
        if self.share is not None:
            is_private = not self.share
        return replace(task, user=user, from_end_user=is_private, is_shared=user is not None and not is_private)


def is_user_id_name(name: str, *, include_ambiguous: bool) -> bool:
    rank = _get_name_rank(name)
    return rank is not None and (include_ambiguous or rank < len(USER_ID_NAMES))


def find_user_paths(table: Table, *, shown: Sequence[str], answer: str | None) -> list[KeyPath]:
    """Return the paths that hold a user id in some row, under the most specific name that the table uses.

    `shown` are the columns that the model sees, where an ambiguous name is part of the task. Paths with different
    names are never combined, because user 7 and customer 7 need not be the same person.
    """
    ranks: dict[KeyPath, int] = {}
    for row in table:
        for path, rank in _iterate_user_paths(row.values, ()):
            is_task_text = rank >= len(USER_ID_NAMES) and _is_within(path, shown)
            if not is_task_text and not _is_within(path, [answer] if answer else []):
                ranks[path] = rank
    best_rank = min(ranks.values(), default=None)
    return sorted((path for path, rank in ranks.items() if rank == best_rank), key=len)


def find_trace_evidence(table: Table, *, is_log: bool) -> str | None:
    """Return why `table` is a record of served traffic, or None. `is_log` says that its answers are rated."""
    is_export = holds_exported_answers(table)
    if is_export and SERVED_ANSWER_ID.match(as_text(next(iter(table)).values.get("id"))):
        return "it is an export of served answers"
    if is_export:
        table = DataOfExport(table)
    names = {loose(column.rpartition(".")[2]): column for column in table.columns}
    if column := next((names[name] for name in map(loose, TRACE_COLUMNS) if name in names), None):
        return f"`{column}` marks a trace of served traffic"
    if table.place and any(container in table.place for container in TRACE_CONTAINERS):
        return "it is a trace of served traffic"
    has_replies = not names.keys().isdisjoint(map(loose, logs.WRITTEN_BY_A_MODEL))
    has_ratings = not names.keys().isdisjoint(map(loose, logs.SCORES))
    return "it is a log of rated answers" if is_log or (has_replies and has_ratings) else None


def _get_name_rank(name: str) -> int | None:
    """`user.id` and `metadata.user_id` both count as `user_id`."""
    segments = loose(name).split(".")
    return _USER_NAME_RANKS.get("".join(segments[-2:]), _USER_NAME_RANKS.get(segments[-1]))


def _iterate_user_paths(fields: Mapping[str, Any], parent: KeyPath) -> Iterator[tuple[KeyPath, int]]:
    for name, cell in fields.items():
        path = (*parent, str(name))
        value = structure_in(cell, "{")
        if isinstance(value, Mapping):
            if len(path) < MAX_PATH_LENGTH:
                yield from _iterate_user_paths(value, path)
        elif not blank(value) and not isinstance(value, bool | list):
            rank = _get_name_rank(".".join(path))
            if rank is not None:
                yield path, rank


def _is_within(path: KeyPath, columns: Sequence[str]) -> bool:
    return any(f"{'.'.join(path)}.".startswith(f"{column}.") for column in columns)


def _get_value(cells: Mapping[str, Any], path: KeyPath) -> Any:
    value = value_at(cells, path[0])
    for name in path[1:]:
        fields = structure_in(value, "{")
        value = fields.get(name) if isinstance(fields, Mapping) else None
    return value


def _parse_user_id(cell: Any) -> str | None:
    if isinstance(cell, Mapping | list | bool):
        raise InputError(f"a user id must be text or a number; got {as_text(cell)[:30]}. Name its column with `user`.")
    if isinstance(cell, float) and cell.is_integer():
        # A data frame stores an integer column with missing values as floats.
        cell = int(cell)
    return None if blank(cell) or key(cell) in MISSING_USER_IDS else str(cell).strip()
