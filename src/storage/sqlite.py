"""A database in one SQLite file, with lock files beside it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import URL, Engine, create_engine, text

from safla.errors import StorageError
from safla.storage.backend import Connection, Live

PATIENCE = 60
"""Seconds that a writer waits for its turn."""
BRIEFLY_MS = 250


def connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=PATIENCE, check_same_thread=False)
    # In WAL mode, NORMAL loses nothing when a process dies. `flush` covers a power cut where that matters.
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA secure_delete = ON")
    return connection


class Sqlite:
    begin = "BEGIN IMMEDIATE"
    writes = "writes"
    errors: tuple[type[Exception], ...] = (sqlite3.Error,)

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)

    def exists(self) -> bool:
        return self.path.exists()

    def engine(self) -> Engine:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        url = URL.create("sqlite", database=self.name)
        return create_engine(
            url, creator=lambda: connect(self.path), isolation_level="AUTOCOMMIT", hide_parameters=True
        )

    @contextmanager
    def migrating(self, database: Connection) -> Iterator[None]:
        # Two first users of a database would otherwise fail with "database is locked".
        with FileLock(self._lock_file("setup")):
            database.execute(text("PRAGMA journal_mode = WAL"))
            yield

    def saver(self, database: Connection) -> Any:
        from safla.storage.saver import SqliteCheckpoints

        saver = SqliteCheckpoints(database)
        with FileLock(self._lock_file("setup")):
            saver.setup()
        return saver

    def fail_fast(self) -> None:
        """There is no server to wait for."""

    def close(self) -> None:
        """The saver has no connection of its own."""

    def leave_to_parent(self) -> None:
        """Only the lock files are open, and `filelock` sees to those."""

    def flush(self) -> None:
        with Path(f"{self.path}-wal").open("rb+") as log:
            os.fsync(log.fileno())

    def compact(self, database: Connection) -> None:
        database.execute(text("VACUUM"))
        self._truncate_log(database)

    def empty_log(self, database: Connection) -> None:
        """With `secure_delete`, only the log has erased bytes. Writers wait while this waits for a reader."""
        with database.lock:
            database.execute(text(f"PRAGMA busy_timeout = {BRIEFLY_MS}"))
            try:
                self._truncate_log(database)
            finally:
                database.execute(text(f"PRAGMA busy_timeout = {PATIENCE * 1000}"))

    def folder(self, name: str) -> Path:
        return self.path.with_name(f"{self.path.name}-{name}")

    @contextmanager
    def hold(self, run_id: str, *, shared: bool) -> Iterator[None]:
        """Only workers share a run, and they need PostgreSQL."""
        lock = FileLock(self._lock_file(run_id))
        try:
            # The short wait lets a passing `is_held` go by.
            lock.acquire(timeout=0.5)
        except Timeout:
            raise Live(run_id) from None
        try:
            yield
        finally:
            lock.release()

    def is_held(self, run_id: str) -> bool:
        if not self._lock_file(run_id).exists():
            return False
        try:
            with FileLock(self._lock_file(run_id), timeout=0):
                return False
        except Timeout:
            return True
        except OSError:
            return False

    def advice(self, cause: str) -> str:
        if "full" in cause or "space" in cause or "I/O" in cause:
            return "Free some space, then resume; what was recorded is safe."
        if "locked" in cause:
            return "Another program has held it for a minute; close that program, then resume."
        if "not a database" in cause or "malformed" in cause:
            return "It is damaged or not a SQLite file. It is unchanged; restore a backup or choose another path."
        return "Check the path and its permissions."

    def _truncate_log(self, database: Connection) -> None:
        [checkpoint] = database.execute(text("PRAGMA wal_checkpoint(TRUNCATE)"))
        if checkpoint.busy:
            raise StorageError(f"Another program is reading {self.path}, so its log is not empty yet. Try again.")

    def _lock_file(self, name: str) -> Path:
        return self.folder("locks") / name
