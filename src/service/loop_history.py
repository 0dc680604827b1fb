"""An improvement loop as the ledger holds it: a topic, and turns of a suggestion and the response to it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from safla.errors import InputError
from safla.projections.journal import Journal
from safla.records.entry import Entry
from safla.records.loops import LoopEndEntry, LoopEntry, ResponseEntry, SuggestionEntry
from safla.records.words import ERASED

OPEN = "open"
ENTRY_TYPES = (LoopEntry, SuggestionEntry, ResponseEntry, LoopEndEntry)


@dataclass(frozen=True)
class Turn:
    suggested: SuggestionEntry
    response: str | None = None
    score: float | None = None

    @property
    def suggestion(self) -> str | None:
        """None where there was nothing to suggest, or where it was erased."""
        return self.suggested.suggestion


@dataclass
class LoopHistory:
    opening: LoopEntry
    last_active_at: str
    turns: list[Turn] = field(default_factory=list)
    status: str = OPEN

    @classmethod
    def begun_by(cls, opening: LoopEntry) -> LoopHistory:
        return cls(opening, opening.at)

    @property
    def id(self) -> str:
        return self.opening.episode

    @property
    def topic(self) -> str:
        return ERASED if self.opening.topic is None else self.opening.topic

    @property
    def tokens(self) -> int:
        return sum(turn.suggested.tokens for turn in self.turns)

    @property
    def mean_seconds(self) -> float:
        """The mean time that a suggestion took."""
        return sum(turn.suggested.seconds for turn in self.turns) / max(len(self.turns), 1)

    def add(self, entry: SuggestionEntry | ResponseEntry | LoopEndEntry) -> None:
        self.last_active_at = entry.at
        match entry:
            case SuggestionEntry():
                self.turns.append(Turn(entry))
            case ResponseEntry() if self.turns:
                self.turns[-1] = replace(self.turns[-1], response=entry.response, score=entry.score)
            case LoopEndEntry() if self.status == OPEN:
                self.status = entry.status


def read_loop(journal: Journal, scope: str, loop_id: str) -> LoopHistory:
    loops = _gathered(journal.episode(loop_id, *ENTRY_TYPES), scope)
    if not loops:
        raise InputError(f"There is no loop {loop_id[:60]!r}. list_loops names them.")
    return loops[0]


def read_loops(journal: Journal, scope: str) -> list[LoopHistory]:
    """The oldest first."""
    return _gathered(journal.ledger.search(journal.line, *ENTRY_TYPES, vectors=True), scope)


def _gathered(entries: Iterable[Entry], scope: str) -> list[LoopHistory]:
    loops: dict[str, LoopHistory] = {}
    for entry in entries:
        if entry.scope != scope:
            continue
        match entry:
            case LoopEntry():
                loops[entry.episode] = LoopHistory.begun_by(entry)
            case SuggestionEntry() | ResponseEntry() | LoopEndEntry():
                loops[entry.episode].add(entry)
    return list(loops.values())
