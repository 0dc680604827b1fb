"""Reading what a caller put into the graph's input: a task, a turn of a chat, or feedback."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from langchain_core.messages import BaseMessage

from safla.errors import InputError
from safla.records.state import Asked, Input
from safla.records.tasks import Task
from safla.records.words import ERASED
from safla.runtime.channels import GivenFeedback, GraphState
from safla.service.remarks import Remark
from safla.signatures import checked_value

Purpose = Literal["task", "messages", "feedback"]

REDACTED = "redacted"
"""In a message's `response_metadata`: it was changed when its checkpoint was saved."""
NOT_KEPT = (
    "This checkpoint does not hold its input. That was forgotten or would have been redacted, or its agent is not in "
    "the server's database. Send it again."
)


def check(state: GraphState) -> None:
    """LangGraph publishes the input's schema, but does not enforce it. A task is checked where it is read."""
    given: Mapping[str, Any] = state
    for name, annotation in Input.__annotations__.items():
        if given.get(name) is not None:
            checked_value(given[name], annotation, name)


def purpose_of(state: GraphState) -> Purpose | None:
    """None for an input that runs the loop."""
    messages = state.get("messages")
    given: dict[Purpose, bool] = {
        "task": _is_filled(state.get("task")),
        "messages": messages[-1].id != state.get("heard") if messages else False,
        "feedback": _is_filled(state.get("feedback")),
    }
    purposes = [purpose for purpose, is_given in given.items() if is_given]
    if len(purposes) > 1:
        also = " A message that an earlier input left unanswered counts too." if given["messages"] else ""
        raise InputError(f"Give only one of `task`, `messages` and `feedback`; got {' and '.join(purposes)}.{also}")
    purpose = next(iter(purposes), None)
    if purpose is None and state.get("task") is not None:
        raise InputError("The task is empty. Leave `task` out to run the loop.")
    if purpose in (None, "feedback") and any(_is_filled(state.get(name)) for name in ("context", "metadata", "user")):
        raise InputError("`context`, `metadata` and `user` go with a `task` or with `messages`.")
    return purpose


def asked_in(state: GraphState) -> Asked:
    task = state["task"] if _is_filled(state.get("task")) else None
    return {"task": task, "context": state.get("context"), "metadata": state.get("metadata"), "user": state.get("user")}


def task_of(asked: Asked | None, messages: list[Any]) -> Task:
    if not isinstance(asked, dict) or any(map(_is_erased, asked.values())):
        raise InputError(NOT_KEPT)
    if _is_filled(asked.get("task")):
        return Task.of(asked["task"], asked.get("context"), asked.get("metadata"), asked.get("user"))
    task = Task.of(_conversation(messages), asked.get("context"), asked.get("metadata"), asked.get("user"))
    return replace(task, came_redacted=any(message.response_metadata.get(REDACTED) for message in messages))


def remark_of(given: Any) -> Remark:
    if _is_erased(given):
        raise InputError(NOT_KEPT)
    known = GivenFeedback.__annotations__
    if not isinstance(given, dict) or not isinstance(given.get("id"), str):
        raise InputError("`feedback` must be a dict with the answer's `id`, which `view` shows.")
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"`feedback` has no field {unknown[0]!r}. Its fields are {', '.join(known)}.")
    # A form may send the fields that were left empty.
    return Remark(**{name: value for name, value in given.items() if name == "id" or not _is_blank(value)})


def _conversation(messages: list[BaseMessage]) -> list[BaseMessage]:
    if not messages or messages[-1].content == ERASED:
        raise InputError(NOT_KEPT)
    return [message for message in messages if message.content != ERASED]


def _is_erased(value: Any) -> bool:
    return isinstance(value, str) and value == ERASED


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value


def _is_filled(value: Any) -> bool:
    """A form may send the fields that were left empty."""
    return bool(value) if isinstance(value, str | dict | list | None) else True
