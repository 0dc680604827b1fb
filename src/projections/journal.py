"""One branch of an agent's ledger, open for writing. It keeps the branch's projections up to date."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

from safla.errors import StorageError
from safla.projections.branch import Projections
from safla.projections.judged import JudgedEpisode
from safla.projections.policies import Policies, Sources
from safla.projections.policy import Policy
from safla.projections.provenance import Provenance, get_provenance
from safla.projections.redaction import Redactor
from safla.projections.revisions import Revisions
from safla.projections.snapshots import Part, Snapshots
from safla.records import codec
from safla.records.entry import Entry, Place
from safla.records.expiry import ExpiryEntry
from safla.records.feedback import CaseEntry, FeedbackEntry, ReembeddingEntry
from safla.records.iterations import DecisionEntry, ObservationEntry
from safla.records.kinds import AnyEntry
from safla.records.tasks import TaskEntry
from safla.records.words import NO_SCOPE
from safla.storage.ledger import Ledger
from safla.storage.queries import READ_BY_EPISODE, REWRITING, Line
from safla.storage.snapshot_table import BRANCH

KEPT_IN_MEMORY = 1024


class Journal:
    """Lanes and threads share the projections, so only `reading` and `writing`, which hold the lock, hand them out."""

    def __init__(self, ledger: Ledger, line: Line, redact: Redactor | None = None, until: int | None = None) -> None:
        """With `until`, the journal shows the branch as it was at that entry."""
        self.ledger = ledger
        self.line = line
        self.redact = redact or Redactor()
        self.revisions = Revisions()
        """As of the latest `reading` or `writing`."""
        self._until = until
        self._lock = ledger.database.lock
        self._is_writing = False
        self._open_blocks = 0
        self._unredacted_texts: OrderedDict[int, codec.Json] = OrderedDict()
        self._last_erasure = 0
        self._changed_scope = NO_SCOPE
        """That of the latest revision or erasure. Its policy is the likeliest to need the whole ledger."""
        self._snapshots = Snapshots(ledger, line, until)
        self._sources = Sources(self._snapshots, partial(ledger.read_scope, line), self._with_episode, self)
        self._start_afresh()

    @property
    def cursor(self) -> int:
        """The latest entry that this process has seen."""
        with self._lock:
            return self._projections.cursor

    @contextmanager
    def reading(self) -> Iterator[Projections]:
        with self._lock:
            if not self._is_writing:
                self._catch_up()
            self._open_blocks += 1
            try:
                yield self._projections
            finally:
                self._open_blocks -= 1
            self._tidy()

    @contextmanager
    def writing(self, scope: str | None = None) -> Iterator[Projections]:
        """Nobody else writes meanwhile, and what is appended inside lands whole or not at all.

        `scope` names the policy that the block is likely to need.
        """
        with self._lock:
            if self._is_writing:
                yield self._projections
                return
            # With no snapshot, reading can be long, and other processes should not wait for it.
            if self._is_outdated:
                self._catch_up()
            if scope is not None:
                self._projections.policies.bring_in(scope)
            with self._transaction():
                yield self._projections
            self._tidy()

    def append[E: AnyEntry](self, entry: E, place: Place, key: str | None = None) -> E:
        """Returns the entry as it was stored. With a key, a second append returns the first one's entry instead."""
        with self.writing(place.scope) as projections:
            # An entry that its policy cannot take in must fail now, and not at every later reading.
            projections.policies.bring_in(place.scope)
            text = codec.text_of(entry) if self.redact.hook else None
            redacted = self.redact(text)
            written = self.ledger.insert(self.line, entry, place, key, redacted)
            if written is None:
                return cast(E, self.ledger.find(key or ""))
            if redacted != text:
                _keep(self._unredacted_texts, written.id, text)
            self._apply(written)
            return written

    def entry[R: Entry](self, entry_id: int, entry_type: type[R]) -> R:
        """The entry as it was stored, whatever has been revised since, but with no expired text."""
        with self._lock:
            stored = self._recent_entries.get(entry_id) or self.ledger.get(entry_id)
            return _of_type(self.revisions.unless_expired(stored), entry_type)

    def original[R: Entry](self, entry_id: int, entry_type: type[R]) -> R:
        """The entry as it was before redaction, which only the process that wrote it knows."""
        entry = self.entry(entry_id, entry_type)
        text = self._unredacted_texts.get(entry_id)
        return entry if text is None else codec.with_text(entry, text)

    def find[R: Entry](self, key: str, entry_type: type[R]) -> R | None:
        entry = self.ledger.find(key)
        return None if entry is None else _of_type(entry, entry_type)

    def episode[R: Entry](self, episode: str, *entry_types: type[R], last: int | None = None) -> list[R]:
        """The episode's entries of these types that still count, as they read now, oldest first."""
        if self._until is None:
            stored = self.ledger.of_episode(self.line, episode, *entry_types, last=last)
        else:
            whole_episode = self.ledger.of_episode(self.line, episode, *entry_types)
            stored = [entry for entry in whole_episode if entry.id <= self._until]
        with self._lock:
            return list(self.revisions.standing(stored[-last:] if last else stored))

    def read_task(self, episode: str) -> TaskEntry | None:
        return next(iter(self.episode(episode, TaskEntry)), None)

    def read_provenance(self, episode: str) -> Provenance:
        entries: list[ObservationEntry | CaseEntry] = self.episode(episode, ObservationEntry, CaseEntry)
        return get_provenance(entries[0], self.read_task)

    def is_acting(self, run_id: str) -> bool:
        """Whether the run or a sub-agent of it is in mid-action. It takes no lock, so that a signal need not wait."""
        runs = self._projections.runs
        team = [runs[run_id], *(runs[child] for child in list(runs[run_id].children))]
        return any(lane.intent for progress in team for lane in progress.lanes.all())

    def drop_erased_text(self) -> None:
        """Drop everything held in memory. Reading the ledger again is the one sure way to lose erased text."""
        with self._lock:
            self._unredacted_texts.clear()
            self._start_afresh()

    def replayed_without(self, scope: str, expired: Iterable[int], rest: Callable[[], None]) -> Part[Policy]:
        """The scope's policy at the cursor, had these entries expired. `rest` is called before each entry.

        It is long, so it does not hold the lock, and no other thread may use this journal.
        """
        revisions = self.revisions.supposing_expired(scope, expired)

        def entries_after(scope: str, after: int) -> Iterator[AnyEntry]:
            for entry in self.ledger.read_scope(self.line, scope, after):
                rest()
                yield entry

        sources = Sources(self._snapshots, entries_after, partial(self._with_episode, revisions=revisions), self)
        return Policies(sources, self._projections.scopes, revisions).replayed(scope)

    @property
    def _projections(self) -> Projections:
        return self._branch.value

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        start = None
        try:
            with self.ledger.database.transaction():
                self._catch_up()
                start = self._projections.cursor
                self._is_writing = True
                yield
        except BaseException:
            # The projections may have taken in entries that are now rolled back.
            if start is not None and self._projections.cursor != start:
                self._start_afresh()
            raise
        finally:
            self._is_writing = False

    def _tidy(self) -> None:
        """Only once every block has ended: nobody then holds a policy, and no erasure is half done."""
        if self._open_blocks or self._is_outdated or self.ledger.database.is_in_transaction:
            return
        projections = self._projections
        if self._branch.is_due:
            self._snapshots.save(self._branch, projections.cursor)
        projections.policies.save_due(projections.cursor)
        projections.policies.drop_idle()

    def _start_afresh(self) -> None:
        self._branch = Part(BRANCH, Projections(self.line))
        self._projections.read_policies_from(self._sources)
        self._is_outdated = True
        """The projections must be read again. A transaction may revise many entries, and pays only once."""
        self._recent_entries: OrderedDict[int, AnyEntry] = OrderedDict()
        self._rewritten_up_to = 0
        """What is in memory was read after every erasure, expiry and re-embedding up to this entry."""

    def _restart(self) -> None:
        """From the branch's snapshot, if what has been revised since leaves it true."""
        self._start_afresh()
        self._rewritten_up_to = self.ledger.last_entry_id()
        # A snapshot has the progress of runs under their own ids.
        branch = self._branch if self.line.forked_from else self._snapshots.load(BRANCH, self._projections)
        revisions = branch.value.revisions
        revisions.read_on(self.ledger, self.line, branch.began_after, self._until)
        if revisions.reach_back_to(branch.began_after):
            branch = Part(BRANCH, Projections(self.line), branch.stored)
            branch.value.revisions = revisions
        for entry in branch.value.scopes.reembeddings:
            self.ledger.refuse_outdated_embedder(self.line.agent, entry)
        branch.value.read_policies_from(self._sources)
        if not branch.began_after:
            # One reading of the ledger then serves both.
            branch.value.policies.bring_in(self._changed_scope)
        self._branch = branch
        self.revisions = revisions
        self._is_outdated = False

    def _catch_up(self) -> None:
        if self._is_outdated:
            self._restart()
        self._take_in_new_entries()
        while self._is_outdated:
            self._restart()
            self._take_in_new_entries()
        if self._projections.last_erasure > self._last_erasure:
            self._last_erasure = self._projections.last_erasure
            self._unredacted_texts.clear()

    def _take_in_new_entries(self) -> None:
        for entry in self.ledger.read(self.line, self._projections.cursor):
            if self._until is not None and entry.id > self._until:
                return
            if isinstance(entry, ReembeddingEntry):
                self.ledger.refuse_outdated_embedder(self.line.agent, entry)
            self._apply(entry)
            if self._is_outdated:
                return

    def _apply(self, entry: AnyEntry) -> None:
        try:
            if not isinstance(entry, READ_BY_EPISODE):
                _keep(self._recent_entries, entry.id, entry)
            rewrote_what_was_read = isinstance(entry, REWRITING) and entry.id > self._rewritten_up_to
            if self.revisions.take_in(entry) or rewrote_what_was_read:
                self._is_outdated = True
                self._changed_scope = entry.scope
            if isinstance(entry, ExpiryEntry):
                self._drop_expired(entry)
            if self.revisions.is_void(entry):
                self._projections.cursor = entry.id
            else:
                self._projections.apply(self.revisions.revised(entry))
            self._branch.new_entries += 1
        except BaseException:
            self._start_afresh()
            raise

    def _drop_expired(self, entry: ExpiryEntry) -> None:
        """The snapshot that was written with the entry takes the policy's place."""
        if entry.id > self._rewritten_up_to:
            self._projections.policies.drop(entry.scope)
        for entry_id in entry.entries:
            self._recent_entries.pop(entry_id, None)
            self._unredacted_texts.pop(entry_id, None)

    def _with_episode(self, feedback: FeedbackEntry, revisions: Revisions | None = None) -> JudgedEpisode:
        revisions = revisions or self.revisions
        decision = revisions.revised(self.entry(feedback.decision, DecisionEntry))
        observation = revisions.revised(self.entry(decision.observation, ObservationEntry))
        return JudgedEpisode(observation, decision, feedback, get_provenance(observation, self.read_task))


def _of_type[R: Entry](entry: Entry, entry_type: type[R]) -> R:
    if not isinstance(entry, entry_type):
        raise StorageError(f"Entry {entry.id} is of the kind {entry.kind}, where {entry_type.kind} was expected.")
    return entry


def _keep(cache: OrderedDict[int, Any], entry_id: int, value: Any) -> None:
    cache[entry_id] = value
    if len(cache) > KEPT_IN_MEMORY:
        cache.popitem(last=False)
