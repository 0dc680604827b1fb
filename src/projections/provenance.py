"""Whose text an episode holds, and whether feedback on it is shared. `policy/visibility.py` enforces the result."""

from collections.abc import Callable, Container
from dataclasses import dataclass

from safla.learning import marks
from safla.learning.cases import ANONYMOUS
from safla.learning.labels import is_label
from safla.records import chat
from safla.records.feedback import CaseEntry, FeedbackEntry
from safla.records.iterations import ObservationEntry
from safla.records.tasks import Task, TaskEntry
from safla.records.users import Origin, hash_user, resolve_user
from safla.records.words import LOOPS_SCOPE

TaskReader = Callable[[str], TaskEntry | None]
"""Takes an episode's id."""


@dataclass(frozen=True)
class Provenance:
    origin: Origin
    user_key: int | None
    public_task: str | None = None
    """For a conversation with tool results: its user's turns, which are all that other users may be shown."""

    @property
    def private_owner(self) -> int:
        """The `Case.owner` of what is not shared."""
        return ANONYMOUS if self.user_key is None else self.user_key


def get_provenance(entry: ObservationEntry | CaseEntry, read_task: TaskReader) -> Provenance:
    """`entry` is the first of its episode."""
    is_conversation = "conversation" in marks.parts(entry.opening_task or "")
    has_parts = entry.has_parts if isinstance(entry, ObservationEntry) else not entry.label
    stored = read_task(entry.episode) if has_parts and (is_conversation or entry.origin is None) else None
    origin, user_key = entry.origin, entry.user_key
    if origin is None:
        user_key = _derive_user_key(stored)
        origin = "end_user" if user_key else _derive_origin(entry, stored, is_conversation=is_conversation)
    if not is_conversation or origin == "environment":
        return Provenance(origin, user_key)
    return Provenance(origin, user_key, _get_public_task(stored))


def is_shared(
    feedback: FeedbackEntry, observation: ObservationEntry, provenance: Provenance, choices: Container[str]
) -> bool:
    """Whether any user's request may use `feedback`. `choices` holds the keys of the scope's labels."""
    if feedback.share is not None:
        return feedback.share
    if provenance.origin == "developer":
        return feedback.expected is not None and is_label_for(feedback.expected, observation, choices)
    return provenance.origin == "environment"


def needs_share(observation: ObservationEntry, read_task: TaskReader, *, has_choices: bool) -> bool:
    """Whether a reviewer must choose whom a correction is for: not for a known label, nor for a dataset's task."""
    # Formats 1 and 2 did not record `labels_only`.
    labels_only = has_choices if observation.origin is None else observation.labels_only
    return not labels_only and get_provenance(observation, read_task).origin != "environment"


def is_label_for(answer: object, observation: ObservationEntry, choices: Container[str]) -> bool:
    """A structured answer was checked against its schema, so it is a label if the schema has only labels."""
    return is_label(answer, choices) or (observation.labels_only and isinstance(answer, dict))


def _derive_user_key(stored: TaskEntry | None) -> int | None:
    """Formats 1 and 2 have the user only in the task's metadata."""
    return hash_user(resolve_user(None, stored.metadata)) if stored else None


def _derive_origin(entry: ObservationEntry | CaseEntry, stored: TaskEntry | None, *, is_conversation: bool) -> Origin:
    """Return the origin of an entry of format 1 or 2 that names no user."""
    if isinstance(entry, CaseEntry):
        # Only a log of traffic has wrong answers and notes, and an imported correction may be any user's.
        is_imported_prose = entry.imported and not entry.label and not is_label(entry.expected)
        return "end_user" if is_imported_prose or entry.wrong is not None or entry.note else "environment"
    if entry.lane is not None or entry.scope.endswith(LOOPS_SCOPE):
        return "environment"
    is_chat_completion = stored is not None and stored.parameters is not None
    return "end_user" if is_chat_completion or is_conversation else "developer"


def _get_public_task(stored: TaskEntry | None) -> str | None:
    if stored is None or not chat.looks_like_messages(stored.value):
        # A redaction hook has changed the roles, so no turn is known to be the user's.
        return ""
    task = Task(stored.value, text="")
    return task.user_turns if task.has_tool_results else None
