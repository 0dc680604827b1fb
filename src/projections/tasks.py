"""Writing an episode's whole task to the ledger, and reading it back. No projection holds one."""

from dataclasses import replace
from typing import Any

from safla.learning import marks
from safla.learning.answers import as_text
from safla.projections.journal import Journal
from safla.projections.redaction import Redactor
from safla.records import chat, pictures
from safla.records.feedback import CaseEntry
from safla.records.iterations import ObservationEntry
from safla.records.pictures import PictureEntry
from safla.records.tasks import Task, TaskEntry
from safla.records.terms import Terms
from safla.records.users import USER_FIELD_NAMES, resolve_user


class TasksAtHand:
    """Each lane's task as it was given, where that is more than text. The ledger's copy may be redacted."""

    def __init__(self) -> None:
        self._by_lane: dict[int | None, tuple[str, Task]] = {}

    def keep(self, lane: int | None, episode: str, task: Task) -> None:
        self._by_lane[lane] = (episode, task)

    def of(self, episode: str) -> Task | None:
        return dict(list(self._by_lane.values())).get(episode)


def entries_of(task: Task, redact: Redactor) -> list[TaskEntry | PictureEntry]:
    """What is to be appended for it. A hook cannot redact a picture, so where there is a hook none is stored."""
    if task.is_plain:
        return []
    value, by_mark = pictures.taken_out(task.value)
    value, context, metadata = with_fields_hidden([value, task.context, task.metadata], redact)
    kept = {} if redact.hook else by_mark
    picture_entries = [PictureEntry(mark=mark, url=url) for mark, url in kept.items()]
    parameters = task.terms.to_store if task.terms else None
    user = hide_user(task.user, redact)
    task_entry = TaskEntry(value=value, context=context, metadata=metadata, parameters=parameters, user=user)
    return [task_entry, *picture_entries]


def loses_pictures(task: Task, redact: Redactor) -> bool:
    return redact.hook is not None and not task.is_plain and "picture" in marks.parts(task.text)


def redacted(task: Task, redact: Redactor) -> Task:
    """For a prompt whose outcome is stored. It keeps its pictures."""
    value, by_mark = pictures.taken_out(task.value)
    value, context, metadata = redacted_fields([value, task.context, task.metadata], redact)
    stored = _after_hook(pictures.put_back(value, by_mark), redact(task.text), context, metadata, task.terms)
    user = redact(hide_user(task.user, redact))
    return replace(stored.copy_attribution(task), user=user, stored_user_key=task.user_key)


def redacted_fields(value: Any, redact: Redactor) -> Any:
    """For JSON whose names and numbers a user wrote."""
    return redact(with_fields_hidden(value, redact))


def stored_task(journal: Journal, episode: str, *, with_pictures: bool = True) -> Task | None:
    """As redaction left it, or None once it is forgotten. A picture that is left out has its mark in its place."""
    entries: list[ObservationEntry | CaseEntry | TaskEntry]
    entries = journal.episode(episode, ObservationEntry, CaseEntry, TaskEntry)
    text = next((entry.opening_task for entry in entries if not isinstance(entry, TaskEntry)), None)
    if text is None:
        return None
    whole = next((entry for entry in entries if isinstance(entry, TaskEntry)), None)
    if whole is None:
        return Task.known_by(text)
    terms = None if whole.parameters is None else Terms(whole.parameters)
    task = _after_hook(whole.value, text, whole.context, whole.metadata, terms)
    task = replace(task, user=resolve_user(whole.user, whole.metadata))
    if not with_pictures or isinstance(task.value, str):
        return task
    by_mark = {entry.mark: entry.url for entry in journal.episode(episode, PictureEntry) if entry.mark and entry.url}
    return replace(task, value=pictures.put_back(task.value, by_mark))


def _after_hook(value: Any, text: str, context: Any, metadata: Any, terms: Terms | None) -> Task:
    """A hook may have changed even a conversation's roles, and then only its text is left."""
    is_garbled = isinstance(value, list) and not chat.looks_like_messages(value)
    if is_garbled:
        return Task(marks.unmarked(text), text, context, metadata)
    return Task(value, text, context, metadata, terms=terms)


def with_fields_hidden(value: Any, redact: Redactor) -> Any:
    """Ready for the `Redactor`, which alone would miss a number, a field's name, or what only that name gives away."""
    if redact.hook is None or chat.looks_like_messages(value):
        return value
    match value:
        case dict():
            return dict(_hidden_field(name, part, redact) for name, part in value.items())
        case list():
            return [with_fields_hidden(part, redact) for part in value]
        case int() | float() if redact(str(value)) != str(value):
            return str(value)
    return value


def hide_user(user: str | None, redact: Redactor) -> str | None:
    """Prepare a user id for the `Redactor`. A hook may recognize it only by its field's name, as in `user_id: 7`."""
    if user is None or redact.hook is None:
        return user
    hidden_ids = (_hidden_field(name, user, redact)[1] for name in USER_FIELD_NAMES)
    return next((hidden_id for hidden_id in hidden_ids if hidden_id != user), user)


def _hidden_field(name: str, value: Any, redact: Redactor) -> tuple[str, Any]:
    """The hook reads it as the model does, such as `password: hunter2`."""
    hidden_line = redact(f"{name}: {as_text(value)}")
    if hidden_line == f"{name}: {redact(as_text(value))}":
        return name, with_fields_hidden(value, redact)
    hidden_name = redact(name)
    return hidden_name, hidden_line.removeprefix(f"{hidden_name}: ")
