"""Who is evaluated: the agent as it serves, and the other version that `against` names."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from safla.config import loopfile
from safla.errors import InputError
from safla.runtime import adoption
from safla.runtime.context import Context
from safla.runtime.setup import Setup, value_of
from safla.service import lesson_changes
from safla.service.agents import AgentHolder, PathLike, held_by

OtherVersion = int | PathLike | AgentHolder
"""A policy version, a candidate's id, the path of a loop file, or another agent."""


@dataclass(frozen=True)
class Subject:
    setup: Setup
    change: Callable[[Context], object] | None = None
    """What is done to its lessons first, on the evaluation's branch alone."""


def as_it_serves(setup: Setup, scope: str | None) -> Setup:
    return adoption.in_force(setup if scope is None else setup.changed({"scope": scope}))


def other_version(setup: Setup, against: OtherVersion, scope: str | None) -> Subject:
    if isinstance(against, AgentHolder):
        return Subject(as_it_serves(held_by(against).setup, scope))
    if isinstance(against, int) and not isinstance(against, bool):
        earlier = adoption.at_version(_as_last_served(setup), against)
        return Subject(earlier, partial(lesson_changes.roll_back_with_shared, version=against))
    if isinstance(against, str | os.PathLike) and Path(against).is_file():
        return Subject(as_it_serves(_from_loop_file(setup, Path(against)), scope))
    if isinstance(against, str) and (candidate := _with_candidate(setup, against.upper())):
        return candidate
    raise InputError(
        f"There is nothing called {against!r} to compare with. Give a policy version, a candidate's id or a loop file."
    )


def _with_candidate(setup: Setup, candidate_id: str) -> Subject | None:
    """The agent as it would be with the candidate in its policy, whatever the trial says."""
    with setup.journal().reading() as branch:
        policy = branch.policies[setup.settings.scope]
        amendment = policy.candidates.amendments.get(candidate_id)
        lesson = policy.book.lessons.get(candidate_id)
    if amendment:
        return Subject(setup.with_part(amendment.part, amendment.value))
    if lesson is None or lesson.meaning is None:
        return None
    if lesson.accepted:
        return Subject(setup)
    return Subject(setup, partial(lesson_changes.set_status, lesson_id=lesson.id, status="active", reason="evaluated"))


def _as_last_served(setup: Setup) -> Setup:
    """An edit that has answered nothing yet is in no version, and must not pass for part of an earlier one."""
    registered = setup.ledger.agents().get(setup.settings.name, setup.stored)
    with setup.journal().reading() as branch:
        for part in adoption.PARTS:
            latest = branch.versions.latest(part)
            served = latest.value if latest else value_of(part, registered.loop)
            setup = setup.with_part(part, served or setup.part(part))
    return setup


def _from_loop_file(setup: Setup, path: Path) -> Setup:
    """In the same database. Under the same name, it has the same lessons and memory."""
    settings = loopfile.validate(loopfile.read(path), os.fspath(path))
    return Setup(settings, path.resolve().parent, setup.journals, setup.objects, setup.chains)
