"""`safla serve` as a real process: how it starts, stops and dies, alone and with workers. The model is scripted."""

import json
import os
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import servers
from openai_server import OpenAIServer
from prometheus_client.parser import text_string_to_metric_families
from safla_server import KEY_VARIABLES, REVIEW_KEY, SERVE_KEY, bearer, command
from servers import query, until
from worlds import free_port, stored_bytes

CHAT = "/v1/chat/completions"
ANSWER = "loans"
HELD = "Hold on"
"""The model does not answer a task with these words until it is let go."""


@pytest.fixture
def provider():
    """It holds back its reflections too."""
    state = SimpleNamespace(held=[], let_go=threading.Event())

    def respond(body):
        is_reflection = "find the rule" in body["messages"][0]["content"]
        if is_reflection or HELD in body["messages"][-1]["content"].splitlines()[-1]:
            state.held.append(body)
            state.let_go.wait()
        return json.dumps({"critique": "It was the wrong team.", "lesson": None}) if is_reflection else ANSWER

    with OpenAIServer(respond) as server:
        state.server = server
        embeddings = f'--set=models.embeddings={{name="openai/words",api_base="{server.url}"}}'
        state.options = ["--model", "openai/m", "--api-base", server.url, embeddings]
        yield state
        state.let_go.set()


def chat(text, model="m", **more):
    return {"model": model, "user": "ann", "messages": [{"role": "user", "content": text}], **more}


def content(completion):
    return completion["choices"][0]["message"]["content"]


def streamed(reply):
    *chunks, last = [line.removeprefix("data: ") for line in reply.text.splitlines() if line]
    assert last == "[DONE]"
    return "".join(json.loads(chunk)["choices"][0]["delta"].get("content") or "" for chunk in chunks)


def refuses_connections(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.client.base_url.port)) != 0


def judged(db):
    return [episode for [episode] in query(db, "SELECT episode FROM safla_entries WHERE kind = 'feedback' ORDER BY id")]


@contextmanager
def connection(server):
    """A client that is connected already, and stays so."""
    limits = httpx.Limits(keepalive_expiry=None)
    with httpx.Client(
        base_url=server.client.url, headers=bearer(SERVE_KEY), limits=limits, timeout=120, trust_env=False
    ) as client:
        client.get("/v1/models").raise_for_status()
        yield client


def workers_of(server):
    found = subprocess.run(["pgrep", "-P", str(server.process.pid), "-f", "spawn_main"], capture_output=True, text=True)
    return [int(pid) for pid in found.stdout.split()]


@contextmanager
def connection_to_each_worker(server):
    """While one of the two is stopped, only the other can take a connection."""
    with ExitStack() as stack:
        clients = []
        for other in workers_of(server):
            os.kill(other, signal.SIGSTOP)
            try:
                clients.append(stack.enter_context(connection(server)))
            finally:
                os.kill(other, signal.SIGCONT)
        yield clients


def post(client, path, body):
    return client.post(path, json=body).raise_for_status().json()


def stop_during_requests(server, provider, plain, streaming):
    """Each of the two clients has a request in flight at the signal, and must get its whole answer."""
    with ThreadPoolExecutor() as pool:
        whole = pool.submit(post, plain, CHAT, chat(f"{HELD}, my loan is late"))
        stream = pool.submit(streaming.post, CHAT, json=chat(f"{HELD}, what is my rate?", stream=True))
        try:
            until(lambda: sum("find the rule" not in str(body) for body in provider.held) == 2)
            server.process.terminate()
            until(lambda: refuses_connections(server))
            assert server.process.poll() is None
        finally:
            provider.let_go.set()
    assert content(whole.result()) == streamed(stream.result()) == ANSWER
    assert server.process.wait(120) == 0


@pytest.mark.slow
def test_sigterm_finishes_what_is_in_flight_and_cuts_no_client_off(provider, db):
    acknowledged = []

    def give_feedback_until_refused(client, answer_id):
        with pytest.raises(httpx.ConnectError):
            while True:
                post(client, "/v1/feedback", {"id": answer_id, "score": 1, "key": len(acknowledged)})
                acknowledged.append(answer_id)

    with (
        ThreadPoolExecutor() as pool,
        command("serve", *provider.options, "--rate-limit", 10**6) as server,
        connection(server) as plain,
        connection(server) as streaming,
        connection(server) as busy,
        connection(server),
    ):
        giving = pool.submit(give_feedback_until_refused, busy, post(busy, CHAT, chat("My card is lost"))["id"])
        until(lambda: acknowledged or giving.done())
        stop_during_requests(server, provider, plain, streaming)
        giving.result()
        assert "Traceback" not in server.log.read_text()
    assert judged(db) == acknowledged
    assert query(db, "SELECT count(*) FROM events") == [(3,)]


@pytest.mark.slow
def test_what_was_acknowledged_outlives_kill_9(provider, db):
    def ask(server):
        return server.client.ok("POST", CHAT, json=chat("My card is lost"), headers={"Idempotency-Key": "first"})

    def complain(server, completion):
        complaint = {"id": completion["id"], "score": 0, "expected": "cards", "note": "Cards are not loans."}
        return server.client.ok("POST", "/v1/feedback", json=complaint)

    def reflections():
        return query(db, "SELECT reflection_text FROM reflection_patch")

    port = free_port()
    with command("serve", *provider.options, "--set=instructions=Name the team.", port=port) as server:
        # This keeps the learner busy, so that the next complaint is stored and no more.
        earlier = server.client.ok("POST", CHAT, json=chat("Unblock the PIN"))
        complain(server, earlier)
        until(lambda: provider.held)
        first = ask(server)
        complain(server, first)
        server.process.kill()
        server.process.wait()
    assert (judged(db), reflections()) == ([earlier["id"], first["id"]], [])

    provider.let_go.set()
    # The database has the settings.
    with command("serve", port=port) as server:
        assert until(reflections)[0] == ("It was the wrong team.",)
        until(lambda: "My card is lost" in str(provider.held[1:]))
        assert ask(server) == first
        assert complain(server, first)["duplicate"]
        assert content(server.client.ok("POST", CHAT, json=chat("My card is lost"))) == "cards"
    assert judged(db) == [earlier["id"], first["id"]]


@pytest.mark.slow
def test_two_workers_are_one_server_and_outlive_a_restart_of_postgres(provider):
    def answers_counted(client):
        families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
        return sum(each.value for family in families for each in family.samples if each.name == "safla_answers_total")

    servers.need("postgres")
    with (
        servers.Postgres() as postgres,
        command("serve", *provider.options, "--workers", 2, "--db", postgres.url, environment=KEY_VARIABLES) as server,
        connection_to_each_worker(server) as (one, other),
    ):
        wrong = post(one, CHAT, chat("My card is lost"))
        assert content(wrong) == content(post(other, CHAT, chat("My card is lost"))) == ANSWER
        post(one, "/v1/feedback", {"id": wrong["id"], "expected": "cards"})
        assert content(post(other, CHAT, chat("My card is lost"))) == "cards"
        assert answers_counted(one) == answers_counted(other) == 3

        cookie = one.post("/v1/session", json={"key": REVIEW_KEY}).headers["set-cookie"].partition(";")[0]
        for client in (one, other):
            assert client.get("/v1/queue", headers={"Authorization": "", "Cookie": cookie}).status_code == 200
            assert client.get("/v1/queue", headers={"Authorization": "", "Cookie": ""}).status_code == 401

        postgres.stop()
        try:
            for client in (one, other):
                # Whoever waits for the database, as a run does, takes a minute.
                assert client.get("/healthz", timeout=50).status_code == 503
                assert client.post(CHAT, json=chat("Is anyone there?"), timeout=50).status_code == 503
                assert answers_counted(client) == 3
            # Only the workers learn, so this is their warning.
            until(lambda: "Cannot use the database" in server.log.read_text())
        finally:
            postgres.start()
        for client in (one, other):
            assert client.get("/healthz").status_code == 200
            assert content(post(client, CHAT, chat("My card is lost"))) == "cards"

        workers = workers_of(server)
        stop_during_requests(server, provider, one, other)
        for worker in workers:
            with pytest.raises(ProcessLookupError):
                os.kill(worker, 0)
        assert judged(postgres.url) == [wrong["id"]]
        assert postgres.PASSWORD not in server.log.read_text()


@pytest.mark.slow
def test_a_worker_that_dies_is_replaced_and_none_outlives_its_parent(provider):
    with command("serve", *provider.options, "--workers", 2) as server:
        killed, kept = workers_of(server)
        os.kill(killed, signal.SIGKILL)
        until(lambda: set(workers_of(server)) - {killed, kept})
        with connection_to_each_worker(server) as clients:
            assert [content(post(client, CHAT, chat("My loan is late"))) for client in clients] == [ANSWER, ANSWER]
        server.process.kill()
        until(lambda: refuses_connections(server))


@pytest.mark.slow
def test_several_loop_files_are_served_and_no_key_is_written_anywhere(provider, db):
    for name in ("triage", "replies"):
        Path(f"{name}.toml").write_text(f'name = "{name}"\ninstructions = "You do {name}."\n')
    with command("serve", "triage.toml", "replies.toml", *provider.options, environment=KEY_VARIABLES) as server:
        http = server.client
        assert [model["id"] for model in http.ok("GET", "/v1/models", SERVE_KEY)["data"]] == ["triage", "replies"]
        for name in ("triage", "replies"):
            completion = http.ok("POST", CHAT, SERVE_KEY, json=chat("My card is lost", name))
            assert f"You do {name}." in str(provider.server.requests[-1].body["messages"])
            http.ok("POST", "/v1/feedback", SERVE_KEY, json={"id": completion["id"], "score": 1})

        refused = [
            http.post(CHAT, json=chat("Hello", "triage"), headers=bearer(REVIEW_KEY)),
            http.post(CHAT, json=chat("Hello", "triage"), headers=bearer(f"{SERVE_KEY}x")),
            http.post(CHAT, json=chat("Hello", "triage", api_key=SERVE_KEY), headers=bearer(SERVE_KEY)),
            http.post(CHAT, content=f'{{"key": "{SERVE_KEY}', headers=bearer(SERVE_KEY)),
            http.post("/v1/session", json={"key": SERVE_KEY}),
            http.post("/v1/session", json={"key": [REVIEW_KEY]}),
            http.get(f"/v1/queue?key={REVIEW_KEY}"),
            http.get(f"/v1/answers/{REVIEW_KEY}", headers=bearer(REVIEW_KEY)),
            http.get(f"/{SERVE_KEY}"),
        ]
        assert [reply.status_code for reply in refused] == [403, 401, 400, 400, 403, 400, 401, 404, 404]
        with socket.create_connection(("127.0.0.1", http.base_url.port)) as raw:
            raw.sendall(f"GET / HTTP/1.1\r\nAuthorization Bearer {SERVE_KEY}\r\n\r\n".encode())
            assert raw.recv(100).startswith(b"HTTP/1.1 400")
        assert http.post("/v1/session", json={"key": REVIEW_KEY}).status_code == 204
        metrics = http.get("/metrics").raise_for_status().text

        server.process.terminate()
        assert server.process.wait(120) == 0
        log = server.log.read_text()
    assert "Serving the agent 'replies' with openai/m" in log
    assert len(judged(db)) == 2
    sent_on = [(dict(request.headers), request.body) for request in provider.server.requests]
    for written in (log.encode(), metrics.encode(), stored_bytes(db), str(sent_on).encode()):
        assert SERVE_KEY.encode() not in written
        assert REVIEW_KEY.encode() not in written


@pytest.fixture
def error_of(safla):
    """The port is always taken, so a check that lets a mistake through starts no server."""
    with socket.create_server(("127.0.0.1", 0)) as taken:

        def run(*arguments):
            [line] = safla("serve", *arguments, "--port", taken.getsockname()[1], code=2).output.splitlines()
            return line

        yield run


@pytest.mark.parametrize("workers", [1, 2])
def test_a_port_in_use_is_one_line(error_of, workers):
    line = error_of("--workers", workers)
    assert "Cannot listen at http://127.0.0.1:" in line
    assert "Choose another --port" in line


def test_with_no_keys_another_host_is_refused_before_anything_is_opened(error_of, db, monkeypatch):
    monkeypatch.setattr(socket.socket, "bind", lambda *_: pytest.fail("It tried to listen."))
    assert "set SAFLA_SERVE_KEY and SAFLA_REVIEW_KEY" in error_of("--host", "0.0.0.0")
    assert not db.exists()


def test_equal_keys_are_refused_and_not_shown(error_of, monkeypatch):
    for variable in KEY_VARIABLES:
        monkeypatch.setenv(variable, SERVE_KEY)
    line = error_of()
    assert "are the same" in line
    assert SERVE_KEY not in line


def test_two_loop_files_may_not_share_a_name(error_of):
    for file in ("one.toml", "other.toml"):
        Path(file).write_text('name = "triage"\n')
    assert "2 loop files are for the agent 'triage'" in error_of("one.toml", "other.toml")
    assert "--agent names one agent" in error_of("one.toml", "other.toml", "--agent", "triage")


@pytest.mark.parametrize("variable", ["OPENAI_BASE_URL", "OPENAI_API_BASE"])
def test_a_server_that_would_call_itself_does_not_start(safla, monkeypatch, variable):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setenv("OPENAI_API_KEY", "made-up")
        monkeypatch.setenv(variable, f"http://localhost:{port}/v1")
        assert "which is this server" in safla("serve", "--model", "openai/m", "--port", port, code=2).output
        monkeypatch.setenv(variable, f"http://localhost:{free_port()}/v1")
        assert "Cannot listen" in safla("serve", "--model", "openai/m", "--port", port, code=2).output


def test_there_must_be_a_model_to_watch(error_of):
    assert "has no model to watch. Name one with --model." in error_of("--watch-only")
