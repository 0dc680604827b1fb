"""LangGraph's checkpoints, kept in the same database as the ledger, and thinned as a run goes on."""

import uuid
from bisect import bisect_left

from sqlalchemy import select, text

from safla.records.iterations import ClaimEntry
from safla.records.runs import Run
from safla.storage.database import Database
from safla.storage.ledger import Ledger
from safla.storage.schema import entries

KEEP = 100
"""Iterations that keep every node's checkpoint. A fork of an earlier one starts from the ledger."""
IDS = text("SELECT checkpoint_id FROM checkpoints WHERE thread_id = :thread AND checkpoint_ns = '' ORDER BY 1")
UNUSED_BLOBS = text(
    """DELETE FROM checkpoint_blobs WHERE thread_id = :thread AND (channel, version) NOT IN (
    SELECT key, value FROM checkpoints, jsonb_each_text(checkpoint -> 'channel_versions') WHERE thread_id = :thread)"""
)


def thread_id(run_id: str, lane: int) -> str:
    """A UUID, because the LangGraph server takes nothing else."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"safla:{run_id}:{lane}"))


def ids(database: Database, thread: str) -> list[str]:
    """A thread's checkpoints, oldest first."""
    return [row[0] for row in database.often(IDS, {"thread": thread})]


def thin(ledger: Ledger, run: Run, thread: str, keep: int = KEEP) -> int:
    """Delete the thread's checkpoints from before the run's last `keep` iterations. Returns how many went."""
    database = ledger.database
    first = _first_kept_claim(ledger, run, keep)
    if first is None or "checkpoints" not in database.tables() or _shares_threads(ledger, run):
        return 0

    def claim(checkpoint: str) -> int:
        saved = database.saver.get({"configurable": {"thread_id": thread, "checkpoint_id": checkpoint}})
        return int(saved["channel_values"].get("step", {}).get("claim", 0)) if saved else 0

    # The latest stays in any case, since the lane goes on from it.
    saved = ids(database, thread)
    count = bisect_left(saved, first, hi=max(len(saved) - 1, 0), key=claim)
    if count:
        with database.transaction():
            for table in (database.backend.writes, "checkpoints"):
                older = text(f"DELETE FROM {table} WHERE thread_id = :thread AND checkpoint_id < :kept")
                database.execute(older, {"thread": thread, "kept": saved[count]})
        if database.backend.writes == "checkpoint_writes":
            database.execute(UNUSED_BLOBS, {"thread": thread})
    return count


def _first_kept_claim(ledger: Ledger, run: Run, keep: int) -> int | None:
    claims = select(entries.c.id).filter_by(agent=run.agent, run_id=run.id, kind=ClaimEntry.kind)
    # `learn` has no iterations. In format 1 it claims replays.
    if run.kind != "learn":
        claims = claims.where(entries.c.iteration.is_not(None))
    found = ledger.database.execute(claims.order_by(entries.c.id.desc()).limit(1).offset(keep - 1))
    return found[0].id if found else None


def _shares_threads(ledger: Ledger, run: Run) -> bool:
    """A fork that LangGraph made stays in its parent's thread, whose latest checkpoints are then only one run's."""
    forks = [relative for relative in (run, *ledger.runs(parent_id=run.id)) if relative.is_fork]
    return not all(ids(ledger.database, thread_id(fork.id, 0)) for fork in forks)
