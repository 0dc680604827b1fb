"""Giving a demo's throwaway database a past. No other database's times are ever changed."""

from datetime import UTC, datetime

from sqlalchemy import bindparam, delete, select, update

from safla.records.iterations import ObservationEntry
from safla.storage.database import Database
from safla.storage.schema import entries, snapshots


def spread_answers(database: Database, *, since: datetime) -> None:
    """Spread the answers evenly from then until now. Every other entry takes the time of the answer before it."""
    with database.transaction():
        rows = database.execute(select(entries.c.id, entries.c.kind).order_by(entries.c.id))
        step = (datetime.now(UTC) - since) / max(1, sum(row.kind == ObservationEntry.kind for row in rows))
        moment = since
        times = []
        for row in rows:
            if row.kind == ObservationEntry.kind:
                moment += step
            times.append({"entry": row.id, "moment": moment.isoformat(timespec="milliseconds")})
        database.execute(
            update(entries).where(entries.c.id == bindparam("entry")).values(at=bindparam("moment")), times
        )
        # They were made from the true times.
        database.execute(delete(snapshots))
