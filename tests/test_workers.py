"""Runs on workers: real processes, PostgreSQL and Temporal. The models are scripted."""

import json
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import psycopg
import pytest
import servers
from langgraph.runtime import RunControl
from openai_server import OpenAIServer, Response
from servers import until
from worlds import WORDS, Switch, answer, call, free_port, model, stored_bytes, tickets, write_csv

from safla import InputError, StorageError, tool
from safla.graph.wiring import NODES
from safla.integrations.temporal import turns
from safla.integrations.temporal.workflow import Turn
from safla.records.entry import Place
from safla.records.runs import DispatchEntry, LaneInput, LeaseEntry
from safla.runtime import environments, opening, stored_rows
from safla.runtime.models import AgentModels
from safla.service.agents import held_by
from safla.storage.saver import Checkpoints

pytestmark = pytest.mark.postgres


@pytest.fixture
def cluster(db, temporal):
    with servers.Cluster(db, temporal) as started:
        yield started


def outcome(process, code=0):
    out, err = process.communicate(timeout=400)
    assert process.returncode == code, err
    return json.loads(out)


def dispatched(agent, rows=None, lanes=1):
    """A run as `--temporal` leaves it for the workers, and its first turn."""
    setup = held_by(agent).setup
    if rows:
        setup = setup.with_dataset(Path(write_csv("rows.csv", rows)))
    opened = opening.start_run(setup, environments.from_settings(setup), "run", 0, lanes)
    stored_rows.store(opened)
    Path("rows.csv").unlink(missing_ok=True)
    return opened, first_turn(opened, lanes)


def first_turn(opened, lanes):
    dispatch = opened.journal.append(DispatchEntry(lanes=lanes, queue="safla"), Place(run_id=opened.run.id))
    return Turn(opened.run.id, lane=0, dispatch=dispatch.id, number=1)


def take(agent, turn, attempt=1, **changes):
    """One turn, on a worker that has just started."""
    worker = turns.Turns(held_by(agent).ledger)
    return worker.take(replace(turn, **changes), attempt, RunControl(), threading.Event())


@pytest.fixture
def named(make):
    return lambda **settings: make(embeddings="safla.testing:word_embeddings", **settings)


@pytest.mark.slow
def test_a_kill_a_stall_and_a_restart_lose_no_row_and_repeat_none(cluster, postgres, safla, sql):
    rows = write_csv("rows.csv", tickets(1000))
    workers = cluster.workers(3)
    run = cluster.submit("run", rows, WORDS, "--concurrency", 6)
    moved, done = servers.disturb(cluster, postgres, workers, 1000, lanes=6)
    result = outcome(run)
    alone = safla("run", rows, WORDS, "--db", "one.db", "--json").json
    assert moved >= 2
    assert done < 1000
    assert result["status"] == "finished"
    assert workers[1].poll() is None
    assert sql("SELECT count(*), count(DISTINCT iteration), count(DISTINCT state_repr) FROM events") == [(1000,) * 3]
    assert (cluster.count("feedback"), len(safla("runs", "--json").json)) == (1000, 1)
    assert result["mean_reward"] == pytest.approx(alone["mean_reward"], abs=0.02)


@pytest.mark.slow
def test_workers_share_a_budget_and_a_policy_and_need_no_file(cluster, sql):
    def respond(body):
        prompt = json.dumps(body["messages"])
        if "find the rule" in prompt:
            return json.dumps({"critique": "Too quiet.", "lesson": "Shout the word."})
        word = body["messages"][-1]["content"].upper()
        return Response(f"{word}!" if "Shout" in prompt else word, delay=0.1)

    rows = write_csv("rows.csv", [{"text": f"word{n}", "label": f"WORD{n}!"} for n in range(120)])
    with OpenAIServer(respond) as server:
        model = ("--model", "openai/m", "--api-base", server.url)
        run = cluster.submit("run", rows, WORDS, *model, "--concurrency", 4, "--set=budget.max_model_calls=30")
        until(lambda: cluster.count("dispatch"))
        Path(rows).unlink()
        cluster.workers(2)
        assert (outcome(run, 3)["stop_reason"], len(server.requests)) == ("max_model_calls", 30)
        result = outcome(cluster.submit("resume", "--set=budget.max_model_calls=1000"))
    assert (result["iterations"], result["model_calls"]) == (120, len(server.requests))
    assert sql("SELECT patch_text, change FROM policy_updates") == [("Shout the word.", "added")]
    history = [
        "temporal",
        "workflow",
        "show",
        "-w",
        f"safla-{result['run_id']}",
        "--address",
        cluster.address,
        "-o",
        "json",
    ]
    shown = subprocess.run(
        [*history, "--no-json-shorthand-payloads=false"], capture_output=True, text=True, check=True
    ).stdout
    assert result["run_id"] in shown
    assert "word1" not in shown
    assert servers.Postgres.PASSWORD not in shown


@pytest.mark.slow
def test_a_run_that_waits_holds_no_worker_and_a_failure_or_ctrl_c_stops_all(cluster, safla):
    [worker] = cluster.workers(1, lanes=1)
    switch = Switch(log=Path("effects.log").resolve())
    with OpenAIServer(["on", Response("bad key", status=401)]) as server:
        loop = {"environment": {"kind": "worlds:Switch", "log": str(switch.log)}, "safety": {"ask": ["flip"]}}
        Path("loop.json").write_text(json.dumps(loop | {"models": {"policy": "openai/m", "api_base": server.url}}))
        waiting = safla("run", "loop.json", WORDS, *cluster.options, "--json", code=4)
        assert f"--temporal {cluster.address} --queue {cluster.queue}" in waiting.stderr
        # The worker's only slot is free for another run.
        failed = safla("run", "loop.json", WORDS, *cluster.options, "--concurrency", 3, "--json", code=1).json
        assert (failed["stop_reason"], len(server.requests)) == ("model_error", 2)
        assert (
            safla("resume", waiting.json["run_id"], "--approve", *cluster.options, "--json").json["status"]
            == "finished"
        )
    assert switch.effects() == ["on"]

    run = cluster.submit("run", write_csv("rows.csv", tickets(200)), WORDS, "--set=name=other", "--concurrency", 2)
    until(lambda: cluster.count("result") > 10)
    assert "is live" in safla("resume", code=1).output
    run.send_signal(signal.SIGINT)
    stopped = outcome(run, 130)
    assert stopped["status"] == "interrupted"
    assert stopped["iterations"] < 200

    # The run outlives both a submitter that is killed and a worker that is told to stop.
    run = cluster.submit("resume")
    until(lambda: cluster.count("result") > stopped["iterations"] + 10)
    run.kill()
    worker.terminate()
    assert (worker.wait(60), safla("show", "--json").json["status"]) == (0, "running")
    cluster.workers(1)
    until(lambda: safla("show", "--json").json["status"] == "finished")
    assert safla("show", "--json").json["iterations"] == 200


@pytest.mark.slow
def test_a_run_moves_to_another_queue_and_then_stays_there(cluster, safla):
    rows = write_csv("rows.csv", tickets(20))
    server = ("--temporal", cluster.address)
    lost = cluster.submit("run", rows, WORDS, "--concurrency", 1, "--set=budget.max_iterations=10", "--queue=mistyped")
    described = ["temporal", "workflow", "count", "--address", cluster.address, "-q", "TaskQueue='mistyped'"]
    until(lambda: "Total: 1" in subprocess.run(described, capture_output=True, text=True).stdout)
    moved = cluster.submit("resume")
    assert f"was moved to queue {cluster.queue}" in lost.communicate(timeout=60)[1]
    cluster.workers(1)
    assert outcome(moved, 3)["iterations"] == 10
    assert safla("resume", *server, "--set=budget.max_iterations=99", "--json").json["iterations"] == 20


def test_a_turn_ends_between_episodes_and_one_that_was_given_up_on_gets_no_lease(named, sql, monkeypatch):
    monkeypatch.setattr(turns, "SECONDS", 0)
    agent = named()
    opened, first = dispatched(agent, tickets(5))
    assert [take(agent, first, 2), take(agent, first, number=2)] == [True, True]
    before = sql("SELECT count(*) FROM safla_entries")
    with pytest.raises(StorageError, match="another worker"):
        take(agent, first, 3)
    assert (sql("SELECT count(*) FROM safla_entries"), agent.result().iterations) == (before, 2)

    turns.withdraw(opened)
    with held_by(agent).ledger.database.holding(first.run_id, shared=True):
        assert (take(agent, first, number=3), agent.result().status) == (False, "interrupted")
    assert (agent.resume().iterations, agent.fork(at=2).iterations) == (5, 5)


def test_a_worker_that_stalls_and_comes_back_writes_nothing(named, sql, monkeypatch):
    def stall(*given, **named):
        monkeypatch.undo()
        update = monitor(*given, **named)
        assert take(other, turn, 2) is False
        written.append(sql(everything))
        return update

    agent = named()
    other = named()
    written = []
    monitor = NODES["monitor"]
    everything = " UNION ALL ".join(
        f"SELECT count(*) FROM {table}" for table in ("safla_entries", "checkpoint_writes", "checkpoints")
    )
    _, turn = dispatched(agent, tickets(4))
    monkeypatch.setitem(NODES, "monitor", stall)
    with pytest.raises(StorageError, match="taken over"):
        take(agent, turn)
    assert (written, agent.result().status, agent.result().iterations) == ([sql(everything)], "finished", 4)


def test_an_environment_that_a_worker_cannot_build_fails_the_run_with_the_reason(named):
    agent = named()
    setup = held_by(agent).setup.with_environment({"kind": "only_on_the_laptop:World"})
    opened = opening.start_run(setup, Switch(), "run", 0, lanes=2)
    assert take(agent, first_turn(opened, lanes=2)) is False
    assert agent.result().status == "failed"
    assert "only_on_the_laptop" in agent.result().message


def no_digits(text):
    return "".join("#" if character.isdigit() else character for character in text)


def test_stored_rows_are_redacted_and_can_be_forgotten_before_they_are_run(named, db):
    agent = named(redact="test_workers:no_digits")
    rows = [{"text": "card 4929 was lost", "label": "cards"}, {"text": "Zebediah wants a loan", "label": "loans"}]
    _, turn = dispatched(agent, rows)
    assert b"card #### was" in stored_bytes(db)
    assert b"card 4929" not in stored_bytes(db)
    assert len(agent.forget(containing="Zebediah").cases) == 1
    take(agent, turn)
    assert (agent.result().iterations, agent.result().scored) == (2, 1)
    assert b"Zebediah" not in stored_bytes(db)


def test_rows_that_redaction_makes_alike_are_still_two_cases(named, sql):
    agent = named(redact="test_workers:no_digits")
    _, turn = dispatched(agent, [{"text": f"my card {number}", "label": "cards"} for number in (1111, 2222)])
    take(agent, turn)
    [(first,)] = sql("SELECT answer_id FROM events WHERE iteration = 1")
    assert agent.forget(first, dry_run=True).cases == [first]
    assert sql("SELECT confidence < 1 FROM events WHERE iteration = 2") == [(True,)]
    agent.forget(first)
    assert sql("SELECT count(text) FROM safla_entries WHERE kind = 'row'") == [(1,)]
    with pytest.raises(InputError, match="could not score"):
        dispatched(agent, [{"text": "a sum", "label": "42"}])


def test_a_task_that_redaction_changes_is_refused_where_tools_can_write(named):
    work = {"kind": "tools", "task": "Set the port to 8443.", "workspace": "."}
    with pytest.raises(InputError, match="act on placeholders"):
        dispatched(named(model="openai/m", redact="test_workers:no_digits", environment=work))


def test_a_failure_that_raises_nothing_ends_the_run_too(named, monkeypatch):
    scripted = model(lambda request: "")
    monkeypatch.setattr(AgentModels, "_model", lambda *_: scripted)
    agent = named(model="m", learning={"answer_from_memory": False})
    assert take(agent, dispatched(agent, tickets(9))[1]) is False
    assert (agent.result().status, agent.result().stop_reason) == ("failed", "unusable_replies")


def test_a_lane_whose_turn_comes_after_the_goal_does_nothing(named):
    agent = named(goals=[{"id": "G1", "description": "Do three.", "check": "iteration >= 3"}])
    _, turn = dispatched(agent, tickets(9), lanes=3)
    assert [take(agent, turn, lane=lane, number=lane + 1) for lane in range(3)] == [False] * 3
    assert (agent.result().stop_reason, agent.result().iterations) == ("goal_met", 3)


@pytest.mark.parametrize("module", ["own_scoring", "own_package.scoring"])
def test_a_worker_refuses_a_module_that_is_not_the_one_it_has(named, tmp_path, monkeypatch, module):
    monkeypatch.setattr("sys.path", list(sys.path))
    shared = turns.Turns(held_by(named()).ledger)
    runs = []
    for score in (1, 0):
        folder = tmp_path / f"project{score}"
        folder.mkdir()
        monkeypatch.chdir(folder)
        Path("own_package").mkdir()
        Path("own_package/__init__.py").touch()
        Path(f"{module.replace('.', '/')}.py").write_text(f"def score(answer, expected): return {score}")
        agent = named(environment={"path": "rows.csv", "scorer": f"{module}:score"})
        runs.append(dispatched(agent, tickets(3))[1])
    assert shared.take(runs[0], 1, RunControl(), threading.Event()) is False
    with pytest.raises(InputError, match=f"another version of the module {module} "):
        shared.take(runs[1], 1, RunControl(), threading.Event())
    assert (agent.result().status, agent.result().iterations) == ("interrupted", 0)


@tool(effect="read_only")
def look() -> str:
    """Leaves a mark."""
    Path("looked").touch()
    return "seen"


@pytest.fixture
def team(named, monkeypatch):
    """A lead that delegates once. The sub-agent's first model call runs what the test gives."""

    def lead(request):
        has_report = "helper:" in str(request.messages[1:])
        return answer("done") if has_report else call("delegate", agent="helper", task="Go.")

    def start(meanwhile):
        def policy(request):
            if "Look about" not in request.messages[0]["content"]:
                return lead(request)
            if len(request.messages) > 2:
                return answer("seen")
            while once:
                once.pop()()
            return call("look")

        once = [meanwhile]
        scripted = model(policy)
        monkeypatch.setattr(AgentModels, "_model", lambda *_: scripted)
        members = {"helper": {"instructions": "Look about."}}
        agent = named(
            model="m", environment={"kind": "tools", "task": "Lead.", "tools": ["test_workers:look"], "team": members}
        )
        return agent, dispatched(agent)[1]

    return start


def test_the_sub_agent_of_a_stalled_worker_neither_acts_nor_writes(team, sql):
    def usurp():
        lease = LeaseEntry(locked=False, thread=None, given=LaneInput(), turn=[turn.dispatch, 1, 2])
        held_by(agent).setup.journal().append(lease, Place(run_id=turn.run_id, lane=0))

    agent, turn = team(usurp)
    with pytest.raises(StorageError, match="taken over"):
        take(agent, turn)
    assert not Path("looked").exists()
    assert sql("SELECT kind FROM safla_entries ORDER BY id DESC LIMIT 1") == [("lease",)]


def test_an_outage_of_the_database_under_a_sub_agent_is_retried(team, monkeypatch):
    def fail_once(*given, **named):
        monkeypatch.setattr(Checkpoints, "put", put)
        raise psycopg.errors.AdminShutdown("terminating connection")

    put = Checkpoints.put
    agent, turn = team(lambda: monkeypatch.setattr(Checkpoints, "put", fail_once))
    with pytest.raises(StorageError, match="terminating connection"):
        take(agent, turn)
    assert agent.result().status == "running"
    assert take(agent, turn, 2) is False
    assert agent.result().answer == "done"


def test_a_wrong_set_up_is_explained_and_leaves_no_run(safla):
    rows = write_csv("rows.csv", tickets(3))
    nowhere = f"127.0.0.1:{free_port()}"
    for command in (["worker"], ["run", rows, WORDS]):
        assert "Add --db postgresql" in safla(*command, "--temporal", nowhere, "--db", "one.db", code=2).output
        assert "No Temporal server answered" in safla(*command, "--temporal", nowhere, code=1).output
    assert safla("runs", "--json").json == []
