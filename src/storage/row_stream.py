"""Reading more rows than fit in memory, on a connection of their own."""

from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Executable, Row

from safla import processes

BATCH = 500


class RowStream:
    def __init__(self, connection: Connection, statement: Executable, values: Mapping[str, Any]) -> None:
        self._connection = connection
        self._batches = self._fetch(statement, values)
        self._fetched: deque[Row[Any]] = deque()
        self._fetching = processes.new_lock()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        while self._has_more():
            yield self._fetched.popleft()._asdict()

    def fetch_the_rest(self) -> None:
        """Into memory, so that the connection can be closed under the reader."""
        with self._fetching, self._connection:
            for batch in self._batches:
                self._fetched.extend(batch)

    def close(self) -> None:
        with self._fetching, self._connection:
            self._batches.close()

    def _has_more(self) -> bool:
        with self._fetching:
            if not self._fetched:
                self._fetched.extend(next(self._batches, ()))
            return bool(self._fetched)

    def _fetch(self, statement: Executable, values: Mapping[str, Any]) -> Generator[Sequence[Row[Any]]]:
        # PostgreSQL keeps a cursor on its side only within a transaction.
        self._connection.execution_options(isolation_level="SERIALIZABLE", stream_results=True)
        with self._connection.execute(statement, values) as result:
            yield from result.partitions(BATCH)
