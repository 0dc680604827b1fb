"""Putting an exported policy in force. What this database has decided for itself stands."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from safla.learning.lessons import Lesson as KnownLesson
from safla.learning.measured import Measured
from safla.records.evidence import EvidenceEntry
from safla.runtime import adoption
from safla.runtime.context import Context
from safla.runtime.verdicts import NewLesson
from safla.service import lesson_changes, lesson_reach, policy_files
from safla.service.agents import OpenAgent, PathLike
from safla.service.imported_cases import CaseImport
from safla.service.lesson_files import GivenLesson, is_public_in_file
from safla.service.lesson_views import Lesson
from safla.service.policy_export import model_of
from safla.service.policy_files import Instructions, PolicyFile, PolicyLesson
from safla.service.prompt_export import is_proven

IMPORTED = "imported from"
_REASONS_THAT_JUDGE_NOTHING = (IMPORTED, "rolled back")


@dataclass(frozen=True)
class ImportedPolicy:
    """What `Agent.import_policy` changed."""

    instructions: bool
    """Other instructions took force."""
    choices: list[str]
    lessons: list[Lesson]
    corrections: int
    previous_version: int
    """A rollback to it undoes the instructions and the lessons."""
    notes: list[str]
    """Where this agent still differs from the one that was exported. They are logged as warnings too."""


def import_policy(agent: OpenAgent, path: PathLike, *, scope: str | None = None, share: bool = False) -> ImportedPolicy:
    policy = policy_files.read(Path(path))
    if share:
        policy = _mark_all_shared(policy)
    reason = f"{IMPORTED} {Path(path).name}"
    context = agent.context(scope)
    # Embedding is slow and can fail, so it comes before the transaction.
    lessons = [_prepared(context, lesson) for lesson in policy.lessons if _concerns_us(context, lesson)]
    cases = CaseImport(context, policy)
    if cases.adds_choices:
        # The answers become labels with this import.
        lessons = [(given, new if given.is_public else replace(new, source_kind="labels")) for given, new in lessons]
    with context.writing() as now:
        previous_version = now.branch.policy_version
        has_new_instructions = _adopt(agent.context(scope), policy.instructions, reason)
        # The lessons' verdicts must rest on the new instructions, or they would go straight back on trial.
        context = agent.context(scope)
        wanted = [(given, new) for given, new in lessons if _changes(given, _known(context, new.text))]
        imported = ImportedPolicy(
            instructions=has_new_instructions,
            choices=cases.record_choices(),
            lessons=lesson_changes.record(context, wanted, reason),
            corrections=cases.record_corrections(),
            previous_version=previous_version,
            notes=[*_notes_on_settings(context, policy), *_notes_on_lessons(context, lessons), *cases.notes()],
        )
        imported.notes.extend(lesson_changes.describe_unapproved(context, imported.lessons))
    for note in imported.notes:
        logging.getLogger("safla").warning(note)
    return imported


def _mark_all_shared(policy: PolicyFile) -> PolicyFile:
    lessons = [lesson.model_copy(update={"shared": True}) for lesson in policy.lessons]
    corrections = [correction.model_copy(update={"shared": True}) for correction in policy.corrections]
    return policy.model_copy(update={"lessons": lessons, "corrections": corrections})


def _adopt(context: Context, instructions: Instructions | None, reason: str) -> bool:
    if instructions is None:
        return False
    measured = instructions.measured
    if measured:
        reason += f"; measured elsewhere: {_in_words(measured)}"
    version = adoption.adopt(context, "instructions", instructions.text.strip(), reason)
    if version is not None and measured:
        context.recorder.append(EvidenceEntry(measured=measured, version=version))
    return version is not None


def _in_words(measured: Measured) -> str:
    effect = "no effect" if measured.effect is None else f"{measured.effect:+.3f}"
    if measured.interval:
        effect += " ({:+.3f} to {:+.3f})".format(*measured.interval)
    return f"{effect} on {measured.pairs} duels and {measured.labels} labels"


def _concerns_us(context: Context, lesson: PolicyLesson) -> bool:
    """A retired lesson matters only where the agent has it."""
    return lesson.status != "retired" or _known(context, context.journal.redact(lesson.text)) is not None


def _prepared(context: Context, lesson: PolicyLesson) -> tuple[GivenLesson, NewLesson]:
    given = GivenLesson(lesson.text, lesson.status, lesson.only_like, lesson.radius, lesson.measured, lesson.taught)
    given = replace(given, is_public=is_public_in_file(lesson.model_dump(exclude_unset=True)))
    new = lesson_changes.prepared(context, given)
    if new.radius is None or lesson.unrelated is None:
        return given, new
    here = lesson_reach.unrelated_similarity(context.models.embed, new.anchor)
    radius = lesson_reach.rescaled(new.radius, unrelated_there=lesson.unrelated, unrelated_here=here)
    return given, replace(new, radius=radius)


def _known(context: Context, text: str) -> KnownLesson | None:
    with context.reading() as now:
        return lesson_changes.with_text(now.policy.book, text)


def _changes(given: GivenLesson, known: KnownLesson | None) -> bool:
    """Whether the import has anything to say of the lesson. It does not overrule a person or a trial here."""
    if known is None:
        return True
    if not known.reason.startswith(_REASONS_THAT_JUDGE_NOTHING):
        return False
    if given.is_public and known.is_unapproved and given.status != "retired":
        return True
    return known.status != given.status or (given.measured is not None and given.measured != known.elsewhere)


def _notes_on_settings(context: Context, policy: PolicyFile) -> list[str]:
    notes = []
    if policy.agent and policy.agent != context.settings.name:
        notes.append(f"The policy of the agent {policy.agent!r} went to the agent {context.settings.name!r}.")
    model = model_of(context)
    if policy.model and policy.model != model:
        notes.append(f"Its evidence holds for {policy.model}, and this agent uses {model or 'no model'}.")
    return notes


def _notes_on_lessons(context: Context, lessons: list[tuple[GivenLesson, NewLesson]]) -> list[str]:
    notes = []
    for given, new in lessons:
        known = _known(context, new.text)
        if known and is_proven(known) == (given.status == "retired"):
            notes.append(
                f"Lesson {known.id} is {given.status} in the file, and stays {known.status} here: "
                f"{known.reason or 'proposed'}."
            )
    return notes
