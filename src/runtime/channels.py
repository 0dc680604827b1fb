"""The keys of the state that hold a caller's input. Importing this loads LangGraph, so others import it late."""

from typing import Annotated, Any, TypedDict, cast

from langchain_core.messages import AnyMessage, BaseMessage, convert_to_messages
from langgraph.channels import EphemeralValue
from langgraph.graph.message import add_messages
from pydantic import Field

from safla.errors import InputError
from safla.records.state import Input, State


def continued(conversation: Any, given: Any) -> Any:
    """The reducer of `messages`. A client may send its new messages, or the whole conversation again with no ids."""
    try:
        messages = convert_to_messages(given if isinstance(given, list) else [given] if given else [])
    except ValueError, TypeError, KeyError, AttributeError, NotImplementedError:
        raise InputError('`messages` must be a list of messages, such as {"role": "user", "content": "Hi"}.') from None
    return add_messages([] if _is_sent_again(conversation, messages) else conversation, cast(Any, messages))


def _is_sent_again(conversation: list[BaseMessage], messages: list[BaseMessage]) -> bool:
    """Only the roles are compared, since the saved texts may be redacted or erased."""
    roles = [message.type for message in messages]
    has_a_past = "ai" in roles[:-1] or roles[:1] == ["system"]
    return has_a_past and roles[: len(conversation)] == [message.type for message in conversation]


class GivenFeedback(TypedDict, total=False):
    id: Annotated[str, Field(description="The answer's id, which `view` shows.")]
    score: Annotated[float | None, Field(description="From 0 to 1, unless the agent has another range.")]
    expected: Annotated[Any, Field(description="The right answer.")]
    note: Annotated[str | None, Field(description="What was wrong, in words.")]
    share: Annotated[bool | None, Field(description="Let every user's requests use the task and this feedback.")]


class Request(TypedDict, total=False):
    """An ephemeral key is gone once `goals` has read it, so the thread's next input does not inherit it."""

    task: Annotated[
        str | dict[str, Any] | list[Any] | None,
        Field(description="Ask once: text, a dict of fields, or a list of chat messages."),
        EphemeralValue,
    ]
    messages: Annotated[list[AnyMessage], continued]
    context: Annotated[Any, Field(description="Shown to the model, and never learned from."), EphemeralValue]
    metadata: Annotated[dict[str, Any] | None, Field(description="Stored, and never shown to a model."), EphemeralValue]
    user: Annotated[str | int | None, Field(description="The id of the end user who asks."), EphemeralValue]
    feedback: Annotated[GivenFeedback | None, Field(description="Say how an answer went."), EphemeralValue]


class GraphInput(Request, Input, total=False):
    """`task` or `messages` asks once, and `feedback` corrects. With none of them, the loop runs."""


class GraphState(Request, State, total=False):
    rerouted: Annotated[bool, EphemeralValue]
    """The node found an edited answer, and has sent the run back to `select_action`."""
