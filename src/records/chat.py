"""Chat messages: checking those that a caller gave, and reading them in OpenAI's form."""

import json
import re
from collections.abc import Sequence
from typing import Any

from safla.errors import InputError
from safla.learning import marks
from safla.learning.answers import key
from safla.limits import is_data_url
from safla.records import pictures

Message = dict[str, Any]
Block = dict[str, Any]

SYSTEM_ROLES = ("system", "developer")
ROLES = (*SYSTEM_ROLES, "user", "assistant", "tool")
_OPENAI_BLOCKS = ("text", "image_url", "input_audio", "refusal")
_THOUGHTS = ("thinking", "reasoning", "redacted_thinking")
_ESCAPES = re.compile(r"\\\\|(?P<letters>(?:\\u(?!00[0-7])[0-9a-fA-F]{4})+)")
"""An escaped backslash, or JSON's escapes of characters beyond ASCII."""


def looks_like_messages(value: Any) -> bool:
    """For a cell of a data file, where any other list is just JSON."""
    if not isinstance(value, list) or not value:
        return False
    return all(_is_message(_tidied(item)) for item in value)


def in_openai_form(given: Sequence[Any]) -> list[Message]:
    """Messages that are in that form already keep all their keys."""
    messages: list[Message] = []
    for number, message in enumerate(map(_tidied, given), 1):
        converted = [message] if _is_in_openai_form(message) else _converted(message, number)
        if not all(_is_readable(part) for part in converted):
            raise InputError(f"Message {number} of the task needs one of the roles {', '.join(ROLES)}, and a content.")
        messages += converted
    if not any(message["role"] == "user" and text_of(message).strip() for message in messages):
        raise InputError("A conversation must have a message from the user.")
    return messages


def blocks_of(message: Message) -> list[Block]:
    content = message.get("content") or []
    return [text_block(content)] if isinstance(content, str) else list(content)


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def text_of(message: Message) -> str:
    """With a mark for each picture, and with the calls that it makes."""
    lines = [_block_as_text(block) for block in blocks_of(message)]
    lines += [f"(calls {json.dumps(call.get('function'), ensure_ascii=False)})" for call in _calls_of(message)]
    return "\n".join(filter(None, lines))


def picture_block(value: Any) -> Block | None:
    """For a field's value that is a data URL, or a picture in OpenAI's or LangChain's form."""
    if isinstance(value, str):
        is_picture = value.startswith("data:image/") and is_data_url(value)
        return {"type": "image_url", "image_url": {"url": value}} if is_picture else None
    if not isinstance(value, dict) or value.get("type") not in ("image", "image_url"):
        return None
    if not value.keys() & {"image_url", "base64", "source_type", "url"}:
        return None
    return blocks_of(in_openai_form([{"role": "user", "content": [value]}])[0])[0]


def attachment_block(data_url: str) -> Block:
    return picture_block(data_url) or {"type": "file", "file": {"file_data": data_url}}


def _tidied(message: Any) -> Any:
    """OpenAI's own objects become dicts, and a role is read whatever its case."""
    if hasattr(message, "model_dump") and not hasattr(message, "content_blocks"):
        message = message.model_dump(exclude_none=True)
    if isinstance(message, dict) and isinstance(message.get("role"), str):
        return message | {"role": key(message["role"])}
    return message


def with_plain_json(messages: Sequence[Message]) -> list[Message]:
    """In a tool's arguments or result, `Jos\\u00e9` would hide the name from memory and from `forget`."""
    return list(map(_with_plain_json, messages))


def _with_plain_json(message: Message) -> Message:
    if message["role"] == "tool" and isinstance(message["content"], str):
        return message | {"content": unescaped(message["content"])}
    if not _calls_of(message):
        return message
    calls = [
        call | {"function": {name: unescaped(part) for name, part in call["function"].items()}}
        for call in _calls_of(message)
    ]
    return message | {"tool_calls": calls}


def unescaped(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return _ESCAPES.sub(_letters_of, value)


def _letters_of(escape: re.Match[str]) -> str:
    if not escape["letters"]:
        return escape[0]
    letters: str = json.loads(f'"{escape["letters"]}"')
    # Half of a pair is no letter, and cannot be stored.
    return letters.encode(errors="backslashreplace").decode()


def _calls_of(message: Message) -> list[dict[str, Any]]:
    return list(message.get("tool_calls") or ())


def _block_as_text(block: Block) -> str:
    if block.get("type") == "text":
        return str(block["text"])
    if block.get("type") in _THOUGHTS:
        return ""
    if block.get("type") == "image_url":
        url = _url_of(block)
        # A picture that was not stored has its mark in place of its address.
        return url if url.startswith("[") and marks.parts(url) else pictures.mark_of(url)
    return marks.mark("link", marks.json_hash(block))


def _url_of(block: Block) -> Any:
    picture = block.get("image_url")
    return picture.get("url") if isinstance(picture, dict) else picture


def _is_message(item: Any) -> bool:
    if not isinstance(item, dict):
        return hasattr(item, "content_blocks")
    speaker = item.get("role") or item.get("type")
    return speaker in (*ROLES, "human", "ai") and ("content" in item or "tool_calls" in item)


def _is_in_openai_form(message: Any) -> bool:
    return _is_readable(message) and all(block["type"] in _OPENAI_BLOCKS for block in blocks_of(message))


def _is_readable(message: Any) -> bool:
    if not isinstance(message, dict) or message.get("role") not in ROLES:
        return False
    calls = message.get("tool_calls") or []
    if not isinstance(calls, list) or not all(map(_is_call, calls)):
        return False
    content = message.get("content")
    if isinstance(content, list):
        return all(map(_is_block, content))
    return isinstance(content, str) or (content is None and message["role"] == "assistant")


def _is_call(call: Any) -> bool:
    return isinstance(call, dict) and isinstance(call.get("function"), dict)


def _is_block(block: Any) -> bool:
    if not isinstance(block, dict) or not isinstance(block.get("type"), str):
        return False
    if block["type"] == "text":
        return isinstance(block.get("text"), str)
    return block["type"] != "image_url" or isinstance(_url_of(block), str)


def _converted(message: Any, number: int) -> list[Message]:
    """One message can become several, as one of Anthropic's with tool results does."""
    from langchain_core.messages import convert_to_openai_messages

    try:
        converted: list[Message] = convert_to_openai_messages([message])
    except (ValueError, TypeError, KeyError, AttributeError, NotImplementedError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"Message {number} of the task is in neither OpenAI's nor LangChain's form: {cause}") from None
    return converted
