"""A database in one schema of a PostgreSQL server, with advisory locks."""

import hashlib
import logging
import os
import re
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool
from sqlalchemy import Engine, create_engine, text

from safla import processes
from safla.errors import InputError
from safla.storage.backend import Connection, Live

STALL = "15s"
"""The server ends the transaction of a process that stalls for this long, which frees the other writers."""
RESTART = 60
"""Seconds to wait for a server that was there before."""
DEFAULTS = {
    "application_name": "safla",
    "client_encoding": "utf8",
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "tcp_user_timeout": "60000",
}
# By default the server would take over two hours to free the locks of a machine that is gone.
KEEPALIVE = {"tcp_keepalives_idle": "30", "tcp_keepalives_interval": "10", "tcp_keepalives_count": "3"}
# A setting that the URL, the role or the server gives stands, and one that an older server lacks is left out.
LIMITS = """SELECT set_config(name, wanted, false) FROM pg_settings JOIN unnest(%s::text[], %s::text[])
    AS own (name, wanted) USING (name) WHERE source = 'default'"""
LOCK = "hashtextextended(current_schema() || '/' || {}, 0)"
OLDER_TRANSACTIONS = text("""SELECT count(*) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND (
    age(backend_xid) > age(CAST(:marker AS xid))
    OR datname = current_database() AND age(backend_xmin) >= age(CAST(:marker AS xid)))""")
OLDER_TRANSACTION_TIMEOUT_SECONDS = 10
POLL_INTERVAL_SECONDS = 0.05
HOLDERS = f"""SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND (classid::bigint << 32 | objid::bigint) = {LOCK.format("%s")}"""

# It would report each connection that a restart drops, and that it then makes again.
logging.getLogger("psycopg.pool").addHandler(logging.NullHandler())


class Postgres:
    begin = f"""BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({LOCK.format("'writer'")})"""
    writes = "checkpoint_writes"
    errors: tuple[type[Exception], ...] = (psycopg.Error,)

    def __init__(self, url: str) -> None:
        given = _parsed(url)
        self._conninfo = make_conninfo("", **(DEFAULTS | given))
        self._was_reached = False
        self._fails_fast = False
        self._pool: ConnectionPool[Any] | None = None
        self._making_pool = processes.new_lock()
        self._connections: weakref.WeakSet[psycopg.Connection[Any]] = weakref.WeakSet()
        place = ":".join(str(given[part]) for part in ("host", "port") if part in given)
        self.name = f"postgresql://{place}/{given.get('dbname', '')}"
        self._label = hashlib.sha256(f"{self.name} {given.get('options')}".encode()).hexdigest()[:8]

    def exists(self) -> bool:
        return True

    def engine(self) -> Engine:
        return create_engine(
            "postgresql+psycopg://", creator=self._connect, isolation_level="AUTOCOMMIT", hide_parameters=True
        )

    def migrating(self, database: Connection) -> nullcontext[None]:
        return nullcontext()

    def saver(self, database: Connection) -> Any:
        from langgraph.checkpoint.postgres import PostgresSaver

        from safla.storage.saver import SERDE, Checkpoints

        current_pool = self._current_pool

        class PostgresCheckpoints(Checkpoints, PostgresSaver):
            @property
            def conn(self) -> Any:
                return current_pool()

            @conn.setter
            def conn(self, _: Any) -> None:
                """None is kept, since the child of a fork needs its own."""

        with self._connect() as connection:
            # Its indexes wait for every open statement, so waiting for this lock inside one would deadlock.
            while not _try_lock(connection, "setup"):
                time.sleep(0.05)
            connection.execute("SET lock_timeout = 0")
            PostgresSaver(connection).setup()
        saver = PostgresCheckpoints(current_pool(), serde=SERDE)
        processes.free_in_child(saver.lock)
        return saver

    def fail_fast(self) -> None:
        self._fails_fast = True

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def leave_to_parent(self) -> None:
        if self._pool:
            processes.abandon(self._pool)
            self._pool = None
        # An inherited socket would keep a run's lock after the parent's death, and closing it says goodbye for both.
        with Path(os.devnull).open("rb") as nowhere:
            for connection in self._connections:
                with suppress(psycopg.Error):
                    os.dup2(nowhere.fileno(), connection.fileno(), inheritable=False)
        self._connections.clear()

    def flush(self) -> None:
        """A commit has done that."""

    def compact(self, database: Connection) -> None:
        with_text = {"safla_entries", "safla_snapshots", "checkpoints", "checkpoint_blobs", self.writes}
        _wait_for_older_transactions(database)
        for table in sorted(database.tables() & with_text):
            database.execute(text(f"VACUUM FULL {table}"))

    def empty_log(self, database: Connection) -> None:
        """The server's log and its old rows are the server's own business."""

    def folder(self, name: str) -> Path:
        return Path(".safla", f"postgres-{self._label}-{name}").resolve()

    @contextmanager
    def hold(self, run_id: str, *, shared: bool) -> Iterator[None]:
        with closing(_RunLock(self._connect, run_id, shared=shared)) as lock:
            lock.acquire()
            yield

    def is_held(self, run_id: str) -> bool:
        with self._connect() as connection:
            return bool(connection.execute(HOLDERS, [run_id]).fetchall()[0][0])

    def advice(self, cause: str) -> str:
        if "no schema" in cause or "permission denied" in cause:
            return "The schema must exist, and the user must be allowed to create tables in it."
        if "lock timeout" in cause:
            return "Another program has held it for a minute; close that program, then resume."
        if "NUL" in cause:
            return "Leave that character out of names, scopes and ids."
        if "space" in cause:
            return "Free some space, then resume; what was recorded is safe."
        return "Check the URL, and that the server is up; what was recorded is safe."

    def _current_pool(self) -> ConnectionPool[Any]:
        """The checkpointer's."""
        with self._making_pool:
            if self._pool is None:
                self._pool = ConnectionPool(
                    self._conninfo,
                    kwargs={"autocommit": True, "row_factory": dict_row},
                    min_size=1,
                    configure=self._configure_for_checkpoints,
                    check=ConnectionPool.check_connection,
                    timeout=RESTART,
                    open=True,
                )
            return self._pool

    def _configure_for_checkpoints(self, connection: psycopg.Connection[Any]) -> None:
        self._connections.add(connection)
        _limit(connection, transaction_timeout=STALL)
        # The ledger's next commit puts it on the disk, and until then losing it only runs a node again.
        connection.execute("SET synchronous_commit = off")

    def _connect(self, wait: float = RESTART) -> psycopg.Connection[Any]:
        deadline = time.monotonic() + (wait if self._was_reached and not self._fails_fast else 0)
        while True:
            try:
                connection = psycopg.connect(self._conninfo, autocommit=True)
                self._connections.add(connection)
                _limit(connection, idle_in_transaction_session_timeout=STALL, lock_timeout="60s", **KEEPALIVE)
                self._was_reached = True
                return connection
            except psycopg.OperationalError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.25)


class _RunLock:
    """An advisory lock on a connection of its own, which a thread takes again if the server restarts."""

    def __init__(self, connect: Callable[..., psycopg.Connection[Any]], run_id: str, *, shared: bool) -> None:
        self._connect = connect
        self._run_id = run_id
        self._shared = shared
        self._connection = connect()
        self._using_connection = processes.new_lock()
        self._closed = threading.Event()

    def acquire(self) -> None:
        # The server takes a moment to notice that the last holder is gone.
        for wait in (0, 0.1, 0.4):
            time.sleep(wait)
            if _try_lock(self._connection, self._run_id, shared=self._shared):
                threading.Thread(target=self._keep, daemon=True).start()
                return
        raise Live(self._run_id)

    def close(self) -> None:
        self._closed.set()
        # Closing the connection alone would free the lock a moment after the caller has gone on.
        with self._using_connection, closing(self._connection), suppress(psycopg.Error):
            self._connection.execute("SELECT pg_advisory_unlock_all()")

    def _keep(self) -> None:
        """A restart of the server frees the lock. Until it is taken again, the lanes' leases are the only fence."""
        is_locked = True
        while not self._closed.wait(1):
            with suppress(psycopg.Error), self._using_connection:
                if self._connection.closed and not self._closed.is_set():
                    self._connection = self._connect(wait=0)
                    is_locked = False
                if not is_locked:
                    is_locked = _try_lock(self._connection, self._run_id, shared=self._shared)
                self._connection.execute("SELECT 1")


def _parsed(url: str) -> dict[str, Any]:
    try:
        parts = conninfo_to_dict(re.sub(r"^[^:]*", "postgresql", url))
    except psycopg.Error:
        # The driver's message can quote the password.
        raise InputError(
            "The database's URL cannot be read. Write postgresql://USER:PASSWORD@HOST:PORT/NAME, "
            "with any of @ : / % in the password percent-encoded."
        ) from None
    # These are signs that part of the password was taken for the address, which messages show.
    has_stray_at = any("@" in str(parts.get(name, "")) for name in ("host", "dbname"))
    if has_stray_at or re.search(r"[^\d,]", str(parts.get("port", ""))):
        raise InputError("The database's URL has a bad host or port. Percent-encode any @ : / in the password.")
    return parts


def _limit(connection: psycopg.Connection[Any], **limits: str) -> None:
    connection.execute(LIMITS, [list(limits), list(limits.values())])


def _try_lock(connection: psycopg.Connection[Any], name: str, *, shared: bool = False) -> bool:
    function = "pg_try_advisory_lock_shared" if shared else "pg_try_advisory_lock"
    return bool(connection.execute(f"SELECT {function}({LOCK.format('%s')})", [name]).fetchall()[0][0])


def _wait_for_older_transactions(database: Connection) -> None:
    """`VACUUM FULL` copies every erased row that an open transaction, such as an automatic ANALYZE, can still see."""
    marker = database.execute(text("SELECT CAST(CAST(pg_current_xact_id() AS xid) AS text)"))[0][0]
    deadline = time.monotonic() + OLDER_TRANSACTION_TIMEOUT_SECONDS
    while database.execute(OLDER_TRANSACTIONS.bindparams(marker=marker))[0][0]:
        if time.monotonic() > deadline:
            message = "An older transaction is open, so PostgreSQL keeps the erased rows until its next VACUUM FULL."
            logging.getLogger("safla").warning(message)
            return
        time.sleep(POLL_INTERVAL_SECONDS)
