"""What a person does to lessons: add them, set their status, and go back to an earlier version of the policy."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from safla.errors import InputError, NotFound
from safla.learning import lessons
from safla.learning.answers import key
from safla.learning.labels import read_schema_labels
from safla.learning.lessons import Status
from safla.projections.lessonbook import Lessonbook
from safla.projections.view import View
from safla.records.evidence import EvidenceEntry
from safla.records.lessons import TAUGHT
from safla.records.words import NO_SCOPE
from safla.runtime import adoption, duelling, sharing, verdicts
from safla.runtime.context import Context
from safla.service.lesson_files import GivenLesson
from safla.service.lesson_views import Lesson, describe


def add(context: Context, given: list[GivenLesson], reason: str, *, margin: float = 0) -> list[Lesson]:
    """A lesson that the agent has already only gets the new status."""
    return record(context, [(lesson, prepared(context, lesson)) for lesson in given], reason, margin=margin)


def record(
    context: Context, given: list[tuple[GivenLesson, verdicts.NewLesson]], reason: str, *, margin: float = 0
) -> list[Lesson]:
    """`add`, for lessons that are `prepared` already."""
    added = []
    with context.writing() as now:
        for requested, new in given:
            known = with_text(now.policy.book, new.text) or verdicts.propose(context, new)
            becomes_taught = (reason == TAUGHT or requested.taught_elsewhere) and not known.taught
            if known.status != requested.status or known.revision == 0 or becomes_taught:
                _settle(
                    context,
                    known,
                    requested.status,
                    reason,
                    margin,
                    taught_elsewhere=requested.taught_elsewhere,
                    approves=requested.is_public,
                )
            elif requested.is_public and known.is_unapproved and known.status != "retired":
                verdicts.record_approval(context, known)
            if requested.measured:
                context.recorder.append(EvidenceEntry(measured=requested.measured, lesson=known.id))
            added.append(describe(known, context.scope))
        _warn_if_crowded(context, now)
    return added


def set_status(
    context: Context, lesson_id: str | int, status: Status, reason: str, *, from_review: bool = False
) -> Lesson:
    with context.writing() as now:
        lesson = find(context, now, lesson_id)
        if lesson.id not in now.policy.book.lessons:
            raise InputError(f"Lesson {lesson.id} is shared by every tenant, so it can be changed only with no scope.")
        if from_review:
            status = _get_approved_status(lesson)
        if lesson.meaning is None and status != "retired":
            raise InputError(f"Lesson {lesson.id} quoted a forgotten case, and was erased.")
        if lesson.status != status:
            _settle(context, lesson, status, reason)
            _warn_if_crowded(context, now)
        elif lesson.is_unapproved and status != "retired":
            verdicts.record_approval(context, lesson)
        return describe(lesson, context.scope)


def _get_approved_status(lesson: lessons.Lesson) -> Status:
    """Approval activates a lesson that has passed. Any other starts or continues its trial."""
    if lesson.status == "review":
        return "trial" if lesson.reason == lessons.UNREAD else "active"
    if lesson.status == "retired" or not lesson.is_unapproved:
        raise InputError(f"Lesson {lesson.id} is {lesson.status}, and not waiting for review.")
    return lesson.status


def roll_back(context: Context, version: int) -> dict[str, list[Lesson]]:
    with context.writing() as now:
        before = now.branch.policy_version
        _roll_back_lessons(context, version)
        for part in adoption.PARTS:
            later = [entry for entry in now.branch.versions.history if entry.part == part and entry.version > version]
            # These hold for every tenant, so one tenant's rollback undoes only what was done for that tenant.
            if later and (not context.scope or all(entry.scope == context.scope for entry in later)):
                adoption.adopt(context, part, later[0].before, f"rolled back to version {version}")
        return difference(now, before, None)


def roll_back_with_shared(context: Context, version: int) -> None:
    """For an evaluation's own branch. On any other, a tenant must leave the shared lessons alone."""
    roll_back(context, version)
    if sharing.takes_shared_lessons(context):
        _roll_back_lessons(context.at({"scope": NO_SCOPE}), version)


def _roll_back_lessons(context: Context, version: int) -> None:
    with context.writing() as now:
        wanted = _accepted_in(now, version)
        for lesson in now.policy.book.lessons.values():
            if lesson.accepted != (lesson.id in wanted) and lesson.meaning is not None:
                verdicts.settle(context, lesson, wanted.get(lesson.id, "retired"), f"rolled back to version {version}")


def difference(now: View, old: int, new: int | None) -> dict[str, list[Lesson]]:
    before = _accepted_in(now, old)
    after = _accepted_in(now, now.branch.policy_version if new is None else new)
    known = now.policy.book.lessons
    return {
        "added": [describe(known[lesson_id], now.scope) for lesson_id in after if lesson_id not in before],
        "removed": [describe(known[lesson_id], now.scope) for lesson_id in before if lesson_id not in after],
    }


def find(context: Context, now: View, lesson_id: str | int) -> lessons.Lesson:
    """One of the scope's own, or one that is shared with it, by `L3`, `l3` or `3`."""
    shared = {lesson.id: lesson for lesson in sharing.shared_lessons(context, now)}
    lesson = (shared | now.policy.book.lessons).get("L" + str(lesson_id).upper().removeprefix("L"))
    if lesson is None:
        raise NotFound(f"There is no lesson {lesson_id!r} in this agent and scope. `safla lessons` lists them.")
    return lesson


def _settle(
    context: Context,
    lesson: lessons.Lesson,
    status: Status,
    reason: str,
    margin: float = 0,
    *,
    taught_elsewhere: bool = False,
    approves: bool = True,
) -> None:
    replayable = duelling.are_possible(context)
    verdicts.settle(
        context,
        lesson,
        status,
        reason,
        replayable=replayable,
        by_person=approves,
        margin=margin,
        taught_elsewhere=taught_elsewhere,
    )


def _check(lesson: GivenLesson, max_tokens: int) -> None:
    if not isinstance(lesson.text, str) or not lesson.text.strip():
        raise InputError("A lesson needs some text.")
    if lessons.tokens(lesson.text) > max_tokens:
        raise InputError(f"A lesson is longer than learning.lesson_tokens = {max_tokens}. Shorten it, or raise that.")


def prepared(context: Context, lesson: GivenLesson) -> verdicts.NewLesson:
    """Checked, redacted and embedded, which needs no lock."""
    _check(lesson, context.settings.learning.lesson_tokens)
    text, *only_like = context.journal.redact([lesson.text.strip(), *lesson.only_like])
    meaning, *tasks = context.models.embed.many([text, *only_like])
    radius = lesson.radius if tasks else None
    new = verdicts.NewLesson(text, meaning, verdicts.anchor_of(tasks, meaning), radius, only_like=only_like)
    if lesson.is_public:
        return new
    form = context.form()
    answers_are_labels = form.choices or (form.schema and read_schema_labels(form.schema))
    return replace(new, source_kind="labels" if answers_are_labels else "private")


def describe_unapproved(context: Context, imported: Iterable[Lesson]) -> list[str]:
    """Return a note on the `imported` lessons that are not public, or no note if all are."""
    with context.reading() as now:
        live = (now.policy.book.lessons[lesson.id] for lesson in imported if lesson.status != "retired")
        lesson_ids = [lesson.id for lesson in live if not lesson.is_public]
    if not lesson_ids:
        return []
    return [
        f"Lessons that may hold end users' data, and so reach only replies that are labels: {', '.join(lesson_ids)}. "
        "Read each, and approve it with `safla lessons approve ID`."
    ]


def with_text(book: Lessonbook, text: str) -> lessons.Lesson | None:
    return next((lesson for lesson in book.lessons.values() if key(lesson.text) == key(text)), None)


def _warn_if_crowded(context: Context, now: View) -> None:
    """A lesson with no scope can crowd any tenant's prompt, so the fullest one counts."""
    reaches_tenants = context.scope == NO_SCOPE and context.opened.setup.shares_lessons
    scopes = dict.fromkeys([context.scope, *(now.branch.lesson_scopes.values() if reaches_tenants else ())])
    used_by_scope = {scope: _pinned_tokens(context.at({"scope": scope}), replace(now, scope=scope)) for scope in scopes}
    fullest, used = max(used_by_scope.items(), key=lambda item: item[1])
    limit = context.settings.learning.lesson_tokens
    if used > limit:
        where = "" if fullest == context.scope else f" in the scope {fullest!r}"
        message = "Pinned lessons take %d tokens%s, and learning.lesson_tokens is %d: a prompt gets only the closest."
        logging.getLogger("safla").warning(message, used, where, limit)


def _pinned_tokens(context: Context, now: View) -> int:
    """Of the lessons that go into every prompt."""
    live = [*sharing.shared_lessons(context, now), *now.policy.book.live.values()]
    return sum(lesson.tokens for lesson in live if lesson.status == "pinned" and lesson.radius is None)


def _accepted_in(now: View, version: int) -> dict[str, Status]:
    """The accepted lessons of a version, each with the status that it last held while accepted."""
    latest = now.branch.policy_version
    if not 0 <= version <= latest:
        raise InputError(f"There is no policy version {version}; they run from 0 to {latest}.")
    book = now.policy.book
    accepted: dict[str, Status] = {}
    for verdict in book.history:
        if (verdict.version or 0) > version:
            break
        if verdict.change == "added":
            accepted[verdict.lesson] = book.lessons[verdict.lesson].held_as
        else:
            accepted.pop(verdict.lesson, None)
    return accepted
