"""Feedback in bulk: one row for each piece, with `Agent.feedback`'s arguments as columns."""

import dataclasses
import json
from collections.abc import Container
from contextlib import suppress
from typing import Any

from safla.config import Loop
from safla.environments.dataset_columns import CONVERSATIONS, holds_whole_tasks
from safla.environments.dataset_exports import EXPORTED_ANSWER
from safla.environments.dataset_names import INPUTS
from safla.errors import InputError
from safla.files.rows import Row
from safla.files.tables import Table, blank
from safla.files.writing import in_sheet, unguarded
from safla.learning import fields, label_sets
from safla.learning.answers import as_text, key
from safla.policy.feedback import to_reward
from safla.policy.form import labels_of
from safla.projections.journal import Journal
from safla.records import episode_ids
from safla.records.feedback import FeedbackEntry, ReplyEntry
from safla.records.iterations import DecisionEntry, ObservationEntry
from safla.runtime.context import Context
from safla.service import feedback, passes, sheet_tasks
from safla.service.agents import OpenAgent
from safla.service.answering import PastAnswer, find_answer
from safla.service.feedback import Feedback
from safla.service.remarks import Remark

FIELDS = tuple(field.name for field in dataclasses.fields(Remark) if field.name != "worse_than")
ALIASES = {"id": "answer_id", "expected": "correction"}
OPINIONS = {"score", "expected", "note", "signal", "implicit", "better_than"}
BOOLEANS = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)

Cells = dict[str, Any]
"""A row's cells that are not blank, by the name of the argument."""


def import_feedback(
    agent: OpenAgent,
    source: Any,
    *,
    scope: str | None = None,
    trusted: bool = True,
    wait: bool = True,
    share: bool | None = None,
) -> list[Feedback]:
    """One bad row records none. A row with no opinion is passed over, as in a sheet where only mistakes were marked.

    `share` is the default for rows whose `share` cell is blank.
    """
    context = agent.context(None)
    table = Table(source, wanted=[*FIELDS, *ALIASES.values()])
    columns = _columns(table)
    bound_scope = agent.bound_scope(scope)
    tasks = _TaskColumns(context, table, bound_scope)
    recorded = []
    with context.writing():
        for row in table:
            try:
                cells = _with_overwritten_answer(context, _cells(row, columns), was_resaved=table.delimited)
                if trusted is not True:
                    # No row can vouch for itself.
                    cells["trusted"] = trusted
                if share is not None:
                    cells.setdefault("share", share)
                if not OPINIONS.isdisjoint(cells):
                    tasks.check(row, str(cells.get("id", "")).strip())
                    recorded.append(feedback.record(context, _remark(cells, agent.settings), bound_scope))
            except InputError as error:
                raise InputError(f"{table.where(row.line)}: {error} No row was recorded.") from None
    if wait:
        passes.reflect_on(context.opened, [entry for piece in recorded for entry in piece.waiting])
    return [piece.receipt for piece in recorded]


def parse_share(cell: Any) -> bool:
    """Parse a `share` cell that is not blank. A data frame holds 1 as 1.0 in a column that has blanks."""
    share = BOOLEANS.get(str(cell).strip().lower().removesuffix(".0"))
    if share is None:
        raise InputError(f"`share` must be yes, no or blank; got {cell!r}.")
    return share


class _TaskColumns:
    """Where a sheet shows its tasks: in `task`, or for an export beside a run's data, in that data's own columns."""

    def __init__(self, context: Context, table: Table, bound_scope: str | None) -> None:
        self._journal = context.journal
        self._bound_scope = bound_scope
        self._table = table
        self._input_by_run: dict[str, str | None] = {}

    def check(self, row: Row, answer_id: str) -> None:
        data_column = self._data_column(episode_ids.run_of(answer_id))
        column = data_column or self._table.column("task")
        if column is None or not answer_id:
            return
        # The error quotes the task, which must not be another tenant's.
        find_answer(self._journal, answer_id, self._bound_scope)
        data = [cell for name, cell in row.values.items() if data_column and name not in EXPORTED_ANSWER]
        sheet_tasks.check(self._journal, answer_id, row.values.get(column), others=data)

    def _data_column(self, run_id: str) -> str | None:
        """The first that holds any of the task, if the run read a data file."""
        if run_id not in self._input_by_run:
            ledger = self._journal.ledger
            runs = ledger.runs(id=run_id, kind="run")
            environment = (ledger.settings(runs[0]).loop.get("environment") or {}) if runs else {}
            named = environment.get("input") or (*INPUTS, *CONVERSATIONS)
            names = [named] if isinstance(named, str) else named
            columns = (self._table.column(str(name)) for name in names if name not in ("context", *FIELDS))
            self._input_by_run[run_id] = next(filter(None, columns), None) if environment.get("path") else None
        return self._input_by_run[run_id]


def _columns(table: Table) -> dict[str, str]:
    """The table's column for each argument that it has."""
    found = {name: table.column(ALIASES.get(name, name)) or table.column(name) for name in FIELDS}
    columns = {name: column for name, column in found.items() if column}
    if holds_whole_tasks(table):
        # In an export of answers, that is the task's metadata and not the feedback's.
        del columns["metadata"]
    if table.column("expected") and table.column("correction"):
        raise InputError(f"{table.name}: `expected` and `correction` mean the same. Keep one.")
    if "id" not in columns or columns.keys().isdisjoint([*OPINIONS, "answer"]):
        raise InputError(
            f"{table.name} needs an `id` column, and one of {', '.join(sorted(OPINIONS))}. "
            f"Its columns are {', '.join(table.columns)}."
        )
    return columns


def _cells(row: Row, columns: dict[str, str]) -> Cells:
    cells = {name: row.values.get(column) for name, column in columns.items()}
    return {name: unguarded(cell) if isinstance(cell, str) else cell for name, cell in cells.items() if not blank(cell)}


def _with_overwritten_answer(context: Context, cells: Cells, *, was_resaved: bool) -> Cells:
    """An answer that a person wrote over is a correction."""
    journal = context.journal
    if "answer" not in cells or "id" not in cells:
        return cells
    answer_id = str(cells["id"]).strip()
    if any(entry.text is None for entry in journal.episode(answer_id, ObservationEntry)):
        # It was forgotten, so there is nothing to compare with.
        return cells
    past = find_answer(journal, answer_id, None)
    exported = _exported_answer(journal, past)
    if exported is None and (past.decision.source == "advice" or not past.result.skipped):
        return cells
    others = {name: cell for name, cell in cells.items() if name != "answer"}
    labels = labels_of(context.at({"scope": past.decision.scope}).form())
    names = journal.revisions.names(past.decision.scope)
    written = journal.redact(cells["answer"])
    if context.settings.multi_label:
        written = label_sets.read(written, labels)
    elif isinstance(exported, dict):
        written = fields.structure_in(written)
    written = names.of(written)
    if exported is not None and _is_unchanged(written, names.of(exported), labels, was_resaved):
        return others
    return {"expected": _as_whole_answer(cells["answer"], exported)} | others


def _as_whole_answer(cell: Any, exported: Any) -> Any:
    """A field that the person took out of the cell is gone, where a correction that leaves one out would keep it."""
    written = fields.structure_in(cell)
    if not isinstance(written, dict) or not isinstance(exported, dict):
        return cell
    return dict.fromkeys(exported) | written


def _exported_answer(journal: Journal, past: PastAnswer) -> Any:
    """What a sheet of answers shows for the episode."""
    result = past.result
    if past.decision.source == "advice":
        reports = journal.episode(result.episode, ReplyEntry, FeedbackEntry)
        answers = [entry.answer for entry in reports if isinstance(entry, ReplyEntry | FeedbackEntry)]
        return next((answer for answer in answers if answer is not None), None)
    outcome = result.edited if result.ending is None else result.answer
    return journal.entry(result.decision, DecisionEntry).action if outcome is None else outcome


def _is_unchanged(written: Any, exported: Any, labels: Container[str], was_resaved: bool) -> bool:
    """Spreadsheets change line ends and spaces by themselves, so those do not count. Nor does the case of a label."""
    new = _as_in_sheet(written)
    old = _as_in_sheet(exported)
    ignores_case = key(old) in labels or key(old) in ("true", "false")
    is_same_text = key(new) == key(old) if ignores_case else new == old
    return is_same_text or (was_resaved and sheet_tasks.is_same_number(key(new), key(old)))


def _as_in_sheet(value: Any) -> str:
    return " ".join(in_sheet(unguarded(as_text(value))).split())


def _remark(cells: Cells, settings: Loop) -> Remark:
    if "id" not in cells:
        raise InputError("The id is empty.")
    return Remark(**{name: _argument(name, cell, settings) for name, cell in cells.items()})


def _argument(name: str, cell: Any, settings: Loop) -> Any:
    if name in ("id", "note", "better_than", "key"):
        return str(cell).strip()
    if name in ("signal", "implicit", "type"):
        return str(cell).strip().lower()
    if name == "score" and isinstance(cell, str | bool):
        return _score(str(cell), settings.score_range)
    if name == "trusted":
        return BOOLEANS.get(str(cell).strip().lower(), cell)
    if name == "share":
        return parse_share(cell)
    if not isinstance(cell, str):
        return cell
    if name == "metadata" or (name == "expected" and settings.answer_schema):
        return _json(name, cell)
    if name == "expected" and cell.startswith("{"):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def _json(name: str, cell: str) -> Any:
    try:
        return json.loads(cell)
    except ValueError, RecursionError:
        raise InputError(f"`{name}` is not valid JSON.") from None


def _score(cell: str, score_range: tuple[float, float]) -> float | None:
    text = cell.strip().lower().replace("−", "-").replace(",", ".")
    lowest, highest = score_range
    if text in ("true", "false"):
        return highest if text == "true" else lowest
    try:
        return to_reward(float(text[:-1]) / 100, score_range) if text.endswith("%") else float(text)
    except ValueError:
        raise InputError(f"The score {cell!r} is not a number.") from None
