"""For people: lessons, candidates and the policy's versions."""

from typing import Literal

from pydantic import BaseModel, Field

from safla.config import PYTHON
from safla.errors import InputError
from safla.server.access import router_for
from safla.server.served import Server
from safla.server.shapes import AgentBody, Name, Page, PagingQuery, Text, page_of
from safla.service import candidates, lessons
from safla.service.candidate_views import Candidate
from safla.service.lesson_views import Lesson

router = router_for("review")


class NewLesson(AgentBody):
    text: Text
    trial: bool = Field(default=False, description="Test it like any other lesson. Otherwise it is pinned.")


class Proposal(AgentBody):
    instructions: Text | None = None
    lesson: Text | None = None
    model: Name | None = None
    margin: float = Field(default=0, description="Pass it if it is no worse than this, on a scale of 0 to 1.")


class Version(BaseModel):
    version: int
    at: str
    change: str = Field(description="`added`, `removed`, `instructions` or `model`.")
    lesson: str | None
    text: str
    reason: str


class Rollback(AgentBody):
    version: int = Field(description="The one to go back to, or 0.")


class ChangedLessons(BaseModel):
    added: list[Lesson]
    removed: list[Lesson]


@router.get("/v1/lessons")
def list_lessons(paging: PagingQuery, server: Server) -> Page[Lesson]:
    """Every lesson with its status and its measured effect, oldest first."""
    return page_of(lessons.curator(server.agent(paging.agent), paging.scope).lessons(), paging)


@router.post("/v1/lessons")
def teach(lesson: NewLesson, server: Server) -> Lesson:
    """Add a lesson of your own."""
    return lessons.curator(server.agent(lesson.agent), lesson.scope).teach(lesson.text, trial=lesson.trial)


@router.post("/v1/lessons/{id}/{change}")
def change_lesson(
    id: Name, change: Literal["pin", "retire", "approve"], server: Server, whose: AgentBody | None = None
) -> Lesson:
    """Keep a lesson whatever the evidence, take it out, or let in one that waits for review."""
    whose = whose or AgentBody()
    curator = lessons.curator(server.agent(whose.agent), whose.scope)
    return {"pin": curator.pin, "retire": curator.retire, "approve": curator.approve}[change](id)


@router.get("/v1/candidates")
def list_candidates(paging: PagingQuery, server: Server) -> Page[Candidate]:
    """The changes that are or were on trial, each with its evidence, oldest first."""
    return page_of(candidates.candidates(server.agent(paging.agent), paging.scope), paging)


@router.post("/v1/candidates")
def propose(proposal: Proposal, server: Server) -> Candidate:
    """Put one change on trial. Its duels are answered in the background, and come to the queue."""
    if proposal.model and proposal.model.startswith(PYTHON):
        raise InputError("`model` must be a model's name, such as openai/gpt-6-luna.")
    agent = server.agent(proposal.agent)
    candidate = candidates.propose(agent, **proposal.model_dump(exclude={"agent"}))
    server.wake_learner(agent)
    return candidate


@router.post("/v1/candidates/{id}/{change}")
def settle_candidate(
    id: Name, change: Literal["promote", "discard"], server: Server, whose: AgentBody | None = None
) -> Candidate:
    """Put a candidate that has passed into the policy, or end a trial."""
    whose = whose or AgentBody()
    settle = candidates.promote if change == "promote" else candidates.discard
    return settle(server.agent(whose.agent), id, whose.scope)


@router.get("/v1/versions")
def list_versions(paging: PagingQuery, server: Server) -> Page[Version]:
    """Each version of the policy, oldest first."""
    rows = lessons.curator(server.agent(paging.agent), paging.scope).versions()
    return page_of([Version(**row) for row in rows], paging)


@router.post("/v1/rollback")
def roll_back(rollback: Rollback, server: Server) -> ChangedLessons:
    """Go back to the lessons, instructions and model of an earlier version."""
    return ChangedLessons(**lessons.curator(server.agent(rollback.agent), rollback.scope).rollback(rollback.version))
