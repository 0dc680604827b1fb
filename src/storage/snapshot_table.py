"""The rows that hold an agent's snapshots: one part for its main branch, and one for each scope.

A trigger deletes a part, in the same transaction, when an entry that it has taken in is changed or deleted.
"""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import bindparam, delete, insert, select

from safla.storage.database import Database
from safla.storage.schema import snapshots

BRANCH = "branch"
SPARED = "spared"
"""The trigger does nothing while there is a part of this name."""
PIECE = 2**20
"""Bytes in one row. Both databases limit the size of a value."""

_OF_PART = (snapshots.c.agent == bindparam("agent"), snapshots.c.part == bindparam("part"))
_STAMP = select(snapshots.c.last_entry, snapshots.c.code).where(*_OF_PART, snapshots.c.piece == 0)
_PIECES = (
    select(snapshots.c.last_entry, snapshots.c.code, snapshots.c.checksum, snapshots.c.data)
    .where(*_OF_PART)
    .order_by(snapshots.c.piece)
)


def part_of(scope: str) -> str:
    return f"scope:{scope}"


@dataclass(frozen=True)
class Stamp:
    last_entry: int
    """It shows the projections as they were after this entry."""
    code: str
    """A fingerprint of the code that made them."""


class SnapshotTable:
    def __init__(self, database: Database, agent: str) -> None:
        self._database = database
        self._agent = agent

    def stamp(self, part: str) -> Stamp | None:
        rows = self._database.often(_STAMP, {"agent": self._agent, "part": part})
        return Stamp(*rows[0]) if rows else None

    def read(self, part: str, stamp: Stamp) -> list[bytes] | None:
        """Its pieces. None where it is damaged, or has been replaced since."""
        rows = self._database.often(_PIECES, {"agent": self._agent, "part": part})
        pieces = [data for *_, data in rows if isinstance(data, bytes)]
        is_whole = bool(rows) and rows[0][:3] == (stamp.last_entry, stamp.code, self._checksum(part, stamp, pieces))
        return pieces if is_whole else None

    def write(self, part: str, stamp: Stamp, data: memoryview) -> None:
        key = {"agent": self._agent, "part": part}
        row = {**key, **vars(stamp), "checksum": self._checksum(part, stamp, [data])}
        with self._database.transaction():
            self._database.execute(delete(snapshots).where(*_OF_PART), key)
            for number, start in enumerate(range(0, len(data), PIECE)):
                piece = bytes(data[start : start + PIECE])
                self._database.execute(insert(snapshots), {**row, "piece": number, "data": piece})

    @contextmanager
    def sparing(self) -> Iterator[None]:
        """A transaction whose changes to entries discard no snapshot."""
        with self._database.transaction():
            self.write(SPARED, Stamp(0, ""), memoryview(b"-"))
            yield
            self._database.execute(delete(snapshots).where(*_OF_PART), {"agent": self._agent, "part": SPARED})

    def _checksum(self, part: str, stamp: Stamp, pieces: Iterable[bytes | memoryview]) -> int:
        checksum = zlib.crc32(ascii([self._agent, part, stamp.last_entry]).encode())
        for piece in pieces:
            checksum = zlib.crc32(piece, checksum)
        return checksum
