"""A model's thinking beside its tool calls, which its provider wants back at the later steps of the task."""

from collections.abc import Mapping
from typing import Any

from safla.records.calls import Thinking
from safla.records.chat import Message


def thinking_in(fields: Mapping[str, Any], model: str) -> Thinking | None:
    """From the further fields of a reply's message."""
    if blocks := fields.get("thinking_blocks"):
        return {"model": model, "blocks": blocks}
    if text := fields.get("reasoning_content"):
        return {"model": model, "text": text}
    return None


def with_thinking(message: Message, by_call: Mapping[str, Thinking], model: str) -> Message:
    """A model gets only its own. LangChain then leaves out each block whose signature the provider would refuse."""
    calls = message.get("tool_calls")
    thinking = by_call.get(str(calls[0].get("id"))) if calls else None
    if thinking is None or thinking["model"] != model:
        return message
    if "blocks" in thinking:
        # Beside a text, LangChain would leave out a turn's blocks if it has several.
        return message | {"content": "", "thinking_blocks": thinking["blocks"]}
    return message | {"reasoning_content": thinking["text"]}


def with_blank_thinking(message: Message) -> Message:
    """For a server that wants thinking in each of the assistant's turns, even one that somebody else wrote."""
    return {"reasoning_content": " ", **message} if message["role"] == "assistant" else message
