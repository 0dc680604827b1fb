"""When a snapshot may stand for the entries before it, and when a new one is written."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from pickle import PicklingError

from safla.errors import StorageError
from safla.projections import packing
from safla.records.runs import MAIN
from safla.storage.ledger import Ledger
from safla.storage.queries import ON_EVERY_BRANCH, Line
from safla.storage.snapshot_table import SnapshotTable, Stamp

LEAST_ENTRIES = 500
"""Between two snapshots of one part. An answer takes about seven."""
BYTES_FOR_AN_ENTRY = 4096
"""A larger part is written less often, so that snapshots cost each entry about the same."""


@dataclass
class Part[T]:
    """A projection that has a snapshot of its own."""

    name: str
    value: T
    stored: Stamp | None = None
    """The snapshot that this process last found or wrote, whether or not it could be used."""
    began_after: int = 0
    """The last entry of the snapshot that it was read from."""
    size: int = 0
    new_entries: int = 0

    @property
    def is_due(self) -> bool:
        return self.new_entries >= LEAST_ENTRIES and self.new_entries * BYTES_FOR_AN_ENTRY >= self.size


class Snapshots:
    """They are of the main branch as it is today. A fork or a view of the past reads those that are early enough."""

    def __init__(self, ledger: Ledger, line: Line, until: int | None) -> None:
        self._ledger = ledger
        self._line = line
        self._table = SnapshotTable(ledger.database, line.agent)
        # Not at the first snapshot: by then an upgrade may have replaced the files of the code that is running.
        self._code = packing.code_fingerprint()
        self._is_writer = line.branch == MAIN and until is None
        fork_point = math.inf if line.branch == MAIN else dict(line.ancestors).get(MAIN, 0)
        self._latest_usable = fork_point if until is None else min(fork_point, until)

    def load[T](self, name: str, empty: T, still_holds: Callable[[int], bool] = lambda _: True) -> Part[T]:
        """From its snapshot, or else `empty`. `still_holds` is asked about the snapshot's last entry."""
        stamp = self._table.stamp(name)
        if stamp is None or not self._is_usable(stamp) or not still_holds(stamp.last_entry):
            return Part(name, empty, stamp)
        pieces = self._table.read(name, stamp)
        if pieces is None and self._table.stamp(name) != stamp:
            return self.load(name, empty, still_holds)
        size = sum(map(len, pieces or ()))
        value = _unpacked(pieces) if pieces else None
        if not isinstance(value, type(empty)):
            logging.getLogger("safla").warning("A snapshot is damaged, so it is rebuilt from the ledger.")
            return Part(name, empty, stamp)
        return Part(name, value, stamp, stamp.last_entry, size)

    def save[T](self, part: Part[T], last_entry: int) -> None:
        """Call it outside any transaction. A failure loses nothing, so it is no error of the call at hand."""
        part.new_entries = 0
        if not self._is_writer:
            return
        try:
            self._write(part, Stamp(last_entry, self._code))
        except StorageError as error:
            logging.getLogger("safla").info("No snapshot was written. %s", error)
        except (PicklingError, RecursionError) as error:
            logging.getLogger("safla").warning("No snapshot can be made, so starting will be slow. %s", error)

    def replace(self, name: str, packed: memoryview, last_entry: int) -> None:
        """For the transaction that makes the stored one untrue."""
        self._table.write(name, Stamp(last_entry, self._code), packed)

    def _is_usable(self, stamp: Stamp) -> bool:
        # SQLite lets any column hold any type.
        return (
            stamp.code == self._code and isinstance(stamp.last_entry, int) and stamp.last_entry <= self._latest_usable
        )

    def _write[T](self, part: Part[T], stamp: Stamp) -> None:
        found = self._table.stamp(part.name)
        if found and found != part.stored and self._is_usable(found):
            # Another process has written one since, so several workers write no more than one would.
            part.stored = found
            return
        data = packing.pack(part.value)
        part.size = len(data)
        with self._ledger.database.transaction():
            # What is in memory may hold a text that was erased a moment ago.
            if next(self._ledger.search(self._line, *ON_EVERY_BRANCH, after=stamp.last_entry), None) is None:
                self._table.write(part.name, stamp, data)
        part.stored = stamp


def _unpacked(pieces: list[bytes]) -> object:
    try:
        return packing.unpack(pieces)
    except Exception:  # Bytes that are no snapshot can fail in any way.
        return None
