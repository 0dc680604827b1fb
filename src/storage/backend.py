"""What differs between SQLite and PostgreSQL."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from sqlalchemy import Engine, Executable, Row

from safla.errors import StorageError

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver


class Connection(Protocol):
    """What a backend needs of the open database."""

    @property
    def lock(self) -> AbstractContextManager[Any]: ...

    @property
    def driver(self) -> Any: ...

    def execute(self, statement: Executable) -> Sequence[Row[Any]]: ...

    def tables(self) -> set[str]: ...

    def transaction(self) -> AbstractContextManager[None]: ...


class Backend(Protocol):
    name: str
    """For messages, so it holds no password."""
    begin: str
    """Starts a transaction, once every other writer's has ended."""
    writes: str
    """LangGraph's table of what each node returned."""
    errors: tuple[type[Exception], ...]
    """The driver's own."""

    def exists(self) -> bool: ...

    def engine(self) -> Engine:
        """In autocommit mode."""

    def migrating(self, database: Connection) -> AbstractContextManager[None]:
        """Around the transaction that brings the schema up to date."""

    def saver(self, database: Connection) -> BaseCheckpointSaver[str]: ...

    def fail_fast(self) -> None:
        """From now on, do not wait for a database server that is down."""

    def close(self) -> None:
        """Close what `saver` opened."""

    def leave_to_parent(self) -> None:
        """In the child of a fork: let go of the connections that `saver` and `hold` opened, and do them no harm."""

    def flush(self) -> None:
        """Put every commit so far on the disk itself."""

    def compact(self, database: Connection) -> None:
        """Rewrite the tables, so that deleted bytes are no longer in them."""

    def empty_log(self, database: Connection) -> None:
        """As much of `compact` as can be done without keeping others waiting."""

    def folder(self, name: str) -> Path:
        """For local files that go with the database."""

    def hold(self, run_id: str, *, shared: bool) -> AbstractContextManager[None]:
        """A run's lock, which is freed when its holder dies. Raises `Live` if someone has it, unless both share it."""

    def is_held(self, run_id: str) -> bool: ...

    def advice(self, cause: str) -> str:
        """What to do about an error with this message."""


class Live(StorageError):
    """Another process holds the run."""

    def __init__(self, run_id: str) -> None:
        super().__init__(f"Run {run_id} is live in another process. Stop it there, or wait for it to end.")
