"""Which entries a branch sees, the statements that fetch them, and reading a fetched row."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Select, and_, bindparam, null, or_, select, text

from safla.errors import StorageError
from safla.records import codec
from safla.records.calls import CallEntry, UsageEntry
from safla.records.entry import Entry
from safla.records.expiry import ExpiryEntry, SweepEntry
from safla.records.feedback import ErasureEntry, ReembeddingEntry
from safla.records.kinds import KINDS, AnyEntry
from safla.records.pictures import PictureEntry
from safla.records.runs import MAIN
from safla.records.tasks import TaskEntry
from safla.storage.schema import entries

PAGE = 2000
READ_BY_EPISODE = (TaskEntry, PictureEntry)
"""These can be large, and no projection needs them."""
REWRITING = (ErasureEntry, ReembeddingEntry)
"""Whoever changes stored entries appends one of these in the same transaction."""
ON_EVERY_BRANCH = (*REWRITING, ExpiryEntry, SweepEntry)
METERED = (CallEntry, UsageEntry)
"""The main branch's projections take these in from every branch, since an agent has one daily budget."""
READ = ("id", "kind", "run_id", "scope", "lane", "tick", "episode", "step", "iteration", "at", "data", "text", "vector")
"""The columns that `entry_from` takes, in order."""
_COLUMNS = [entries.c[name] for name in READ]
_WRITTEN = [column.name for column in entries.c if column.name != "id"]

INSERT = text(
    f"INSERT INTO {entries.name} ({', '.join(_WRITTEN)}) VALUES (:{', :'.join(_WRITTEN)}) "
    "ON CONFLICT (key) DO NOTHING RETURNING id"
)
BY_ID = select(*_COLUMNS).where(entries.c.id == bindparam("id"))
BY_KEY = select(*_COLUMNS).where(entries.c.key == bindparam("key"))


@dataclass(frozen=True)
class Line:
    """What one branch of an agent sees: its own entries, and its ancestors' up to each fork point."""

    agent: str
    branch: str = MAIN
    ancestors: tuple[tuple[str, int], ...] = ()
    """Each earlier branch, with the last of its entries that this one sees."""
    forked_from: tuple[str, ...] = ()
    """The runs whose progress the fork carries on."""

    def condition(self, *from_any_branch: type[Entry]) -> ColumnElement[bool]:
        return and_(entries.c.agent == self.agent, self.on_branch(*from_any_branch))

    def on_branch(self, *from_any_branch: type[Entry]) -> ColumnElement[bool]:
        shared = [and_(entries.c.branch == branch, entries.c.id <= point) for branch, point in self.ancestors]
        entry_types: list[type[Entry]] = [*ON_EVERY_BRANCH, *from_any_branch]
        on_every_branch = [entries.c.kind == entry_type.kind for entry_type in entry_types]
        return or_(entries.c.branch == self.branch, *on_every_branch, *shared)


def where(*conditions: ColumnElement[bool], vectors: bool = False) -> Select[Any]:
    """One page of the entries that meet the conditions. Vectors are large, so they are left out unless asked for."""
    columns = [*_COLUMNS[:-1], entries.c.vector if vectors else null()]
    later = entries.c.id > bindparam("after")
    return select(*columns).where(*conditions, later).order_by(entries.c.id).limit(PAGE)


def latest(*conditions: ColumnElement[bool]) -> Select[Any]:
    """The entries that meet the conditions, the latest first and without their vectors."""
    return select(*_COLUMNS[:-1], null()).where(*conditions).order_by(entries.c.id.desc())


def with_vectors(agent: str) -> Select[Any]:
    return where(entries.c.agent == agent, entries.c.vector.is_not(None), vectors=True)


# Building a statement costs more than running it, so those of every iteration are kept.
@lru_cache(maxsize=64)
def whole_line(line: Line) -> Select[Any]:
    is_projected = [entries.c.kind != entry_type.kind for entry_type in READ_BY_EPISODE]
    is_visible = line.condition(*METERED) if line.branch == MAIN else line.condition()
    return where(is_visible, *is_projected, vectors=True)


@lru_cache(maxsize=64)
def one_scope(line: Line) -> Select[Any]:
    return whole_line(line).where(entries.c.scope == bindparam("scope"))


@lru_cache(maxsize=256)
def of_episode(line: Line, kinds: tuple[str, ...], last: int | None) -> Select[Any]:
    """The latest first."""
    of_these_kinds = or_(*(entries.c.kind == kind for kind in kinds))
    # As expressions, these two can use no index. A planner would otherwise go through all the agent's entries.
    agent = entries.c.agent.concat("")
    position = entries.c.id + 0
    conditions = [entries.c.episode == bindparam("episode"), of_these_kinds, agent == line.agent, line.on_branch()]
    return select(*_COLUMNS).where(*conditions).order_by(position.desc()).limit(last)


def paged(
    fetch: Callable[..., Sequence[Sequence[Any]]], query: Select[Any], after: int = 0, **values: Any
) -> Iterator[AnyEntry]:
    while True:
        rows = fetch(query, {"after": after, **values})
        yield from map(entry_from, rows)
        if len(rows) < PAGE:
            return
        after = rows[-1][0]


def entry_from(row: Sequence[Any]) -> AnyEntry:
    entry_id, kind, run_id, scope, lane, tick, episode, claim_id, iteration, at, data, erasable, vector = row
    if kind not in KINDS:
        raise StorageError(f"Entry {entry_id} is of the kind {kind!r}, which this SAFLA does not know. Upgrade SAFLA.")
    entry: AnyEntry = codec.decode(
        KINDS[kind],
        json.loads(data),
        json.loads(erasable) if erasable else {},
        id=entry_id,
        at=at,
        run_id=run_id,
        scope=scope,
        lane=lane,
        tick=tick,
        episode=episode or "",
        claim_id=claim_id,
        iteration=iteration,
        vector=None if vector is None else np.frombuffer(vector, dtype="<f4"),
    )
    return entry
