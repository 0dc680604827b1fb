"""How a branch's entries read now that some feedback was withdrawn, some labels renamed and some texts expired.

What is stored changes only by the last of these, and later.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Self, cast

from safla.projections.renames import Names, Renames
from safla.records.candidates import DuelResultEntry
from safla.records.entry import Entry
from safla.records.expiry import ExpiryEntry, SweepEntry, erased
from safla.records.feedback import FeedbackEntry
from safla.records.iterations import AuditEntry
from safla.records.revisions import RelabelEntry, RetractionEntry, Totals
from safla.storage.ledger import Ledger
from safla.storage.queries import Line

NO_RENAMES = Names({})


@dataclass(frozen=True, slots=True)
class _Reach:
    revision: int
    scope: str
    first_changed: int
    """No earlier entry reads differently for it."""


class Revisions:
    def __init__(self) -> None:
        self.withdrawn: set[int] = set()
        """The ids of feedback entries, and of rulings."""
        self._latest = 0
        self._totals: dict[int, Totals] = {}
        self._remerged: dict[int, dict[str, Any]] = {}
        """For a correction of some fields that was merged with one now withdrawn: the entry's fields that change."""
        self._void_labels: dict[str, list[range]] = defaultdict(list)
        """For each case: the stretches of the ledger in which its right answer was one that is now withdrawn."""
        self._renames: dict[str, Renames] = {}
        """By scope."""
        self._reaches: list[_Reach] = []
        self._remerged_by: dict[int, int] = {}
        """The retraction that holds the text of each such correction."""
        self.expiring: dict[str, frozenset[int]] = {}
        """By scope: the entries that have expired, and whose rows may still hold their text."""

    @classmethod
    def for_history(cls, ledger: Ledger, line: Line) -> Self:
        """A run's history leaves out withdrawn feedback, but shows each answer under the name that it had."""
        revisions = cls()
        for entry in ledger.search(line, RetractionEntry):
            revisions.take_in(entry)
        return revisions

    @classmethod
    def of_episode(cls, ledger: Ledger, line: Line, episode: str) -> Self:
        """Like `for_history`, for one episode."""
        revisions = cls()
        for entry in ledger.of_episode(line, episode, RetractionEntry):
            revisions.take_in(entry)
        return revisions

    def read_on(self, ledger: Ledger, line: Line, after: int, until: int | None) -> None:
        for entry in ledger.search(line, RetractionEntry, RelabelEntry, ExpiryEntry, SweepEntry, after=after):
            if until is None or entry.id <= until:
                self.take_in(entry)

    def reach_back_to(self, entry_id: int, scope: str | None = None) -> bool:
        """Whether a later revision changes how that entry or an earlier one reads. With no scope, in any."""
        later = takewhile(lambda reach: reach.revision > entry_id, reversed(self._reaches))
        return any(reach.first_changed <= entry_id and scope in (None, reach.scope) for reach in later)

    def take_in(self, entry: Entry) -> bool:
        """Returns whether the entry is a retraction or a relabelling that was not known yet."""
        if entry.id <= self._latest or not isinstance(entry, RetractionEntry | RelabelEntry | ExpiryEntry | SweepEntry):
            return False
        self._latest = entry.id
        if isinstance(entry, SweepEntry):
            self.expiring = {}
            return False
        if isinstance(entry, ExpiryEntry):
            self._expire(entry)
            return False
        first_changed = min([*entry.feedback, *entry.rulings]) if isinstance(entry, RetractionEntry) else 0
        self._reaches.append(_Reach(entry.id, entry.scope, first_changed))
        if isinstance(entry, RetractionEntry):
            self._retract(entry)
        elif entry.old and entry.new:
            self._renames.setdefault(entry.scope, Renames()).add(entry.id, entry.old, entry.new, in_sets=entry.in_sets)
        return True

    def names(self, scope: str) -> Names:
        """What a label that is given today stands for."""
        return self._renames[scope].today if scope in self._renames else NO_RENAMES

    def names_since_start(self, scope: str) -> Names:
        return self._renames[scope].since_start if scope in self._renames else NO_RENAMES

    def is_void(self, entry: Entry) -> bool:
        """Whether it was withdrawn, or is the audit of withdrawn feedback, or a duel's result that went by that."""
        if entry.id in self.withdrawn:
            return True
        if isinstance(entry, DuelResultEntry) and entry.arbiter == "label":
            return any(entry.id in stretch for stretch in self._void_labels.get(entry.labelled or entry.episode, ()))
        return isinstance(entry, AuditEntry) and entry.feedback in self.withdrawn

    def revised[R: Entry](self, entry: R) -> R:
        if not self._latest and not self.expiring:
            return entry
        restated = self.unless_expired(self._restated(entry))
        renames = self._renames.get(entry.scope)
        return cast(R, renames.translated(restated) if renames else restated)

    def unless_expired[R: Entry](self, entry: R) -> R:
        return erased(entry) if entry.id in self._expiring_in(entry.scope) else entry

    def supposing_expired(self, scope: str, entry_ids: Iterable[int]) -> Self:
        """A copy, only for reading."""
        supposed = copy(self)
        supposed.expiring = {scope: self._expiring_in(scope).union(entry_ids)}
        return supposed

    def standing[R: Entry](self, entries: Iterable[R]) -> Iterator[R]:
        """Those that still count, as they read now."""
        return (self.revised(entry) for entry in entries if not self.is_void(entry))

    def _expiring_in(self, scope: str) -> frozenset[int]:
        return self.expiring.get(scope, frozenset())

    def _expire(self, entry: ExpiryEntry) -> None:
        expired = self.expiring[entry.scope] = self._expiring_in(entry.scope).union(entry.entries)
        for feedback_id, retraction in self._remerged_by.items():
            if retraction in expired:
                self._remerged[feedback_id]["expected"] = None

    def _retract(self, entry: RetractionEntry) -> None:
        self.withdrawn.update(entry.feedback, entry.rulings)
        for feedback_id, totals in entry.totals.items():
            self._totals[int(feedback_id)] = totals
        for feedback_id, remerged in (entry.remerged or {}).items():
            self._remerged[int(feedback_id)] = {**remerged, "expected": (entry.corrections or {}).get(feedback_id)}
            self._remerged_by[int(feedback_id)] = entry.id
        if entry.first_correction is not None:
            self._void_labels[entry.episode].append(range(entry.first_correction, entry.id))

    def _restated(self, entry: Entry) -> Entry:
        match entry:
            case FeedbackEntry() if entry.id in self._totals:
                return replace(entry, **self._totals[entry.id], **self._remerged.get(entry.id, {}))
            case AuditEntry(case=str(case), pair=int(pair)):
                if any(pair in stretch for stretch in self._void_labels.get(case, ())):
                    return replace(entry, reward=None, score=None)
        return entry
