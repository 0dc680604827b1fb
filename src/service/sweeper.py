"""The thread that applies `retention_days` while an agent is open, whether or not anybody calls it."""

import logging
import threading
import time
import weakref
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from safla import processes
from safla.errors import Halted, StorageError
from safla.runtime.journals import Journals
from safla.runtime.setup import Setup
from safla.storage.backend import Live
from safla.storage.ledger import Ledger

FIRST_LOOK = 2.0
"""Seconds. A new process gives its first answer before that."""
BETWEEN_LOOKS = 600.0
ROUNDS_IN_A_PERIOD = 4
"""At least this many, and at least one a day."""
STINT = 0.002
"""Seconds of work, after which other threads and other writers get as long."""


class Sweeper:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._lock = processes.new_lock()
        self._start()

    def keep_running(self) -> None:
        """The child of a fork has no thread yet."""
        with self._lock:
            if not self._thread.is_alive() and not self._setup.ledger.database.closed:
                self._start()

    def stop(self) -> None:
        if self._thread.is_alive():
            self._stopped.set()
            self._thread.join()

    def _start(self) -> None:
        self._stopped = threading.Event()
        # An agent that is dropped and never closed takes its thread with it.
        weakref.finalize(self, self._stopped.set).atexit = False
        self._thread = threading.Thread(
            target=_watch, args=(self._setup, self._stopped), name="safla-retention", daemon=True
        )
        self._thread.start()


class _Pace:
    def __init__(self, stopped: threading.Event) -> None:
        self._stopped = stopped
        self._since = time.monotonic()

    def rest(self) -> None:
        """Raises `Halted` once the agent is closed."""
        worked = time.monotonic() - self._since
        if worked < STINT:
            return
        if self._stopped.wait(min(worked, 1)):
            raise Halted("The agent was closed.")
        self._since = time.monotonic()


def _watch(setup: Setup, stopped: threading.Event) -> None:
    log = logging.getLogger("safla")
    period = timedelta(days=min(1, (setup.settings.retention_days or 0) / ROUNDS_IN_A_PERIOD))
    pause = FIRST_LOOK
    while not stopped.wait(pause) and not setup.ledger.database.closed:
        pause = min(BETWEEN_LOOKS, max(period.total_seconds(), FIRST_LOOK))
        try:
            _sweep_if_due(setup, period, _Pace(stopped))
        except Halted, Live:
            continue
        except StorageError as error:
            log.warning("Old texts are not all erased yet, so that will be tried again. %s", error)
        except Exception:
            log.exception("Old texts are not all erased yet, so that will be tried again.")


def _sweep_if_due(setup: Setup, period: timedelta, pace: _Pace) -> None:
    with setup.journal().reading() as branch:
        is_recent = branch.last_sweep and datetime.fromisoformat(branch.last_sweep) + period > datetime.now(UTC)
        if not branch.cursor or (is_recent and not branch.revisions.expiring):
            return
    from safla.service import retention

    # On a connection of its own, it never holds the lock that this process's calls need.
    with closing(setup.ledger.database.another()) as database:
        retention.sweep(replace(setup, journals=Journals(Ledger(database))), pace.rest)
