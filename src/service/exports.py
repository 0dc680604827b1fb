"""What a run and an agent can be written out as."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import text

from safla.config import DatasetSettings, ToolsSettings
from safla.environments.dataset import Dataset
from safla.environments.dataset_exports import EXPORTED_ANSWER, WHOLE_TASK
from safla.errors import InputError, StorageError
from safla.files import writing
from safla.files.columns import loose
from safla.files.tables import Table
from safla.learning import marks
from safla.learning.cases import Case
from safla.learning.label_sets import as_cell
from safla.models import critic_prompts, prompts
from safla.policy import history
from safla.projections.journal import Journal
from safla.projections.lesson_sources import classify_sources
from safla.projections.provenance import get_provenance
from safla.projections.tasks import stored_task
from safla.records import episode_ids, pictures, task_display
from safla.records.entry import Place
from safla.records.iterations import ObservationEntry
from safla.records.lessons import LessonEntry, ReflectionEntry
from safla.records.runs import ExportEntry, Run, StoredSettings
from safla.records.tasks import Task, TaskEntry
from safla.runtime.context import Context
from safla.runtime.environments import as_agent_reads, read_dataset
from safla.runtime.setup import Setup
from safla.service import fine_tuning, iterations
from safla.service.agents import OpenAgent
from safla.service.export_privacy import PRIVACY_COLUMNS, build_privacy_cells, is_case_private, warn_of_omitted_rows
from safla.service.feedback_files import ALIASES, FIELDS
from safla.storage.ledger import Ledger

OUR_COLUMNS = EXPORTED_ANSWER
FEEDBACK_COLUMNS = {loose(name) for name in (*OUR_COLUMNS, *FIELDS, *ALIASES.values())}

Row = dict[str, Any]


def check_target(
    path: Path,
    ledger: Ledger,
    stored: StoredSettings,
    formats: Sequence[str] = writing.FORMATS,
    loop: Path | None = None,
) -> None:
    """Before any work is spent: the file must be writable, and be neither the database, the data nor the loop file."""
    data_file = (stored.loop.get("environment") or {}).get("path")
    writing.check_target(path, formats, keep=[file for file in (ledger.database.name, data_file, loop) if file])


def check_unmarked(ledger: Ledger, path: Path) -> None:
    """A file of answers that is no longer as it was written may hold a person's corrections."""
    try:
        is_ours = path.is_file() and {"answer", "id", "correction"} <= set(Table(path, wanted=OUR_COLUMNS).columns)
    except InputError:
        return
    if is_ours and not ledger.find(_file_key(path)):
        raise InputError(
            f"{path} may hold a person's corrections, and is unchanged. Move it, or write to another file."
        )


def answers(ledger: Ledger, run: Run, path: Path) -> int:
    """Each row with its answer, and empty columns for a person's verdict. The file can come back as feedback."""
    check_target(path, ledger, ledger.settings(run))
    check_unmarked(ledger, path)
    sets_as_cells = ledger.settings(run).loop.get("multi_label") and not writing.is_json(path)
    by_episode: dict[str, Row] = {}
    for iteration in iterations.of_run(ledger, run):
        row = by_episode.setdefault(iteration.id, {"id": iteration.id})
        row["answer"] = as_cell(iteration.answer) if sets_as_cells else iteration.answer
        row["confidence"] = iteration.confidence
    dataset = _unchanged_dataset(ledger, run)
    if dataset is None:
        count = _write_with_tasks(path, Journal(ledger, ledger.line(run)), by_episode)
    else:
        count = _write_beside_data(path, dataset, by_episode)
    # A read-only database can be exported too.
    with suppress(StorageError), ledger.database.transaction():
        ledger.insert(ledger.line(run), ExportEntry(), Place(run_id=run.id), _file_key(path))
    return count


def events(ledger: Ledger, run: Run, path: Path) -> int:
    """The public table. Embeddings go only into JSON."""
    check_target(path, ledger, ledger.settings(run))
    columns = ledger.database.columns("events")
    if not writing.is_json(path):
        columns.remove("state_embedding")
    query = text("SELECT * FROM events WHERE run_id = :run ORDER BY iteration")
    return writing.write_rows(path, columns, map(_readable_event, ledger.database.stream(query, {"run": run.id})))


def cases(agent: OpenAgent, path: Path, *, scope: str | None = None, share: bool = False) -> int:
    """Tasks with their right or well-scored answers, in the chat format of fine-tuning.

    A tuned model can repeat them to anyone, so private cases are written only with `share`.
    """
    check_target(path, agent.ledger, agent.setup.stored, [".jsonl"])
    context = agent.context(scope)
    charter = prompts.charter(agent.settings)
    all_cases = _good_cases(context)
    good = [case for case in all_cases if share or not is_case_private(case)]
    warn_of_omitted_rows("Cases", len(all_cases) - len(good))
    chats = (fine_tuning.as_chat(_task_of(context.journal, case), case.answer, charter) for case in good)
    count = writing.write_rows(path, ["messages"], ({"messages": chat} for chat in chats if chat))
    if count < len(good):
        message = "Cases left out, since they rest on a context or on a picture that was not stored: %d. %s"
        logging.getLogger("safla").warning(message, len(good) - count, "--table writes those too.")
    return count


def table_of_cases(agent: OpenAgent, path: Path, *, scope: str | None = None, share: bool = False) -> int:
    """The cases with their tasks as they were given, for `run` and `remember`. `share` marks none as private."""
    check_target(path, agent.ledger, agent.setup.stored)
    context = agent.context(scope)
    good = _good_cases(context)

    def build_row(case: Case) -> Row:
        task = _task_of(context.journal, case)
        row = _task_cells(path, task) | {"expected": case.answer}
        return row | build_privacy_cells(task, case.user_key, is_private=is_case_private(case) and not share)

    return writing.write_rows(path, [*WHOLE_TASK, "expected", *PRIVACY_COLUMNS], map(build_row, good))


def reflections(
    agent: OpenAgent, path: Path, *, scope: str | None = None, everything: bool = False, share: bool = False
) -> int:
    """Failures with the critique and the lesson written for them: by default only where the lesson was accepted.

    Those with a private failure are written only with `share`.
    """
    check_target(path, agent.ledger, agent.setup.stored, [".jsonl"])
    rows = _reflection_rows(agent.context(scope), everything=everything, share=share)
    return writing.write_rows(path, ["messages"], rows)


def _good_cases(context: Context) -> list[Case]:
    with context.reading() as now:
        good = [case for case in now.policy.memory.cases if case.cohort and not case.label and not case.moved]
    return sorted(good, key=lambda case: case.serial)


def _task_of(journal: Journal, case: Case) -> Task:
    return stored_task(journal, case.id) or Task.known_by(case.task)


def _write_with_tasks(path: Path, journal: Journal, by_episode: dict[str, Row]) -> int:
    """Context and metadata get their columns only where some task has one of them."""
    parts = (entry for entry in journal.ledger.search(journal.line, TaskEntry) if entry.episode in by_episode)
    is_more_than_value = any(entry.context is not None or entry.metadata for entry in parts)
    columns = WHOLE_TASK if is_more_than_value else ["task"]
    is_json = writing.is_json(path)
    provenances = {
        episode: get_provenance(journal.episode(episode, ObservationEntry)[0], journal.read_task)
        for episode in by_episode
    }
    has_end_users = any(provenance.origin == "end_user" for provenance in provenances.values())

    def build_row(episode: str) -> Row:
        task = stored_task(journal, episode, with_pictures=is_json)
        provenance = provenances[episode]
        privacy_cells = build_privacy_cells(task, provenance.user_key, is_private=provenance.origin != "environment")
        return by_episode[episode] | _task_cells(path, task) | privacy_cells

    privacy_columns = PRIVACY_COLUMNS if has_end_users else ()
    return writing.write_rows(path, [*columns, *privacy_columns, *OUR_COLUMNS], map(build_row, by_episode))


def _task_cells(path: Path, task: Task | None) -> Row:
    """Pictures go only into JSON, since a spreadsheet's cell is too small for one."""
    if task is None:
        return {}
    value = task.value if writing.is_json(path) else pictures.taken_out(task.value)[0]
    return {"task": task_display.without_marks(value), "context": task.context, "metadata": task.metadata}


def _file_key(path: Path) -> str:
    with path.open("rb") as file:
        return f"export/{hashlib.file_digest(file, 'sha256').hexdigest()}"


def _unchanged_dataset(ledger: Ledger, run: Run) -> Dataset | None:
    """The run's data file, if it is still as it was."""
    entry = ledger.settings_entry(run)
    if entry is None or run.kind != "run":
        return None
    loop = Setup.from_stored(ledger, entry.settings).settings
    settings = loop.environment
    if not isinstance(settings, DatasetSettings | ToolsSettings) or not settings.path:
        return None
    try:
        dataset = as_agent_reads(read_dataset(settings.path, settings), loop)
    except InputError:
        return None
    return dataset if dataset.fingerprint == entry.fingerprint else None


def _write_beside_data(path: Path, dataset: Dataset, by_episode: dict[str, Row]) -> int:
    headings = _headings(dataset.rows.columns)
    by_number = {episode_ids.number_of(episode): row for episode, row in by_episode.items()}

    def rows() -> Iterator[Row]:
        for number, (row, (task, _)) in enumerate(zip(dataset.rows, dataset.tasks(), strict=True), 1):
            if answered := by_number.get(number):
                theirs = {headings[column]: value for column, value in row.values.items()}
                privacy_cells = build_privacy_cells(task, task.user_key, is_private=task.is_private)
                yield theirs | privacy_cells | {column: answered.get(column) for column in OUR_COLUMNS}

    # The run's settings may be all that made the rows private.
    privacy_columns = [name for name in PRIVACY_COLUMNS if dataset.private_row_count and name not in headings]
    return writing.write_rows(path, [*headings.values(), *privacy_columns, *OUR_COLUMNS], rows())


def _headings(columns: list[str]) -> dict[str, str]:
    """A column of the data's own that is called `score` or `expected` is renamed, or it would come back as feedback."""
    taken = FEEDBACK_COLUMNS | set(map(loose, columns))
    headings = {}
    for column in columns:
        heading = column
        while loose(column) in FEEDBACK_COLUMNS and loose(heading) in taken:
            heading = f"source_{heading}"
        taken.add(loose(heading))
        headings[column] = heading
    return headings


def _readable_event(row: Row) -> Row:
    if row["state_repr"]:
        row = row | {"state_repr": marks.unmarked(row["state_repr"])}
    if not row["state_embedding"]:
        return row
    return row | {"state_embedding": np.frombuffer(row["state_embedding"], "<f4").astype(float).round(5).tolist()}


def _reflection_rows(context: Context, *, everything: bool, share: bool) -> Iterator[Row]:
    journal = context.journal
    charter = prompts.charter(context.settings)
    private_fields = context.settings.learning.private_fields
    with context.reading() as now:
        lessons = now.policy.book.lessons.values()
        accepted = {lesson.id for lesson in lessons if lesson.accepted}
        about = {lesson.id: journal.entry(lesson.origin, LessonEntry).about for lesson in lessons}
        choices = set(now.policy.memory.choices)
    omitted_count = 0
    for entry in _iterate_reflections(context, None if everything else accepted):
        if not share and classify_sources(journal, entry.sources or (), choices) != "shared":
            omitted_count += 1
        elif mistakes := history.mistakes(journal, entry.sources or (), private_fields):
            question = critic_prompts.reflector(charter, [], [], mistakes).messages
            yield {"messages": [*question, _reply(entry, about.get(entry.lesson or ""))]}
    warn_of_omitted_rows("Reflections", omitted_count)


def _iterate_reflections(context: Context, lesson_ids: set[str] | None) -> Iterator[ReflectionEntry]:
    """Yield the scope's complete reflections that led to one of `lesson_ids`, or all of them for None."""
    for entry in context.journal.ledger.search(context.journal.line, ReflectionEntry):
        is_whole = entry.text and entry.critique is not None
        if is_whole and entry.scope == context.scope and (lesson_ids is None or entry.lesson in lesson_ids):
            yield entry


def _reply(entry: ReflectionEntry, about: Sequence[str] | None) -> dict[str, str]:
    """The reflection, as the reflector would write it."""
    only_like = [number for number, episode in enumerate(entry.sources or (), 1) if about and episode in about]
    content = {"critique": entry.critique, "lesson": entry.text, "only_like": only_like or None}
    return {"role": "assistant", "content": json.dumps(content, ensure_ascii=False)}
