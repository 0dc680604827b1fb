"""The ledger: agents, runs, and one append-only stream of entries. It is the only source of truth."""

import json
import secrets
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple, cast

import numpy as np
from sqlalchemy import bindparam, case, func, insert, null, select, update

from safla.errors import InputError
from safla.learning.divergence import Vector
from safla.records import codec
from safla.records.calls import WriteEntry
from safla.records.entry import Entry, Place
from safla.records.feedback import FeedbackEntry, ReembeddingEntry
from safla.records.kinds import AnyEntry
from safla.records.pictures import PictureEntry
from safla.records.runs import MAIN, Run, SettingsEntry, StoredSettings
from safla.records.words import RunKind
from safla.storage import queries
from safla.storage.database import Database
from safla.storage.queries import Line
from safla.storage.schema import agents, entries, runs

ERASED_AT_ONCE = 500
FORMAT = 2
"""Stored with the settings of each new agent, and never changed for it. An agent of the first release has none."""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


@dataclass(frozen=True)
class CheckedEmbedders:
    """The embedding models that this process has found to fit an agent's vectors."""

    last_entry: int
    """Where the ledger ended at the first check. Any later change of the vectors outdates them all."""
    models: set[str] = field(default_factory=set)


class TextHolder(NamedTuple):
    """Where an entry stands, without its payload."""

    id: int
    kind: str
    run_id: str
    episode: str | None
    at: str


def _packed(vector: Vector | None) -> bytes | None:
    return None if vector is None else np.asarray(vector, dtype="<f4").tobytes()


class Ledger:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.checked_embedders: dict[str, CheckedEmbedders] = {}
        """By agent."""

    # Agents

    def register(self, name: str, embeddings: str, settings: StoredSettings, *, used: bool) -> None:
        """Store the agent's settings, for commands that are given no loop file. `used` makes it their default agent."""
        with self.database.transaction():
            values = {"embeddings": embeddings, "settings": self._with_format(name, settings), "used_at": now()}
            known = self.database.execute(select(agents.c.embeddings).where(agents.c.name == name))
            if known and known[0].embeddings != embeddings:
                raise InputError(
                    f"Agent {name!r} learned with the embeddings {known[0].embeddings}, which cannot be compared with "
                    f"{embeddings}. Keep models.embeddings as it was, or move the agent with `safla reembed`."
                )
            if known and not used:
                del values["used_at"]
            statement = update(agents).where(agents.c.name == name) if known else insert(agents).values(name=name)
            self.database.execute(statement.values(values))

    def agents(self) -> dict[str, StoredSettings]:
        """Settings by name, the latest used first."""
        rows = self.database.execute(select(agents).order_by(agents.c.used_at.desc()))
        stored = {row.name: json.loads(row.settings) for row in rows}
        return {name: StoredSettings(values["loop"], values["folder"]) for name, values in stored.items()}

    def is_from_first_release(self, agent: str) -> bool:
        """Whether release 0.1.0 made the agent, whatever has used it since."""
        rows = self.database.execute(select(agents.c.settings).where(agents.c.name == agent))
        return bool(rows) and "format" not in json.loads(rows[0].settings)

    def _with_format(self, agent: str, settings: StoredSettings) -> str:
        return codec.dumps(vars(settings) if self.is_from_first_release(agent) else vars(settings) | {"format": FORMAT})

    # Embeddings

    def note_checked_embedder(self, agent: str, model: str, last_entry: int) -> None:
        self.checked_embedders.setdefault(agent, CheckedEmbedders(last_entry)).models.add(model)

    def refuse_outdated_embedder(self, agent: str, change: ReembeddingEntry) -> None:
        """Every write first reads what is new, in its own transaction, so no old vector gets past this."""
        checked = self.checked_embedders.get(agent)
        if checked and checked.last_entry < change.id:
            raise InputError(
                f"`safla reembed` moved agent {agent!r} to the embeddings {change.embeddings} while this process had "
                "it open. Start again with those."
            )

    def first_with_vectors(self, agent: str, count: int) -> list[AnyEntry]:
        query = queries.with_vectors(agent).limit(count)
        return [queries.entry_from(row) for row in self.database.execute(query, {"after": 0})]

    def with_vectors(self, agent: str) -> Iterator[AnyEntry]:
        """In every scope and on every branch, in order."""
        return queries.paged(self.database.execute, queries.with_vectors(agent))

    def replace_vectors(self, vectors: Mapping[int, Vector | None]) -> None:
        """By the ids of their entries."""
        statement = update(entries).where(entries.c.id == bindparam("entry")).values(vector=bindparam("packed"))
        rows = [{"entry": entry_id, "packed": _packed(vector)} for entry_id, vector in vectors.items()]
        if rows:
            self.database.execute(statement, rows)

    def replace_data(self, entry: Entry) -> None:
        """Store this changed copy's fields in place of the entry's, apart from its text and its vector."""
        data = codec.dumps(codec.data_of(entry))
        self.database.execute(update(entries).where(entries.c.id == entry.id).values(data=data))

    def replace_embeddings(self, agent: str, embeddings: str, settings: StoredSettings) -> None:
        values = {"embeddings": embeddings, "settings": self._with_format(agent, settings)}
        self.database.execute(update(agents).where(agents.c.name == agent).values(values))

    # Runs

    def add_run(
        self, agent: str, kind: RunKind, seed: int, *, parent: Run | None = None, forked_at: int | None = None
    ) -> Run:
        """A fork starts a branch of its own. Any other run is on its parent's."""
        run_id = kind[0] + secrets.token_hex(4)
        branch = parent.branch if parent else MAIN
        if forked_at is not None:
            branch = run_id
        run = Run(run_id, agent, kind, seed, branch, parent.id if parent else None, forked_at, now())
        with self.database.transaction():
            self.database.execute(insert(runs).values(asdict(run)))
        return run

    def runs(self, **where: str) -> list[Run]:
        """The latest first."""
        rows = self.database.execute(select(runs).filter_by(**where).order_by(runs.c.created_at.desc()))
        return [Run(**row._asdict()) for row in rows]

    def run(self, run_id: str | None = None, **where: str) -> Run:
        """By id or by its first letters. With no id, the latest that was started as a run."""
        if run_id is None:
            eligible = [run for run in self.runs(**where) if run.kind != "eval"]
            found = [run for run in eligible if run.kind == "run"][:1] or eligible[:1]
        else:
            found = self.runs(id=run_id, **where) or [run for run in self.runs(**where) if run.id.startswith(run_id)]
        if len(found) != 1:
            problem = "There is no run" if not found else "Several runs start with"
            name = f" {run_id!r}" if run_id else ""
            raise InputError(f"{problem}{name} in {self.database.name}. `safla runs` lists them.")
        return found[0]

    def line(self, run: Run) -> Line:
        if run.branch == MAIN:
            return Line(run.agent)
        fork = self.run(run.branch)
        point = fork.forked_at or 0
        if fork.parent_id is None:
            return Line(run.agent, run.branch, ((MAIN, point),))
        parent = self.run(fork.parent_id)
        above = self.line(parent)
        ancestors = ((above.branch, point), *((branch, min(point, at)) for branch, at in above.ancestors))
        return Line(run.agent, run.branch, ancestors, (parent.id, *above.forked_from))

    def lineage(self, run: Run) -> list[str]:
        """The run, and for a fork those that it carries on."""
        return [run.id, *self.line(run).forked_from] if run.id == run.branch else [run.id]

    def settings_entry(self, run: Run, until: int | None = None) -> SettingsEntry | None:
        """What the run was last driven with, or was when the ledger ended at `until`. A `serve` run has none."""
        line = self.line(run)
        run_ids = [run.id, *line.forked_from] if until else [run.id]
        written = self.search(line, SettingsEntry, run_ids=run_ids)
        in_time = [entry for entry in written if until is None or entry.id <= until]
        return in_time[-1] if in_time else None

    def settings(self, run: Run, until: int | None = None) -> StoredSettings:
        """The run's own settings, or else its agent's."""
        entry = self.settings_entry(run, until)
        return entry.settings if entry else self.agents()[run.agent]

    def lanes_started(self, run: Run, until: int | None = None) -> int:
        entry = self.settings_entry(run, until)
        return entry.lanes if entry else 1

    # Writing entries

    def insert[E: AnyEntry](
        self, line: Line, entry: E, place: Place, key: str | None, redacted: codec.Json | None = None
    ) -> E | None:
        """The entry as it was stored, or None where the key is taken. `redacted` is stored in place of its text."""
        data = codec.data_of(entry)
        text = codec.text_of(entry)
        if redacted is not None:
            data = codec.with_masks(data, text, redacted)
            text = redacted
        row = {
            "kind": entry.kind,
            "run_id": place.run_id,
            "scope": place.scope,
            "lane": place.lane,
            "tick": place.tick,
            "episode": place.episode or None,
            "step": place.claim_id,
            "iteration": place.iteration,
            "at": now(),
            "data": codec.dumps(data),
            "text": codec.dumps(text) if text else None,
            "vector": _packed(entry.vector),
        }
        inserted = self.database.often(queries.INSERT, {**row, "agent": line.agent, "branch": line.branch, "key": key})
        if not inserted:
            return None
        # Decoded from what was stored, so that a live process and one that reads it back see the same.
        return cast(E, queries.entry_from((inserted[0][0], *row.values())))

    def erase(self, ids: list[int]) -> None:
        """Erase all the text of these entries, and their vectors."""
        # Feedback's key is a hash of its text.
        key = case((entries.c.kind == FeedbackEntry.kind, null()), else_=entries.c.key)
        for start in range(0, len(ids), ERASED_AT_ONCE):
            chosen = entries.c.id.in_(ids[start : start + ERASED_AT_ONCE])
            self.database.execute(update(entries).where(chosen).values(text=None, vector=None, key=key))

    def erase_pictures(self, agent: str, episodes: Collection[str]) -> None:
        for episode in episodes:
            chosen = [entries.c.episode == episode, entries.c.kind == PictureEntry.kind, entries.c.agent == agent]
            self.database.execute(update(entries).where(*chosen).values(text=None))

    def erase_undo_copy(self, entry: WriteEntry) -> None:
        if entry.before:
            (self.database.backend.folder("undo") / entry.before).unlink(missing_ok=True)

    def erase_fields(self, entry: AnyEntry, kept: AnyEntry) -> None:
        """Cut the entry's text down to that of `kept`, a copy of it with some fields emptied."""
        text = codec.text_of(kept)
        if text != codec.text_of(entry):
            self.database.execute(update(entries).where(entries.c.id == entry.id).values(text=codec.dumps(text)))

    # Reading entries

    def last_entry_id(self) -> int:
        return int(self.database.execute(select(func.max(entries.c.id)))[0][0] or 0)

    def get(self, entry_id: int) -> AnyEntry:
        return queries.entry_from(self.database.often(queries.BY_ID, {"id": entry_id})[0])

    def find(self, key: str) -> AnyEntry | None:
        rows = self.database.often(queries.BY_KEY, {"key": key})
        return queries.entry_from(rows[0]) if rows else None

    def read(self, line: Line, after: int) -> Iterator[AnyEntry]:
        """All that the line sees after that entry, in order."""
        return queries.paged(self.database.often, queries.whole_line(line), after)

    def read_scope(self, line: Line, scope: str, after: int) -> Iterator[AnyEntry]:
        """Like `read`, for one scope."""
        return queries.paged(self.database.often, queries.one_scope(line), after, scope=scope)

    def search[R: Entry](
        self, line: Line, *entry_types: type[R], run_ids: Collection[str] = (), vectors: bool = False, after: int = 0
    ) -> Iterator[R]:
        """The line's entries of these types, in order."""
        conditions = [line.condition(), entries.c.kind.in_([entry_type.kind for entry_type in entry_types])]
        if run_ids:
            conditions.append(entries.c.run_id.in_(run_ids))
        query = queries.where(*conditions, vectors=vectors)
        return cast(Iterator[R], queries.paged(self.database.execute, query, after))

    def all_of_runs(self, line: Line, run_ids: Collection[str]) -> Iterator[AnyEntry]:
        query = queries.where(line.condition(), entries.c.run_id.in_(run_ids))
        return queries.paged(self.database.execute, query)

    def of_run[R: Entry](self, run: Run, *entry_types: type[R]) -> Iterator[R]:
        """The run's entries of these types, with those that a fork inherited."""
        return self.search(self.line(run), *entry_types, run_ids=self.lineage(run))

    def of_episode[R: Entry](self, line: Line, episode: str, *entry_types: type[R], last: int | None = None) -> list[R]:
        kinds = tuple(entry_type.kind for entry_type in entry_types)
        rows = self.database.often(queries.of_episode(line, kinds, last), {"episode": episode})
        return cast(list[R], [queries.entry_from(row) for row in reversed(rows)])

    def on_every_branch[R: Entry](self, agent: str, entry_type: type[R]) -> Iterator[R]:
        query = queries.where(entries.c.agent == agent, entries.c.kind == entry_type.kind)
        return cast(Iterator[R], queries.paged(self.database.execute, query))

    def scopes(self, agent: str) -> list[str]:
        query = select(entries.c.scope).where(entries.c.agent == agent).distinct()
        return sorted(row.scope for row in self.database.execute(query))

    def text_holders(self, agent: str, scope: str) -> Iterator[TextHolder]:
        """The scope's entries that hold text or a vector, on every branch and with the pictures."""
        holds_any = entries.c.text.is_not(None) | entries.c.vector.is_not(None)
        query = select(*(entries.c[name] for name in TextHolder._fields)).where(
            entries.c.agent == agent, entries.c.scope == scope, holds_any, entries.c.id > bindparam("after")
        )
        page = query.order_by(entries.c.id).limit(queries.PAGE)
        after = 0
        while rows := self.database.execute(page, {"after": after}):
            yield from map(TextHolder._make, rows)
            after = rows[-1].id

    def by_ids(self, ids: Collection[int]) -> Iterator[AnyEntry]:
        return queries.paged(self.database.execute, queries.where(entries.c.id.in_(ids)))

    def with_text(self, agent: str, scope: str) -> Iterator[AnyEntry]:
        """The scope's entries that hold text, on every branch. Pictures are left out."""
        has_text = [entries.c.text.is_not(None), entries.c.kind != PictureEntry.kind]
        query = queries.where(entries.c.agent == agent, entries.c.scope == scope, *has_text)
        return queries.paged(self.database.execute, query)
