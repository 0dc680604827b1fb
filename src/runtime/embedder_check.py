"""Noticing that an agent's embedder is not the one that made its stored vectors, whatever its name and width."""

from dataclasses import dataclass

from safla.errors import InputError
from safla.learning.divergence import Vector
from safla.models.embeddings import Embedder, label_text, of_one_model
from safla.records.entry import Entry
from safla.records.feedback import CaseEntry
from safla.records.iterations import ObservationEntry
from safla.records.lessons import LessonEntry
from safla.records.loops import LoopEntry
from safla.storage.ledger import Ledger

ENTRIES_READ = 50
TEXTS_COMPARED = 5


@dataclass(frozen=True)
class EmbedderCheck:
    ledger: Ledger
    agent: str
    model: str
    """The embedder's settings, as text."""

    def require(self, embedder: Embedder) -> None:
        """Embeds a few stored texts again and compares the vectors. Once that has passed, it costs nothing."""
        checked = self.ledger.checked_embedders
        if self.agent in checked and self.model in checked[self.agent].models:
            return
        last_entry = self.ledger.last_entry_id()
        stored = self._stored_vectors()
        if not of_one_model(stored.values(), embedder.many(list(stored))):
            raise InputError(
                f"Agent {self.agent!r} learned with another embedding model, whose vectors cannot be compared with "
                "this one's. Go back to that model, or move the agent to this one with `safla reembed` "
                "(in Python, `agent.reembed()`)."
            )
        self.ledger.note_checked_embedder(self.agent, self.model, last_entry)

    def _stored_vectors(self) -> dict[str, Vector]:
        """By their texts. The oldest are taken, since a release without this check may have mixed in others since."""
        stored: dict[str, Vector] = {}
        for entry in self.ledger.first_with_vectors(self.agent, ENTRIES_READ):
            text = embedded_text(entry)
            if text is None or entry.vector is None or not _vector_is_of_stored_text(entry):
                continue
            stored[text] = entry.vector.reshape(2, -1)[0] if isinstance(entry, LessonEntry) else entry.vector
            if len(stored) == TEXTS_COMPARED:
                break
        return stored


def embedded_text(entry: Entry) -> str | None:
    """The text that an entry's vector stands for. None if it was erased."""
    match entry:
        case CaseEntry(label=True, task=str(label)):
            return label_text(label)
        case CaseEntry():
            return entry.task
        case ObservationEntry() | LessonEntry():
            return entry.text
        case LoopEntry():
            return entry.topic
    raise NotImplementedError(f"Nothing says which text the vector of a {entry.kind} entry stands for.")


def _vector_is_of_stored_text(entry: Entry) -> bool:
    match entry:
        case ObservationEntry():
            # A later step of tool use has the vector of its task.
            return entry.step_number == 0
        case CaseEntry(label=True) | LessonEntry():
            # Redaction changed these after they were embedded.
            return not entry.masked
    return True
