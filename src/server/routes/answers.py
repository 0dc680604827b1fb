"""For people: finding an answer, why it was given, correcting it and forgetting it."""

from typing import Annotated, Any

from fastapi import Query
from pydantic import Field, Json

from safla.server.access import router_for
from safla.server.routes.asking import REVIEWERS_KEYS
from safla.server.served import Server
from safla.server.shapes import LONGEST_PAGE, AgentBody, Name, Page, Share, Text, Whose, WhoseQuery
from safla.service import erasure, explaining, feedback, past_answers, withdrawal
from safla.service.answer_filter import AnswerFilter
from safla.service.erasure import Forgotten
from safla.service.explaining import Explanation
from safla.service.feedback import Feedback
from safla.service.past_answers import GivenAnswer
from safla.service.periods import period_between
from safla.service.remarks import Remark
from safla.service.withdrawal import Withdrawn
from safla.signatures import checked_value

router = router_for("review")

CORRECTION_KEY = f"{REVIEWERS_KEYS}correction"


class Search(Whose):
    containing: Text | None = Field(default=None, description="In the task, the answer, its feedback or metadata.")
    user: Name | None = Field(default=None, description="The end user who asked.")
    metadata: Json[dict[str, Any]] | None = Field(default=None, description="A JSON object of the values to look for.")
    complaints: bool = Field(default=False, description="Only those scored low, or unscored with a correction or note.")
    since: Name | None = Field(default=None, description="A date, a time, or how long ago, such as 7d.")
    until: Name | None = None
    limit: int = Field(default=50, ge=1, le=LONGEST_PAGE)
    cursor: Name | None = Field(default=None, description="The `next` of the page before.")


class Correction(AgentBody):
    expected: Any = Field(default=None, description="The right answer.")
    score: float | None = None
    note: Text | None = None
    share: Share = None


class Withdrawal(Whose):
    key: Name | None = Field(default=None, description="Only the feedback that was given under it.")


class Forgetting(AgentBody):
    id: Name | None = Field(default=None, description="That of an answer. Its user's repeats are erased too.")
    containing: Text | None = None
    user: Name | int | None = None
    metadata: dict[str, Any] | None = None
    everything: bool = Field(default=False, description="All the texts of the tenant that `scope` names.")
    dry_run: bool = Field(default=False, description="Only say what would go.")


@router.get("/v1/answers")
def list_answers(search: Annotated[Search, Query()], server: Server) -> Page[GivenAnswer]:
    """Find answers that were given, the latest first."""
    answer_filter = AnswerFilter.from_arguments(search.containing, _checked(search.metadata), search.user)
    period = period_between(search.since, search.until)
    with server.agent(search.agent).apart() as agent:
        found = past_answers.find(
            agent,
            answer_filter,
            period,
            scope=search.scope,
            limit=search.limit + 1,
            before=search.cursor,
            only_complaints=search.complaints,
        )
    shown = found[: search.limit]
    return Page(data=shown, next=shown[-1].id if len(found) > search.limit else None)


@router.get("/v1/answers/{id}")
def explain(id: Name, whose: WhoseQuery, server: Server) -> Explanation:
    """Why an answer was given: its source, its cases and lessons, its prompt, and what was said of it."""
    with server.author_of(id, whose.agent).apart() as agent:
        return explaining.explain(agent, id, whose.scope)


@router.post("/v1/answers/{id}/feedback")
def correct(id: Name, correction: Correction, server: Server) -> Feedback:
    """Correct an answer. This replaces any earlier correction that was sent here."""
    agent = server.author_of(id, correction.agent)
    remark = Remark(
        id=id,
        expected=correction.expected,
        score=correction.score,
        note=correction.note,
        share=correction.share,
        key=CORRECTION_KEY,
    )
    return feedback.give(agent, remark, scope=correction.scope, wait=False)


@router.delete("/v1/answers/{id}/feedback")
def withdraw(id: Name, which: Annotated[Withdrawal, Query()], server: Server) -> Withdrawn:
    """Take back an answer's feedback, whoever gave it, with all that it taught."""
    return withdrawal.withdraw(server.author_of(id, which.agent), id, which.key, scope=which.scope)


@router.post("/v1/forget")
def forget(forgetting: Forgetting, server: Server) -> Forgotten:
    """Erase cases for good: by an answer's id, by text, user and metadata, or all of a tenant's."""
    agent = server.author_of(forgetting.id, forgetting.agent) if forgetting.id else server.agent(forgetting.agent)
    return erasure.forget(
        agent,
        forgetting.id,
        AnswerFilter.from_arguments(forgetting.containing, _checked(forgetting.metadata), forgetting.user),
        scope=forgetting.scope,
        everything=forgetting.everything,
        dry_run=forgetting.dry_run,
    )


def _checked(metadata: dict[str, Any] | None) -> dict[str, Any] | None:
    checked: dict[str, Any] | None = checked_value(metadata, dict[str, Any] | None, "metadata")
    return checked
