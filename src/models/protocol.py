"""What the loop asks of a model, and what it gets back."""

import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

from safla.errors import ModelError
from safla.records import chat
from safla.records.calls import Thinking
from safla.records.terms import Terms

Role = Literal["policy", "reflector", "judge"]

MAX_TOOL_NAME = 64


@dataclass(frozen=True)
class Request:
    role: Role
    messages: list[dict[str, Any]]
    """In the OpenAI chat format."""
    schema: dict[str, Any] | None = None
    """The JSON Schema of the reply, for servers that can enforce one."""
    tools: list[dict[str, Any]] = field(default_factory=list)
    """In the OpenAI function format."""
    plain: Request | None = None
    """The same request for a model that has no native tool calls."""
    preface: str = ""
    """The records of similar tasks, which stand before the task in one of the user's messages."""
    guidance: str = ""
    """The end of the system prompt that may differ from task to task: the lessons and the strategy."""
    thinking: Mapping[str, Thinking] = field(default_factory=dict)
    """What a model thought at earlier steps, by the id of each step's first tool call."""
    terms: Terms | None = None
    """Those of a chat completion's caller."""
    verbatim: bool = False
    """The reply goes to that caller as it was written, even if it was cut off."""
    as_it_came: bool = False
    """It is the caller's own request, to which no setting of ours adds anything."""
    is_confidential: bool = False
    """See `Briefing.is_confidential`."""

    @property
    def parameters(self) -> Mapping[str, Any]:
        """The caller's, for the provider. Unless the reply is verbatim, their schema is a part of ours."""
        if self.terms is None:
            return {}
        return self.terms.parameters if self.verbatim else self.terms.without_format

    @property
    def task(self) -> str:
        return _words_of(self.messages[-1]).removeprefix(self.preface)

    @property
    def prompt(self) -> str:
        return "\n\n".join(_words_of(message) for message in self.messages)

    def as_sent(self, *, plain: bool) -> Request:
        """The form that a reply answers: see `Reply.plain`."""
        return self.plain if plain and self.plain else self


@dataclass(frozen=True)
class Reply:
    text: str
    input_tokens: int
    output_tokens: int
    cost_usd: float | None = None
    """None when the price is unknown."""
    estimated: bool = False
    """The server sent no usage, so the token counts are estimates."""
    cut_off: bool = False
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    """Each has `name` and `args`."""
    plain: bool = False
    """It answers the request's `plain` form."""
    thinking: Thinking | None = None
    """What the model thought before its tool calls."""
    message: dict[str, Any] | None = None
    """For a verbatim request: as the server sent it."""
    was_filtered: bool = False


class Model(Protocol):
    name: str

    def complete(self, request: Request) -> Reply:
        """Send exactly one request. Raises `Unavailable`, `Refused` or `Unusable`."""


class Listener(Protocol):
    """Follows a reply as it is written."""

    def write(self, text: str) -> None:
        """Called with each new part of the text, which may be empty. It raises when the reply is no longer wanted."""

    def aborting_with(self, abort: Callable[[], None]) -> AbstractContextManager[None]:
        """Within the block, another thread may call `abort` to end a wait for the server."""


@runtime_checkable
class StreamingModel(Model, Protocol):
    def complete_streaming(self, request: Request, listener: Listener) -> Reply:
        """Like `complete`, but the listener gets the text on the way."""

    def cost_of(self, reply: Reply) -> float | None:
        """In USD, for a reply that was broken off. None when the price is unknown."""


@runtime_checkable
class BoundedModel(Protocol):
    """A model that can tell a budget what a request may take."""

    @property
    def priced(self) -> bool:
        """Whether the price is known before any request."""

    def longest_reply(self, request: Request) -> Reply | None:
        """The tokens and the cost of a reply that uses all its room. None where its length has no limit."""


class Meter(Protocol):
    """Counts requests against a budget."""

    def reserve(self, model: Model, request: Request) -> None:
        """Called before each request. It raises when the budget is spent, and the request is then not sent."""

    def record(self, model: str, reply: Reply | None) -> None:
        """Called once after each reserved request: with the reply, usable or not, or with None if none came."""


class Unavailable(ModelError):
    """A failure that may pass: a rate limit, a server error, a time-out or no connection."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Refused(ModelError):
    """A failure that needs a person: a missing or wrong key, an unknown model, a bad setting."""


class Unusable(ModelError):
    """The model works, but not for this task: its reply was cut off or unreadable, or it rejected the input."""


class Rejected(Unusable):
    """The provider found fault with what the caller of a chat completion sent."""


def _words_of(message: dict[str, Any]) -> str:
    return "".join(block["text"] for block in chat.blocks_of(message) if block.get("type") == "text")


def legal_tool_name(name: str) -> str:
    """Providers refuse a request, or a history, that holds any other characters in a tool's name."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:MAX_TOOL_NAME]
