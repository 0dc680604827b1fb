"""Erasing users' text from LangGraph's checkpoints, in place, so that every thread and run stays whole."""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import text

from safla.records.users import USER_METADATA_KEYS
from safla.records.words import ERASED
from safla.records.work_view import empty_view, id_in
from safla.storage.database import Database

INPUT = "__start__"
"""The channel that holds a whole input."""
INPUTS = ("task", "context", "metadata", "user", "feedback", "asked")
"""Beside `messages`, the channels that hold what a caller gave."""
_CHANNELS = ", ".join(f"'{name}'" for name in (INPUT, *INPUTS, "messages", "view", "seal"))
_IS_PAUSE = "channel IN ('__interrupt__', '__resume__', '__error__')"
_OUR_CHANNELS = frozenset({"branch:to:goals", "watermark"})
"""A thread with neither is another program's, which keeps its checkpoints in the same database."""
_LANGGRAPHS_METADATA = ("source", "safla_run", "loop", "db", "model")


@dataclass(frozen=True)
class Erasure:
    """What `forget` or retention took from the ledger."""

    episodes: Collection[str]
    """Those that were forgotten."""
    changed: Collection[str]
    """Every episode that lost any text."""
    is_quoted_in: Callable[[Any], bool]
    scope: str
    runs: Collection[str]
    """All of the agent's."""
    is_whole_scope: bool = False
    user: str | None = None
    """The end user who is forgotten, if there is one."""

    def is_user_id(self, value: Any) -> bool:
        return self.user is not None and isinstance(value, str | int) and str(value) == self.user


@dataclass(frozen=True)
class _Stored:
    """The channels that one row holds."""

    values: dict[str, Any]
    save: Callable[[dict[str, Any]], object]


def erase(database: Database, erasure: Erasure) -> None:
    """Call it in the transaction that erases the ledger's text."""
    for thread in threads(database):
        rows = list(_rows(database, thread))
        if _has_our_graph(rows):
            # A resumed run asks its question again.
            database.execute(text(_deletion_of_pauses(database)), {"thread": thread})
            _erase_thread(database, thread, rows, _ThreadEraser.of(erasure, [row.values for row in rows]))


def threads(database: Database) -> list[str]:
    if "checkpoints" not in database.tables():
        return []
    query = f"SELECT thread_id FROM checkpoints UNION SELECT thread_id FROM {database.backend.writes}"
    return [thread for (thread,) in database.execute(text(query))]


def expire(database: Database, thread: str, erasure: Erasure, cutoff: datetime) -> None:
    """For a thread that had one of the episodes, or that has been idle since the cutoff. It may be in use."""
    # Most threads lose nothing, and looking at them keeps no writer waiting.
    if _eraser_at_expiry(database, thread, erasure, cutoff, list(_rows(database, thread))) is None:
        return
    with database.transaction():
        rows = list(_rows(database, thread))
        if eraser := _eraser_at_expiry(database, thread, erasure, cutoff, rows):
            _erase_thread(database, thread, rows, eraser)
            # The latest checkpoint's question may still wait for its answer.
            is_past = "checkpoint_id < (SELECT max(checkpoint_id) FROM checkpoints WHERE thread_id = :thread)"
            pauses = _deletion_of_pauses(database)
            database.execute(text(f"{pauses} AND (channel = '__error__' OR {is_past})"), {"thread": thread})


def _deletion_of_pauses(database: Database) -> str:
    return f"DELETE FROM {database.backend.writes} WHERE thread_id = :thread AND {_IS_PAUSE}"


def _has_our_graph(rows: list[_Stored]) -> bool:
    return any(not _OUR_CHANNELS.isdisjoint(row.values) for row in rows)


def _eraser_at_expiry(
    database: Database, thread: str, erasure: Erasure, cutoff: datetime, rows: list[_Stored]
) -> _ThreadEraser | None:
    values = [row.values for row in rows]
    runs = {row["run_id"] for row in values if isinstance(row.get("run_id"), str) and row["run_id"]}
    if not _has_our_graph(rows) or (runs and runs.isdisjoint(erasure.runs)):
        return None
    latest = database.saver.get({"configurable": {"thread_id": thread}})
    is_idle = latest is not None and datetime.fromisoformat(latest["ts"]) < cutoff
    if not is_idle and not any(_episode_of(row) in erasure.episodes for row in values):
        return None
    return _ThreadEraser(erasure, had_episode=True, is_ours=True, is_forgotten=True)


def _erase_thread(database: Database, thread: str, rows: list[_Stored], eraser: _ThreadEraser) -> None:
    for row in rows:
        if (kept := eraser.remains_of(row.values)) != row.values:
            row.save(kept)
    if eraser.is_ours:
        _erase_metadata(database, thread, eraser)


def erased_messages(messages: Any) -> list[Any]:
    """One message in their place, with the last one's id, so that the thread does not take it for a new one."""
    from langchain_core.messages import HumanMessage

    last = messages[-1] if isinstance(messages, list) else None
    return [HumanMessage(ERASED, id=getattr(last, "id", None))]


@dataclass(frozen=True)
class _ThreadEraser:
    """A view names its episode. An input does not, so a thread that had a forgotten episode loses all its inputs."""

    erasure: Erasure
    had_episode: bool
    is_ours: bool
    """It is not only another agent's or another tenant's."""
    is_forgotten: bool
    """Its tenant or its user is forgotten whole, or it has expired. So all its requests' metadata is erased."""

    @classmethod
    def of(cls, erasure: Erasure, rows: list[dict[str, Any]]) -> _ThreadEraser:
        had_episode = any(_episode_of(row) in erasure.episodes for row in rows)
        owners = {(row["run_id"], str(row.get("scope") or "")) for row in rows if isinstance(row.get("run_id"), str)}
        is_owned = any(run in erasure.runs and scope == erasure.scope for run, scope in owners)
        # A request that the first node refused has only its input to say whose it is.
        was_refused = not owners and any(_scope_asked_for(row) == erasure.scope for row in rows)
        is_forgotten = erasure.is_whole_scope and (is_owned or was_refused)
        # A request that was rejected, or paused before `perceive`, has a user but no episode.
        has_user = any(erasure.is_user_id(user) for row in rows for user in _get_user_ids(row))
        is_in_scope = is_owned or (not owners and any((_scope_asked_for(row) or "") == erasure.scope for row in rows))
        is_forgotten = is_forgotten or (has_user and is_in_scope)
        return cls(erasure, had_episode or is_forgotten, is_owned or not owners, is_forgotten)

    def remains_of(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self._remains(name, value) if value else value for name, value in values.items()}

    def erases_metadata(self, name: str, value: Any) -> bool:
        if name in USER_METADATA_KEYS and self.had_episode:
            return True
        is_langgraph_key = name in _LANGGRAPHS_METADATA or name.endswith("_id")
        return not is_langgraph_key and (self.is_forgotten or self.erasure.is_quoted_in(value))

    def _remains(self, name: str, value: Any) -> Any:
        if name == INPUT and isinstance(value, dict):
            return self.remains_of(value)
        if name == "view" and isinstance(value, dict):
            return self._remains_of_view(value)
        if name == "seal":
            return None if id_in(value) in self.erasure.changed else value
        if name == "messages" and self._loses(value):
            return erased_messages(value)
        return ERASED if name in (INPUT, *INPUTS) and self._loses(value) else value

    def _loses(self, given: Any) -> bool:
        return self.had_episode or (self.is_ours and self.erasure.is_quoted_in(_words_of(given)))

    def _remains_of_view(self, view: dict[str, Any]) -> Any:
        is_changed = view["id"] in self.erasure.changed if view.get("id") else self.had_episode
        # An episode's task is its own user's, whatever it quotes.
        fields = ("answer", "rationale") if view.get("id") else ("task", "answer", "rationale")
        words = [view.get("lessons"), [view.get(name) for name in fields if self.is_ours]]
        if not is_changed and not self.erasure.is_quoted_in(words):
            return view
        return empty_view() | {name: view.get(name) for name in ("id", "source", "verdict", "reward")}


def _episode_of(values: dict[str, Any]) -> str | None:
    view = values.get("view")
    return view.get("id") if isinstance(view, dict) else None


def _scope_asked_for(values: dict[str, Any]) -> Any:
    given = values.get(INPUT)
    return given.get("scope") if isinstance(given, dict) else None


def _get_user_ids(values: dict[str, Any]) -> list[Any]:
    """Return each value that may name the end user of the input in these channels."""
    inputs = [part for part in (values, values.get(INPUT), values.get("asked")) if isinstance(part, dict)]
    holders = [part for request in inputs for part in (request, request.get("metadata")) if isinstance(part, dict)]
    return [holder.get(name) for holder in holders for name in USER_METADATA_KEYS]


def _words_of(value: Any) -> Any:
    """As JSON, without the names and the type tags of LangChain's own fields."""
    if isinstance(value, list | tuple):
        return [_words_of(item) for item in value]
    if isinstance(value, dict):
        return {name: _words_of(item) for name, item in value.items()}
    if not hasattr(value, "model_dump"):
        return value
    fields = value.model_dump()
    arguments = [call["args"] for call in fields.pop("tool_calls", None) or ()]
    return _words_of([fields | {"role": "user"} if "content" in fields else fields, arguments])


def _rows(database: Database, thread: str) -> Iterator[_Stored]:
    """SQLite keeps a checkpoint in one piece. PostgreSQL keeps its scalars as JSON, and each other value apart."""
    if database.backend.writes == "writes":
        yield from _whole_checkpoints(database, thread)
        yield from _single_values(database, thread, "writes", "value", ["checkpoint_id", "task_id", "idx"])
    else:
        yield from _scalars(database, thread)
        yield from _single_values(database, thread, "checkpoint_writes", "blob", ["checkpoint_id", "task_id", "idx"])
        yield from _single_values(database, thread, "checkpoint_blobs", "blob", ["version"])


def _whole_checkpoints(database: Database, thread: str) -> Iterator[_Stored]:
    from safla.storage.saver import SERDE

    table = _Table(database, "checkpoints", thread, ["checkpoint_id"])
    for row in table.read("type, checkpoint"):
        checkpoint = SERDE.loads_typed((row.type, row.checkpoint))

        def save(values: dict[str, Any], row: Any = row, checkpoint: Any = checkpoint) -> None:
            kind, packed = SERDE.dumps_typed(checkpoint | {"channel_values": values})
            table.update(row, "type = :kind, checkpoint = :packed", kind=kind, packed=packed)

        yield _Stored(checkpoint["channel_values"], save)


def _scalars(database: Database, thread: str) -> Iterator[_Stored]:
    table = _Table(database, "checkpoints", thread, ["checkpoint_id"])
    for row in table.read("checkpoint"):

        def save(values: dict[str, Any], row: Any = row) -> None:
            packed = json.dumps(row.checkpoint | {"channel_values": values})
            table.update(row, "checkpoint = CAST(:packed AS jsonb)", packed=packed)

        yield _Stored(row.checkpoint.get("channel_values", {}), save)


def _single_values(database: Database, thread: str, name: str, column: str, key: list[str]) -> Iterator[_Stored]:
    from safla.storage.saver import SERDE

    table = _Table(database, name, thread, ["channel", *key])
    for row in table.read(f"type, {column} AS packed", f"channel IN ({_CHANNELS}) AND type != 'empty'"):

        def save(values: dict[str, Any], row: Any = row) -> None:
            kind, packed = SERDE.dumps_typed(values[row.channel])
            table.update(row, f"type = :kind, {column} = :packed", kind=kind, packed=packed)

        yield _Stored({row.channel: SERDE.loads_typed((row.type, row.packed))}, save)


def _erase_metadata(database: Database, thread: str, eraser: _ThreadEraser) -> None:
    """LangGraph copies a request's own metadata into each checkpoint."""
    table = _Table(database, "checkpoints", thread, ["checkpoint_id"])
    for row in table.read("metadata"):
        is_jsonb = isinstance(row.metadata, dict)
        metadata = row.metadata if is_jsonb else json.loads(row.metadata or "{}")
        if quoting := [name for name, value in metadata.items() if eraser.erases_metadata(name, value)]:
            packed = json.dumps({name: value for name, value in metadata.items() if name not in quoting})
            if is_jsonb:
                table.update(row, "metadata = CAST(:packed AS jsonb)", packed=packed)
            else:
                table.update(row, "metadata = :packed", packed=packed.encode())


@dataclass(frozen=True)
class _Table:
    """One thread's rows in one of LangGraph's tables."""

    database: Database
    name: str
    thread: str
    key: list[str]
    """With the thread and the namespace, these columns tell its rows apart."""

    def read(self, columns: str, condition: str = "1 = 1") -> Any:
        columns = ", ".join(["checkpoint_ns", *self.key, columns])
        query = f"SELECT {columns} FROM {self.name} WHERE thread_id = :thread AND {condition}"
        return self.database.execute(text(query), {"thread": self.thread})

    def update(self, row: Any, assignments: str, **values: Any) -> None:
        key = {"thread_id": self.thread} | {column: getattr(row, column) for column in ["checkpoint_ns", *self.key]}
        condition = " AND ".join(f"{column} = :{column}" for column in key)
        self.database.execute(text(f"UPDATE {self.name} SET {assignments} WHERE {condition}"), key | values)
