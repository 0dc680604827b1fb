"""The predicate that both `answers` and `forget` select episodes with."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from safla.errors import InputError
from safla.learning import marks
from safla.learning.answers import as_text
from safla.learning.characters import folded
from safla.projections.redaction import Redactor
from safla.records import chat, codec
from safla.records.approvals import ApprovalEntry
from safla.records.calls import ToolEntry
from safla.records.entry import Entry
from safla.records.feedback import CaseEntry, FeedbackEntry, ReplyEntry
from safla.records.held import HeldFeedbackEntry
from safla.records.iterations import DecisionEntry, ObservationEntry, ResultEntry
from safla.records.loops import LoopEntry, ResponseEntry
from safla.records.revisions import RetractionEntry
from safla.records.runs import RowEntry
from safla.records.tasks import TaskEntry
from safla.records.text_values import extract_texts
from safla.records.users import hash_user, resolve_user
from safla.storage.task_search import Clue

SEARCHED_FIELDS: Mapping[type[Entry], tuple[str, ...]] = {
    TaskEntry: ("value", "context", "metadata", "user"),
    RowEntry: ("value", "expected", "context", "metadata", "user"),
    CaseEntry: ("expected", "wrong", "note"),
    ObservationEntry: ("state",),
    DecisionEntry: ("action",),
    ToolEntry: ("output",),
    ApprovalEntry: ("action", "note"),
    ResultEntry: ("text", "expected", "facts", "edited", "outputs", "answer", "summary", "missing", "findings"),
    ReplyEntry: ("answer",),
    FeedbackEntry: ("expected", "note", "answer", "findings", "metadata"),
    HeldFeedbackEntry: ("expected", "note", "answer", "metadata"),
    RetractionEntry: ("corrections",),
    LoopEntry: ("topic",),
    ResponseEntry: ("response",),
}
"""The fields that `containing` searches, in addition to the text of a task or an observation."""
METADATA_ENTRY_TYPES = (TaskEntry, RowEntry, FeedbackEntry, HeldFeedbackEntry)

_ROLE_PREFIX = re.compile(rf"^(?:{'|'.join(chat.ROLES)}): ", re.MULTILINE)


@dataclass(frozen=True)
class AnswerFilter:
    """The conditions that an episode must all meet. An empty filter matches every episode."""

    text: str
    """Stripped, unless it is only whitespace."""
    metadata: Mapping[str, Any]
    user: str | None

    @classmethod
    def from_arguments(cls, containing: str | None = None, metadata: Any = None, user: Any = None) -> Self:
        if not isinstance(metadata, Mapping | None):
            raise InputError(f"`metadata` must be a dict of the values to look for; got {metadata!r}.")
        user_id = resolve_user(user)
        if user is not None and user_id is None:
            raise InputError(f"`user` must not be blank; got {user!r}.")
        return cls((containing or "").strip() or containing or "", codec.as_stored(dict(metadata or {})), user_id)

    @property
    def is_empty(self) -> bool:
        return not (self.text or self.metadata or self.user)

    def build_clues(self) -> list[Clue]:
        """Return conditions for the database that every matching episode meets."""
        clues = [Clue(list(SEARCHED_FIELDS), [self.text])] if self.text else []
        if self.metadata:
            # Floats are skipped: 7 and 7.0 are equal, and are stored differently.
            values = [value for value in self.metadata.values() if isinstance(value, str | int)]
            clues.append(Clue(METADATA_ENTRY_TYPES, [" ".join([*self.metadata, *map(str, values)])]))
        if self.user:
            clues.append(Clue([ObservationEntry, TaskEntry], [str(hash_user(self.user)), self.user]))
        return clues

    def is_changed_by(self, redact: Redactor) -> bool:
        """Return whether the hook changes `text` or a `metadata` value, so that no stored record can match."""
        texts = [as_text(value) for value in (self.text, *self.metadata.values()) if value]
        try:
            return any(redact(text).casefold() != text.casefold() for text in texts)
        except InputError:
            # A hook that was passed as a Python object is unavailable in another process.
            return False


class EpisodeUsers:
    """Determines the end user of each episode from its entries."""

    def __init__(self) -> None:
        self._stored_keys: dict[str, int] = {}
        self._derived_keys: dict[str, int] = {}
        """From the stored user id or metadata, for entries that have no `user_key`, as in formats 1 and 2."""
        self._redacted_episodes: set[str] = set()

    def add_entry(self, entry: Entry) -> None:
        if isinstance(entry, ObservationEntry | CaseEntry | RowEntry) and entry.user_key is not None:
            self._stored_keys[entry.episode] = entry.user_key
        elif isinstance(entry, TaskEntry | RowEntry):
            metadata = entry.metadata if isinstance(entry.metadata, Mapping) else None
            if (key := hash_user(resolve_user(entry.user, metadata))) is not None:
                self._derived_keys[entry.episode] = key
            if "metadata" in entry.masked or "user" in entry.masked:
                self._redacted_episodes.add(entry.episode)

    def get_key(self, episode: str) -> int | None:
        return self._stored_keys.get(episode, self._derived_keys.get(episode))

    def get_unique_key(self, episode: str) -> int | None:
        """Like `get_key`, but None where the id may be a redaction placeholder that several users share."""
        return self._stored_keys.get(episode) if episode in self._redacted_episodes else self.get_key(episode)


class EpisodeMatcher:
    """Evaluates an `AnswerFilter` over a stream of entries, without keeping their text in memory."""

    def __init__(self, answer_filter: AnswerFilter) -> None:
        self.users = EpisodeUsers()
        self._filter = answer_filter
        self._folded_text = folded(answer_filter.text)
        self._user_key = hash_user(answer_filter.user)
        self._matched_conditions: defaultdict[str, set[str]] = defaultdict(set)
        self._case_text_matches: set[str] = set()
        """Cases whose flat text matches. That counts only if no `TaskEntry` follows with the structured task."""

    def add_entry(self, entry: Entry) -> None:
        is_label_name = isinstance(entry, CaseEntry) and entry.label
        if not entry.episode or is_label_name or type(entry) not in SEARCHED_FIELDS:
            return
        self.users.add_entry(entry)
        conditions = self._matched_conditions[entry.episode]
        if self._filter.metadata and isinstance(entry, METADATA_ENTRY_TYPES) and self._matches_metadata(entry.metadata):
            conditions.add("metadata")
        if self._folded_text and self._contains_text(_get_searched_values(entry)):
            conditions.add("text")
        if isinstance(entry, TaskEntry):
            self._case_text_matches.discard(entry.episode)
        elif isinstance(entry, CaseEntry) and self._folded_text and self._contains_text([_get_case_text(entry)]):
            self._case_text_matches.add(entry.episode)

    def get_matches(self) -> set[str]:
        for episode in self._case_text_matches:
            self._matched_conditions[episode].add("text")
        required = {name for name in ("text", "metadata") if getattr(self._filter, name)}
        return {
            episode
            for episode, conditions in self._matched_conditions.items()
            if conditions == required and self._user_key in (None, self.users.get_key(episode))
        }

    def _contains_text(self, values: list[Any]) -> bool:
        if any(self._folded_text in text for text in extract_texts(values)):
            return True
        # A quotation mark shows that the caller searches for JSON source, such as `"order": 7`.
        return '"' in self._folded_text and any(self._folded_text in folded(as_text(value)) for value in values)

    def _matches_metadata(self, metadata: Any) -> bool:
        return isinstance(metadata, Mapping) and all(
            name in metadata and _is_equal(metadata[name], value) for name, value in self._filter.metadata.items()
        )


def _get_searched_values(entry: Entry) -> list[Any]:
    if isinstance(entry, DecisionEntry) and entry.source == "advice":
        # Advice is composed of other episodes' text.
        return []
    values = [getattr(entry, name) for name in SEARCHED_FIELDS[type(entry)]]
    return [value for value in (*values, _get_task_text(entry)) if value is not None]


def _get_task_text(entry: Entry) -> str | None:
    """Return the entry's flat text, unless that only renders a structured task, with its field names and roles."""
    match entry:
        case ObservationEntry(step_number=0, has_parts=True):
            return None
        case ObservationEntry():
            return entry.text
        case RowEntry(value=None):
            return entry.task
    return None


def _get_case_text(case: CaseEntry) -> str:
    task = case.task or ""
    return _ROLE_PREFIX.sub("", task) if "conversation" in marks.parts(task) else task


def _is_equal(stored: Any, expected: Any) -> bool:
    """Unlike `==`, distinguish True from 1."""
    return bool(stored == expected) and isinstance(stored, bool) == isinstance(expected, bool)
