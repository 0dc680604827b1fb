"""The operations on one scope's lessons, which `Agent.policy` hands to the user."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from safla.files.writing import check_target
from safla.learning import lessons
from safla.learning.answers import key
from safla.policy import history
from safla.projections.journal import Journal
from safla.records.lessons import TAUGHT, LessonEntry, ReflectionEntry, VerdictEntry
from safla.records.words import NO_SCOPE
from safla.runtime import sharing
from safla.runtime.context import Context
from safla.service import lesson_changes, lesson_files
from safla.service.agents import OpenAgent
from safla.service.lesson_files import ExportedLesson, GivenLesson
from safla.service.lesson_views import Lesson, describe
from safla.service.version_views import version_rows
from safla.signatures import Text, checked_methods


@checked_methods
class Curator:
    """Reads and changes the lessons of one scope. Each change is an entry in the ledger, so none loses history.

    Get one from `Agent.policy`.

    Example:
        >>> policy = agent.policy()
        >>> policy.retire(policy.teach("Refunds go to billing.").id).status
        'retired'
    """

    def __init__(self, context: Callable[[], Context]) -> None:
        self._context = context

    @property
    def version(self) -> int:
        """The number of the policy's present version. It rises with each change of lessons, instructions or model."""
        with self._context().reading() as now:
            return max((row["version"] for row in version_rows(now)), default=0)

    def lessons(self) -> list[Lesson]:
        """Every lesson, oldest first, with the retired ones. One that is shared with a tenant has an empty `scope`.

        Example:
            >>> agent.policy().lessons()
            []
        """
        context = self._context()
        with context.reading() as now:
            shared = [describe(lesson, NO_SCOPE) for lesson in sharing.shared_lessons(context, now)]
            own = [describe(lesson, now.scope) for lesson in now.policy.book.lessons.values()]
            return sorted([*shared, *own], key=lambda lesson: now.lesson(lesson.id).origin)

    def teach(self, text: Text, *, trial: bool = False) -> Lesson:
        """Add a lesson of your own.

        Args:
            text: A sentence or two, as an order to the agent.
            trial: Test it like any other lesson. Otherwise it is pinned.

        Example:
            >>> agent.policy().teach("Refunds go to billing.").status
            'pinned'
        """
        given = GivenLesson(text, "trial" if trial else "pinned")
        return lesson_changes.add(self._context(), [given], TAUGHT)[0]

    def pin(self, lesson_id: str | int) -> Lesson:
        """Keep a lesson in the policy, whatever the evidence.

        Args:
            lesson_id: Such as "L3".

        Example:
            >>> agent.policy().pin(agent.teach("Refunds go to billing.", trial=True).id).status
            'pinned'
        """
        return lesson_changes.set_status(self._context(), lesson_id, "pinned", "pinned by a person")

    def retire(self, lesson_id: str | int) -> Lesson:
        """Take a lesson out of the policy. The reflector will not propose it again.

        Args:
            lesson_id: Such as "L3".

        Example:
            >>> agent.policy().retire(agent.teach("Refunds go to billing.").id).reason
            'retired by a person'
        """
        return lesson_changes.set_status(self._context(), lesson_id, "retired", "retired by a person")

    def approve(self, lesson_id: str | int) -> Lesson:
        """Let in a lesson that `learning.review` holds for a person. One that has had no trial yet goes on trial.

        Args:
            lesson_id: Such as "L3".

        Example:
            >>> for lesson in agent.lessons():
            ...     if lesson.status == "review":
            ...         agent.policy().approve(lesson.id)
        """
        return lesson_changes.set_status(self._context(), lesson_id, "active", "approved by a person", from_review=True)

    def origin(self, lesson_id: str | int) -> dict[str, Any]:
        """The lesson's fields, with its `sources`, the reflector's `critique`, and the `history` of its verdicts.

        Args:
            lesson_id: Such as "L3".

        Example:
            >>> agent.policy().origin(agent.teach("Refunds go to billing.").id)["history"][0]["reason"]
            'taught by a person'
        """
        context = self._context()
        journal = context.journal
        with context.reading() as now:
            lesson = lesson_changes.find(context, now, lesson_id)
            # A person can teach the very words that were learned, and a tenant must not see from what.
            is_own = lesson.id in now.policy.book.lessons
            described = describe(lesson, now.scope if is_own else NO_SCOPE)
            sources = [_source(journal, episode) for episode in lesson.sources] if is_own else []
        proposal = journal.entry(lesson.origin, LessonEntry)
        reflections = [
            entry for entry in journal.ledger.search(journal.line, ReflectionEntry) if entry.lesson == lesson.id
        ]
        verdicts = [entry for entry in journal.ledger.search(journal.line, VerdictEntry) if entry.lesson == lesson.id]
        return described.to_dict() | {
            "run_id": proposal.run_id,
            "iteration": proposal.iteration,
            "at": proposal.at,
            "critique": reflections[-1].critique if reflections and is_own else None,
            "sources": sources,
            "history": [
                {"at": verdict.at, "status": verdict.status, "reason": verdict.reason, "version": verdict.version}
                for verdict in verdicts
            ],
        }

    def versions(self) -> list[dict[str, Any]]:
        """Each version of the policy, oldest first, with its `change`: added, removed, instructions or model.

        Example:
            >>> lesson = agent.teach("Refunds go to billing.")
            >>> [(row["version"], row["change"], row["lesson"]) for row in agent.policy().versions()]
            [(1, 'added', 'L1')]
        """
        with self._context().reading() as now:
            return version_rows(now)

    def diff(self, old: int, new: int | None = None) -> dict[str, list[Lesson]]:
        """The lessons that were `added` and `removed` between two versions.

        Args:
            old: A version. 0 is the policy with no lessons.
            new: By default the present one.

        Example:
            >>> lesson = agent.teach("Refunds go to billing.")
            >>> [lesson.text for lesson in agent.policy().diff(0)["added"]]
            ['Refunds go to billing.']
        """
        with self._context().reading() as now:
            return lesson_changes.difference(now, old, new)

    def rollback(self, version: int) -> dict[str, list[Lesson]]:
        """Go back to the lessons, instructions and model of an earlier version. Returns the lessons, as `diff` does.

        Args:
            version: One that `versions` lists, or 0. A rollback makes new versions, so it can be rolled back too.

        Example:
            >>> lesson = agent.teach("Refunds go to billing.")
            >>> [lesson.id for lesson in agent.policy().rollback(0)["removed"]]
            ['L1']
        """
        return lesson_changes.roll_back(self._context(), version)

    def export(self, path: str | os.PathLike[str]) -> int:
        """Write the lessons as JSON that a person can read and edit. Returns how many.

        Args:
            path: A `.json` file. One that exists is replaced.

        Example:
            >>> lesson = agent.teach("Refunds go to billing.")
            >>> agent.policy().export("lessons.json")
            1
        """
        context = self._context()
        with context.reading() as now:
            unerased = [lesson for lesson in now.policy.book.lessons.values() if lesson.meaning is not None]
            exported = [_as_exported(context, lesson) for lesson in unerased]
        check_target(Path(path), [".json"], keep=[context.journal.ledger.database.name])
        lesson_files.write(Path(path), exported)
        return len(exported)

    def load(self, path: str | os.PathLike[str], *, trial: bool = False, share: bool = False) -> list[Lesson]:
        """Add the lessons of an export that the agent lacks, and return them.

        Args:
            path: A file that `export` wrote, or a JSON list of texts.
            trial: Make the accepted ones prove themselves again here.
            share: Approve for end users those that the file does not mark as `shared`.

        Example:
            >>> lesson = agent.teach("Refunds go to billing.")
            >>> count = agent.policy().export("lessons.json")
            >>> [lesson.status for lesson in agent.policy("another tenant").load("lessons.json", trial=True)]
            ['trial']
        """
        given = [replace(lesson, is_public=lesson.is_public or share) for lesson in lesson_files.read(Path(path))]
        with self._context().reading() as now:
            known = {key(lesson.text) for lesson in now.policy.book.lessons.values()}
        new = {key(lesson.text): _as_imported(lesson, trial=trial) for lesson in given if key(lesson.text) not in known}
        added = lesson_changes.add(self._context(), list(new.values()), f"imported from {Path(path).name}")
        for note in lesson_changes.describe_unapproved(self._context(), added):
            logging.getLogger("safla").warning(note)
        return added


def curator(agent: OpenAgent, scope: str | None = None) -> Curator:
    return Curator(lambda: agent.context(scope))


def _source(journal: Journal, episode: str) -> dict[str, Any]:
    mistake = history.mistake(journal, episode)
    if mistake is None:
        return {"id": episode, "forgotten": True}
    return {"id": episode, **{name: value for name, value in asdict(mistake).items() if name != "system_prompt"}}


def tasks_it_is_about(journal: Journal, lesson: lessons.Lesson) -> Sequence[str]:
    if lesson.radius is None:
        return []
    proposal = journal.entry(lesson.origin, LessonEntry)
    mistakes = history.mistakes(journal, proposal.about or lesson.sources)
    return [mistake.task for mistake in mistakes] or list(proposal.only_like)


def _as_exported(context: Context, lesson: lessons.Lesson) -> ExportedLesson:
    only_like = tasks_it_is_about(context.journal, lesson)
    return ExportedLesson(describe(lesson, context.scope), only_like, lesson.radius, lesson.taught, lesson.is_public)


def _as_imported(lesson: GivenLesson, *, trial: bool) -> GivenLesson:
    """A provisional lesson owes its place to a drift alarm that does not hold here."""
    if lesson.status in ("provisional", "trial") or (trial and lesson.status != "retired"):
        return replace(lesson, status="trial", measured=None)
    return lesson
