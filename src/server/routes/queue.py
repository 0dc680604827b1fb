"""For people: what to look at next, what they decide, and undoing that."""

from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import BaseModel, Field

from safla.server.access import router_for
from safla.server.served import Server
from safla.server.shapes import AgentBody, Name, Page, Paging, Share, WhoseQuery, page_of
from safla.service import queue
from safla.service.queue_items import NotGiven, QueueItem, Ruling

router = router_for("review")


class QueueQuery(Paging):
    # Each page draws all the items before it again.
    cursor: str = Field(default="0", pattern="^[0-9]{1,3}$", description="The `next` of the page before.")
    limit: int = Field(default=20, ge=1, le=200)
    kind: Literal["action", "duel", "feedback", "lesson", "label"] | None = None
    reviewer: Name | None = Field(default=None, description="The items are kept for this name for ten minutes.")
    skip: list[Name] = Field(default=[], description="The ids of items to pass over.")


class QueuePage(Page[QueueItem]):
    waiting: dict[str, int] = Field(description="How many wait of each kind. Labels never run out.")


class Decision(AgentBody):
    approve: bool | None = None
    expected: Any = Field(default=None, description="Your own right answer.")
    best: int | None = Field(default=None, ge=0, le=1, description="For a duel: the better option, or null for a tie.")
    unsure: bool = False
    share: Share = None


class Resolution(BaseModel):
    resolved: bool = Field(description="False if the item had already left the queue.")
    shared: bool = Field(default=False, description="Any user's request may use the feedback that it recorded.")
    notice: str | None = Field(default=None, description="Set when no later request can use that feedback.")


class Reopening(BaseModel):
    reopened: bool = Field(description="False if there was no decision to take back.")


@router.get("/v1/queue")
def list_queue(query: Annotated[QueueQuery, Query()], server: Server) -> QueuePage:
    """What a person should look at next, the most useful first."""
    agent = server.agent(query.agent)
    items = queue.items(
        agent, query.end, kind=query.kind, scope=query.scope, reviewer=query.reviewer, without=frozenset(query.skip)
    )
    # To look one item ahead would keep that item from other reviewers. So a full page may be the last.
    following = str(query.end) if len(items) == query.end < 1000 else None
    return QueuePage(data=page_of(items, query).data, next=following, waiting=queue.waiting(agent, query.scope))


@router.post("/v1/queue/{id}")
def resolve(id: Name, decision: Decision, server: Server) -> Resolution:
    """Decide on an item. The first decision stands, so this is safe to send again."""
    agent = server.agent(decision.agent)
    best = decision.best if "best" in decision.model_fields_set else NotGiven.NOT_GIVEN
    ruling = Ruling.from_arguments(decision.approve, decision.expected, best, decision.unsure, decision.share)
    resolved = queue.resolve(agent, id, ruling, scope=decision.scope, wait=False)
    server.wake_learner(agent)
    if resolved is None:
        return Resolution(resolved=False)
    return Resolution(resolved=True, shared=resolved.shared, notice=resolved.notice)


@router.delete("/v1/queue/{id}")
def reopen(id: Name, whose: WhoseQuery, server: Server) -> Reopening:
    """Take back the decision on a label, a duel or held feedback, so that the item returns."""
    return Reopening(reopened=queue.reopen(server.agent(whose.agent), id, scope=whose.scope))
