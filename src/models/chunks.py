"""Reading LiteLLM's stream of chunks into the response that it would have given without streaming."""

import socket
from contextlib import closing, suppress
from functools import partial
from typing import Any

from litellm.types.utils import Choices, Message, ModelResponse, Usage

from safla.models.protocol import Listener


class NotAStream(Exception):
    """The server took no notice of the request to stream."""


def read_stream(stream: Any, listener: Listener) -> ModelResponse:
    http = _http_response(stream)
    texts: list[str] = []
    refusals = _gathered_refusals(stream)
    calls: dict[int, dict[str, Any]] = {}
    last_chunk = None
    with closing(stream), listener.aborting_with(partial(_hang_up, http)):
        if http is not None and http.headers.get("content-type", "").startswith("application/json"):
            raise NotAStream
        for last_chunk in stream:
            texts.append(_text_of(last_chunk))
            _add_calls(calls, last_chunk)
            listener.write(texts[-1])
    message = Message(content="".join(texts), tool_calls=list(calls.values()) or None)
    if any(refusals):
        message.provider_specific_fields = {"refusal": "".join(refusals)}
    choice = Choices(message=message)
    choice.finish_reason = stream.received_finish_reason or stream.intermittent_finish_reason or "length"
    choice.provider_specific_fields = _finish_fields(last_chunk, stream.chunks)
    return _with_usage(choice, stream.chunks, getattr(last_chunk, "usage", None))


def _http_response(stream: Any) -> Any:
    """Each family of LiteLLM's providers keeps it under another name, and some do not keep it."""
    kept = (getattr(stream.completion_stream, name, None) for name in ("response", "http_response", "_response"))
    return next((response for response in kept if hasattr(response, "extensions")), None)


def _gathered_refusals(stream: Any) -> list[str]:
    """It fills as the stream is read. LiteLLM drops a chunk that holds only a refusal, so we look before it does."""
    refusals: list[str] = []
    convert = stream.chunk_creator

    def look_and_convert(chunk: Any) -> Any:
        deltas = (getattr(choice, "delta", None) for choice in getattr(chunk, "choices", None) or ())
        refusals.extend(getattr(delta, "refusal", None) or "" for delta in deltas)
        return convert(chunk=chunk)

    stream.chunk_creator = look_and_convert
    return refusals


def _text_of(chunk: Any) -> str:
    return "".join(choice.delta.content or "" for choice in chunk.choices)


def _add_calls(calls: dict[int, dict[str, Any]], chunk: Any) -> None:
    """A tool call's first piece names it, and each piece has a part of its arguments."""
    for piece in (piece for choice in chunk.choices for piece in choice.delta.tool_calls or ()):
        function = {"name": "", "arguments": ""}
        own_fields = piece.model_dump(exclude_none=True, exclude={"index", "function"})
        call = calls.setdefault(piece.index, {"type": "function", **own_fields, "function": function})
        call["function"]["name"] = piece.function.name or call["function"]["name"]
        call["function"]["arguments"] += piece.function.arguments or ""


def _finish_fields(last_chunk: Any, chunks: list[Any]) -> dict[str, Any]:
    """They hold the provider's own finish reason, which LiteLLM often reports as "stop"."""
    choices = [choice for chunk in [*chunks, last_chunk] if chunk for choice in chunk.choices]
    fields = (getattr(choice, "provider_specific_fields", None) or {} for choice in choices)
    return next((found for found in fields if "native_finish_reason" in found), {})


def _with_usage(choice: Choices, chunks: list[Any], summed: Usage | None) -> ModelResponse:
    """LiteLLM's sum looks the same whether the server counted or not, and its own price looks like the server's."""
    reported = [chunk.usage for chunk in chunks if getattr(chunk, "usage", None)]
    if not reported:
        return ModelResponse(choices=[choice])
    usage = summed or reported[-1]
    charged = getattr(reported[-1], "cost", None)
    response = ModelResponse(choices=[choice], usage=usage.model_copy(update={"cost": charged}))
    response._hidden_params["response_cost"] = getattr(usage, "cost", None)
    return response


def _hang_up(http: Any) -> None:
    """Closing the response would not wake a thread that waits on its socket."""
    # Once it is closed, its connection may be serving another request.
    if http is None or http.is_closed:
        return
    with suppress(KeyError, AttributeError, OSError):
        http.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)
