"""A request's messages as LangChain's objects. Importing this loads LangChain, so others import it late."""

import json
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages

from safla.records.chat import Message


def as_langchain(messages: list[Message]) -> list[BaseMessage]:
    """A caller's conversation may hold another model's broken tool call, on which LangChain would raise."""
    return convert_to_messages([_convertible(message) for message in messages])


def _convertible(message: Message) -> Message:
    if message["role"] == "tool":
        return message | {"tool_call_id": message.get("tool_call_id") or ""}
    if calls := message.get("tool_calls"):
        return message | {"tool_calls": [_convertible_call(call) for call in calls]}
    return message


def _convertible_call(call: dict[str, Any]) -> dict[str, Any]:
    function = call["function"] if isinstance(call["function"], dict) else {}
    arguments = _as_object(function.get("arguments") or {})
    return {"id": str(call.get("id") or ""), "name": str(function.get("name") or ""), "args": arguments}


def _as_object(arguments: Any) -> dict[str, Any]:
    """Providers take nothing else. So what is no JSON object is kept as the one value of an object."""
    try:
        decoded = json.loads(arguments, strict=False) if isinstance(arguments, str) else arguments
    except ValueError, RecursionError:
        decoded = None
    return decoded if isinstance(decoded, dict) else {"arguments": arguments}
