"""A stored task as a person is to see it, without the marks by which memory knows its parts."""

from typing import Any

from safla.learning import marks
from safla.records import chat
from safla.records.chat import Block, Message
from safla.records.tasks import Task


def in_words(value: Any) -> str:
    """All of a task's value, as plain text."""
    return marks.unmarked(Task(value, text="").readable)


def latest_turn(value: Any) -> str | None:
    """What the user said last, which tells one conversation from the next. None for any other task."""
    if not isinstance(value, list):
        return None
    return in_words([message for message in value if message["role"] == "user"][-1:])


def without_marks(value: Any) -> Any:
    """With the text `[picture]` for each picture that was left out. It can still be asked."""
    if isinstance(value, list):
        return [_message_without_marks(message) for message in value]
    return field_without_marks(value)


def _message_without_marks(message: Message) -> Message:
    if not isinstance(message.get("content"), list):
        return message
    return message | {"content": [_block_without_marks(block) for block in message["content"]]}


def _block_without_marks(block: Block) -> Block:
    shown: Block = field_without_marks(block)
    is_missing_picture = block["type"] == "image_url" and shown != block
    return chat.text_block("[picture]") if is_missing_picture else shown


def field_without_marks(field: Any) -> Any:
    match field:
        case dict():
            return {name: field_without_marks(part) for name, part in field.items()}
        case list():
            return [field_without_marks(part) for part in field]
        case str():
            return marks.unmarked(field)
    return field
