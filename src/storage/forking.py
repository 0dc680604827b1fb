"""No connection crosses `os.fork`. Each database is closed just before it, and each process connects again at need.

SQLite keeps one record for each file of the locks that its process holds. A child inherits the record but not the
locks, so even a new connection would write without them, and closing the old one could delete a log that is in use.
"""

import os
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, Protocol

# Hooks run before a fork in the reverse order of their registration, and each of these two takes a lock in its own.
# A thread may need that lock before it lets go of a database, so ours must come first.
import concurrent.futures.thread  # noqa: F401  # isort: skip
import filelock  # noqa: F401  # isort: skip

from safla import processes
from safla.errors import StorageError

PATIENCE = 70
"""Seconds that a fork waits for other threads. A writer waits up to a minute for its turn."""
TURN = 0.5
"""Seconds to wait for one lock before the others are let go, since its holder may need one of them."""


class Forkable(Protocol):
    name: str
    lock: Any

    def disconnect(self) -> bool:
        """Called with the lock. Returns False if a transaction keeps the connection open."""

    def leave_to_parent(self) -> None:
        """Called in the child, which must neither use nor close whatever is still open."""


_databases: weakref.WeakSet[Forkable] = weakref.WeakSet()
_watching = threading.RLock()
_carried_over: set[str] = set()
"""The names of the databases whose connections did cross a fork into this process."""


class _Fork(threading.local):
    """The one that this thread is making."""

    def __init__(self) -> None:
        self.held: list[Any] = []
        self.still_connected: list[Forkable] = []


_fork = _Fork()


@contextmanager
def watching(database: Forkable) -> Iterator[None]:
    """Around making its first connection."""
    with _watching:
        yield
        _databases.add(database)


def was_carried_over(name: str) -> bool:
    return name in _carried_over


def refuse_if_carried_over(name: str) -> None:
    if was_carried_over(name):
        raise StorageError(
            f"This process was forked in the middle of a write to {name}, so it cannot use that database safely. "
            "Fork outside of SAFLA's hooks, or start the process with `spawn`."
        )


def _before() -> None:
    deadline = time.monotonic() + PATIENCE
    while not _all_is_still() and time.monotonic() < deadline:
        _release()
        time.sleep(0.02)
    _fork.still_connected = [database for database in list(_databases) if not _disconnected(database)]


def _all_is_still() -> bool:
    """Take every lock that can be had, and say whether other threads are now out of the way."""
    if not _take(_watching):
        return False
    taken = [_take(database.lock) for database in list(_databases)]
    others = [frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident()]
    return all(taken) and not any(map(_is_in_our_import, others))


def _take(lock: Any) -> bool:
    is_taken = bool(lock.acquire(timeout=TURN))
    if is_taken:
        _fork.held.append(lock)
    return is_taken


def _is_in_our_import(innermost: FrameType) -> bool:
    """Much is imported at its first use. A module that is half loaded at a fork stays so in the child, and locked."""
    is_importing = False
    for frame, _ in traceback.walk_stack(innermost):
        module = str(frame.f_globals.get("__name__"))
        if is_importing and module.startswith("safla."):
            return True
        is_importing = is_importing or module.startswith("importlib._bootstrap")
    return False


def _disconnected(database: Forkable) -> bool:
    with suppress(Exception):
        return database.lock in _fork.held and not was_carried_over(database.name) and database.disconnect()
    return False


def _release() -> None:
    while _fork.held:
        _fork.held.pop().release()


def _after_in_parent() -> None:
    _fork.still_connected = []
    _release()


def _after_in_child() -> None:
    for lock in [_watching, *(database.lock for database in _databases)]:
        if lock not in _fork.held:
            processes.unlock(lock)
    for database in _fork.still_connected:
        _carried_over.add(database.name)
        processes.abandon(database)
    for database in _databases:
        database.leave_to_parent()
    _after_in_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after_in_parent, after_in_child=_after_in_child)
