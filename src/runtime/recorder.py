"""How a node writes to the ledger: stamped with where it stands, and only while it holds its lane."""

from dataclasses import dataclass, replace

from safla.projections.journal import Journal
from safla.records.entry import Entry, Place
from safla.records.kinds import AnyEntry
from safla.runtime.lease import Lease


@dataclass(frozen=True)
class Recorder:
    journal: Journal
    lease: Lease
    place: Place
    lead_id: str | None
    """For a sub-agent: the run that is charged for it."""
    may_have_run: bool
    """The node may have run before, and written a part of its entries."""

    def once[E: AnyEntry](self, entry: E, name: str = "") -> E:
        """A node can run again after a crash. It then still leaves one entry of each kind and `name`."""
        return self.append(entry, key=self._key(entry.kind + name))

    def append[E: AnyEntry](self, entry: E, *, key: str | None = None) -> E:
        """With a key, the entry is written only if no entry has that key, and otherwise that one is returned."""
        if entry.charged and self.lead_id:
            entry = replace(entry, team=self.lead_id)
        with self.journal.writing(self.place.scope):
            self.lease.check()
            return self.journal.append(entry, self.place, key)

    def earlier[R: Entry](self, entry_type: type[R]) -> R | None:
        """What this node wrote with `once` before a crash."""
        key = self._key(entry_type.kind)
        return self.journal.find(key, entry_type) if key and self.may_have_run else None

    def in_episode(self, episode: str) -> Recorder:
        return replace(self, place=replace(self.place, episode=episode))

    def before_claim(self, episode: str = "", iteration: int | None = None) -> Recorder:
        """For what is written between two iterations, which belongs to neither's claim."""
        return replace(self, place=replace(self.place, episode=episode, claim_id=None, iteration=iteration))

    def _key(self, name: str) -> str | None:
        """Outside a lane there are no checkpoints, so nothing runs twice."""
        if self.place.lane is None:
            return None
        return f"{self.place.run_id}/{self.place.lane}/{self.place.tick or 0}/{name}"
