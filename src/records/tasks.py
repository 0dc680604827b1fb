"""What is asked: text, named fields or a conversation, with its context and its metadata."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from pydantic_core import to_jsonable_python

from safla import limits
from safla.errors import InputError
from safla.learning import marks
from safla.learning.answers import as_text
from safla.records import chat, codec, pictures
from safla.records.chat import Block, Message
from safla.records.entry import Entry, TextRole, erasable
from safla.records.terms import Terms
from safla.records.users import hash_user, resolve_user

GivenTask = str | Mapping[str, Any] | list[Any] | tuple[Any, ...]

EARLIER_CHARACTERS = 1200
"""Of a conversation's earlier turns, memory reads this much. More would push the latest turn out of its vector."""


class TaskEntry(Entry, kind="task", charged=False, bounds_fork=False):
    """The episode's task, where that is more than plain text. It can be large, so it is read only by its episode."""

    value: Any = erasable(TextRole.GIVEN)
    """With a mark in each picture's place."""
    context: Any = erasable(TextRole.ATTACHED)
    metadata: Mapping[str, Any] | None = erasable(TextRole.ATTACHED)
    parameters: Mapping[str, Any] | None = erasable(TextRole.ATTACHED)
    """Those of the task's `Terms`."""
    user: str | None = erasable(TextRole.ATTACHED)
    """For display only: redaction may have changed it. Comparisons use the episode's `user_key`."""


@dataclass(frozen=True)
class Task:
    value: Any
    """Text, a dict of fields, or a list of messages in OpenAI's form."""
    text: str
    """What memory knows it by. Two tasks with the same text are the same task."""
    context: Any = None
    """Shown to the model, and never learned from."""
    metadata: Mapping[str, Any] | None = None
    """Never shown to a model."""
    came_redacted: bool = False
    """Part of it was read back from storage, so it may look like another user's."""
    terms: Terms | None = None
    """Only a chat completion has them."""
    given_messages: list[Message] | None = None
    """With their escapes, which `value` spells out. They are sent to the model, and never stored."""
    user: str | None = None
    """The end user who sent it. It is not part of `text`."""
    from_end_user: bool = False
    """It came over HTTP or from a log of traffic, so it is an end user's text even if `user` is None."""
    is_shared: bool = False
    """It is a row of a file that the developer shared, so it is not private although it names a `user`."""
    stored_user_key: int | None = None
    """The `user_key` from before redaction, which may have changed `user`."""

    @classmethod
    def of(
        cls, value: Any, context: Any = None, metadata: Any = None, user: Any = None, *, from_end_user: bool = False
    ) -> Task:
        """From what a caller gave. It is checked, and copied."""
        value = _checked_value(value)
        given_messages = value if isinstance(value, list) else None
        if given_messages:
            value = chat.with_plain_json(given_messages)
        context = _checked_context(context)
        text = _text_of(value) + _context_mark(context)
        metadata = _checked_metadata(metadata)
        user = resolve_user(user, metadata)
        return cls(
            value, text, context, metadata, given_messages=given_messages, user=user, from_end_user=from_end_user
        )

    @classmethod
    def of_completion(
        cls, messages: list[Message], parameters: Mapping[str, Any], metadata: Any = None, user: Any = None
    ) -> Task:
        """Its form of reply and its tools set it apart from other tasks, as its system prompt does."""
        given_messages = _checked_value(messages)
        value = chat.with_plain_json(given_messages)
        limits.check(parameters, "The request")
        terms = Terms(_copied(parameters, "The request"))
        text = _text_of_conversation(value, terms)
        metadata = _checked_metadata(metadata)
        user = resolve_user(user, metadata)
        return cls(
            value, text, None, metadata, terms=terms, given_messages=given_messages, user=user, from_end_user=True
        )

    @classmethod
    def plain(cls, text: str) -> Task:
        """From a text that needs no check."""
        return cls(text, text)

    @classmethod
    def known_by(cls, text: str) -> Task:
        """One of which only memory's text is left, which may hold marks."""
        return cls(marks.unmarked(text), text)

    def copy_attribution(self, other: Task) -> Task:
        """Return a copy of this task that has the user and the visibility of `other`."""
        return replace(
            self,
            user=other.user,
            from_end_user=other.from_end_user,
            is_shared=other.is_shared,
            stored_user_key=other.stored_user_key,
        )

    @property
    def is_plain(self) -> bool:
        return isinstance(self.value, str) and self.context is None and self.metadata is None and self.user is None

    @property
    def is_private(self) -> bool:
        """Whether it is known to be an end user's text."""
        return (self.user is not None or self.from_end_user) and not self.is_shared

    @property
    def user_key(self) -> int | None:
        return hash_user(self.user) if self.stored_user_key is None else self.stored_user_key

    @property
    def sorted_text(self) -> str:
        """For fields: its text with them in the order of their names."""
        return _text_of(self.value) + _context_mark(self.context)

    @property
    def text_as_written(self) -> str:
        """For fields: its text with them in the order given, which is how a table's row is known."""
        return text_of_fields(self.value) + _context_mark(self.context)

    @property
    def messages(self) -> list[Message]:
        if isinstance(self.value, list):
            return self.value
        content = _as_blocks(self.value) if isinstance(self.value, dict) else [chat.text_block(self.value)]
        return [{"role": "user", "content": content[0]["text"] if len(content) == 1 else content}]

    @property
    def messages_to_send(self) -> list[Message]:
        return self.given_messages or self.messages

    @property
    def has_earlier_turns(self) -> bool:
        return len(_turns_of(self.messages)) > 1

    @property
    def has_system_prompt(self) -> bool:
        return any(chat.text_of(message) for message in self.messages if message["role"] in chat.SYSTEM_ROLES)

    @property
    def has_terms_only(self) -> bool:
        """Whether the "system prompt" mark in `text` stands only for a `response_format` or tools."""
        return bool(self.terms and self.terms.defining) and not self.has_system_prompt

    @property
    def has_tool_results(self) -> bool:
        return any(message["role"] not in ("user", "assistant") for message in _turns_of(self.messages))

    @property
    def user_turns(self) -> str:
        """The user's turns alone, as plain text."""
        return "\n".join(chat.text_of(message) for message in self.messages if message["role"] == "user")

    @property
    def has_callers_tools(self) -> bool:
        return bool(self.terms and self.terms.tool_names)

    @property
    def readable(self) -> str:
        """All of it as plain text, but for its context."""
        if isinstance(self.value, str):
            return self.value
        messages = self.messages
        return marks.unmarked(chat.text_of(messages[0]) if len(messages) == 1 else _transcript(messages))

    @property
    def readable_context(self) -> str:
        """Each passage of a list is a paragraph."""
        passages = self.context if isinstance(self.context, list) else [self.context]
        return "\n\n".join(as_text(passage) for passage in passages if passage is not None)

    @property
    def with_context(self) -> str:
        """All that an answer may rest on, as plain text. Scorers and judges get this."""
        return self.readable if self.context is None else f"{self.readable}\n\nContext:\n{self.readable_context}"


def _context_mark(context: Any) -> str:
    return "" if context is None else "\n" + marks.mark("context", marks.json_hash(context))


def _checked_value(value: Any) -> Any:
    if isinstance(value, str) and value.strip():
        limits.check(value, "The task")
        return value
    if hasattr(value, "to_messages"):
        value = value.to_messages()
    if isinstance(value, Mapping) and list(value) == ["messages"] and chat.looks_like_messages(value["messages"]):
        value = value["messages"]
    if not isinstance(value, Mapping | list | tuple) or not value:
        raise InputError("A task must be some text, a dict of fields, or a list of chat messages.")
    value = dict(value) if isinstance(value, Mapping) else value
    limits.check(value, "The task", pictures=True)
    if not isinstance(value, dict):
        value = chat.in_openai_form(value)
        # What LangChain's objects hold was not counted.
        limits.check(value, "The task", pictures=True)
    elif all(_is_empty(field) for field in value.values()):
        raise InputError("Every field of the task is empty.")
    return _copied(value, "The task")


def _checked_context(context: Any) -> Any:
    if isinstance(context, Iterator):
        context = list(islice(context, limits.MAX_CHARACTERS + 1))
    context = [_passage(part) for part in context] if isinstance(context, list | tuple) else _passage(context)
    limits.check(context, "The context")
    context = _copied(context, "The context")
    limits.check(context, "The context")
    return None if _is_empty(context) else context


def _passage(part: Any) -> Any:
    """Of one of LangChain's documents, a model is to see only the text."""
    return getattr(part, "page_content", part)


def _checked_metadata(metadata: Any) -> Any:
    if not isinstance(metadata, Mapping | None):
        raise InputError(f"`metadata` must be a dict; got a {type(metadata).__name__}.")
    if not metadata:
        return None
    limits.check(dict(metadata), "The metadata")
    return _copied(dict(metadata), "The metadata")


def _copied(value: Any, what: str) -> Any:
    """A date, a UUID or a decimal becomes text."""
    try:
        return codec.as_stored(to_jsonable_python(value, fallback=codec.as_stored))
    except UnicodeDecodeError:
        raise InputError(f"{what} holds bytes. Give a picture as a data URL: data:image/png;base64,...") from None
    except (InputError, ValueError, TypeError) as error:
        raise InputError(f"{what} cannot be stored. {error}") from None


def _is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, list | dict) and not value)


def _text_of(value: Any) -> str:
    if isinstance(value, dict):
        return text_of_fields(dict(sorted(value.items())))
    return _text_of_conversation(value) if isinstance(value, list) else value


def text_of_fields(fields: Mapping[str, Any]) -> str:
    """A line for each, in their order."""
    with_marks, _ = pictures.taken_out(dict(fields))
    lines = []
    for name, value in fields.items():
        if blocks := _pictures_in(value):
            lines.append(f"{name}: {chat.text_of({'content': blocks})}")
        elif value is not None and value != "":
            lines.append(f"{name}: {as_text(with_marks[name])}")
    return "\n".join(lines).strip()


def _as_blocks(fields: Mapping[str, Any]) -> list[Block]:
    blocks = [chat.text_block(marks.unmarked(text_of_fields(fields)))]
    for value in fields.values():
        blocks += _pictures_in(value) or map(chat.attachment_block, pictures.taken_out([value])[1].values())
    return blocks


def _pictures_in(field: Any) -> list[Block]:
    """Those of a field that is a picture, or a list of pictures."""
    blocks = [chat.picture_block(item) for item in (field if isinstance(field, list) else [field])]
    return [block for block in blocks if block] if all(blocks) else []


def _text_of_conversation(messages: list[Message], terms: Terms | None = None) -> str:
    lines = []
    system = [chat.text_of(message) for message in messages if message["role"] in chat.SYSTEM_ROLES]
    if terms and terms.defining:
        system.append(marks.json_hash(terms.defining))
    if any(system):
        lines.append(marks.mark("system prompt", marks.json_hash(system)))
    turns = _turns_of(messages)
    speakers = [f"{turn['role']} {turn['name']}" if turn.get("name") else turn["role"] for turn in turns]
    if speakers == ["user"]:
        return "\n".join([*lines, chat.text_of(turns[0])])
    texts = [chat.text_of(turn) for turn in turns]
    deciding = _deciding_turns(turns, texts)
    lines.append(marks.mark("conversation", marks.json_hash([speakers, texts])))
    for number, turn in enumerate(turns):
        if number in deciding:
            lines.append(f"{turn['role']}: {texts[number]}")
        elif lines[-1] != "[…]":
            lines.append("[…]")
    return "\n".join(lines)


def _deciding_turns(turns: list[Message], texts: list[str]) -> set[int]:
    """The user's latest turn and those with pictures. Then, while they fit: the first, and the rest from the end.

    No turn is cut, since a redaction hook might not know half of a name or a number.
    """
    users = [number for number, turn in enumerate(turns) if turn["role"] == "user"]
    deciding = {users[-1], *(number for number, text in enumerate(texts) if marks.parts(text))}
    room = EARLIER_CHARACTERS
    for number in [users[-1] - 1, users[0], *reversed(range(len(turns)))]:
        if number >= 0 and number not in deciding and len(texts[number]) <= room:
            deciding.add(number)
            room -= len(texts[number])
    return deciding


def _turns_of(messages: list[Message]) -> list[Message]:
    return [message for message in messages if message["role"] not in chat.SYSTEM_ROLES]


def _transcript(messages: list[Message]) -> str:
    return "\n".join(f"{message['role']}: {chat.text_of(message)}" for message in messages)
