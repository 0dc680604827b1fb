"""A dataset's rows in the ledger, for workers that cannot see its file."""

from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any

from safla.config import DatasetSettings, ToolsSettings
from safla.environments.dataset import Dataset
from safla.errors import InputError
from safla.projections import tasks
from safla.records import codec, episode_ids
from safla.records.entry import Place
from safla.records.runs import RowEntry, RowsEntry, Run
from safla.records.tasks import Task
from safla.records.users import resolve_user
from safla.records.words import ERASED
from safla.runtime.open_run import OpenRun
from safla.storage.ledger import Ledger
from safla.storage.queries import Line

BRANCH = "rows"
"""No run is on this branch, so no projection reads them. Erasure and copying take every branch."""
BATCH = 200


def store(opened: OpenRun) -> None:
    """Store the run's rows, unless they are there already. A try that broke off is carried on."""
    journal = opened.journal
    task = getattr(opened.setup.settings.environment, "task", None)
    if journal.redact(task) != task and not opened.environment.rewindable:
        raise InputError("Redaction changes the task, so tools on workers would act on placeholders.")
    dataset = opened.environment.dataset
    if not isinstance(dataset, Dataset) or _find_summary(journal.ledger, opened.run):
        return
    rows = enumerate(dataset.tasks(), 1)
    while batch := list(islice(rows, BATCH)):
        _store_batch(opened, batch)
    summary = RowsEntry(
        size=dataset.size,
        choices=dataset.choices,
        fingerprint=dataset.fingerprint,
        scoring=dataset.scoring,
        expected_column=dataset.expected,
    )
    journal.append(summary, Place(run_id=opened.run.id), f"{opened.run.id}/rows")


def load(ledger: Ledger, run: Run, settings: DatasetSettings | ToolsSettings) -> Dataset | None:
    """None unless all the rows were stored."""
    summary = _find_summary(ledger, run)
    return StoredRows(ledger, summary, settings) if summary else None


class StoredRows(Dataset):
    def __init__(self, ledger: Ledger, summary: RowsEntry, settings: DatasetSettings | ToolsSettings) -> None:
        self.size = summary.size
        self.choices = summary.choices
        self.fingerprint = summary.fingerprint
        self.expected = summary.expected_column
        self.scoring = settings.scorer or summary.scoring
        self.reveal = settings.reveal
        self.dataset = self
        self._find = lru_cache(maxsize=1)(lambda index: ledger.find(_row_key(summary.run_id, index + 1)))

    def is_masked(self, number: int) -> bool:
        entry = self._find(number)
        return entry is not None and any(name != "user" for name in entry.masked)

    def _row(self, number: int) -> tuple[Task, Any]:
        entry = self._find(number)
        if not isinstance(entry, RowEntry) or entry.task is None:
            return Task.plain(ERASED), None
        value = entry.task if entry.value is None else entry.value
        task = Task(
            value,
            entry.task,
            entry.context,
            entry.metadata,
            user=resolve_user(entry.user, entry.metadata) if entry.is_private is None else entry.user,
            from_end_user=entry.is_private is True,
            is_shared=entry.is_private is False,
            stored_user_key=entry.user_key,
        )
        return task, entry.expected


def _store_batch(opened: OpenRun, batch: list[tuple[int, tuple[Task, Any]]]) -> None:
    run = opened.run
    ledger = opened.journal.ledger
    # The hook may be slow, so it runs before other writers are made to wait.
    redacted = {number: _redacted(opened, number, task, expected) for number, (task, expected) in batch}
    with ledger.database.transaction():
        for number, (task, expected) in batch:
            place = Place(run_id=run.id, scope=opened.setup.settings.scope, episode=episode_ids.row_id(run.id, number))
            row = _entry(task, expected)
            ledger.insert(Line(run.agent, BRANCH), row, place, _row_key(run.id, number), redacted[number])


def _entry(task: Task, expected: Any) -> RowEntry:
    entry = RowEntry(task=task.text, expected=expected)
    if task.is_private or task.user is not None:
        entry = replace(entry, user=task.user, user_key=task.user_key, is_private=task.is_private)
    return entry if task.is_plain else replace(entry, value=task.value, context=task.context, metadata=task.metadata)


def _redacted(opened: OpenRun, number: int, task: Task, expected: Any) -> codec.Json:
    redact = opened.journal.redact
    if tasks.loses_pictures(task, redact):
        raise InputError(f"Row {number} has a picture. With redaction none is stored, so workers could not see it.")
    if redact(expected) != expected:
        raise InputError(f"Redaction changes the answer of row {number}, so workers could not score it.")
    stored = tasks.redacted(task, redact)
    if (stored.value, stored.context) != (task.value, task.context) and not opened.environment.rewindable:
        raise InputError(f"Redaction changes row {number}, so tools on workers would act on placeholders.")
    return codec.text_of(_entry(stored, expected))


def _row_key(run_id: str, number: int) -> str:
    return f"{run_id}/row/{number}"


def _find_summary(ledger: Ledger, run: Run) -> RowsEntry | None:
    """The run's own, or that of the run that it was forked from."""
    found = (ledger.find(f"{run_id}/rows") for run_id in ledger.lineage(run))
    return next((entry for entry in found if isinstance(entry, RowsEntry)), None)
