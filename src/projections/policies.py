"""Each scope's policy. It comes into memory when it is first used, and leaves when it has been idle."""

import heapq
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from safla.projections import dispatch
from safla.projections.judged import JudgedEpisode
from safla.projections.lesson_sources import EpisodeReader
from safla.projections.policy import Policy
from safla.projections.revisions import Revisions
from safla.projections.snapshots import Part, Snapshots
from safla.records.feedback import FeedbackEntry, ReembeddingEntry
from safla.records.kinds import AnyEntry
from safla.storage.snapshot_table import part_of

MOST_IN_MEMORY = 128
NEVER_IDLE = 4
"""The latest used stay however long the pause, so an agent with no tenants never reads its policy twice."""
IDLE_SECONDS = 600


@dataclass
class Scopes:
    """What must be known of the whole branch to read one scope alone."""

    last_entries: dict[str, int] = field(default_factory=dict)
    reembeddings: list[ReembeddingEntry] = field(default_factory=list)
    """Each bears on every scope."""

    def note(self, entry: AnyEntry) -> None:
        if isinstance(entry, ReembeddingEntry):
            self.reembeddings.append(entry)
        else:
            self.last_entries[entry.scope] = entry.id


@dataclass(frozen=True)
class Sources:
    """What a policy is made from."""

    snapshots: Snapshots
    entries_after: Callable[[str, int], Iterator[AnyEntry]]
    """Those of one scope, as they were stored."""
    with_episode: Callable[[FeedbackEntry], JudgedEpisode]
    reader: EpisodeReader


class Policies:
    def __init__(self, sources: Sources, scopes: Scopes, revisions: Revisions) -> None:
        self._sources = sources
        self._scopes = scopes
        self._revisions = revisions
        self._in_memory: dict[str, Part[Policy]] = {}
        self._used_at: OrderedDict[str, float] = OrderedDict()
        """The longest idle first."""
        self._due: set[str] = set()

    def __getitem__(self, scope: str) -> Policy:
        self.bring_in(scope)
        return self._in_memory[scope].value

    def bring_in(self, scope: str) -> None:
        if scope not in self._in_memory:
            self._in_memory[scope] = self._read(scope)
        self._used_at[scope] = time.monotonic()
        self._used_at.move_to_end(scope)

    def apply(self, entry: AnyEntry) -> None:
        """A policy that is not in memory meets the entry when it is read."""
        for scope in self._in_memory if isinstance(entry, ReembeddingEntry) else [entry.scope]:
            if part := self._in_memory.get(scope):
                self._take_in(scope, part, entry)

    def save_due(self, last_entry: int) -> None:
        while self._due:
            if part := self._in_memory.get(self._due.pop()):
                self._sources.snapshots.save(part, last_entry)

    def drop_idle(self) -> None:
        while len(self._used_at) > NEVER_IDLE:
            scope, used_at = next(iter(self._used_at.items()))
            if len(self._used_at) <= MOST_IN_MEMORY and time.monotonic() - used_at < IDLE_SECONDS:
                return
            self.drop(scope)

    def drop(self, scope: str) -> None:
        self._in_memory.pop(scope, None)
        self._used_at.pop(scope, None)

    def replayed(self, scope: str) -> Part[Policy]:
        """From the ledger alone."""
        return self._read_on(scope, Part(part_of(scope), Policy()))

    def _read(self, scope: str) -> Part[Policy]:
        part = self._sources.snapshots.load(
            part_of(scope), Policy(), lambda last_entry: not self._revisions.reach_back_to(last_entry, scope)
        )
        return self._read_on(scope, part)

    def _read_on(self, scope: str, part: Part[Policy]) -> Part[Policy]:
        if scope not in self._scopes.last_entries:
            return part
        stored = heapq.merge(self._own_entries(scope, part.began_after), self._scopes.reembeddings, key=_id)
        for entry in self._revisions.standing(stored):
            self._take_in(scope, part, entry)
        return part

    def _own_entries(self, scope: str, after: int) -> Iterator[AnyEntry]:
        """As far as the branch has been read."""
        last = self._scopes.last_entries[scope]
        seen = takewhile(lambda entry: entry.id <= last, self._sources.entries_after(scope, after))
        return (entry for entry in seen if not isinstance(entry, ReembeddingEntry))

    def _take_in(self, scope: str, part: Part[Policy], entry: AnyEntry) -> None:
        # Another process may have written the snapshot after this one last read the branch.
        if entry.id <= part.began_after:
            return
        dispatch.update_policy(part.value, entry, self._sources.with_episode, self._sources.reader)
        part.new_entries += 1
        if part.is_due:
            self._due.add(scope)


def _id(entry: AnyEntry) -> int:
    return entry.id
