"""An agent that was made before `os.fork` works in both processes, and neither harms the other."""

import asyncio
import faulthandler
import itertools
import os
import signal
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.error import URLError
from urllib.request import urlopen

import pytest
from openai_server import OpenAIServer
from servers import until
from sqlalchemy import text
from worlds import free_port, model, tickets

from safla import InputError, StorageError
from safla.service.agents import held_by
from safla.storage import row_stream
from safla.testing import ScriptedModel, word_embeddings

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="It needs os.fork."),
    pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning"),
]
ALWAYS_ASK = {"answer_from_memory": False, "lessons": False}


def fork(work):
    """Start a child, and return a function that waits for it to succeed."""
    if child := os.fork():
        return lambda: _assert_succeeds(child)
    try:
        faulthandler.register(signal.SIGALRM, file=sys.__stderr__, chain=True)
        signal.alarm(90)
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _assert_succeeds(child):
    assert os.waitpid(child, 0)[1] == 0


def serve(agent, name, count):
    for number in range(count):
        agent.feedback(agent.ask(f"{name} {number}").id, score=1)


@contextmanager
def busy(agent, threads=3):
    """Yields the list of the feedback that the threads had acknowledged."""
    acknowledged = []
    stop = threading.Event()

    def work(name):
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            acknowledged.append(agent.feedback(agent.ask(f"thread {name} {number}").id, score=1))

    with ThreadPoolExecutor(threads) as pool:
        working = [pool.submit(work, name) for name in range(threads)]
        try:
            yield acknowledged
        finally:
            stop.set()
    for future in working:
        future.result()


def assert_sound(db, sql):
    assert not isinstance(db, Path) or sql("PRAGMA integrity_check") == [("ok",)]


@pytest.mark.both(slow=True)
def test_a_child_loses_nothing_when_its_parent_closes_the_agent_and_another_opens_it(make, db, sql):
    agent = make()
    agent.ask("warm up")
    wait, go = os.pipe()
    child = fork(lambda: os.read(wait, 1) and serve(agent, "child", 8))
    agent.close()
    os.write(go, b"x")
    for turn in range(3):
        with make() as other:
            serve(other, f"other {turn}", 2)
    child()
    assert make().performance()["scored"] == 14
    assert_sound(db, sql)


@pytest.mark.both(slow=True)
def test_both_go_on_with_runs_and_the_child_may_close_the_agent(make, sql):
    agent = make(model=model("cards"))
    agent.run(tickets(1))

    def run_and_close():
        assert agent.run(tickets(2)).status == "finished"
        agent.close()

    fork(run_and_close)()
    assert agent.run(tickets(2)).status == "finished"
    assert sql("SELECT count(*) FROM safla_entries WHERE kind = 'result'") == [(5,)]


@pytest.mark.slow
@pytest.mark.both
def test_forks_among_threads_at_work_lose_nothing(make, db, sql):
    agent = make(model=model("cards"))
    with busy(agent) as acknowledged:
        children = [fork(lambda name=name: serve(agent, f"child {name}", 3)) for name in range(8)]
        for child in children:
            child()
    assert make().performance()["scored"] == len(acknowledged) + 24
    assert_sound(db, sql)


@pytest.mark.slow
def test_each_process_has_its_own_connections_to_the_model(make, monkeypatch):
    monkeypatch.setattr("openai_server._Handler.protocol_version", "HTTP/1.1")
    ports = {}

    def echo(body):
        task = body["messages"][-1]["content"].splitlines()[-1]
        ports[task] = sys._getframe(2).f_locals["self"].client_address[1]
        return task

    with OpenAIServer(echo) as server:
        agent = make(model="m", api_base=server.url, learning=ALWAYS_ASK | {"cases": False})
        # The threads are still importing LiteLLM at the first fork.
        with busy(agent, threads=1):
            fork(lambda: agent.ask("early"))()
        agent.ask("before")
        fork(lambda: agent.ask("child"))()
        agent.ask("after")
    assert ports["before"] == ports["after"] != ports["child"]


def test_a_lock_that_another_thread_holds_is_free_in_the_child(make):
    parent = os.getpid()
    entered, leave = threading.Event(), threading.Event()

    def slow_on_labels(texts):
        if "cards" in texts and os.getpid() == parent:
            entered.set()
            leave.wait()
        return word_embeddings(texts)

    agent = make(model=model("cards"), choices=["cards", "loans"], embeddings=slow_on_labels)
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(agent.ask, "in the parent")
        assert entered.wait(30)
        child = fork(lambda: serve(agent, "child", 1))
        leave.set()
    child()
    assert asking.result().text == "cards"


def test_a_child_has_its_own_threads_for_async_calls(make):
    agent = make(model=model("cards"))
    asyncio.run(agent.aask("parent"))
    fork(lambda: asyncio.run(agent.aask("child")))()
    assert len(agent.answers()) == 2


def test_a_stream_stays_with_the_parent(make):
    agent = make(model=ScriptedModel("On its way."))
    stream = agent.stream("Where is my card?")
    assert next(stream) == "On"

    def read():
        with pytest.raises(InputError, match="before this process was forked"):
            next(stream)
        agent.close()

    fork(read)()
    assert list(stream) == [" its", " way."]


@pytest.mark.both(slow=True)
def test_rows_that_are_being_read_at_a_fork_all_arrive(make, sql, monkeypatch):
    monkeypatch.setattr(row_stream, "BATCH", 2)
    agent = make()
    serve(agent, "parent", 2)
    stored = sql("SELECT id FROM safla_entries ORDER BY id")
    rows = held_by(agent).ledger.database.stream(text("SELECT id FROM safla_entries ORDER BY id"), {})
    first = next(rows)
    fork(lambda: serve(agent, "child", 1))()
    assert [(row["id"],) for row in [first, *rows]] == stored


@pytest.mark.both(slow=True)
def test_a_child_that_is_forked_inside_a_write_is_refused_and_harms_nothing(make):
    def refused():
        for use in (lambda: agent.ask("child"), make):
            with pytest.raises(StorageError, match="forked in the middle of a write"):
                use()
        agent.close()

    agent = make()
    with held_by(agent).context(None).writing():
        fork(refused)()
        serve(agent, "parent", 1)
    assert make().performance()["scored"] == 1


@pytest.mark.both(slow=True)
def test_a_child_does_not_free_its_parents_lock_on_a_run(make):
    agent = make()
    database = held_by(agent).ledger.database
    with database.holding("r1"):
        fork(agent.close)()
        assert database.is_held("r1")
    assert not database.is_held("r1")


@pytest.mark.slow
@pytest.mark.both
def test_four_workers_of_gunicorn_with_preload_lose_nothing(make, db, sql):
    port = free_port()
    options = ["--preload", "--workers=4", "--threads=2", "--no-control-socket"]
    options += [f"--bind=127.0.0.1:{port}", f"--pythonpath={Path(__file__).parent}"]

    def get(query=""):
        with suppress(URLError), urlopen(f"http://127.0.0.1:{port}/?{query}", timeout=60) as reply:
            return reply.read().decode()

    command = [sys.executable, "-m", "gunicorn", *options, "forked_app:app"]
    with subprocess.Popen(command, env=os.environ | {"SAFLA_DB": str(db)}) as gunicorn:
        try:
            until(lambda: gunicorn.poll() is not None or get())
            with ThreadPoolExecutor(8) as pool:
                replies = [reply.split() for reply in pool.map(get, range(1, 61))]
        finally:
            gunicorn.terminate()
    assert len({worker for worker, _ in replies}) > 1
    scored = sql("SELECT episode FROM safla_entries WHERE kind = 'feedback'")
    assert sorted(scored) == sorted((answer_id,) for _, answer_id in replies)
    assert_sound(db, sql)
