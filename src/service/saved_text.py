"""Redacting what a caller put into the state, on its way into a checkpoint. No node has seen it by then.

Messages are redacted. Any other input is saved whole or not at all, so that nothing goes on with a placeholder in it.
"""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages

from safla.errors import SaflaError
from safla.limits import is_data_url
from safla.projections import tasks
from safla.projections.redaction import Redactor
from safla.records import chat, codec
from safla.records.words import ERASED
from safla.records.work_view import is_edited
from safla.runtime.channels import GraphState
from safla.service import hosting
from safla.service.graph_inputs import REDACTED
from safla.storage.checkpoint_text import INPUT, INPUTS, erased_messages
from safla.storage.database import Database

_RUNTIME = "__pregel_runtime"
"""Where LangGraph keeps the graph's context in a config."""
_OUR_WORDS = {"id", "source", "verdict", "reward"}
"""The parts of a view that hold nobody's text."""
_KEYS = GraphState.__annotations__
_WORDS_OF_A_MESSAGE = {"content", "name", "additional_kwargs", "response_metadata", "tool_calls", "artifact"}
_PICTURES = ("image", "image_url")


def redacting_saver(database: Database) -> Any:
    """The database's checkpointer, for a graph that others invoke."""
    saver: Any = copy.copy(database.saver)
    saver.redact = partial(_redacted_values, database.saver)
    return saver


def _redacted_values(saver: Any, config: Mapping[str, Any], values: dict[str, Any], by_person: bool) -> dict[str, Any]:
    """`values` are a checkpoint's channels, or some writes to them."""
    has_own_view = "view" in values and by_person
    if not has_own_view and not any(values.get(name) for name in (INPUT, "messages", *INPUTS)):
        return values
    if isinstance(values.get(INPUT), dict):
        # LangGraph passes over a key that the graph does not have, but would save it.
        values = values | {INPUT: {name: part for name, part in values[INPUT].items() if name in _KEYS}}
    given = getattr(config["configurable"].get(_RUNTIME), "context", None)
    try:
        for redact in _redactors(values.get("run_id") or _latest_run(saver, config), given):
            values = _redacted(values, redact, has_own_view=has_own_view)
    except Exception:
        # Such as a loop file or a hook that is broken. The next node meets the same error, and reports it.
        return _redacted(values, Redactor(lambda _: ERASED), has_own_view=has_own_view)
    return values


def _latest_run(saver: Any, config: Mapping[str, Any]) -> str | None:
    """The thread's. A single write does not say whose it is."""
    saved = saver.get_tuple({"configurable": {"thread_id": config["configurable"]["thread_id"], "checkpoint_ns": ""}})
    return saved.checkpoint["channel_values"].get("run_id") if saved else None


def _redactors(run_id: str | None, given: Any) -> list[Redactor]:
    """That of the request's agent, and that of the thread's. A request that only resumes may name no agent."""
    agents = [hosting.find_agent(given)]
    if run_id:
        agents.append(hosting.agent_of_run(run_id, given)[0])
    redactors = {agent.settings.name: agent.setup.journal().redact for agent in agents}
    return [redact for redact in redactors.values() if redact.hook]


def _redacted(values: dict[str, Any], redact: Redactor, *, has_own_view: bool) -> dict[str, Any]:
    kept = dict(values)
    for name, value in values.items():
        if name == INPUT and isinstance(value, dict):
            kept[name] = _redacted(value, redact, has_own_view=True)
        elif name == "messages" and value:
            kept[name] = _redacted_messages(value, redact)
        elif name == "view" and has_own_view and isinstance(value, dict):
            kept[name] = _redacted_view(value, redact, has_edit=is_edited(values))
        elif name in INPUTS and _has_hidden_user(name, value, redact):
            kept[name] = ERASED
        elif name in INPUTS:
            kept[name] = _whole_or_not(value, redact)
    return kept


def _has_hidden_user(name: str, value: Any, redact: Redactor) -> bool:
    """Whether the channel `name` holds a user id that the hook recognizes by its field's name."""
    user = value.get("user") if name == "asked" and isinstance(value, dict) else value
    return name in ("user", "asked") and user is not None and tasks.hide_user(str(user), redact) != str(user)


def _redacted_view(view: dict[str, Any], redact: Redactor, *, has_edit: bool) -> dict[str, Any]:
    """An answer that a node put there is redacted already, and must not come to look edited."""
    parts = view.keys() - _OUR_WORDS - (set() if has_edit else {"answer"})
    return view | {part: _whole_or_not(view[part], redact) for part in parts}


def _whole_or_not(value: Any, redact: Redactor) -> Any:
    try:
        plain = codec.as_stored(chat.in_openai_form(value) if chat.looks_like_messages(value) else value)
    except SaflaError:
        return ERASED
    is_untouched = not _has_picture(plain) and tasks.redacted_fields(plain, redact) == plain
    return value if is_untouched else ERASED


def _has_picture(value: Any) -> bool:
    if isinstance(value, dict):
        return value.get("type") in _PICTURES or _has_picture(list(value.values()))
    if isinstance(value, list):
        return any(map(_has_picture, value))
    return isinstance(value, str) and is_data_url(value)


def _redacted_messages(given: Any, redact: Redactor) -> list[BaseMessage]:
    try:
        messages = convert_to_messages(given if isinstance(given, list) else [given])
    except Exception:
        return erased_messages(given)
    return [_redacted_message(message, redact) for message in messages]


def _redacted_message(message: BaseMessage, redact: Redactor) -> BaseMessage:
    words = message.model_dump(include=_WORDS_OF_A_MESSAGE)
    kept = redact(words | {"content": _without_pictures(words["content"])})
    for call, kept_call in zip(words.get("tool_calls", ()), kept.get("tool_calls", ()), strict=True):
        kept_call["args"] = tasks.redacted_fields(call["args"], redact)
    if kept == words:
        return message
    return message.model_copy(update=kept | {"response_metadata": {REDACTED: True}})


def _without_pictures(content: Any) -> Any:
    """A hook cannot redact a picture."""
    if isinstance(content, str):
        return content
    return [chat.text_block("[picture]") if _has_picture(block) else block for block in content]
