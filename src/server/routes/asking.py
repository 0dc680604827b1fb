"""For programs: ask, advise and feedback."""

from typing import Annotated, Any

from fastapi import Header, Request
from pydantic import Field

from safla.awaiting import in_own_thread
from safla.errors import InputError
from safla.records.tasks import Task
from safla.server.access import router_for
from safla.server.end_user import UserHeader, select_user
from safla.server.observing import ObservedAnswer
from safla.server.served import Server
from safla.server.shapes import AgentBody, Name, Share, Text
from safla.service import answering, feedback
from safla.service.answering import Answer, Manner
from safla.service.feedback import Feedback
from safla.service.remarks import Remark

router = router_for("serve")

REVIEWERS_KEYS = "queue/"
"""How the keys of reviewers' feedback begin. Feedback under one of them would replace what a reviewer said."""

RequestKey = Annotated[
    str | None,
    Header(alias="Idempotency-Key", max_length=255, description="A request that repeats it gets the first answer."),
]


class Question(AgentBody):
    task: str | dict[str, Any] | list[Any] = Field(
        description="Text, named fields, or a list of chat messages.", examples=["My card has not arrived"]
    )
    context: Any = Field(default=None, description="Shown to the model, and never learned from.")
    metadata: dict[str, Any] | None = Field(default=None, description="Your own facts. No model sees them.")
    user: Name | int | None = Field(default=None, description="The end user who asks.")
    strategy: Name | None = None

    def build_task(self, header_user: str | None) -> Task:
        user = select_user(header_user, self.user)
        return Task.of(self.task, self.context, self.metadata, user, from_end_user=True)


class NewFeedback(AgentBody):
    id: Name = Field(description="That of the answer or the chat completion.")
    score: float | None = None
    expected: Any = Field(default=None, description="The right answer.")
    note: Text | None = None
    signal: Name | None = None
    implicit: Name | None = None
    better_than: Name | None = None
    answer: Any = Field(default=None, description="After advice: what your own agent said.")
    type: Name | None = None
    metadata: dict[str, Any] | None = None
    key: Any = Field(default=None, description="It replaces earlier feedback on this answer with the same key.")
    trusted: bool = Field(default=True, description="With false, it waits in the queue for a person.")
    share: Share = None


@router.post("/v1/ask")
async def ask(
    question: Question, request: Request, server: Server, header_user: UserHeader, request_key: RequestKey = None
) -> Answer:
    """Answer one task, with a model or from memory."""
    manner = Manner(question.scope, question.strategy, watch_only=server.options.watch_only, request_key=request_key)
    return await _answer(question, header_user, request, server, manner)


@router.post("/v1/advise")
async def advise(
    question: Question, request: Request, server: Server, header_user: UserHeader, request_key: RequestKey = None
) -> Answer:
    """Give the lessons and cases for a task as text, for your own prompt. It calls no chat model."""
    manner = Manner(question.scope, question.strategy, advises=True, request_key=request_key)
    return await _answer(question, header_user, request, server, manner)


@router.post("/v1/feedback")
async def give_feedback(given: NewFeedback, server: Server) -> Feedback:
    """Say how an answer went. It is stored before the reply, and reflected on in the background."""
    if str(given.key).startswith(REVIEWERS_KEYS):
        raise InputError(f"A `key` that begins with {REVIEWERS_KEYS} is a reviewer's. Choose another.")
    is_trusted = given.trusted and not server.options.untrusted_feedback
    arguments = {name: value for name, value in given if name not in ("agent", "scope", "trusted")}
    remark = Remark(**arguments, trusted=is_trusted)

    def record() -> Feedback:
        agent = server.author_of(given.id, given.agent)
        receipt = feedback.give(agent, remark, scope=given.scope, wait=False)
        server.metrics.count_feedback(agent, receipt, is_trusted=is_trusted)
        return receipt

    return await in_own_thread(record)


async def _answer(
    question: Question, header_user: str | None, request: Request, server: Server, manner: Manner
) -> Answer:
    agent = server.agent(question.agent)
    observed = ObservedAnswer(server, agent, request)
    with observed.under_way():
        task = await in_own_thread(question.build_task, header_user)
        response = await in_own_thread(answering.respond, agent, task, manner)
    observed.given(response.answer, is_repeat=response.is_repeat)
    return response.answer
