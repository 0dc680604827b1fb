"""A span for each call to a model. It hears of them as LangChain's tracers do, so any text is redacted already."""

import json
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer

ROLES = {"human": "user", "ai": "assistant"}
PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "xai": "x_ai",
}
"""The conventions' names, where LiteLLM's differ."""


class ModelSpans(BaseCallbackHandler):
    def __init__(self, tracer: Tracer, *, with_text: bool) -> None:
        self._tracer = tracer
        self._with_text = with_text
        self._open: dict[UUID, Span] = {}

    @property
    def ignore_chain(self) -> bool:
        return True

    def on_chat_model_start(
        self,
        serialized: dict[str, Any],
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        metadata: dict[str, Any] | None = None,
        **_: Any,
    ) -> None:
        provider, _slash, model = serialized["name"].partition("/")
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model or provider,
            "safla.role": (metadata or {}).get("safla_role", ""),
        }
        if self._with_text:
            attributes["gen_ai.input.messages"] = json.dumps([_described(message) for message in messages[0]])
        self._open[run_id] = self._tracer.start_span(
            f"chat {model or provider}", kind=SpanKind.CLIENT, attributes=attributes
        )

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        span = self._open.pop(run_id)
        reply: Any = response.generations[0][0]
        usage = reply.message.usage_metadata
        finish_reason = reply.message.response_metadata["finish_reason"]
        span.set_attribute("gen_ai.usage.input_tokens", usage["input_tokens"])
        span.set_attribute("gen_ai.usage.output_tokens", usage["output_tokens"])
        span.set_attribute("gen_ai.response.finish_reasons", [finish_reason])
        if self._with_text:
            output = _described(reply.message) | {"finish_reason": finish_reason}
            span.set_attribute("gen_ai.output.messages", json.dumps([output]))
        span.end()

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        end_with_error(self._open.pop(run_id), error)


def end_with_error(span: Span, error: BaseException) -> None:
    """Its message is left out, since that may quote a task."""
    span.set_attribute("error.type", type(error).__name__)
    span.set_status(StatusCode.ERROR)
    span.end()


def _described(message: BaseMessage) -> dict[str, Any]:
    """Pictures are left out."""
    calls: Sequence[Any] = message.tool_calls if isinstance(message, AIMessage) else ()
    parts = [{"type": "text", "content": str(message.text)}] if message.text else []
    parts += [{"type": "tool_call", "name": call["name"], "arguments": call["args"]} for call in calls]
    return {"role": ROLES.get(message.type, message.type), "parts": parts}
