"""Conversations as files for fine-tuning spell them, brought into OpenAI's form."""

from typing import Any

from safla.errors import InputError
from safla.learning.answers import key
from safla.learning.fields import structure_in
from safla.records import chat

_ROLES = {
    "system": "system",
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "chatgpt", "model", "bot", "chatbot"), "assistant"),
}
_SPEAKER_KEYS = ("role", "from", "author")
_SPEECH_KEYS = ("content", "value", "parts")


def conversation_in(cell: Any) -> list[Any] | None:
    """The messages that a cell holds. None for any other value."""
    turns = _turns_in(cell)
    messages = [_message(turn) or turn for turn in turns]
    return messages if chat.looks_like_messages(messages) and not any(map(_has_unread_parts, messages)) else None


def refuse_unread_conversation(cell: Any) -> None:
    """Shown as plain JSON, one that ends in the assistant's turn would give its answer away."""
    turns = _turns_in(cell)
    roles = [_ROLES.get(_speaker(turn)) for turn in turns]
    if "user" not in roles or roles[-1] != "assistant":
        return
    for number, turn in enumerate(turns, 1):
        if conversation_in([turn]) is None:
            raise InputError(
                f"turn {number} of the conversation, by `{_speaker(turn)}`, is empty, or of a kind that SAFLA "
                "does not read. Write tool calls and files as OpenAI's messages do."
            )


def shows_its_reply(cell: Any) -> bool:
    """Whether it ends in the assistant's turn, but has roles that make it plain JSON."""
    turns = _turns_in(cell)
    return len(turns) > 1 and _ROLES.get(_speaker(turns[-1])) == "assistant" and conversation_in(cell) is None


def with_system_prompt(messages: list[Any], cell: Any) -> list[Any]:
    """Gemini and Bedrock keep it beside the conversation."""
    prompt = structure_in(cell)
    message = _message({"role": "system", "content": prompt.get("parts") if isinstance(prompt, dict) else prompt})
    return [message or {"role": "system", "content": cell}, *messages]


def without_reply(messages: list[Any]) -> tuple[list[Any], Any]:
    """A conversation without the assistant's turn that ends it, and what that turn says."""
    *earlier, last = chat.with_plain_json(chat.in_openai_form(messages))
    if last["role"] != "assistant":
        return messages, None
    reply = chat.text_of(last).strip()
    # A weight of 0 marks a turn that is not to be learned.
    is_an_answer = reply and not last.get("tool_calls") and last.get("weight") != 0
    return earlier, structure_in(reply, "{") if is_an_answer else None


def reply_in(answer: Any) -> Any:
    """What an answer says that is written as a list of one turn by the assistant. Any other stays as it is."""
    match conversation_in(answer):
        case [{"role": "assistant", "content": str(reply)}] if reply.strip():
            return structure_in(reply.strip(), "{")
    return answer


def _turns_in(cell: Any) -> list[Any]:
    value = structure_in(cell, "[")
    if isinstance(value, dict) and value.keys() == {"messages"}:
        value = value["messages"]
    return value if isinstance(value, list) else []


def _speaker(turn: Any) -> str:
    match turn:
        case {"type": "system" | "human" | "ai" as kind, "data": {"content": _}}:
            # This is how LangChain stores a message.
            return str(kind)
        case {"parts": [{"text": _}, *_]} if len(turn) == 1:
            # Gemini may leave out the user's role.
            return "user"
        case dict():
            return key(next(filter(None, map(turn.get, _SPEAKER_KEYS)), ""))
    return ""


def _message(turn: Any) -> dict[str, Any] | None:
    """None for a turn that needs no translation, or that has none."""
    if not isinstance(turn, dict) or (chat.looks_like_messages([turn]) and not _has_unread_parts(turn)):
        return None
    role = _ROLES.get(_speaker(turn))
    fields = turn["data"] if isinstance(turn.get("data"), dict) else turn
    speech = next((fields[name] for name in _SPEECH_KEYS if fields.get(name) is not None), None)
    content = _content(speech) if isinstance(speech, list) else speech
    is_readable = role and isinstance(content, str | list) and not fields.get("tool_calls")
    return {"role": role, "content": content} if is_readable else None


def _has_unread_parts(message: Any) -> bool:
    content = message.get("content") if isinstance(message, dict) else None
    return isinstance(content, list) and any(isinstance(part, dict) and "type" not in part for part in content)


def _content(parts: list[Any]) -> str | list[chat.Block] | None:
    said = [part for part in parts if not (isinstance(part, dict) and part.get("thought"))]
    blocks = [block for block in map(_block, said) if block]
    if len(blocks) < len(said):
        return None
    return blocks[0]["text"] if len(blocks) == 1 and blocks[0]["type"] == "text" else blocks


def _block(part: Any) -> chat.Block | None:
    match part:
        case str(text) | {"text": str(text)}:
            return chat.text_block(text)
        case {"inlineData": {"mimeType": str(kind), "data": str(data)}}:
            return chat.attachment_block(f"data:{kind};base64,{data}")
        case {"inline_data": {"mime_type": str(kind), "data": str(data)}}:
            return chat.attachment_block(f"data:{kind};base64,{data}")
    return None
