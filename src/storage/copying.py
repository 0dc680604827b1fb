"""Copying an agent to another database: its settings, runs, entries, checkpoints and undo files."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Row, func, insert, select, text

from safla.errors import InputError
from safla.records.calls import WriteEntry
from safla.records.runs import LeaseEntry
from safla.storage.backend import Live
from safla.storage.database import Database
from safla.storage.ledger import Ledger
from safla.storage.queries import PAGE
from safla.storage.schema import agents, entries, runs
from safla.storage.sqlite import Sqlite

RAISE_IDS = text("SELECT setval('safla_entries_id_seq', GREATEST(:last, nextval('safla_entries_id_seq')))")


@dataclass(frozen=True)
class Copied:
    agent: str
    runs: int
    entries: int
    checkpoints: int


def copy(source: Database, target: Database, name: str) -> Copied:
    """The ledger lands whole or not at all. The source is not changed."""
    own = Ledger(source).runs(agent=name)
    if live := next((run for run in own if source.is_held(run.id)), None):
        raise Live(live.id)
    _check_room(source, target, name)
    # Checkpoints and files come first: without the ledger they do no harm, and another try writes the same.
    with source.explained(), target.explained():
        threads = {lease.thread for lease in Ledger(source).on_every_branch(name, LeaseEntry) if lease.thread}
        saved = sum(_copy_thread(source, target, thread) for thread in threads)
        _copy_undo_files(source, target, name)
    with source.transaction(), target.transaction():
        _check_room(source, target, name)
        count = _copy_entries(source, target, name)
        for table, column in ((agents, agents.c.name), (runs, runs.c.agent)):
            if rows := [row._asdict() for row in source.execute(select(table).where(column == name))]:
                target.execute(insert(table), rows)
    return Copied(name, len(own), count, saved)


def _check_room(source: Database, target: Database, name: str) -> None:
    if name in Ledger(target).agents():
        raise InputError(f"{target.name} already has an agent {name!r}. Both databases are unchanged.")
    # Entries refer to each other by id, so each keeps its own.
    for rows in _pages(source, name, entries.c.id):
        if target.execute(select(func.count()).where(entries.c.id.in_([row.id for row in rows])))[0][0]:
            raise InputError(
                f"{target.name} holds entries from another source with the same ids. "
                "Give this agent a database or a schema of its own."
            )


def _pages(source: Database, name: str, columns: Any) -> Iterator[Sequence[Row[Any]]]:
    page = select(columns).where(entries.c.agent == name).order_by(entries.c.id).limit(PAGE)
    last = 0
    while rows := source.execute(page.where(entries.c.id > last)):
        yield rows
        last = rows[-1].id


def _copy_undo_files(source: Database, target: Database, name: str) -> None:
    hashes = {write.before for write in Ledger(source).on_every_branch(name, WriteEntry) if write.before}
    for file in hashes:
        kept = source.backend.folder("undo") / file
        if kept.exists():
            target.backend.folder("undo").mkdir(parents=True, exist_ok=True)
            shutil.copy2(kept, target.backend.folder("undo"))


def _copy_thread(source: Database, target: Database, thread: str) -> int:
    count = 0
    start = {"configurable": {"thread_id": thread, "checkpoint_ns": ""}}
    for saved in source.saver.list({"configurable": {"thread_id": thread}}):
        versions = saved.checkpoint["channel_versions"]
        config = target.saver.put(saved.parent_config or start, saved.checkpoint, saved.metadata, versions)  # type: ignore[arg-type]
        writes: dict[str, list[tuple[str, Any]]] = defaultdict(list)
        for task, channel, value in saved.pending_writes or ():
            writes[task].append((channel, value))
        for task, written in writes.items():
            target.saver.put_writes(config, written, task)
        count += 1
    return count


def _copy_entries(source: Database, target: Database, name: str) -> int:
    last = 0
    count = 0
    for rows in _pages(source, name, entries):
        target.execute(insert(entries), [row._asdict() for row in rows])
        last = rows[-1].id
        count += len(rows)
    if not isinstance(target.backend, Sqlite):
        target.execute(RAISE_IDS, {"last": last})
    return count
