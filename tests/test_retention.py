"""`retention_days`: old texts go while the agent serves, and what is in use stays."""

import os
import signal
import sqlite3
import threading
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from servers import query
from test_graph_input import Thread
from test_markers import MARKERS, markers_in, plant
from test_snapshots import History, entries_read, from_snapshots, held, often, replayed, serve  # noqa: F401
from worlds import answer, call, model, picture, processes, send_mail, sent, stored_bytes, url_of, worker

from safla import Agent, InputError, StorageError, Tools
from safla.runtime.setup import Setup
from safla.service import retention, sweeper
from safla.service.agents import held_by
from safla.storage import ledger
from safla.storage.database import Database
from safla.storage.ledger import Ledger
from safla.testing import word_embeddings

SWEEPS = "SELECT count(*) FROM safla_entries WHERE kind = 'sweep'"


@contextmanager
def long_ago():
    then = (datetime.now(UTC) - timedelta(days=40)).isoformat(timespec="milliseconds")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ledger, "now", lambda: then)
        yield


def sweep(db, rest=lambda: None):
    """As another process would."""
    with closing(Database(db)) as database:
        stored = Ledger(database).agents()["default"]
        return retention.sweep(Setup.from_stored(Ledger(database), stored).changed({"retention_days": 30}), rest)


def wait_until(is_so):
    deadline = time.monotonic() + 30
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def holds(db, text):
    return text.encode() in stored_bytes(db)


def test_old_texts_go_and_young_ones_and_remembered_cases_stay(make, db):
    agent = make(model=model("cards"))
    with long_ago():
        old = agent.ask("about zqold", context="zqcontext", metadata={"by": "zqmeta"}, scope="idle")
        agent.ask(picture(url_of(b"zqpicture"), "about a picture"))
        Thread(agent).say("about zqchat")
        agent.feedback(agent.ask("about zqkept").id, 0, expected="fees")
        agent.teach("Mind the fees.")
    agent.ask("about zqyoung")
    Thread(agent, "2").say("about zqtalk")
    gone = ["zqold", "zqcontext", "zqmeta", "zqchat", url_of(b"zqpicture")]
    assert all(holds(db, text) for text in gone)
    before = [agent.performance(), agent.performance(scope="idle"), agent.lessons()]
    sweep(db)
    assert [text for text in gone if holds(db, text)] == []
    assert holds(db, "zqyoung")
    assert Thread(agent, "2").history()[-1].values["messages"][0].content == "about zqtalk"
    assert [agent.performance(), agent.performance(scope="idle"), agent.lessons()] == before
    assert "Good answer: fees" in agent.advise("about zqkept").text
    with pytest.raises(InputError, match="has expired"):
        agent.feedback(old.id, 1)


def test_a_case_goes_once_it_has_left_memory(make, db):
    agent = make(learning={"max_cases": 10})
    with long_ago():
        agent.feedback(agent.ask("zqcase").id, expected="fees")
    assert sweep(db) == 0
    agent.remember([{"text": f"row {number}", "label": "cards"} for number in range(12)])
    sweep(db)
    assert not holds(db, "zqcase")


def test_a_case_keeps_the_earlier_askings_that_it_learned_from_and_no_others(make, db):
    agent = make(model=model("cards"))
    with long_ago():
        agent.feedback(agent.ask("my fee").id, expected="fees", note="Fees are not cards.")
        agent.feedback(agent.ask("my fee", metadata={"by": "zqsecond"}).id, 1)
        agent.feedback(agent.ask("my fee").id, 1)
    advice = agent.advise("my fee").text
    sweep(db)
    assert "Fees are not cards." in advice
    assert (agent.advise("my fee").text, holds(db, "zqsecond")) == (advice, False)


@pytest.mark.slow
def test_what_waits_for_a_person_stays_until_it_is_settled(make, db):
    agent = make(model=model(lambda request: "brief" if "Be brief" in request.prompt else "long"))
    with long_ago():
        agent.feedback(agent.ask("about zqheld").id, expected="fees", trusted=False)
        agent.ask("about zqduel")
        agent.propose(instructions="Be brief.")
        agent.learn()
    waiting = [*agent.queue(kind="feedback"), *agent.queue(kind="duel")]
    assert len(waiting) == 3
    sweep(db)
    assert [*agent.queue(kind="feedback"), *agent.queue(kind="duel")] == waiting
    agent.resolve(waiting[0].id, approve=False)
    for duel in waiting[1:]:
        agent.resolve(duel.id, best=0)
    sweep(db)
    assert not holds(db, "about zq")


@pytest.mark.slow
def test_a_paused_run_goes_on_and_loses_its_texts_when_it_is_over(make, db):
    agent = make(model=worker(call("send_mail", to="zqaddress"), answer("Wrote to zqaddress.")))
    with long_ago():
        agent.run(Tools("Write about zqwork.", tools=[send_mail]))
    sweep(db)
    with long_ago():
        assert agent.resume(approve=True).answer == "Wrote to zqaddress."
    assert sent() == ["zqaddress"]
    sweep(db)
    assert not holds(db, "zqaddress")
    assert not holds(db, "zqwork")
    assert held(held_by(agent).setup.journal()) == from_snapshots(agent) == replayed(agent)


@pytest.mark.slow
def test_the_accuracy_of_a_random_sample_stays(make, db, seeded_ids):
    agent = make(model=model(lambda request: "fees" if request.task.endswith("7") else "cards"))
    with long_ago():
        for number in range(40):
            agent.ask(f"ticket {number}")
        for item in agent.queue(20, kind="label"):
            agent.resolve(item.id, expected="cards")
    before = agent.performance()
    assert (sweep(db) > 0, before["rests_on"]) == (True, "random_labels")
    assert agent.performance() == before
    assert agent.queue(kind="label") == []


def test_feedback_that_comes_during_a_round_saves_its_case(make, db, monkeypatch):
    agent = make()
    with long_ago():
        saved = agent.ask("about zqsaved")
        agent.ask("about zqother")
    pack = retention.packing.pack

    def late(value):
        monkeypatch.setattr(retention.packing, "pack", pack)
        agent.feedback(saved.id, expected="fees")
        return pack(value)

    monkeypatch.setattr(retention.packing, "pack", late)
    sweep(db)
    assert not holds(db, "zqother")
    assert agent.ask("about zqsaved").text == "fees"


@pytest.mark.slow
def test_no_other_process_reads_the_old_ledger_during_a_round_or_after(make, db, monkeypatch, entries_read):  # noqa: F811
    monkeypatch.setattr(retention, "BATCH", 10)
    agent = make(learning={"max_cases": 10})
    with long_ago():
        serve(agent, 30)
    erase_batch = retention._Round._erase_batch
    earliest = []

    def watched(*arguments):
        erase_batch(*arguments)
        entries_read.clear()
        held(held_by(agent).setup.journal())
        from_snapshots(agent)
        earliest.append(min(entries_read, default=10**9))

    monkeypatch.setattr(retention._Round, "_erase_batch", watched)
    last = held_by(agent).ledger.last_entry_id()
    sweep(db)
    entries_read.clear()
    from_snapshots(agent)
    assert len(earliest) > 3
    assert min(*earliest, *entries_read, 10**9) > last - 25


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_what_is_held_equals_a_replay_at_every_batch(make, db, seed, monkeypatch):
    monkeypatch.setattr(retention, "BATCH", 12)
    history = History(make, seed)
    erase_batch = retention._Round._erase_batch

    def check():
        agent = history.agents[0]
        assert held(held_by(agent).setup.journal()) == from_snapshots(agent) == replayed(agent)

    def between_batches(*arguments):
        erase_batch(*arguments)
        with long_ago():
            history.play(2)
        check()

    monkeypatch.setattr(retention._Round, "_erase_batch", between_batches)
    for _ in range(2):
        with long_ago():
            history.play(25)
        assert sweep(db) > retention.BATCH
        check()


@pytest.mark.both(slow=True)
@pytest.mark.slow
def test_prune_reaches_every_door_and_field(make, db, safla, monkeypatch):
    monkeypatch.setattr(sweeper, "FIRST_LOOK", 3600)
    with long_ago():
        plant(make)
    agent = make(retention_days=30, learning={"max_cases": 10})
    for item in agent.queue(100, kind="feedback"):
        agent.resolve(item.id, approve=False)
    for candidate in agent.candidates():
        agent.discard(candidate.id)
    agent.remember([{"text": f"row {number}", "label": "cards"} for number in range(12)])
    agent.ask("which makes these the stored settings")
    assert markers_in(db) == MARKERS
    assert safla("prune", "--json").json["expired"] > 0
    # Labels are part of the policy, as is the name that one had before.
    assert markers_in(db) == {"zqlabela", "zqlabelb", "zqformer"}


@pytest.mark.slow
def test_a_refused_request_leaves_its_thread_with_time(make, db):
    agent = make()
    agent.ask("first")
    with pytest.raises(InputError):
        Thread(agent).send({"task": "about zqrefused", "strategy": "none such"})
    sweep(db)
    assert holds(db, "zqrefused")
    retention.sweep(held_by(agent).setup.changed({"retention_days": 1e-9}))
    assert not holds(db, "zqrefused")


@pytest.mark.slow
def test_a_round_is_not_over_while_a_reader_keeps_the_log(make, db, sql):
    with long_ago():
        make().ask("about zqold")
    with closing(sqlite3.connect(db)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM safla_entries").fetchall()
        with pytest.raises(StorageError, match="is reading"):
            sweep(db)
    assert sql(SWEEPS) == [(0,)]
    sweep(db)
    assert not holds(db, "zqold")


@pytest.mark.slow
def test_open_agents_erase_by_themselves_once_a_period(make, db, sql, monkeypatch):
    monkeypatch.setattr(sweeper, "FIRST_LOOK", 0.01)
    monkeypatch.setattr(sweeper, "BETWEEN_LOOKS", 0.01)
    with long_ago():
        make().ask("about zqold", scope="idle")
    agent = make(retention_days=30)
    wait_until(lambda: sql(SWEEPS)[0][0])
    other = make(retention_days=30)
    time.sleep(0.1)
    agent.close()
    other.close()
    assert (holds(db, "zqold"), sql(SWEEPS)) == (False, [(1,)])
    assert "safla-retention" not in [thread.name for thread in threading.enumerate()]


def die_in_a_round(db, steps):
    """At the given statement that writes."""
    retention.BATCH = 5
    statements = count()
    execute = Database.execute

    def dying(self, statement, values=None):
        if not str(statement).startswith("SELECT") and next(statements) == steps:
            os.kill(os.getpid(), signal.SIGKILL)
        return execute(self, statement, values)

    Database.execute = dying
    sweep(db)


@pytest.mark.slow
def test_a_round_that_is_killed_is_carried_on(make, db):
    agent = make(model=model("cards"))
    with long_ago():
        serve(agent, 3)
        for number in range(4):
            Thread(agent, str(number)).send({"task": f"about zqold {number}"})
    before = agent.performance()
    # Before the expiry is stored, while it is, in a batch of rows, and among the checkpoints.
    for steps in (0, 1, 9, 30):
        child = processes.Process(target=die_in_a_round, args=(db, steps))
        child.start()
        child.join()
        assert held(held_by(agent).setup.journal()) == from_snapshots(agent) == replayed(agent)
        assert agent.performance() == before
        assert (child.exitcode, holds(db, "zqold")) == (-signal.SIGKILL, True)
    sweep(db)
    assert not holds(db, "zqold")


def serve_in_a_child(db):
    sweeper.FIRST_LOOK = 3600
    agent = Agent(db=db, embeddings=word_embeddings, retention_days=30)
    if os.fork() == 0:
        sweeper.FIRST_LOOK = 0.01
        try:
            agent.ask("a young one")
            wait_until(lambda: query(db, SWEEPS)[0][0])
            agent.close()
        finally:
            os._exit(0)
    os.wait()


@pytest.mark.slow
def test_the_child_of_a_fork_erases_too(make, db, sql):
    with long_ago():
        make().ask("about zqold")
    parent = processes.Process(target=serve_in_a_child, args=(db,))
    parent.start()
    parent.join()
    assert sql(SWEEPS) == [(1,)]


@pytest.mark.slow
@pytest.mark.parametrize("whole_tenant", [False, True])
def test_forgetting_leaves_nothing_in_snapshots_or_duels(make, db, sql, whole_tenant):
    agent = make(scope="acme", model=model(lambda request: request.task + "!" * ("Be brief" in request.prompt)))
    secret = agent.ask("about zqsecret")
    agent.propose(instructions="Be brief.")
    agent.learn()
    serve(agent, 4)
    assert any(b"zqsecret" in data for (data,) in sql("SELECT data FROM safla_snapshots"))
    assert any("zqsecret" in text for (text,) in sql("SELECT text FROM safla_entries WHERE kind = 'duel'"))
    agent.forget(None if whole_tenant else secret.id, scope="acme", everything=whole_tenant)
    serve(agent, 4, seed=1)
    assert sql("SELECT count(*) FROM safla_snapshots")[0][0]
    assert not holds(db, "zqsecret")


@pytest.mark.both
def test_another_programs_threads_in_the_same_database_are_left_alone(make, db):
    agent = make(model=model("cards"))
    builder = StateGraph(MessagesState)
    builder.add_node("wait", lambda _: interrupt("Go on?"))
    builder.add_edge(START, "wait")
    theirs = builder.compile(held_by(agent).ledger.database.saver)
    thread = {"configurable": {"thread_id": "theirs"}}
    theirs.invoke({"messages": ["a message about zqold"]}, thread)
    agent.forget(agent.ask("a message about zqold").id)
    retention.sweep(held_by(agent).setup.changed({"retention_days": 1e-9}))
    state = theirs.get_state(thread)
    assert state.values["messages"][0].content == "a message about zqold"
    assert [pause.value for pause in state.interrupts] == ["Go on?"]


def test_a_class_that_corrections_moved_stays_moved(make, db):
    agent = make()
    tasks = [f"card fee charged {word}" for word in ("alpha", "beta", "gamma", "delta", "epsilon", "zeta")]
    with long_ago():
        for task in tasks:
            agent.feedback(agent.ask(task).id, expected="cards")
        for task in [*(f"{tasks[0]} {word}" for word in ("one", "two", "three", "four")), tasks[0]]:
            agent.feedback(agent.ask(task).id, expected="fees")
        agent.ask("about zqold")
    assert agent.ask(tasks[3]).text == "fees"
    sweep(db)
    assert (agent.ask(tasks[3]).text, holds(db, "zqold")) == ("fees", False)
