"""The queue as a spreadsheet: one row for each item, with empty columns for what a person decides."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from safla.errors import InputError
from safla.files.rows import Row
from safla.files.tables import Table, blank
from safla.files.writing import LONGEST_CELL, check_target, is_json, unguarded, write_rows
from safla.learning.answers import as_text
from safla.learning.label_sets import as_cell
from safla.records import pictures
from safla.service import queue
from safla.service.agents import OpenAgent
from safla.service.feedback_files import BOOLEANS, parse_share
from safla.service.queue_items import BEST, QueueItem, Resolved, Ruling

SHOWN = ("id", "kind", "user", "task", "context", "answered", "option_0", "option_1", "details", "choices")
DECISIONS = ("approve", "expected", "best")
TO_FILL = (*DECISIONS, "share")
RESERVED_FOR = timedelta(days=1)
UNSURE = ("?", "unsure")


@dataclass
class Imported:
    resolved: int = 0
    already_resolved: int = 0
    left_blank: int = 0
    problems: list[str] = field(default_factory=list)
    """One for each row that could not be used. Its item still waits."""
    notices: list[str] = field(default_factory=list)
    """One for each resolved row whose feedback no later request can use."""


def export(
    agent: OpenAgent, path: Path, limit: int, *, kind: str | None, scope: str | None, reviewer: str | None
) -> int:
    """Returns the number of rows."""
    check_target(path, keep=[agent.ledger.database.name])
    if _has_rulings(path):
        raise InputError(f"{path} has been filled in, so it is not overwritten. Write to another file.")
    items = queue.items(agent, limit, kind=kind, scope=scope, reviewer=reviewer, reserved_for=RESERVED_FOR)
    if agent.settings.multi_label and not is_json(path):
        items = list(map(_with_sets_as_cells, items))
    rows = [row for row in map(_row, items) if row["kind"] == "label" or _fits_a_sheet(row)]
    return write_rows(path, [*SHOWN, *TO_FILL], rows)


def import_rulings(
    agent: OpenAgent, path: Path, *, scope: str | None, wait: bool, share: bool | None = None
) -> Imported:
    """Each row stands alone, so a bad one costs no other, and the mended file can be imported again.

    `share` is the default for corrections whose `share` cell is blank.
    """
    table = Table(path, wanted=[*SHOWN, *TO_FILL])
    columns = _columns(table)
    if "id" not in columns or columns.keys().isdisjoint(DECISIONS):
        raise InputError(
            f"{table.name} needs an `id` column, and one of {', '.join(DECISIONS)}. "
            f"Its columns are {', '.join(table.columns)}."
        )
    imported = Imported()
    recorded: list[Resolved] = []
    for row in table:
        cells = _cells(row, columns)
        if cells.keys().isdisjoint(DECISIONS):
            imported.left_blank += 1
            continue
        try:
            queue.check_task(agent, str(cells.get("id", "")), cells.get("task"), scope=scope)
            resolved = queue.record(agent, str(cells.get("id", "")), _ruling(agent, cells, share), scope=scope)
        except InputError as error:
            imported.problems.append(f"{table.where(row.line)}: {error}")
            continue
        if resolved is None:
            imported.already_resolved += 1
            continue
        recorded.append(resolved)
        if resolved.notice:
            imported.notices.append(f"{table.where(row.line)}: {resolved.notice}")
    imported.resolved = len(recorded)
    if wait:
        queue.reflect(agent, recorded)
    return imported


def typed_answer(agent: OpenAgent, text: str) -> Any:
    """What a person typed as the right answer. It is text, unless the agent's answers are structured."""
    if agent.settings.answer_schema:
        try:
            return json.loads(text)
        except ValueError, RecursionError:
            raise InputError("The expected answer is not valid JSON.") from None
    if text.startswith("{"):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _with_sets_as_cells(item: QueueItem) -> QueueItem:
    return replace(item, answer=as_cell(item.answer), options=list(map(as_cell, item.options)))


def _row(item: QueueItem) -> dict[str, Any]:
    row = {
        "id": item.id,
        "kind": item.kind,
        "user": item.user,
        "task": pictures.abridged(item.task),
        "context": item.context,
        "answered": item.answer,
        "details": item.feedback or item.reason,
    }
    if item.kind == "duel":
        return row | {"option_0": item.options[0], "option_1": item.options[1]}
    return row | {"choices": " | ".join(map(as_text, item.options)) or None}


def _fits_a_sheet(row: dict[str, Any]) -> bool:
    """A cell is cut at a certain length, and nobody should approve what they cannot read whole."""
    return all(len(as_text(cell)) <= LONGEST_CELL for name, cell in row.items() if name != "choices")


def _has_rulings(path: Path) -> bool:
    try:
        table = Table(path, wanted=[*SHOWN, *TO_FILL])
    except InputError:
        return False
    columns = _columns(table)
    return any(not _cells(row, columns).keys().isdisjoint(TO_FILL) for row in table)


def _columns(table: Table) -> dict[str, str]:
    return {name: column for name in ("id", "task", *TO_FILL) if (column := table.column(name))}


def _cells(row: Row, columns: dict[str, str]) -> dict[str, Any]:
    """Those that are not blank."""
    cells = {name: row.values[column] for name, column in columns.items() if not blank(row.values.get(column))}
    return {name: unguarded(cell).strip() if isinstance(cell, str) else cell for name, cell in cells.items()}


def _ruling(agent: OpenAgent, cells: dict[str, Any], default_share: bool | None) -> Ruling:
    approve = str(cells.get("approve", "")).lower()
    best = str(cells.get("best", "")).lower()
    if approve not in ("", *BOOLEANS, *UNSURE):
        raise InputError(f"`approve` must be yes, no or ?; got {cells['approve']!r}.")
    if best not in ("", *BEST):
        raise InputError(f"`best` must be 0, 1 or tie; got {cells['best']!r}.")
    expected = cells.get("expected")
    if isinstance(expected, str):
        expected = typed_answer(agent, expected)
    share = None if expected is None else default_share
    if "share" in cells:
        share = parse_share(cells["share"])
    return Ruling(BOOLEANS.get(approve), expected, BEST.get(best), True if approve in UNSURE else None, share)
