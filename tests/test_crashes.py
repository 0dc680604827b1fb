"""Real processes, killed and interrupted."""

import itertools
import os
import random
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import killing
import pytest
from worlds import (
    EVENTS,
    WORDS,
    Switch,
    answer,
    call,
    model,
    processes,
    send_mail,
    sent,
    shouter,
    shouting,
    tickets,
    worker,
    write_csv,
)

from safla import Agent, InputError, Tools
from safla.cli import cli
from safla.runtime.recorder import Recorder
from safla.service import local_lanes
from safla.testing import word_embeddings


def entries(db):
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{db}?mode=ro", uri=True)) as connection:
        return connection.execute("SELECT count(*) FROM safla_entries").fetchone()[0]
    return 0


def wait_for(db, count, alive):
    deadline = time.monotonic() + 60
    while entries(db) < count and alive():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def kill_repeatedly(db, start, resume, times, most):
    """Returns how many kills hit a live process."""
    rng, hits = random.Random(0), 0
    for target, arguments in [start, *[resume] * (times - 1)]:
        before = entries(db)
        child = processes.Process(target=in_folder, args=(Path.cwd(), target, *arguments))
        child.start()
        wait_for(db, before + rng.randint(2, most), child.is_alive)
        time.sleep(rng.random() / 200)
        child.kill()
        child.join()
        hits += child.exitcode == -signal.SIGKILL
    return hits


def heed_ctrl_c():
    """A shell's background job starts out ignoring it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def in_folder(folder, target, *arguments):
    heed_ctrl_c()
    os.chdir(folder)
    target(*arguments)


def command(*arguments):
    cli([*arguments, "--json"])


def learner(db, action):
    agent = Agent(
        "Answer.", model=shouter(), db=db, embeddings=word_embeddings, strategies=["concise", "friendly"], seed=7
    )
    return agent.run("rows.csv") if action == "run" else agent.resume()


@pytest.mark.parametrize("lanes", [1, 16])
@pytest.mark.slow
def test_twenty_kills_lose_no_event_and_repeat_none(safla, sql, db, lanes):
    run = ("run", write_csv("rows.csv", tickets(150)), WORDS, "--seed", "3", "--concurrency", str(lanes))
    safla(*run, "--db", "unbroken.db")
    assert kill_repeatedly(db, (command, run), (command, ["resume"]), times=20, most=30) == 20
    assert safla("show", "--json").json["stop_reason"] == "killed"
    assert safla("resume", "--json").json["iterations"] == 150
    # Lanes race, so with several only the rows are the same, and not what had been learned before each.
    query = EVENTS if lanes == 1 else "SELECT iteration, state_repr FROM events ORDER BY iteration"
    assert sql(query) == sql(query, path="unbroken.db")


@pytest.mark.slow
def test_kills_change_nothing_about_draws_replays_and_verdicts(sql, db):
    write_csv("rows.csv", shouting(50))
    unbroken = learner("unbroken.db", "run")
    assert unbroken.lessons["accepted"] == 1
    assert kill_repeatedly(db, (learner, (db, "run")), (learner, (db, "resume")), times=20, most=30) == 20
    assert learner(db, "resume").status == "finished"
    for query in (
        EVENTS,
        "SELECT iteration, patch_text FROM reflection_patch",
        "SELECT iteration, patch_text FROM policy_updates",
    ):
        assert sql(query) == sql(query, path="unbroken.db")


def die_before(kind, passes=0):
    """Before an entry of that kind is written, once so many have been."""
    append = Recorder.append
    passes_left = itertools.count(passes, -1)

    def dying(self, entry, **named):
        if entry.kind == kind and next(passes_left) == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return append(self, entry, **named)

    Recorder.append = dying


def learn_and_die(db):
    die_before("duel_result", passes=3)
    learner(db, "run")


@pytest.mark.slow
def test_a_kill_between_a_duel_and_its_label_leaves_no_duel_open(sql, db):
    write_csv("rows.csv", shouting(20))
    learner("unbroken.db", "run")
    child = processes.Process(target=in_folder, args=(Path.cwd(), learn_and_die, db))
    child.start()
    child.join(60)
    assert child.exitcode == -signal.SIGKILL
    learner(db, "resume")
    duels = "SELECT kind FROM safla_entries WHERE kind IN ('duel', 'duel_result', 'verdict') ORDER BY id"
    assert sql(duels) == sql(duels, path="unbroken.db")


class DyingSwitch(Switch):
    def step(self, observation, action):
        super().step(observation, action)
        os.kill(os.getpid(), signal.SIGKILL)


def flip_and_die():
    Agent("Route the ticket.", model=model("on"), embeddings=word_embeddings).run(DyingSwitch())


def test_an_action_that_may_have_run_is_never_repeated_without_a_person(make):
    child = processes.Process(target=in_folder, args=(Path.cwd(), flip_and_die))
    child.start()
    child.join()
    agent, switch = make(model=model("on")), Switch()
    for _ in range(2):
        assert "unknown whether it took effect" in agent.resume(None, switch).pending["reason"]
    assert switch.effects() == ["on"]
    assert agent.resume(None, switch, approve=True).status == "finished"
    assert switch.effects() == ["on", "on"]


@pytest.mark.slow
def test_a_live_run_refuses_a_second_process_and_ctrl_c_stops_it_cleanly(safla, db):
    arguments = ["run", write_csv("rows.csv", tickets(5)), WORDS, "--set", "monitor.interval=600"]
    program = [sys.executable, "-m", "safla", *arguments]
    with subprocess.Popen(program, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c) as child:
        try:
            wait_for(db, 8, lambda: child.poll() is None)
            assert "is live in another process" in safla("resume", code=1).stderr
            run = safla("show", "--json").json
            assert run["status"] == "running"
            child.send_signal(signal.SIGINT)
            said = child.communicate(timeout=60)[1]
        finally:
            child.kill()
    assert child.returncode == 130
    assert f"safla resume {run['run_id']}" in said
    assert "Traceback" not in said
    assert safla("show", "--json").json["stop_reason"] == "interrupted"
    assert safla("resume", "--set", "monitor.interval=0", "--json").json["iterations"] == 5


def hang():
    def wait(_):
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(600)

    with suppress(KeyboardInterrupt):
        Agent(model=model(wait), embeddings=word_embeddings).run("rows.csv")


@pytest.mark.slow
def test_ctrl_c_does_not_wait_for_a_model_that_hangs(make):
    write_csv("rows.csv", tickets(2))
    child = processes.Process(target=in_folder, args=(Path.cwd(), hang))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    agent = make(model=model("cards"))
    assert (agent.result().stop_reason, agent.resume().iterations) == ("interrupted", 2)


def approve_and_die(moment):
    """Dies at a moment of the approved action: just before it is journalled, or just after it returned."""
    die_before(moment)
    Agent("Route the ticket.", model=worker(answer("Sent.")), embeddings=word_embeddings).resume(approve=True)


@pytest.mark.parametrize("moment", ["approval", "clearance", "intent", "during", "tool", "result", "audit"])
@pytest.mark.slow
def test_a_kill_around_an_approved_irreversible_action_never_runs_it_twice(make, moment):
    agent = make(model=worker(call("send_mail", to="ann"), call("send_mail", to="bob")))
    first = agent.run(Tools("Write to Ann and Bob.", tools=[send_mail]))
    if moment == "during":
        Path("hold").touch()
    child = processes.Process(target=in_folder, args=(Path.cwd(), approve_and_die, moment))
    child.start()
    while moment == "during" and not sent() and child.is_alive():
        time.sleep(0.005)
    child.kill() if moment == "during" else None
    child.join(60)
    assert child.exitcode == -signal.SIGKILL
    Path("hold").unlink(missing_ok=True)

    with pytest.raises(InputError, match="is not waiting"):
        agent.resume(approve=True)
    pending = agent.resume().pending
    assert ("unknown whether it took effect" in pending["reason"]) == (moment in ("during", "tool"))
    with pytest.raises(InputError, match="is not waiting on request"):
        agent.resume(approve=True, request=first.pending["id"])
    if "unknown" in pending["reason"]:
        pending = agent.resume(reject="It arrived.").pending
    assert (sent(), pending["calls"][0]["args"]) == (["ann"], {"to": "bob"})


def test_an_approval_sent_again_after_a_crash_does_not_approve_the_next_action(make):
    agent = make(model=worker(call("send_mail", to="ann")))
    agent.run(Tools("Write to Ann and Bob.", tools=[send_mail]))
    child = processes.Process(target=in_folder, args=(Path.cwd(), approve_and_die_unheard))
    child.start()
    child.join(60)
    with pytest.raises(InputError, match="has not been shown"):
        agent.resume(approve=True)
    assert sent() == ["ann"]


def approve_and_die_unheard():
    local_lanes._close_lanes = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    Agent(model=worker(call("send_mail", to="bob")), embeddings=word_embeddings).resume(approve=True)


def prove_and_promote(db):
    """It goes on from wherever an earlier try was killed."""
    learning = {"cases": False, "lessons": False}
    with Agent("Say the word.", model=shouter(None), embeddings=word_embeddings, learning=learning, db=db) as agent:
        while agent.candidates()[0].status == "trial":
            agent.learn()
            for item in agent.queue(kind="duel"):
                if agent.resolve(item.id, expected=f"{item.task.upper()}!"):
                    with Path("acknowledged.log").open("a") as log:
                        log.write(f"{item.answer_id}\n")
        agent.promote("C1")


@pytest.mark.slow
@pytest.mark.parametrize("most", [3, 7])
def test_kills_in_duels_resolves_and_a_promotion_lose_no_label_and_count_none_twice(make, sql, db, most):
    agent = make("Say the word.", model=shouter(None), learning={"cases": False, "lessons": False})
    for row in shouting(10):
        agent.ask(row["text"])
    agent.propose(instructions="Shout the word.")
    Path("acknowledged.log").touch()
    work = (prove_and_promote, (db,))
    assert kill_repeatedly(db, work, work, times=120 // most, most=most + 2) >= 4
    prove_and_promote(db)

    def episodes(kind):
        return [episode for (episode,) in sql("SELECT episode FROM safla_entries WHERE kind = ?", kind)]

    assert len(episodes("duel")) == len(set(episodes("duel")))
    assert sorted(episodes("duel_result")) == sorted(episodes("feedback")) == sorted(set(episodes("feedback")))
    assert set(Path("acknowledged.log").read_text().split()) <= set(episodes("feedback"))
    assert (agent.candidates()[0].labels, len(episodes("version")), agent.ask("hi").text) == (8, 1, "HI!")


@pytest.mark.slow
def test_kills_while_serving_lose_nothing_acknowledged_and_count_nothing_twice(db):
    record = killing.kill_often(db, times=15)
    for tally in killing.tallies(db, record).values():
        assert tally.acknowledged
        assert (tally.lost, tally.twice) == (0, 0)
    assert killing.other_faults(db, record) == []
