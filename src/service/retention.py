"""One round of retention: the texts older than `retention_days` go, while the agent serves.

A policy depends on all that came before, so it cannot just drop a text. For each scope, the round works out on the
side what the policy is without the old texts. It stores that as the snapshot, in one transaction with an `ExpiryEntry`,
and other processes load it. Erasing the rows then changes how no entry reads, so it discards no snapshot, and can be
done in small batches and carried on after a kill.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from safla.errors import StorageError
from safla.projections import packing
from safla.projections.snapshots import Snapshots
from safla.records import expiry
from safla.records.calls import WriteEntry
from safla.records.candidates import DuelEntry
from safla.records.entry import Place
from safla.records.expiry import ExpiryEntry, SweepEntry
from safla.records.feedback import AlertEntry, FeedbackEntry
from safla.records.held import HeldFeedbackEntry
from safla.records.revisions import RetractionEntry
from safla.runtime import opening
from safla.runtime.setup import Setup
from safla.service.in_use import InUse, OpenRuns
from safla.service.sole_charge import sole_charge_of
from safla.storage import checkpoint_text
from safla.storage.queries import REWRITING
from safla.storage.snapshot_table import BRANCH, SnapshotTable

BATCH = 200
"""Entries whose rows are erased in one transaction."""
TRIES = 3
_PUTS_TO_USE = (FeedbackEntry, HeldFeedbackEntry, RetractionEntry, DuelEntry)


def sweep(setup: Setup, rest: Callable[[], None] = lambda: None) -> int:
    """Returns how many entries expired. Raises `Live` if another process is at it.

    No other thread may use the setup's journals. `rest` is called often, and never in a transaction.
    """
    with sole_charge_of("retention", setup):
        return _Round(setup, rest).run()


class _Round:
    def __init__(self, setup: Setup, rest: Callable[[], None]) -> None:
        self._rest = rest
        self._agent = setup.settings.name
        self._ledger = setup.ledger
        self._journal = setup.journal()
        self._snapshots = Snapshots(self._ledger, self._journal.line, None)
        self._cutoff = datetime.now(UTC) - timedelta(days=setup.settings.retention_days or 0)
        self._open_runs = OpenRuns()
        self._episodes: set[str] = set()
        with self._journal.writing():
            self._run_id = opening.serving_run(setup).id

    def run(self) -> int:
        for run in self._ledger.runs(agent=self._agent):
            self._open_runs.add(self._ledger, run)
            self._rest()
        alerts = self._ledger.on_every_branch(self._agent, AlertEntry)
        quoting = [alert for alert in alerts if expiry.erased(alert).message != alert.message]
        for scope in self._ledger.scopes(self._agent):
            self._expire(scope, [alert.id for alert in quoting if alert.scope == scope and self._is_old(alert.at)])
        expired = sorted(entry_id for ids in self._journal.revisions.expiring.values() for entry_id in ids)
        self._erase_rows(expired)
        self._erase_checkpoints()
        if expired:
            self._replace_branch_snapshot()
        self._empty_log()
        with self._journal.writing():
            self._journal.append(SweepEntry(), Place(run_id=self._run_id))
            if expired:
                # The last one lists all that expired.
                self._replace_branch_snapshot()
        return len(expired)

    def _is_old(self, at: str) -> bool:
        return datetime.fromisoformat(at) < self._cutoff

    def _expire(self, scope: str, alerts: list[int]) -> None:
        if not any(self._try_to_expire(scope, alerts) for _ in range(TRIES)):
            message = "Old answers of the scope %r kept getting feedback, so they stay until the next round."
            logging.getLogger("safla").warning(message, scope)

    def _try_to_expire(self, scope: str, alerts: list[int]) -> bool:
        """Returns False where what it chose was put to use meanwhile."""
        chosen = self._choose(scope) | dict.fromkeys(alerts, "")
        # A round that broke off may have left these.
        for entry_id in self._journal.revisions.expiring.get(scope, ()):
            chosen.pop(entry_id, None)
        if not chosen:
            return True
        cursor = self._journal.cursor
        policy = self._journal.replayed_without(scope, chosen, self._rest)
        packed = packing.pack(policy.value)
        episodes = set(chosen.values()) - {""}
        with self._journal.writing():
            since = self._ledger.search(self._journal.line, *REWRITING, *_PUTS_TO_USE, after=cursor)
            if any(isinstance(entry, REWRITING) or entry.episode in episodes for entry in since):
                return False
            self._journal.append(ExpiryEntry(entries=sorted(chosen)), Place(run_id=self._run_id, scope=scope))
            self._snapshots.replace(policy.name, packed, cursor)
        return True

    def _choose(self, scope: str) -> dict[int, str]:
        """The entries to expire, with their episodes. An episode is as old as its first text, and goes whole."""
        holders = []
        old_episodes: set[str | None] = set()
        for holder in self._ledger.text_holders(self._agent, scope):
            self._rest()
            if self._is_old(holder.at) or (holder.episode and holder.episode in old_episodes):
                holders.append(holder)
                old_episodes.add(holder.episode)
        if not holders:
            return {}
        with self._journal.reading() as branch:
            in_use = InUse.of(self._journal, branch, scope, self._open_runs)
        return {holder.id: holder.episode or "" for holder in holders if not in_use.spares(holder)}

    def _erase_rows(self, expired: list[int]) -> None:
        going = set(expired)
        writes = self._ledger.on_every_branch(self._agent, WriteEntry) if expired else ()
        # Two writes over the same contents share one copy.
        undoable = {write.before for write in writes if write.path is not None and write.id not in going}
        for start in range(0, len(expired), BATCH):
            self._erase_batch(expired[start : start + BATCH], undoable)
            self._rest()

    def _erase_batch(self, ids: list[int], undoable: set[str | None]) -> None:
        entries = list(self._ledger.by_ids(ids))
        with SnapshotTable(self._ledger.database, self._agent).sparing():
            for entry in entries:
                if isinstance(entry, AlertEntry):
                    self._ledger.replace_data(expiry.erased(entry))
                elif isinstance(entry, WriteEntry) and entry.before not in undoable:
                    self._ledger.erase_undo_copy(entry)
            self._ledger.erase(ids)
        self._episodes.update(entry.episode for entry in entries if entry.episode)

    def _erase_checkpoints(self) -> None:
        database = self._ledger.database
        runs = {run.id for run in self._ledger.runs(agent=self._agent)}
        erasure = checkpoint_text.Erasure(self._episodes, self._episodes, lambda _: False, "", runs)
        for thread in checkpoint_text.threads(database):
            checkpoint_text.expire(database, thread, erasure, self._cutoff)
            self._rest()

    def _empty_log(self) -> None:
        """Each try gives way at once to a reader. If the last does too, the round is not over."""
        database = self._ledger.database
        for _ in range(TRIES):
            with suppress(StorageError):
                return database.backend.empty_log(database)
            self._rest()
        return database.backend.empty_log(database)

    def _replace_branch_snapshot(self) -> None:
        """It has a few texts too, such as each run's last result."""
        with self._journal.writing() as branch:
            self._snapshots.replace(BRANCH, packing.pack(branch), branch.cursor)
