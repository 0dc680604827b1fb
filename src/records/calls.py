"""The entries of calls to models and to tools, and of the files that tools wrote."""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict

from safla.records.entry import Entry, TextRole, erasable


class Thinking(TypedDict):
    """What a model thought before its tool calls: Claude's signed blocks, or else plain text."""

    model: str
    blocks: NotRequired[list[dict[str, Any]]]
    text: NotRequired[str]


class CallEntry(Entry, kind="call", charged=True, bounds_fork=False):
    """A request to a model is about to be sent."""

    role: str
    model: str
    tokens: int
    """An estimate, for the prompt alone."""
    most_tokens: int | None = None
    most_cost: float | None = None
    """With the longest reply that is allowed. They are worked out only where a budget needs them."""
    lifetime: float | None = None
    """The seconds after which it no longer counts as in flight."""
    purpose: Literal["serving", "background"] | None = None
    """The side of `budget.learning_share` that it counts on. None for work that a person requested."""
    reserved_tokens: int | None = None
    """For a background call after the free ones: its charge until its usage is known."""


class UsageEntry(Entry, kind="usage", charged=True, bounds_fork=False):
    """A request to a model ended."""

    call: int
    tokens: int | None = None
    """None if no reply came."""
    cost: float | None = None
    """None if the price is unknown."""
    estimated: bool = False

    def stored_even_if_empty(self) -> tuple[str, ...]:
        return () if self.tokens is None else ("cost",)


class StandInEntry(Entry, kind="stand_in", charged=False, bounds_fork=True):
    """Memory or a cheaper model gave this iteration's action, although a better model was configured."""

    best: str
    """The name of the model that was spared the call."""


class ToolEntry(Entry, kind="tool", charged=False, bounds_fork=False):
    """The result of a tool call that changes something, kept so that the call never runs twice."""

    name: str
    ok: bool | None = erasable()
    output: str | None = erasable()
    sources: Sequence[str] | None = erasable()
    outage: bool | None = erasable()


class WriteEntry(Entry, kind="write", charged=False, bounds_fork=False):
    """A file is about to be written. Its contents before and after are known by their hashes."""

    before: str | None
    after: str
    path: str | None = erasable(TextRole.ECHOED)


class UndoEntry(Entry, kind="undo", charged=False, bounds_fork=False):
    """The files that the run had written were put back."""
