"""Writing lessons, and changes of their status, to the ledger. The loop and people both do it through here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from safla.learning.amendments import Amendment
from safla.learning.divergence import Vector, unit
from safla.learning.lessons import Lesson, SourceKind, Status
from safla.records.candidates import CandidateVerdictEntry
from safla.records.lessons import LessonEntry, VerdictEntry
from safla.runtime.context import Context


@dataclass(frozen=True)
class NewLesson:
    text: str
    meaning: Vector
    anchor: Vector
    radius: float | None
    """It goes only with tasks that are at least this similar to the anchor. None means every task."""
    sources: Sequence[str] | None = None
    about: Sequence[str] | None = None
    source_kind: SourceKind | None = None
    replayable: bool | None = None
    only_like: Sequence[str] = ()


def anchor_of(tasks: Sequence[Vector], meaning: Vector) -> Vector:
    """The centre of the tasks that a lesson is about. With none, its own meaning stands in."""
    return unit(np.mean(tasks, axis=0)) if tasks else meaning


def propose(context: Context, new: NewLesson) -> Lesson:
    """Record a lesson. It starts on trial."""
    with context.writing() as now:
        entry = LessonEntry(
            lesson=f"L{now.branch.lesson_count + 1}",
            basis=context.models.basis,
            radius=new.radius,
            sources=new.sources,
            about=new.about,
            source_kind=new.source_kind,
            replayable=new.replayable,
            text=new.text,
            only_like=new.only_like,
            vector=np.array([new.meaning, new.anchor]),
        )
        context.recorder.append(entry)
        return now.policy.book.lessons[entry.lesson]


def settle(
    context: Context,
    lesson: Lesson,
    status: Status,
    reason: str,
    *,
    replayable: bool = False,
    by_person: bool = False,
    margin: float = 0,
    taught_elsewhere: bool = False,
) -> None:
    """Give a lesson a status. If that adds it to the policy or takes it out, the policy gets a new version."""
    back_on_trial = status == "trial" and lesson.accepted and lesson.status != "provisional"
    in_policy = back_on_trial or status in ("active", "pinned", "provisional")
    with context.writing() as now:
        version = None
        change: Literal["added", "removed"] | None = None
        if in_policy != lesson.accepted:
            version = now.branch.policy_version + 1
            change = "added" if in_policy else "removed"
        entry = VerdictEntry(
            lesson=lesson.id,
            origin=lesson.origin,
            status=status,
            reason=reason,
            basis=context.models.basis,
            again=back_on_trial,
            replayable=replayable and not back_on_trial,
            version=version,
            change=change,
            by_person=by_person,
            margin=margin,
            taught_elsewhere=taught_elsewhere,
        )
        context.recorder.append(entry)


def record_approval(context: Context, lesson: Lesson) -> None:
    """Let `lesson` reach end users. A trial that is under way keeps its evidence."""
    entry = VerdictEntry(
        lesson=lesson.id,
        origin=lesson.origin,
        status=lesson.status,
        reason="approved for end users",
        basis=None,
        again=False,
        replayable=False,
        by_person=True,
        is_approval=True,
    )
    context.recorder.append(entry)


def settle_amendment(context: Context, amendment: Amendment, status: Status, reason: str) -> None:
    """Only a promotion changes the policy."""
    entry = CandidateVerdictEntry(candidate=amendment.id, status=status, reason=reason, basis=context.models.basis)
    context.recorder.before_claim().append(entry)
