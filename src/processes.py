"""What a child of `os.fork` must not share with its parent. `storage/forking.py` does the same for databases.

The child has only the thread that forked, so a lock that another thread held at that moment would never be released.
"""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def in_each_child(renew: Callable[[], None]) -> Callable[[], None]:
    """Have the function called in the child, straight after each fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=renew)
    return renew


def free_in_child[T](lock: T) -> T:
    """The same lock, which now starts unlocked in each child."""
    _locks.add(lock)
    return lock


def new_lock() -> threading.Lock:
    return free_in_child(threading.Lock())


def unlock(lock: Any) -> None:
    """Whoever holds it. This is how the standard library renews its own locks."""
    lock._at_fork_reinit()


def abandon(inherited: object) -> None:
    """Keep it from being finalised, even at exit, which would touch what the parent still uses."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


@in_each_child
def _free_locks() -> None:
    for lock in _locks:
        unlock(lock)
