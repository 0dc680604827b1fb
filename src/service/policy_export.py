"""Writing one scope's whole policy to a file, with its evidence."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from safla.learning.cases import Case
from safla.learning.lessons import Lesson
from safla.projections.view import View
from safla.records.evidence import EvidenceEntry
from safla.runtime.context import Context
from safla.service import candidate_views, lesson_reach, policy_files
from safla.service.agents import OpenAgent, PathLike
from safla.service.evidence import Evidence
from safla.service.export_privacy import is_case_private
from safla.service.lesson_views import describe
from safla.service.lessons import tasks_it_is_about
from safla.service.policy_files import Correction, Instructions, PolicyFile, PolicyLesson
from safla.service.prompt_export import check_target, is_proven
from safla.service.version_views import part_as_text


def export_policy(agent: OpenAgent, target: PathLike, *, corrections: bool, scope: str | None) -> PolicyFile:
    """Lessons and corrections are redacted again, since some may be older than the hook."""
    path = Path(target)
    check_target(agent, path, [".json"])
    policy_files.check_replaceable(path)
    context = agent.context(scope)
    with context.reading() as now:
        policy = PolicyFile(
            agent=context.settings.name,
            model=model_of(context),
            instructions=_instructions(context, now),
            choices=list(context.form().choices or ()),
            lessons=[_lesson(context, lesson) for lesson in _present_and_former_lessons(now)],
            corrections=_corrections(context, now) if corrections else [],
        )
    policy_files.write(path, policy)
    return policy


def model_of(context: Context) -> str:
    return part_as_text("model", context.opened.setup.part("model"))


def _instructions(context: Context, now: View) -> Instructions | None:
    text = context.opened.setup.part("instructions")
    return Instructions(text=text, **_evidence_for(text, context, now)) if text else None


def _evidence_for(instructions: str, context: Context, now: View) -> dict[str, Any]:
    """From the latest version that brought these instructions with any. A rollback to them brings none."""
    journal = context.journal
    imported = {entry.version: entry.measured for entry in journal.ledger.search(journal.line, EvidenceEntry)}
    for entry in reversed(now.branch.versions.history):
        if entry.part != "instructions" or entry.value != instructions:
            continue
        if entry.version in imported:
            return asdict(imported[entry.version])
        if entry.candidate:
            # It may have been tried in another scope.
            its_scope = replace(now, scope=entry.scope)
            amendment = its_scope.policy.candidates.amendments[entry.candidate]
            shown = candidate_views.describe(context.at({"scope": entry.scope}), its_scope, amendment)
            return {"effect": shown.effect, "interval": shown.interval, "pairs": shown.duels, "labels": shown.labels}
    return {}


def _present_and_former_lessons(now: View) -> list[Lesson]:
    """A lesson that has left the policy goes too, so that it leaves wherever an earlier export took it."""
    book = now.policy.book
    former = {verdict.lesson for verdict in book.history if book.lessons[verdict.lesson].status == "retired"}
    unerased = [lesson for lesson in book.lessons.values() if lesson.meaning is not None]
    return [lesson for lesson in unerased if is_proven(lesson) or lesson.id in former]


def _lesson(context: Context, lesson: Lesson) -> PolicyLesson:
    redact = context.journal.redact
    described = describe(lesson, context.scope).to_dict()
    values = {name: described[name] for name in Evidence.model_fields if name in described}
    values["text"] = redact(lesson.text)
    values["status"] = lesson.held_as if lesson.accepted else "retired"
    values["shared"] = lesson.is_public
    if lesson.taught:
        values["taught"] = True
    if lesson.accepted and lesson.radius is not None and lesson.anchor is not None:
        # Where all its tasks were forgotten, its own text keeps it from going with every task.
        values["only_like"] = redact(list(tasks_it_is_about(context.journal, lesson)) or [lesson.text])
        values["radius"] = lesson.radius
        values["unrelated"] = lesson_reach.unrelated_similarity(context.models.embed, lesson.anchor)
    return PolicyLesson(**values)


def _corrections(context: Context, now: View) -> list[Correction]:
    """The right answers that people or data files gave. One that is held back or redacted stays here."""
    redact = context.journal.redact
    given = [case for case in now.policy.memory.cases if case.verified and case.cohort and not case.label]
    return [
        Correction(
            task=redact(case.task),
            expected=_answer_of(case),
            shared=not is_case_private(case),
            user_key=None if case.user_key is None else f"{case.user_key:016x}",
        )
        for case in sorted(given, key=lambda case: case.serial)
        if redact(_answer_of(case)) == _answer_of(case)
    ]


def _answer_of(case: Case) -> Any:
    """In its own spelling, unless its whole class has moved to another answer."""
    return case.present_answer if case.moved else case.answer
