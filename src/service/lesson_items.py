"""The queue's items for lessons that wait for review."""

from collections.abc import Iterator
from typing import Any

from safla.errors import InputError
from safla.learning.lessons import Lesson
from safla.records.words import ERASED
from safla.runtime.context import Context
from safla.service import sheet_tasks
from safla.service.lesson_views import describe
from safla.service.lessons import Curator
from safla.service.queue_items import QueueItem, Resolved, Ruling, no_such_item

TAKES = ("approve",)
NEEDS_APPROVAL = "a model wrote it from end users' requests, so check it for their data before it reaches other users"


def items(context: Context) -> Iterator[QueueItem]:
    """The oldest first."""
    for lesson in _waiting(context):
        yield QueueItem(id=f"lesson-{lesson.id}", kind="lesson", task=lesson.text, reason=_evidence(context, lesson))


def count(context: Context) -> int:
    return len(_waiting(context))


def resolve(context: Context, item_id: str, ruling: Ruling, bound_scope: str | None) -> Resolved | None:
    scope, lesson = _find(context, item_id, bound_scope)
    if not _is_waiting(lesson):
        return None
    curator = Curator(lambda: context.at({"scope": scope}))
    if ruling.approve:
        curator.approve(lesson.id)
    else:
        curator.retire(lesson.id)
    return Resolved()


def reopen(context: Context, item_id: str, bound_scope: str | None) -> bool:
    _, lesson = _find(context, item_id, bound_scope)
    raise InputError(
        "A decision on a lesson cannot be taken back, but its status can be changed: "
        f"`safla lessons retire {lesson.id}` takes it out of use, and `safla lessons pin {lesson.id}` puts it in."
    )


def check_task(context: Context, item_id: str, cell: Any, bound_scope: str | None) -> None:
    """A copy of the database numbers its new lessons as this one does, so only their words tell them apart."""
    _, lesson = _find(context, item_id, bound_scope)
    if lesson.text != ERASED:
        sheet_tasks.check_text(cell, lesson.text)


def _is_waiting(lesson: Lesson) -> bool:
    return lesson.status == "review" or (lesson.needs_approval and lesson.meaning is not None)


def _waiting(context: Context) -> list[Lesson]:
    with context.reading() as now:
        return [lesson for lesson in now.policy.book.lessons.values() if _is_waiting(lesson)]


def _find(context: Context, item_id: str, bound_scope: str | None) -> tuple[str, Lesson]:
    """With its scope. Lessons are numbered across all scopes."""
    lesson_id = item_id.removeprefix("lesson-")
    with context.reading() as now:
        scope = now.branch.lesson_scopes.get(lesson_id)
        if scope is None or bound_scope not in (None, scope):
            raise no_such_item(context, item_id)
        return scope, now.branch.policies[scope].book.lessons[lesson_id]


def _evidence(context: Context, lesson: Lesson) -> str:
    described = describe(lesson, context.scope)
    reason = described.reason
    if lesson.needs_approval:
        reason = "; ".join(filter(None, [reason, NEEDS_APPROVAL]))
    if described.effect is None or described.interval is None:
        return reason
    low, high = described.interval
    return f"{reason}; its effect is {described.effect:+.2f} ({low:+.2f} to {high:+.2f})"
