"""Reading a reply that goes to the caller as it was written. Whatever it says, it is the answer."""

import json
import secrets
from contextlib import suppress
from typing import Any

from safla.models import replies
from safla.models.answer_form import Form
from safla.models.protocol import Reply, Unusable
from safla.models.replies import Proposal
from safla.records.chat import Message, unescaped


def proposal(reply: Reply, form: Form) -> Proposal:
    """What is remembered of it: in the answer's form where it fits that, and with no id of a call."""
    message = message_of(reply)
    if calls := message.get("tool_calls"):
        functions = [{name: unescaped(part) for name, part in call["function"].items()} for call in calls]
        return Proposal({"content": message["content"], "tool_calls": functions})
    if form.is_constrained and not reply.cut_off:
        with suppress(Unusable):
            return Proposal(replies.fitted(replies.body(reply), form))
    return Proposal(replies.without_thinking(reply.text.strip()) or message.get("refusal") or "")


def message_of(reply: Reply) -> Message:
    """In OpenAI's form."""
    if reply.message is not None:
        return reply.message
    if not reply.tool_calls:
        return {"content": reply.text}
    return {"content": reply.text or None, "tool_calls": [_with_id(call) for call in reply.tool_calls]}


def finish_reason_of(reply: Reply) -> str:
    if reply.cut_off:
        return "length"
    if reply.was_filtered:
        return "content_filter"
    return "tool_calls" if message_of(reply).get("tool_calls") else "stop"


def _with_id(call: dict[str, Any]) -> dict[str, Any]:
    function = {"name": call["name"], "arguments": json.dumps(call["args"], ensure_ascii=False)}
    return {"id": f"call_{secrets.token_hex(8)}", "type": "function", "function": function}
