"""Opening the database, bringing its schema up to date, and transactions."""

import os
import re
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import Executable, Row, inspect, text
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from safla import processes
from safla.errors import InputError, StorageError
from safla.files.text import with_home
from safla.storage import forking
from safla.storage.backend import Backend
from safla.storage.row_stream import RowStream
from safla.storage.schema import VERSION, VERSION_TABLE
from safla.storage.sqlite import Sqlite

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver

DEFAULT = ".safla/safla.db"
CHECKPOINT_TABLES = {"checkpoints", "writes", "checkpoint_writes", "checkpoint_blobs", "checkpoint_migrations"}
# Alembic keeps its state in module globals, so two databases cannot be set up at once.
_MIGRATING = processes.free_in_child(threading.RLock())


class NoDatabase(InputError):
    """A command that only reads was pointed at a place where nothing has been stored."""


@dataclass(frozen=True)
class _Compiled:
    """A statement as the driver takes it."""

    sql: str
    fixed_values: dict[str, Any]
    order: list[str] | None
    """The names of the values, where the driver takes them by position."""


def locate(db: str | os.PathLike[str] | None) -> Path | str:
    """The path of a SQLite file, or the URL of a PostgreSQL database."""
    name = os.fspath(db or os.environ.get("SAFLA_DB") or DEFAULT).removeprefix("sqlite:///")
    if re.match(r"postgres(ql)?(\+\w+)?://", name):
        return name
    if re.search(r"://|^postgres(ql)?:/", name) or name == ":memory:":
        raise InputError("The database must be the path of a SQLite file, or a sqlite:/// or postgresql:// URL.")
    return with_home(name).resolve()


def backend(db: str | os.PathLike[str] | None) -> Backend:
    if isinstance(place := locate(db), Path):
        return Sqlite(place)
    try:
        from safla.storage.postgres import Postgres
    except ImportError:
        raise InputError("PostgreSQL needs the extra `postgres`: pip install 'safla-graph[postgres]'.") from None
    return Postgres(place)


class Database:
    """One connection, shared by the threads of a process. After `os.fork`, each process makes its own."""

    def __init__(self, db: str | os.PathLike[str] | None, *, create: bool = True) -> None:
        self._location = locate(db)
        self.backend = backend(db)
        self.name = self.backend.name
        self.lock = threading.RLock()
        self.closed = False
        self._errors: tuple[type[Exception], ...] = (SQLAlchemyError, OSError, *self.backend.errors)
        self._in_transaction = False
        self._saver: BaseCheckpointSaver[str] | None = None
        self._streams: weakref.WeakSet[RowStream] = weakref.WeakSet()
        self._compiled = lru_cache(maxsize=256)(self._compile)
        if not create and not self.backend.exists():
            raise NoDatabase(f"There is no database at {self.name}. Start a run, or name another with --db.")
        forking.refuse_if_carried_over(self.name)
        with self.explained(), forking.watching(self):
            self._engine = self.backend.engine()
            self._connection = self._engine.connect()
        try:
            version = self._version()
            if not create and version is None and not isinstance(self.backend, Sqlite):
                raise NoDatabase(f"There is no agent in {self.name}. Start a run, or name another database with --db.")
            if version != VERSION:
                self._migrate()
        except BaseException:
            self.close()
            raise

    @property
    def driver(self) -> Any:
        """The connection itself. It is good for as long as the lock is held."""
        return self._connected(lambda: self._driver)

    @property
    def _driver(self) -> Any:
        return self._connection.connection.dbapi_connection

    @property
    def is_in_transaction(self) -> bool:
        """Ask it with the lock."""
        return self._in_transaction

    @property
    def saver(self) -> BaseCheckpointSaver[str]:
        """LangGraph's checkpointer, on the same database."""
        with self.lock, self.explained():
            if self._saver is None:
                self._saver = self.backend.saver(self)
            return self._saver

    def another(self) -> Database:
        """The same database, with a connection and a lock of its own."""
        return Database(self._location, create=False)

    def close(self) -> None:
        with self.lock:
            self.closed = True
            self.backend.close()
            if not forking.was_carried_over(self.name):
                self._close_connections()

    def disconnect(self) -> bool:
        """Until the next statement. Returns False if a transaction keeps the connection open."""
        with self.lock:
            if self._in_transaction:
                return False
            for rows in list(self._streams):
                rows.fetch_the_rest()
            self._close_connections()
            return True

    def leave_to_parent(self) -> None:
        self.backend.leave_to_parent()

    def execute(self, statement: Executable, values: Any = None) -> Sequence[Row[Any]]:
        def run() -> Sequence[Row[Any]]:
            result = self._connection.execute(statement, values)
            return result.all() if result.returns_rows else []

        return self._connected(run)

    def often(self, statement: Executable, values: Mapping[str, Any]) -> list[tuple[Any, ...]]:
        """Like `execute`, but compiles a statement only once. SQLAlchemy takes longer to prepare one than to run it."""
        compiled = self._compiled(statement)
        by_name = {**compiled.fixed_values, **values}
        parameters = by_name if compiled.order is None else [by_name[name] for name in compiled.order]
        rows: list[tuple[Any, ...]] = self._connected(lambda: self._driver.execute(compiled.sql, parameters).fetchall())
        return rows

    def stream(self, statement: Executable, values: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """For more rows than fit in memory. It has a connection of its own."""
        with self.lock:
            rows = RowStream(self._connected(self._engine.connect), statement, values)
            self._streams.add(rows)
        with self.explained(files=False), closing(rows):
            yield from rows

    def columns(self, table: str) -> list[str]:
        return [column["name"] for column in self._connected(lambda: inspect(self._connection).get_columns(table))]

    def tables(self) -> set[str]:
        return set(self._connected(lambda: inspect(self._connection).get_table_names()))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Writers take turns, so ids rise in the order of commits and a reader's cursor skips nothing."""
        with self.lock:
            if self._in_transaction:
                yield
                return
            try:
                self._connected(lambda: self._driver.execute(self.backend.begin))
                self._in_transaction = True
                yield
                self._connected(lambda: self._driver.commit())
            except BaseException:
                with suppress(Exception):
                    forking.refuse_if_carried_over(self.name)
                    self._driver.rollback()
                raise
            finally:
                self._in_transaction = False

    def flush(self) -> None:
        self._connected(self.backend.flush)

    def compact(self) -> None:
        with self.lock:
            self.backend.compact(self)

    @contextmanager
    def holding(self, run_id: str, *, shared: bool = False) -> Iterator[None]:
        """The run's lock, for whoever drives it."""
        with ExitStack() as stack:
            with self.explained():
                stack.enter_context(self.backend.hold(run_id, shared=shared))
            yield

    def is_held(self, run_id: str) -> bool:
        with self.explained():
            return self.backend.is_held(run_id)

    @contextmanager
    def explained(self, *, files: bool = True) -> Iterator[None]:
        """Turn the driver's errors into a `StorageError`, and with `files`, those of the file system too."""
        try:
            yield
        except self._errors as error:
            if isinstance(error, OSError) and not files:
                raise
            raise self._explain(error) from error

    def _connected[T](self, work: Callable[[], T], *, again: bool = True) -> T:
        """A connection that the server has dropped is made again, unless a transaction went with it."""
        with self.lock:
            if self.closed:
                raise StorageError(f"The agent's database {self.name} was closed.")
            forking.refuse_if_carried_over(self.name)
            try:
                if not self._in_transaction and self._is_broken():
                    self._reconnect()
                return work()
            except self._errors as error:
                if again and not self._in_transaction and not self._connection.closed and self._is_broken():
                    return self._connected(work, again=False)
                raise self._explain(error) from error

    def _close_connections(self) -> None:
        with suppress(DBAPIError):
            self._connection.close()
        self._engine.dispose()

    def _reconnect(self) -> None:
        if not self._connection.closed:
            self._connection.invalidate()
            self._connection.close()
        self._connection = self._engine.connect()

    def _is_broken(self) -> bool:
        return self._connection.closed or self._connection.invalidated or getattr(self._driver, "closed", False)

    def _explain(self, error: Exception) -> StorageError:
        message = str(getattr(error, "orig", None) or getattr(error, "strerror", None) or error)
        cause = (message.splitlines() or [type(error).__name__])[0].rstrip(".")
        return StorageError(f"Cannot use the database {self.name}: {cause}. {self.backend.advice(cause)}")

    def _compile(self, statement: Any) -> _Compiled:
        compiled = statement.compile(dialect=self._engine.dialect)
        return _Compiled(str(compiled), dict(compiled.params), compiled.positiontup)

    def _version(self) -> str | None:
        tables = self.tables()
        if VERSION_TABLE not in tables:
            if tables - CHECKPOINT_TABLES:
                raise StorageError(f"{self.name} is another program's database. It is unchanged; choose an empty one.")
            return None
        version = str(self.execute(text(f"SELECT max(version_num) FROM {VERSION_TABLE}"))[0][0])
        if not version.isdigit() or int(version) > int(VERSION):
            raise StorageError(
                f"{self.name} has format {version}, and this SAFLA reads up to {VERSION}. Upgrade SAFLA."
            )
        return version

    def _migrate(self) -> None:
        from alembic import command
        from alembic.config import Config

        config = Config()
        config.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
        with _MIGRATING, self.explained(), self.backend.migrating(self), self.transaction():
            config.attributes["connection"] = self._connection
            command.upgrade(config, VERSION)
