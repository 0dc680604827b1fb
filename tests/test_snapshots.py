"""Snapshots of the projections, and tenants that come into memory and leave it."""

import os
import pickle
import random
import signal
import sqlite3
import time
import tracemalloc
from array import array
from collections import defaultdict, deque
from contextlib import closing, suppress
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np
import pytest
from worlds import TOPICS, model, processes, stored_bytes, tickets, topic

from safla import Agent, InputError
from safla.learning.drift import Inputs
from safla.learning.index import Index
from safla.learning.ridge import Ridge
from safla.projections import packing, policies, snapshots
from safla.projections.journal import Journal
from safla.projections.policy import Policy
from safla.records.entry import Place
from safla.records.queue import UnsureEntry
from safla.service.agents import held_by
from safla.storage import queries, snapshot_table
from safla.storage.queries import Line
from safla.storage.snapshot_table import SnapshotTable
from safla.testing import word_embeddings

SECRET = "zebrafinch"
SCOPES = ["", "north", "south"]
PARTS = "SELECT part FROM safla_snapshots WHERE piece = 0 ORDER BY part"


@pytest.fixture(autouse=True)
def often(monkeypatch):
    monkeypatch.setattr(snapshots, "LEAST_ENTRIES", 20)
    monkeypatch.setattr(snapshots, "BYTES_FOR_AN_ENTRY", 10**9)
    monkeypatch.setattr(snapshot_table, "PIECE", 50_000)


@pytest.fixture
def entries_read(monkeypatch):
    """The ids of the entries that were read from the database."""
    read = []
    entry_from = queries.entry_from

    def counted(row):
        read.append(row[0])
        return entry_from(row)

    monkeypatch.setattr(queries, "entry_from", counted)
    return read


def contents(value):
    """All that a projection holds, as plain values. What a reader works out on demand is worked out first."""
    match value:
        case Inputs():
            return contents([value._sample, value._buckets_after_sample()])
        case Ridge():
            return None if not value._pending and value._gram is None else contents(solution(value))
        case Index():
            return contents([value.items, value._ids, value._row_of, value.points(np.arange(len(value)))])
        case np.ndarray():
            return (str(value.dtype), value.shape, value.tobytes())
        case defaultdict():
            empty = contents(value.default_factory())
            return {key: held for key, item in value.items() if (held := contents(item)) != empty}
        case dict():
            return [(key, contents(item)) for key, item in value.items()]
        case list() | tuple() | deque() | array():
            return [getattr(value, "maxlen", None), *map(contents, value)]
    if hasattr(value, "__dict__"):
        return {name: contents(item) for name, item in vars(value).items() if name != "policies"}
    return (
        {field.name: contents(getattr(value, field.name)) for field in fields(value)} if is_dataclass(value) else value
    )


def solution(ridge):
    width = len(ridge._pending[0][0] if ridge._gram is None else ridge._gram)
    return np.round(ridge.solve(np.ones(width)), 5) + 0.0


def held(journal):
    with journal.reading() as branch:
        return contents(branch), {scope: contents(branch.policies[scope]) for scope in SCOPES}


def from_snapshots(agent):
    return held(Journal(held_by(agent).ledger, Line("default")))


def replayed(agent):
    """Each entry goes to its policy in the order of the ledger, as in a process that was there from the start."""
    ledger = held_by(agent).ledger
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, "code_fingerprint", lambda: "no snapshot has this")
        journal = Journal(ledger, Line("default"), until=ledger.last_entry_id())
    journal._restart()
    for scope in SCOPES:
        journal._projections.policies.bring_in(scope)
    return held(journal)


def serve(agent, count, scope=None, seed=0):
    answers = []
    for row in tickets(count, seed):
        answers.append(agent.ask(row["text"], scope=scope))
        agent.feedback(answers[-1].id, expected=row["label"])
    return answers


class History:
    """Random uses of an agent."""

    def __init__(self, make, seed):
        self.rng = random.Random(seed)
        self.rows = iter(tickets(1000, seed))
        self.answers = []
        self.new_agent = lambda: make(
            model=model(self.reply, lambda _: f"Mind the code_{self.rng.randrange(999)}."),
            choices=list(TOPICS),
            strategies={"short": "Be short.", "kind": "Be kind."},
            learning={"max_cases": 12},
        )
        self.agents = [self.new_agent(), self.new_agent()]

    def reply(self, request):
        return topic(request.task) if self.rng.random() < 0.6 else self.rng.choice(list(TOPICS))

    def play(self, steps):
        weights = {self.ask: 8, self.score: 6, self.correct: 4, self.label: 3, self.withdraw: 2, self.restart: 2}
        weights |= dict.fromkeys([self.relabel, self.teach, self.duel, self.run, self.forget, self.hold], 1)
        self.ask(self.agents[0], "")
        for action in self.rng.choices(list(weights), list(weights.values()), k=steps):
            # Some are refused, such as feedback on a forgotten answer.
            with suppress(InputError):
                action(self.rng.choice(self.agents), self.rng.choice(SCOPES))

    def an_answer(self):
        return self.rng.choice(self.answers[-self.rng.choice([2, 99]) :])

    def ask(self, agent, scope):
        self.answers += [agent.ask(next(self.rows)["text"], scope=scope).id for _ in range(2)]

    def score(self, agent, _):
        agent.feedback(self.an_answer(), self.rng.choice([0, 0, 1]), key="thumb", wait=self.rng.random() < 0.8)

    def correct(self, agent, _):
        agent.feedback(self.an_answer(), expected=self.rng.choice(list(TOPICS)), note="Look again.")

    def hold(self, agent, _):
        agent.feedback(self.an_answer(), expected="fees", trusted=False)

    def label(self, agent, scope):
        for item in agent.queue(2, kind="label", scope=scope):
            agent.resolve(item.id, expected=topic(item.task))

    def withdraw(self, agent, _):
        agent.withdraw(self.an_answer())

    def relabel(self, agent, scope):
        agent.relabel(*self.rng.sample(list(TOPICS), 2), scope=scope)

    def teach(self, agent, _):
        agent.teach(f"Rule_{self.rng.randrange(999)} comes first.")

    def duel(self, agent, scope):
        agent.propose(instructions=f"Route it in way {self.rng.randrange(999)}.")
        agent.learn()
        for item in agent.queue(3, kind="duel"):
            agent.resolve(item.id, best=self.rng.choice([0, 1]))

    def run(self, agent, _):
        agent.run([next(self.rows) for _ in range(3)])

    def forget(self, agent, _):
        agent.forget(self.an_answer())

    def restart(self, *_):
        self.agents = [self.agents[1], self.new_agent()]


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow), pytest.param(2, marks=pytest.mark.slow)])
def test_snapshots_and_the_entries_after_them_come_to_the_same_as_the_whole_ledger(
    make, sql, seed, monkeypatch, caplog
):
    if seed % 2:
        monkeypatch.setattr(policies, "NEVER_IDLE", 1)
        monkeypatch.setattr(policies, "MOST_IN_MEMORY", 2)
    history = History(make, seed)
    for _ in range(6 if seed else 2):
        history.play(15)
        agent = history.agents[0]
        expected = replayed(agent)
        assert from_snapshots(agent) == expected
        assert held(held_by(agent).setup.journal()) == expected
    assert len(sql(PARTS)) >= 3
    assert "snapshot" not in caplog.text


@pytest.mark.both(slow=True)
def test_a_new_process_reads_only_what_came_after_the_snapshots(make, sql, entries_read):
    first = make(model=model("cards"))
    serve(first, 12)
    serve(first, 4, "north")
    [(oldest,)] = sql("SELECT min(last_entry) FROM safla_snapshots")
    entries_read.clear()
    state = from_snapshots(first)
    # Feedback also looks up the answer that it is about.
    assert min(entries_read) > oldest - 10 > 50
    assert state == replayed(first)


@pytest.mark.parametrize(
    ("damage", "warns"),
    [
        ("DELETE FROM safla_snapshots", False),
        ("UPDATE safla_snapshots SET code = 'of another release'", False),
        ("UPDATE safla_snapshots SET last_entry = 'soon'", False),
        ("UPDATE safla_snapshots SET last_entry = last_entry - 9", True),
        ("UPDATE safla_snapshots SET data = CAST(replace(data, 'cards', 'loans') AS BLOB)", True),
        ("UPDATE safla_snapshots SET data = 7", True),
        ("DELETE FROM safla_snapshots WHERE piece = 1", True),
    ],
)
def test_a_missing_stale_or_damaged_snapshot_is_rebuilt(make, db, damage, warns, caplog, entries_read, monkeypatch):
    monkeypatch.setattr(snapshot_table, "PIECE", 2000)
    agent = make(model=model("cards"))
    serve(agent, 4)
    with closing(sqlite3.connect(db, isolation_level=None)) as connection:
        connection.execute(damage)
    assert from_snapshots(agent) == replayed(agent)
    assert ("A snapshot is damaged" in caplog.text) == warns
    entries_read.clear()
    from_snapshots(agent)
    assert 1 not in entries_read


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize(
    "data",
    [
        pickle.dumps(MakesAFolder()),
        b"csafla.projections.packing\nimport_module\n(Vos\ntR.",
        b"\x80\x04csafla.projections.snapshots\nlogging.FileHandler\n(Vmade\ntR.",
        b"csafla.projections.packing\n_defaultdict\n(Vos\nVgetcwd\ntR.",
        b"csafla.projections.policy\nPolicy\n(N}Vmade\nI1\nstb.",
        pickle.dumps(["not a policy"]),
    ],
)
def test_a_snapshot_that_names_anything_else_is_not_run(make, data, caplog):
    agent = make(model=model("cards"))
    serve(agent, 3)
    table = SnapshotTable(held_by(agent).ledger.database, "default")
    table.write("scope:", table.stamp("scope:"), memoryview(data))
    assert from_snapshots(agent) == replayed(agent)
    assert "A snapshot is damaged" in caplog.text
    assert not Path("made").exists()
    assert not hasattr(Policy, "made")


def test_a_projection_that_could_not_be_read_back_is_not_packed():
    policy = Policy()
    policy.hook = os.getcwd
    with pytest.raises(pickle.PicklingError, match="getcwd"):
        packing.pack(policy)


@pytest.mark.both(slow=True)
def test_forgetting_reaches_the_snapshots_and_spares_those_of_other_tenants(make, db, sql):
    agent = make(model=model("cards"))
    serve(agent, 3, "south")
    secret = agent.ask(f"my {SECRET} is lost", scope="north")
    serve(agent, 4, "north")
    assert any(SECRET.encode() in data for (data,) in sql("SELECT data FROM safla_snapshots"))
    agent.forget(secret.id)
    assert SECRET.encode() not in stored_bytes(db)
    assert ("scope:south",) in sql(PARTS)
    serve(agent, 1, "north")
    assert ("scope:north",) in sql(PARTS)
    assert SECRET.encode() not in stored_bytes(db)


@pytest.mark.both(slow=True)
def test_a_process_that_has_not_seen_an_erasure_writes_no_snapshot(make, db, sql):
    eraser = make(model=model("cards"))
    secret = eraser.ask(f"my {SECRET} is lost")
    serve(eraser, 4)
    sql("DELETE FROM safla_snapshots RETURNING part")
    with held_by(make()).setup.journal().reading() as branch:
        assert SECRET.encode() in bytes(packing.pack(branch.policies[""]))
        eraser.forget(secret.id)
    assert SECRET.encode() not in stored_bytes(db)


def test_an_erasure_in_the_middle_of_a_rebuild_is_not_missed(make, db, sql, monkeypatch):
    eraser = make(model=model("cards"))
    secret = eraser.ask(f"my {SECRET} is lost")
    serve(eraser, 4)
    sql("DELETE FROM safla_snapshots RETURNING part")
    journal = held_by(make()).setup.journal()
    read = journal.ledger.read

    def interrupted(line, after):
        monkeypatch.undo()
        before = list(read(line, after))
        eraser.forget(secret.id)
        return [*before, *read(line, before[-1].id)]

    monkeypatch.setattr(journal.ledger, "read", interrupted)
    assert held(journal) == replayed(eraser)
    assert SECRET not in repr(journal._recent_entries)


def test_no_old_vector_comes_back_from_a_snapshot(make):
    def narrow(texts):
        return word_embeddings(texts)[:, :64] + 0.01

    old = make(model=model("cards"))
    serve(old, 4)
    serve(old, 4, "north")
    moved = make(model=model("cards"), embeddings=narrow)
    moved.reembed()
    serve(moved, 4, seed=1)
    assert from_snapshots(moved) == replayed(moved)
    held_by(old).setup.journal().drop_erased_text()
    with pytest.raises(InputError, match="Start again"):
        old.ask("card")


def test_a_refused_call_and_a_change_of_mind_cost_no_rebuild(make, sql, entries_read):
    agent = make(model=model("cards"))
    serve(agent, 12)
    entries_read.clear()
    for refused in (agent.withdraw, agent.forget, lambda typo: agent.feedback(typo, 1)):
        with pytest.raises(InputError):
            refused("s0000-1")
    agent.ask("card")
    journal = held_by(agent).setup.journal()
    with pytest.raises(ZeroDivisionError), journal.writing():
        journal.append(UnsureEntry(decision=4), Place(run_id="r"))
        raise ZeroDivisionError
    answer = agent.ask("loan")
    snapshots.LEAST_ENTRIES = 999
    agent.feedback(answer.id, 0)
    agent.withdraw(answer.id)
    state = held(journal)
    assert min(entries_read) > 50
    assert state == replayed(agent)


def test_withdrawing_feedback_from_before_the_snapshots_reads_the_ledger_once(make, entries_read):
    agent = make(model=model("cards"))
    first, *_ = serve(agent, 6, "north")
    entries_read.clear()
    agent.withdraw(first.id)
    state = held(held_by(agent).setup.journal())
    assert entries_read.count(held_by(agent).ledger.last_entry_id() // 2) == 1
    assert state == replayed(agent)


def test_an_evaluation_starts_from_the_snapshots_and_writes_none(make, sql, entries_read):
    agent = make(model=model("cards"))
    serve(agent, 12)
    before = sql("SELECT part, checksum FROM safla_snapshots")
    entries_read.clear()
    agent.evaluate(tickets(4, 1))
    assert 1 not in entries_read
    assert sql("SELECT part, checksum FROM safla_snapshots") == before


def test_idle_tenants_leave_memory_and_come_back_unchanged(make, monkeypatch):
    agent = make(model=model("cards"))
    serve(agent, 4, "north")
    serve(agent, 1, "south")
    journal = held_by(agent).setup.journal()
    before = held(journal)[1]
    monkeypatch.setattr(policies, "IDLE_SECONDS", 0)
    for number in range(policies.NEVER_IDLE):
        agent.ask("card", scope=f"other {number}")
    assert {"north", "south"}.isdisjoint(journal._projections.policies._in_memory)
    assert held(journal)[1] == before


def test_a_new_tenant_reads_no_more_when_there_are_many(make, entries_read):
    agent = make(model=model("cards"), choices=list(TOPICS))
    counts = []
    for number in range(6):
        entries_read.clear()
        agent.feedback(agent.ask("card", scope=f"tenant {number}").id, expected="cards")
        counts.append(len(entries_read))
    assert counts[-1] == counts[1]


def test_a_small_tenant_takes_little_memory(make):
    agent = make(model=model("cards"), strategies={"short": "Be short.", "kind": "Be kind."})
    serve(agent, 12, "north")
    with held_by(agent).setup.journal().reading() as branch:
        data = bytes(packing.pack(branch.policies["north"]))
    tracemalloc.start()
    policy = packing.unpack([data])
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(policy.memory.cases) == 12
    assert size < 200_000


def serve_until_killed(db, seed):
    snapshots.LEAST_ENTRIES = 1
    snapshots.BYTES_FOR_AN_ENTRY = 10**9
    snapshot_table.PIECE = 2000
    agent = Agent("Route the ticket.", db=db, model=model("cards"), embeddings=word_embeddings)
    for row in tickets(999, seed):
        answer = agent.ask(row["text"], scope=SCOPES[seed % 2])
        agent.feedback(answer.id, expected=row["label"])
        with Path(f"acknowledged-{seed}").open("a") as file:
            file.write(f"{answer.id}\n")


@pytest.mark.both
@pytest.mark.slow
def test_processes_that_are_killed_while_they_write_snapshots_lose_nothing(make, db, caplog):
    agent = make()
    for seeds in ((0, 1, 2), (3, 4, 5)):
        children = [processes.Process(target=serve_until_killed, args=(db, seed)) for seed in seeds]
        for child in children:
            child.start()
        for seed, child in zip(seeds, children, strict=True):
            while child.is_alive() and not Path(f"acknowledged-{seed}").exists():
                time.sleep(0.01)
            time.sleep(random.Random(seed).random() / 5)
            os.kill(child.pid, signal.SIGKILL)
            child.join()
        assert from_snapshots(agent) == replayed(agent)
    with Journal(held_by(agent).ledger, Line("default")).reading() as branch:
        cases = {case.id for scope in SCOPES for case in branch.policies[scope].memory.cases}
    assert {line for file in Path().glob("acknowledged-*") for line in file.read_text().split()} <= cases
    assert "damaged" not in caplog.text
