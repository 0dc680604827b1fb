"""For programs that were written for OpenAI's API."""

import logging
from collections.abc import AsyncIterator
from typing import Literal

from fastapi import Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from safla.awaiting import in_own_thread
from safla.errors import SaflaError
from safla.server import chat_replies
from safla.server.access import router_for
from safla.server.chat_replies import ChatCompletion, Chunks
from safla.server.chat_request import ChatRequest
from safla.server.end_user import UserHeader
from safla.server.errors import refusal_for
from safla.server.observing import ObservedAnswer
from safla.server.routes.asking import RequestKey
from safla.server.served import Server
from safla.service import completions
from safla.service.answering import Manner
from safla.service.completions import CompletionStream

router = router_for("serve")

EVENT_STREAM = "text/event-stream"
UNBUFFERED = {"X-Accel-Buffering": "no"}
"""nginx would otherwise hold the pieces back."""


class Model(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int = 0
    owned_by: str = "safla"


class Models(BaseModel):
    object: Literal["list"] = "list"
    data: list[Model]


@router.get("/v1/models")
async def list_models(server: Server) -> Models:
    """The agents, each of which a chat completion can name as its `model`."""
    return Models(data=[Model(id=name) for name in server.agents])


@router.get("/v1/models/{model:path}")
async def find_model(model: str, server: Server) -> Model:
    """The agent that a chat completion with this `model` would go to."""
    return Model(id=server.agent_for_model(model).settings.name)


@router.post("/v1/chat/completions", response_model=ChatCompletion, responses={200: {"content": {EVENT_STREAM: {}}}})
async def complete_chat(
    chat: ChatRequest, request: Request, server: Server, header_user: UserHeader, request_key: RequestKey = None
) -> ChatCompletion | StreamingResponse:
    """Answer a conversation as OpenAI's API would. The completion's `id` is the answer's."""
    agent = server.agent_for_model(chat.model)
    manner = Manner(chat.scope, watch_only=server.options.watch_only, request_key=request_key)
    observed = ObservedAnswer(server, agent, request)
    with observed.under_way():
        task = await in_own_thread(chat.build_task, header_user)
        if chat.stream:
            stream = CompletionStream(agent, task, manner)
            # Until the first piece, a failure can still get its own status.
            first_piece = await anext(stream, "")
            events = _events(stream, first_piece, chat, observed)
            return StreamingResponse(events, media_type=EVENT_STREAM, headers=UNBUFFERED)
        completion = await in_own_thread(completions.complete, agent, task, manner)
    observed.given(completion.answer, is_repeat=completion.is_repeat)
    return chat_replies.whole(completion, chat.model)


async def _events(
    stream: CompletionStream, first_piece: str, chat: ChatRequest, observed: ObservedAnswer
) -> AsyncIterator[str]:
    chunks = Chunks(stream.id or "", chat.model)
    try:
        async with stream:
            yield chunks.opening(first_piece)
            while piece := await anext(stream, ""):
                yield chunks.piece(piece)
    except Exception as error:
        observed.failed(error)
        if not isinstance(error, SaflaError):
            logging.getLogger("uvicorn.error").exception("A stream failed.")
        yield chat_replies.event(refusal_for(error).reply.model_dump())
        return
    except BaseException as error:
        # The caller has left.
        observed.failed(error)
        raise
    completion = stream.completion
    observed.given(completion.answer, is_repeat=completion.is_repeat)
    for event in chunks.closing(completion, with_usage=chat.wants_usage):
        yield event
