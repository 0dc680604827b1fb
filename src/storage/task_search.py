"""Narrowing a search for answers in the database, so that only likely ones are read."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import cast

from sqlalchemy import ColumnElement, and_, exists, func, or_, select

from safla.learning.characters import folded
from safla.records.entry import Entry
from safla.records.iterations import ObservationEntry
from safla.records.pictures import PictureEntry
from safla.storage import queries
from safla.storage.database import Database
from safla.storage.queries import Line
from safla.storage.schema import entries

PAGE = 200
MOST_WORDS = 8
BEYOND_ASCII = r"[^\x01-\x7f]|\\u"
"""A non-ASCII character, or a JSON escape that may encode one."""
_JSON_ESCAPED = re.compile(r'["\\\x00-\x1f]')


@dataclass(frozen=True)
class Clue:
    """One of the episode's entries of these types has one of these texts in it, in any case."""

    entry_types: Sequence[type[Entry]]
    texts: Sequence[str] = ()
    """With none, it is enough that there is such an entry."""


def openings(
    database: Database,
    line: Line,
    scope: str,
    clues: Sequence[Clue],
    *,
    since: datetime | None,
    until: datetime | None,
    below: int | None,
) -> Iterator[ObservationEntry]:
    """The first observation of each live episode that is not forgotten and may fit the clues, the latest first."""
    conditions = [
        line.condition(),
        entries.c.kind == ObservationEntry.kind,
        entries.c.scope == scope,
        entries.c.iteration.is_not(None),
        entries.c.text.is_not(None),
        *map(_may_fit, clues),
    ]
    if since:
        conditions.append(entries.c.at >= since.isoformat(timespec="milliseconds"))
    if until:
        conditions.append(entries.c.at < until.isoformat(timespec="milliseconds"))
    if below:
        conditions.append(entries.c.id < below)
    observations = cast(Iterator[ObservationEntry], _latest_first(database, conditions))
    return (observation for observation in observations if observation.step_number == 0)


def _latest_first(database: Database, conditions: list[ColumnElement[bool]]) -> Iterator[Entry]:
    query = queries.latest(*conditions).limit(PAGE)
    rows = database.execute(query)
    while rows:
        yield from map(queries.entry_from, rows)
        rows = database.execute(query.where(entries.c.id < rows[-1].id)) if len(rows) == PAGE else []


def _may_fit(clue: Clue) -> ColumnElement[bool]:
    """It lets through more than fits, and never less.

    JSON escapes punctuation, so only the words are looked for. Neither database folds case as Python does outside
    ASCII, so any text with such a character is let through.
    """
    other = entries.alias()
    kinds = [entry_type.kind for entry_type in clue.entry_types]
    has_entry = exists().where(other.c.episode == entries.c.episode, other.c.kind.in_(kinds))
    if not clue.texts:
        return has_entry
    possible = []
    for text in filter(str.isascii, map(folded, clue.texts)):
        words = sorted(re.findall("[a-z0-9]+", text), key=len, reverse=True)[:MOST_WORDS]
        has_words = [func.lower(other.c.text).like(f"%{word}%") for word in words]
        possible.append(and_(other.c.text.is_not(None), *has_words))
    return has_entry.where(or_(*possible, other.c.text.regexp_match(BEYOND_ASCII)))


def may_contain_text(database: Database, agent: str, scope: str, texts: Collection[str]) -> bool:
    """Return False if no entry of `scope` contains any of the case-folded `texts`. It decodes no entry."""
    fragments = {max(_JSON_ESCAPED.split(text), key=len) for text in texts}
    has_text = [entries.c.text.is_not(None), entries.c.kind != PictureEntry.kind]
    query = select(entries.c.id, entries.c.text).where(entries.c.agent == agent, entries.c.scope == scope, *has_text)
    last_id = 0
    while rows := database.execute(query.where(entries.c.id > last_id).order_by(entries.c.id).limit(queries.PAGE)):
        page = folded("\n".join(row.text for row in rows))
        if "\\u" in page or any(fragment in page for fragment in fragments):
            return True
        last_id = rows[-1].id
    return False
