"""What only PostgreSQL has: URLs, restarts, stalls, and copying an agent there. Its server is real."""

import threading
from pathlib import Path

import psycopg
import pytest
import servers
from sqlalchemy import text
from worlds import EVENTS, WORDS, answer, call, model, shouter, shouting, stored_bytes, tickets, worker, write_csv

from safla import StorageError, Tools
from safla.records.iterations import DecisionEntry
from safla.service.agents import held_by
from safla.testing import ScriptedModel

pytestmark = pytest.mark.postgres
FILE = ".safla/safla.db"


@pytest.mark.parametrize(
    ("url", "code", "message"),
    [
        ("postgresql://safla:hunter2@127.0.0.1:{port}/postgres", 1, "password authentication failed"),
        ("postgres://safla@127.0.0.1:{port}/postgres?password=hunter2", 1, "password authentication failed"),
        ("postgresql://safla:hunter2%zz@127.0.0.1:{port}/postgres", 2, "cannot be read"),
        ("postgresql://safla:x@hunter2@127.0.0.1:{port}/postgres", 2, "Percent-encode"),
        ("postgresql://safla:hunter2/x@127.0.0.1:{port}/postgres", 2, "Percent-encode"),
        ("postgresql:/safla:hunter2@127.0.0.1:{port}/postgres", 2, "postgresql:// URL"),
        ("{good}?options=-csearch_path%3Dmissing", 1, "schema must exist"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(safla, postgres, url, code, message):
    bad_url = url.format(port=postgres.port, good=postgres.url)
    output = safla("teach", "Be brief.", WORDS, "--db", bad_url, code=code).output
    assert message in output
    assert "hunter2" not in output
    assert postgres.PASSWORD not in output


def test_a_schema_with_other_tables_is_refused_and_reading_makes_none(safla, sql, db):
    assert "There is no agent" in safla("show", code=2).output
    assert safla("runs", "--json").json == []
    sql("CREATE TABLE customers (name text)")
    assert "another program's database" in safla("teach", "Be brief.", WORDS, code=1).output
    assert sql("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()") == [("customers",)]


@pytest.mark.slow
def test_the_commands_work_and_never_print_the_password(safla, db, postgres):
    stopped = safla(
        "run", write_csv("rows.csv", tickets(9)), WORDS, "--db", db, "--set=budget.max_iterations=4", code=3
    )
    answer_id = safla("ask", "lost card", "--json").json["id"]
    commands = [
        ["resume", "--set=budget.max_iterations=99", "-o", "answers.csv"],
        ["runs"],
        ["history"],
        ["show", "--at", 2],
        ["feedback", answer_id, "--score", 1],
        ["learn"],
        ["performance"],
        ["report", "-o", "report.html"],
        ["export", "events", "-o", "events.jsonl"],
        ["forget", answer_id],
        ["prune", "--keep", 1],
        ["fork", "--at", 3],
    ]
    output = stopped.output + "".join(safla(*command, "--db", db).output for command in commands)
    assert postgres.PASSWORD not in output + Path("report.html").read_text()
    assert len(Path("events.jsonl").read_text().splitlines()) == 9


@pytest.mark.slow
def test_pruning_leaves_no_blob_that_is_unused_and_takes_none_that_is_used(safla, sql):
    safla("run", write_csv("rows.csv", tickets(20)), WORDS, "--set=budget.max_iterations=15", code=3)
    [(before,)] = sql("SELECT count(*) FROM checkpoint_blobs")
    safla("prune", "--keep", 1)
    assert 0 < sql("SELECT count(*) FROM checkpoint_blobs")[0][0] < before / 5
    assert len(safla("history", "--json").json[-1]["checkpoints"]) == 7
    assert safla("resume", "--set=budget.max_iterations=99", "--json").json["iterations"] == 20


@pytest.mark.slow
def test_an_agent_in_a_long_lived_process_outlives_a_restart(make, postgres):
    agent = make(model=model("cards"))
    first = agent.ask("lost card")
    run_id = agent.run(tickets(2)).run_id
    database = held_by(agent).ledger.database
    with database.holding(run_id):
        postgres.stop()
        threading.Timer(0.5, postgres.start).start()
        assert agent.feedback(first.id, 1).score == 1
        assert servers.until(lambda: database.is_held(run_id))
    assert not database.is_held(run_id)
    assert database.execute(text("SHOW tcp_keepalives_idle")) == [("30",)]
    assert agent.run(tickets(3)).iterations == 3


def test_a_writer_that_stalls_is_cut_off_and_its_entries_are_lost_whole(make, db):
    stalled = make(db=f"{db}%20-cidle_in_transaction_session_timeout%3D500")
    other = make()
    assert stalled.lessons() == other.lessons() == []
    with pytest.raises(StorageError, match="Cannot use the database"), held_by(stalled).setup.journal().writing():
        stalled.teach("From the stalled one.")
        other.teach("From the other.")
    for agent in (stalled, other):
        assert [lesson.text for lesson in agent.lessons()] == ["From the other."]


@pytest.mark.slow
def test_a_copied_agent_is_the_same_agent(make, safla, sql, db):
    make(name="native").teach("It was here first.")
    make(db=FILE, name="left").teach("It stays behind.")
    source = make(db=FILE, model=shouter())
    paused = source.run(write_csv("rows.csv", shouting(40)), budget={"max_iterations": 30})
    fork = source.fork(at=5, budget={"max_iterations": 8})
    asked = source.ask("word99", scope="acme")

    copied = safla("copy", db, "--db", FILE, "--agent", "default", "--json")
    assert "Not copied: left" in copied.stderr
    everything = "SELECT * FROM safla_entries WHERE agent = 'default' ORDER BY id"
    assert sql(everything) == sql(everything, path=FILE)
    history = ("history", paused.run_id, "--json")
    assert safla(*history).json == safla(*history, "--db", FILE).json
    assert copied.json["checkpoints"] == sql("SELECT count(*) FROM checkpoints", path=FILE)[0][0]

    target = make(model=shouter())
    assert (target.lessons(), target.result(fork.run_id)) == (source.lessons(), source.result(fork.run_id))
    for agent in (source, target):
        assert agent.feedback(asked.id, 1).score == 1
        assert agent.resume(paused.run_id, budget={"max_iterations": 99}).iterations == 40
    events = EVENTS.replace("ORDER", "WHERE run_id = ? ORDER")
    assert sql(events, paused.run_id) == sql(events, paused.run_id, path=FILE)
    assert "already has an agent" in safla("copy", db, "--db", FILE, "--agent", "default", code=2).output


def test_a_copy_brings_what_undo_needs(make, safla, db):
    Path("ws").mkdir()
    Path("ws/a.txt").write_text("before")
    steps = call("write_file", path="a.txt", content="after"), answer("Done.")
    make(db=FILE, model=worker(*steps)).run(Tools("Write.", workspace="ws"))
    safla("copy", db, "--db", FILE)
    safla("undo")
    assert Path("ws/a.txt").read_text() == "before"


def test_a_copy_that_cannot_be_whole_changes_nothing(make, safla, db):
    for name in ("first", "second"):
        make(db=f"{name}.db", name=name).run(tickets(2))
    safla("copy", db, "--db", "first.db")
    second = make(db="second.db", name="second")
    with held_by(second).ledger.database.holding(second.result().run_id):
        assert "is live" in safla("copy", db, "--db", "second.db", code=1).output
    assert "a schema of its own" in safla("copy", db, "--db", "second.db", code=2).output
    assert servers.query(db, "SELECT count(DISTINCT thread_id) FROM checkpoints") == [(1,)]
    assert servers.query(db, "SELECT DISTINCT agent FROM safla_entries UNION SELECT name FROM safla_agents") == [
        ("first",)
    ]


@pytest.mark.slow
@pytest.mark.postgres
def test_an_answers_entries_are_found_without_reading_the_others_before_the_table_has_statistics(make):
    rows_read = text(
        "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class "
        "WHERE relname LIKE 'safla_entries%' AND relnamespace = current_schema()::regnamespace"
    )
    agent = make(model=ScriptedModel("cards"))
    answers = [agent.ask(f"Ticket {number}") for number in range(40)]
    journal = held_by(agent).setup.journal()
    database = journal.ledger.database
    for given in answers:
        with database.transaction():
            [[before]] = database.execute(rows_read)
            assert journal.episode(given.id, DecisionEntry)
            [[after]] = database.execute(rows_read)
        assert 0 < after - before < 30


def test_forget_waits_for_a_postgres_transaction_that_can_still_see_the_erased_rows(make, db):
    agent = make()
    answer = agent.ask("My passport is X9912345", user="ann")
    with psycopg.connect(db, autocommit=True) as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        commit = threading.Timer(2, reader.execute, ["COMMIT"])
        commit.start()
        agent.forget(answer.id)
        commit.join()
    assert b"X9912345" not in stored_bytes(db)
