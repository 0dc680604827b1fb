"""A completion in OpenAI's forms: whole, and as the chunks of a stream."""

import json
import time
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, Field

from safla.service.completions import Completion

DONE = "data: [DONE]\n\n"


class Message(BaseModel):
    role: Literal["assistant"] = "assistant"
    content: str | None
    refusal: str | None = None
    tool_calls: list[dict[str, Any]] | None = Field(default=None, exclude_if=lambda calls: calls is None)


class Choice(BaseModel):
    index: int = 0
    message: Message
    finish_reason: str
    logprobs: None = None


class Usage(BaseModel):
    """Of every model's reply that went into the answer. An answer from memory took none."""

    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class Provenance(BaseModel):
    source: str = Field(description="`memory`, or the name of the model that answered.")
    confidence: float | None
    needs_person: bool
    cost_usd: float | None


class ChatCompletion(BaseModel):
    id: str = Field(description="Give this to /v1/feedback.")
    object: Literal["chat.completion"] = "chat.completion"
    created: int
    model: str
    choices: list[Choice]
    usage: Usage
    safla: Provenance


def whole(completion: Completion, model: str) -> ChatCompletion:
    answer = completion.answer
    written = completion.output_tokens
    return ChatCompletion(
        id=answer.id,
        created=int(completion.created.timestamp()),
        model=model,
        choices=[Choice(message=Message(**completion.message), finish_reason=completion.finish_reason)],
        usage=Usage(prompt_tokens=answer.tokens - written, completion_tokens=written, total_tokens=answer.tokens),
        safla=Provenance(
            source=answer.source,
            confidence=answer.confidence,
            needs_person=answer.needs_person,
            cost_usd=answer.cost_usd,
        ),
    )


class Chunks:
    """The events of one stream."""

    def __init__(self, answer_id: str, model: str) -> None:
        self._model = model
        self._head = {"id": answer_id, "object": "chat.completion.chunk", "created": int(time.time()), "model": model}

    def opening(self, text: str) -> str:
        return self._with_delta({"role": "assistant", "content": text or None})

    def piece(self, text: str) -> str:
        return self._with_delta({"content": text})

    def closing(self, completion: Completion, *, with_usage: bool) -> Iterator[str]:
        """Tool calls come whole, since half of one is of no use."""
        finished = whole(completion, self._model)
        [choice] = finished.choices
        for index, call in enumerate(choice.message.tool_calls or ()):
            yield self._with_delta({"tool_calls": [{"index": index, **call}]})
        if choice.message.refusal:
            yield self._with_delta({"refusal": choice.message.refusal})
        last = {"index": 0, "delta": {}, "finish_reason": choice.finish_reason}
        yield event(self._head | {"choices": [last], "safla": finished.safla.model_dump()})
        if with_usage:
            yield event(self._head | {"choices": [], "usage": finished.usage.model_dump()})
        yield DONE

    def _with_delta(self, delta: dict[str, Any]) -> str:
        return event(self._head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})


def event(data: dict[str, Any]) -> str:
    return f"data: {json.dumps(data)}\n\n"
