"""Each kind of entry keeps the form that it was stored in, and declares all that the ledger must know of it."""

import dataclasses
import json

import pytest
from recording import ledgers
from recording.reading import entries
from worlds import stored_bytes

from safla import StorageError
from safla.records import codec
from safla.records.entry import Entry, Place, Storage
from safla.records.kinds import KINDS
from safla.records.runs import EnvironmentSummary
from safla.service.agents import held_by

SECRET = "the vault code of Ada Lovelace"
WITH_TEXT = [
    kind
    for kind in KINDS.values()
    if any(field.metadata.get(Storage, Storage()).role for field in dataclasses.fields(kind))
]


@pytest.mark.parametrize("name", ledgers.names())
def test_a_stored_entry_is_written_back_as_it_was_read(name):
    ledgers.restore(name)
    for row in entries():
        entry = codec.decode(KINDS[row["kind"]], row["data"], row["text"] or {})
        assert codec.as_stored(codec.data_of(entry)) == row["data"]
        if row["text"]:
            assert codec.as_stored(codec.text_of(entry)) == row["text"]


def test_every_kind_is_in_the_union_under_a_name_of_its_own():
    assert sorted(kind.kind for kind in Entry.__subclasses__()) == sorted(KINDS)


def test_an_entry_cannot_be_changed():
    with pytest.raises(dataclasses.FrozenInstanceError):
        KINDS["stop"](reason="finished").reason = "blocked"


def filled(kind):
    """An entry of the kind with the secret in every field that can be erased, and nothing else of meaning."""
    values = {}
    for field in dataclasses.fields(kind):
        storage = field.metadata.get(Storage, Storage())
        if storage.role:
            values[field.name] = storage.part(SECRET, None, None) if storage.part else SECRET
        elif field.default is dataclasses.MISSING:
            values[field.name] = 0 if field.type is int else None
    return kind(**values)


@pytest.mark.parametrize("kind", WITH_TEXT, ids=lambda kind: kind.kind)
def test_no_kind_of_entry_escapes_forgetting(make, db, kind):
    agent = make()
    answer = agent.ask(SECRET)
    ledger = held_by(agent).ledger
    line = held_by(agent).setup.journal().line
    entry = filled(kind)
    if kind.kind == "decision":
        entry = dataclasses.replace(entry, cases=[])
    if kind.kind == "settings":
        entry = dataclasses.replace(entry, environment=EnvironmentSummary("", None, None, None, {}))
    # On a branch of its own, so that no projection has to make sense of it.
    ledger.insert(dataclasses.replace(line, branch="other"), entry, Place(run_id="r", episode=answer.id), None)
    assert SECRET in json.dumps(codec.text_of(entry))

    agent.forget(answer.id)

    assert SECRET.encode() not in stored_bytes(db)


def test_a_kind_from_a_newer_release_is_refused_by_name(make):
    agent = make()
    agent.ask("hello")
    held_by(agent).ledger.database.driver.execute("UPDATE safla_entries SET kind = 'hologram' WHERE kind = 'result'")
    with pytest.raises(StorageError, match=r"'hologram'.*Upgrade SAFLA"):
        make().ask("hello")
