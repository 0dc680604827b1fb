import json
import os
import re
import resource
import signal
import sqlite3
import sys
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from click.testing import CliRunner
from langgraph.checkpoint.memory import InMemorySaver
from worlds import EVENTS, WORDS, Switch, model, processes, shouter, stored_bytes, tickets, write_csv

from safla import Agent, InputError, StorageError
from safla.cli import cli
from safla.graph import build_graph
from safla.records.entry import Place
from safla.records.runs import LaneInput, LeaseEntry
from safla.service.agents import held_by
from safla.storage import schema
from safla.storage.database import Database
from safla.testing import word_embeddings


@pytest.mark.both
def test_the_migrations_build_the_schema_that_the_code_uses(db):
    with closing(Database(db)) as database:
        context = MigrationContext.configure(database._connection, opts={"version_table": schema.VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == schema.VERSION


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("CREATE TABLE customers (name)", "another program's database"),
        ("CREATE TABLE safla_version AS SELECT '999' AS version_num", "Upgrade SAFLA"),
        (None, "damaged or not a SQLite file"),
    ],
)
def test_a_foreign_newer_or_damaged_database_is_refused_and_unchanged(statement, message):
    path = Path("other.db")
    if statement:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute(statement)
    else:
        path.write_text("my notes " * 100)
    before = path.read_bytes()
    with pytest.raises(StorageError, match=message):
        Agent(db=path)
    assert path.read_bytes() == before


def ask_and_score(db, number):
    with Agent(db=db, model=model("yes"), embeddings=word_embeddings) as agent:
        for turn in range(5):
            agent.feedback(agent.ask(f"process {number} turn {turn}").id, 1)


@pytest.mark.both
@pytest.mark.slow
def test_processes_can_create_and_share_one_agent_at_once(db, make, sql):
    children = [processes.Process(target=ask_and_score, args=(db, number)) for number in range(4)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * 4
    assert make().performance()["scored"] == 20
    assert sql("SELECT count(DISTINCT iteration), count(DISTINCT run_id) FROM events") == [(20, 1)]


@pytest.mark.both
@pytest.mark.slow
def test_threads_can_share_one_agent(make):
    agent = make(model=model("yes"))
    with ThreadPoolExecutor(8) as pool:
        ids = list(pool.map(lambda number: agent.feedback(agent.ask(f"task {number}").id, number % 2).id, range(40)))
    assert len(set(ids)) == 40
    assert agent.performance()["mean_reward"] == 0.5


@pytest.mark.both
@pytest.mark.slow
def test_the_state_is_small_plain_json_with_text_only_in_its_view(make, sql, db):
    (agent := make(model=model("cards", "Mind the topic."))).run(tickets(60))
    whole = [saved.checkpoint["channel_values"] for saved in held_by(agent).ledger.database.saver.list(None)]
    assert max(len(json.dumps(state)) for state in whole) < 1200
    states = [json.dumps(state | {"view": None}) for state in whole]
    assert not any(word in state for state in states for word in ("ref0x", "cards", "Mind"))


@pytest.mark.both
def test_a_checkpoint_cannot_name_a_function_to_call(db):
    import ormsgpack

    call = ormsgpack.Ext(0, ormsgpack.packb(["os", "mkdir", "made-by-a-checkpoint"]))
    with closing(Database(db)) as database:
        database.saver.serde.loads_typed(("msgpack", ormsgpack.packb(call)))
    assert not Path("made-by-a-checkpoint").exists()


@pytest.mark.both
def test_other_embeddings_are_refused_for_an_agent_that_has_learned(make):
    make().ask("hello")
    with pytest.raises(InputError, match="cannot be compared"):
        make(embeddings=lambda texts: [[1.0, 2.0]] * len(texts)).ask("hello")


@pytest.mark.both
def test_a_fork_made_by_langgraph_sees_only_the_past_and_leaves_the_main_line_alone(make, sql):
    write_csv("rows.csv", [{"text": "the same task", "label": label} for label in ("early", "later", "latest")])
    Path("loop.toml").write_text(
        'name = "default"\nchoices = false\nenvironment.path = "rows.csv"\n'
        'models.embeddings = "safla.testing:word_embeddings"'
    )
    graph, config = build_graph(InMemorySaver()), {"configurable": {"thread_id": "1"}}
    original = graph.invoke({}, config, context={"loop": "loop.toml"})["run_id"]
    before = sql(EVENTS)

    [point] = [
        one
        for one in graph.get_state_history(config)
        if one.next == ("perceive",) and one.values.get("step", {}).get("iteration") == 1
    ]
    fork = graph.invoke(None, graph.update_state(point.config, {}), interrupt_after=["monitor"])["run_id"]

    assert fork != original
    assert sql("SELECT iteration, action_text FROM events WHERE run_id = ?", fork) == [(2, "early")]
    assert sql(EVENTS.replace("ORDER", "WHERE run_id = ? ORDER"), original) == before
    assert make(choices=False).ask("the same task").text == "latest"


def take_lane(agent, run_id):
    lease = LeaseEntry(locked=True, thread=None, given=LaneInput())
    held_by(agent).setup.journal().append(lease, Place(run_id=run_id, lane=0))


@pytest.mark.both
def test_a_lane_that_was_taken_over_cannot_write(make, sql):
    def usurp(_):
        take_lane(make(), agent.result().run_id)
        return "cards"

    agent = make(model=model(usurp))
    with pytest.raises(StorageError, match="taken over"):
        agent.run(tickets(3))
    assert sql("SELECT * FROM events") == []


@pytest.mark.both
def test_a_lane_that_was_taken_over_cannot_act(make):
    def usurp(*_):
        take_lane(make(), agent.result().run_id)

    switch, agent = Switch(), make(model=model("on"), safety={"rules": [usurp]})
    switch.repeatable = True
    with pytest.raises(StorageError, match="taken over"):
        agent.run(switch)
    assert switch.effects() == []


@pytest.mark.both
def test_a_run_has_one_driver_and_a_failed_transaction_leaves_nothing(make, db):
    agent = make()
    run_id, database = agent.run(tickets(2)).run_id, held_by(agent).ledger.database
    with database.holding(run_id):
        assert make().result().status == "running"
        with pytest.raises(StorageError, match="is live"):
            make().resume()
    with pytest.raises(ZeroDivisionError), held_by(agent).setup.journal().writing():
        agent.teach("Never kept.")
        raise ZeroDivisionError
    assert (agent.lessons(), make().lessons(), make().result().status) == ([], [], "finished")


@pytest.mark.both
def test_any_text_comes_back_from_the_public_tables(make, sql):
    texts = ["a\x00b", "a \\u0000 that is only spelled", "100% 'quoted' :name %s", "é 漢 🙂"]
    make(model=model("yes")).run([{"text": text, "label": "yes"} for text in texts])
    rows = sql("SELECT state_repr, token_usage_reflection, reward FROM events ORDER BY iteration")
    assert [text for text, _, _ in rows[1:]] == texts[1:]
    assert (rows[0][0][0], {(type(tokens), reward) for _, tokens, reward in rows}) == ("a", {(int, 1.0)})


@pytest.mark.both(slow=True)
@pytest.mark.parametrize("lanes", [1, 3])
@pytest.mark.slow
def test_old_checkpoints_go_by_themselves_and_the_last_hundred_iterations_keep_all(safla, lanes):
    original = safla("run", write_csv("rows.csv", tickets(260)), WORDS, "--concurrency", lanes, "--json").json
    kept = [{one["after"] for one in row["checkpoints"]} for row in safla("history", "--limit", 0, "--json").json]
    assert not any(kept[:30])
    assert all({"perceive", "select_action", "gate", "execute", "audit", "reflect"} <= nodes for nodes in kept[-100:])
    fork = safla("fork", "--at", 2, "--set", "budget.max_iterations=9", "--json", code=3).json
    assert (fork["parent_id"], fork["iterations"]) == (original["run_id"], 9)


@pytest.mark.slow
def test_an_iteration_adds_at_most_eight_kilobytes(monkeypatch):
    # A snapshot follows what is remembered, and stops growing with it.
    monkeypatch.setattr("safla.projections.snapshots.LEAST_ENTRIES", 10**9)

    def wide(texts):
        return [np.random.default_rng(zlib.crc32(text.encode())).normal(size=384) for text in texts]

    sizes = []
    for count in (200, 600):
        with Agent(db=f"{count}.db", embeddings=wide) as agent:
            agent.run(tickets(count))
        sizes.append(len(stored_bytes(Path(f"{count}.db"))))
    assert 1500 < (sizes[1] - sizes[0]) / 400 <= 8000


def send_feedback(db, ids, start):
    with Agent(db=db, embeddings=word_embeddings) as agent:
        start.wait()
        for answer_id, score in ids:
            agent.feedback(answer_id, score)


@pytest.mark.both(slow=True)
@pytest.mark.slow
def test_feedback_from_eight_processes_counts_once_and_a_lesson_gets_one_verdict(db, make, sql):
    agent = make(model=shouter(), learning={"cases": False, "feedback_deadline": 1000})
    agent.teach("Shout the word.", trial=True)
    scored = [(one.id, float(one.text.endswith("!"))) for one in map(agent.ask, (f"word{n}" for n in range(80)))]
    start = processes.Barrier(8)
    # Each piece is sent by two processes.
    children = [processes.Process(target=send_feedback, args=(db, scored[n % 4 :: 4], start)) for n in range(8)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * 8
    summary = agent.performance()
    assert (summary["scored"], summary["mean_reward"]) == (80, sum(score for _, score in scored) / 80)
    counts = dict(sql("SELECT kind, count(*) FROM safla_entries GROUP BY kind"))
    # Of the two verdicts, the first put it on trial.
    assert (counts["feedback"], counts["audit"], counts["verdict"]) == (80, 80, 2)
    assert [lesson.status for lesson in agent.lessons()] == ["active"]


def fill_the_disk(folder):
    os.chdir(folder)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000))
    said = CliRunner().invoke(cli, ["run", "rows.csv", WORDS], catch_exceptions=False)
    Path("said.txt").write_text(f"{said.exit_code} {said.stderr}")


@pytest.mark.slow
def test_a_full_disk_stops_the_run_with_a_message_and_loses_nothing(safla, sql):
    write_csv("rows.csv", tickets(30))
    child = processes.Process(target=fill_the_disk, args=[Path.cwd()])
    child.start()
    child.join(60)
    assert re.match(r"1 .*Free some space", Path("said.txt").read_text(), re.DOTALL)
    assert safla("resume", "--json").json["iterations"] == 30
    assert sql("SELECT count(DISTINCT iteration), count(*) FROM events") == [(30, 30)]


def write_without_rights(folder):
    os.chdir(folder)
    # The same command first loads all that it needs, which another user may not be able to read.
    CliRunner().invoke(cli, ["teach", "Be brief.", WORDS, "--db", f"{folder}/other/open.db"])
    Path(folder).chmod(0o555)
    if os.geteuid() == 0:
        os.seteuid(65534)
    said = CliRunner().invoke(cli, ["teach", "Be brief.", "--db", "kept.db"], catch_exceptions=False)
    sys.exit(0 if said.exit_code == 1 and "permissions" in said.stderr else said.stderr)


def test_a_read_only_database_is_refused_and_unchanged(make):
    with tempfile.TemporaryDirectory() as folder:
        kept = Path(folder, "kept.db")
        with make(db=kept) as agent:
            agent.ask("hello")
        before = kept.read_bytes()
        kept.chmod(0o444)
        child = processes.Process(target=write_without_rights, args=[folder])
        child.start()
        child.join(60)
        assert (child.exitcode, kept.read_bytes()) == (0, before)
