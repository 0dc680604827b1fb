"""Reading one scope's entries from some time on, or just before it, however long the ledger is."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import datetime

from sqlalchemy import ColumnElement, bindparam, select

from safla.records.entry import Entry
from safla.storage import queries
from safla.storage.ledger import Ledger
from safla.storage.queries import Line
from safla.storage.schema import entries

_TIME_OF_NEXT = (
    select(entries.c.at)
    .where(entries.c.agent == bindparam("agent"), entries.c.id > bindparam("after"))
    .order_by(entries.c.id)
    .limit(1)
)


def last_id_before(ledger: Ledger, line: Line, instant: datetime) -> int:
    """0 if there is none. Times have no index, but ids rise with them."""

    def only_later_ones_follow(entry_id: int) -> bool:
        rows = ledger.database.execute(_TIME_OF_NEXT, {"agent": line.agent, "after": entry_id})
        return not rows or datetime.fromisoformat(rows[0].at) >= instant

    return bisect_left(range(ledger.last_entry_id()), True, key=only_later_ones_follow)


def after(ledger: Ledger, line: Line, scope: str, entry_types: Sequence[type[Entry]], entry_id: int) -> Iterator[Entry]:
    """In order."""
    return queries.paged(ledger.database.execute, queries.where(*_chosen(line, scope, entry_types)), entry_id)


def page_before(
    ledger: Ledger, line: Line, scope: str, entry_types: Sequence[type[Entry]], instant: datetime
) -> list[Entry]:
    """The last ones before that time, in order."""
    is_earlier = entries.c.id <= last_id_before(ledger, line, instant)
    query = queries.latest(*_chosen(line, scope, entry_types), is_earlier).limit(queries.PAGE)
    return [queries.entry_from(row) for row in reversed(ledger.database.execute(query))]


def _chosen(line: Line, scope: str, entry_types: Sequence[type[Entry]]) -> list[ColumnElement[bool]]:
    kinds = [entry_type.kind for entry_type in entry_types]
    return [line.condition(), entries.c.scope == scope, entries.c.kind.in_(kinds)]
