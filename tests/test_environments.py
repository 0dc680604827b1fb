import dataclasses
import json
import socket
import threading
import types
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from worlds import WORDS, model, stored_bytes

from safla import Environment, Observation, Outcome, SaflaError


@contextmanager
def serving(respond, port=0):
    """`respond` takes the method and the JSON body, and gives a status and a JSON value."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            requests.append((self.command, dict(self.headers), body))
            status, reply = respond(self.command, body)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"" if status == 204 else json.dumps(reply).encode())

        do_GET = do_POST = handle_any

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/loop", requests
        finally:
            server.shutdown()


def thermostat(method, body):
    warmth = body["state"]["warmth"] + 1 if body else 17
    return 200, {"state": {"warmth": warmth}, "reward": (warmth - 17) / 4}


WARM = [{"id": "G", "description": "Warm up.", "check": "warmth >= 20"}]


def test_http_posts_each_action_and_goes_on_from_the_state_returned(make, db, monkeypatch):
    monkeypatch.setenv("LOOP_TOKEN", "tok-4711-secret")
    with serving(thermostat) as (url, requests):
        agent = make(
            model=model("heat"), goals=WARM, environment={"kind": "http", "url": url, "token_env": "LOOP_TOKEN"}
        )
        result = agent.run()
    assert (result.stop_reason, result.iterations, result.mean_reward) == ("goal_met", 3, 0.5)
    assert [body for _, _, body in requests] == [
        None,
        *({"action": "heat", "state": {"warmth": n}} for n in (17, 18, 19)),
    ]
    assert {headers["Authorization"] for _, headers, _ in requests} == {"Bearer tok-4711-secret"}
    assert len({headers["Idempotency-Key"] for _, headers, _ in requests[1:]}) == 3
    assert b"tok-4711" not in stored_bytes(db)


def test_a_server_that_is_down_stops_the_run_and_resume_needs_no_person(make):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        settings = {"kind": "http", "url": f"http://127.0.0.1:{port}/loop", "state": {"warmth": 19}}
        agent = make(model=model("heat"), goals=WARM, environment=settings)
        with pytest.raises(SaflaError, match="Cannot connect"):
            agent.run()
    assert (agent.result().status, agent.result().stop_reason) == ("failed", "environment_error")
    with serving(thermostat, port):
        assert agent.resume().stop_reason == "goal_met"


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_post_that_may_have_landed_is_repeated_only_where_that_is_safe(make, idempotent):
    statuses = iter([500, 200])
    with serving(lambda *request: (next(statuses), thermostat(*request)[1])) as (url, requests):
        settings = {"kind": "http", "url": url, "state": {"warmth": 19}, "idempotent": idempotent}
        agent = make(model=model("heat"), goals=WARM, environment=settings)
        with pytest.raises(SaflaError, match="status 500"):
            agent.run()
        assert (agent.resume().status, len(requests)) == (("finished", 2) if idempotent else ("waiting", 1))
    assert len({headers["Idempotency-Key"] for _, headers, _ in requests}) == 1


def test_http_ends_when_the_server_has_no_more_tasks(make):
    tasks = iter([(200, {"state": "first"}), (204, None)])
    with serving(lambda method, _: next(tasks) if method == "GET" else (200, {"reward": 1, "done": True})) as (url, _):
        result = make(model=model("x"), environment={"kind": "http", "url": url}).run()
    assert (result.status, result.iterations) == ("finished", 1)


def test_an_alert_reaches_the_webhook_whose_url_is_never_stored(make, db, monkeypatch, caplog):
    caplog.set_level("INFO")
    with serving(lambda *_: (200, {})) as (url, requests):
        monkeypatch.setenv("HOOK", f"{url}/hidden-path")
        result = make(environment={"kind": "counter"}, monitor={"webhook_env": "HOOK", "drift_threshold": 0.4}).run()
    assert [(body["kind"], body["run_id"], body["iteration"]) for _, _, body in requests] == [
        ("high_drift", result.run_id, 1)
    ]
    assert b"hidden-path" not in stored_bytes(db) + caplog.text.encode()


def test_a_failing_webhook_does_not_stop_the_run(make, caplog):
    with serving(lambda *_: (500, {})) as (url, _):
        result = make(environment={"kind": "counter"}, monitor={"webhook": url, "drift_threshold": 0.4}).run()
    assert result.status == "finished"
    assert "did not reach the webhook (status 500)" in caplog.text


def test_a_class_of_the_users_own_is_named_in_the_loop_file(safla):
    Path("quiz_world.py").write_text(
        "from safla import Observation, Outcome\n"
        "class Quiz:\n"
        "    def __init__(self, rounds): self.rounds = rounds\n"
        "    def start(self, episode): return Observation('capital of France') if episode < self.rounds else None\n"
        "    def step(self, observation, action): return Outcome(action == 'Paris', expected='Paris')\n"
        "    choices = ['Lyon', 'Paris']\n"
    )
    Path("loop.toml").write_text('[environment]\nkind = "quiz_world:Quiz"\nrounds = 4')
    result = safla("run", "loop.toml", WORDS, "--json").json
    assert (result["status"], result["iterations"], result["last_reward"]) == ("finished", 4, 1)


def test_later_steps_see_what_earlier_ones_did(make):
    class Stairs:
        size = 1

        def start(self, episode):
            return Observation("floor 0", 0)

        def step(self, observation, action):
            floor = observation.state + 1
            return Outcome(floor / 3, f"climbed to {floor}", floor == 3, Observation(f"floor {floor}", floor))

    scripted = model("up")
    assert make(model=scripted).run(Stairs()).iterations == 3
    assert all(part in scripted.requests[2].prompt for part in ("floor 0", "climbed to 1", "climbed to 2", "floor 2"))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda *_: Outcome(7), "reward 7 is not a number within"),
        (lambda *_: 1.0, "must return an Outcome"),
        (lambda *_: 1 / 0, "`step` raised ZeroDivisionError"),
    ],
)
def test_a_broken_environment_is_named(make, step, message):
    broken = type("Broken", (), {"start": lambda *_: Observation("x"), "step": step})()
    with pytest.raises(SaflaError, match=message) as error:
        make(model=model("x")).run(broken)
    assert error.value.run_id


def test_an_environment_that_memory_cannot_serve_says_that_it_needs_a_model(make):
    from worlds import Switch

    result = make().run(Switch())
    assert (result.status, result.stop_reason) == ("failed", "no_policy")
    assert "no model is configured" in result.message


class InPlace(Environment):
    """It changes one state and one distribution in place, as many simulators do."""

    size = 1
    repeatable = True

    def __init__(self):
        self.state, self.shares, self.handed = {"count": 0}, [1.0, 0.0], []

    def start(self, episode):
        return Observation("for ann", self.state, self.shares)

    def step(self, observation, action):
        self.handed.append(observation.state["count"])
        self.state["count"] += 1
        self.shares.reverse()
        return Outcome(1.0, done=self.state["count"] == 3, next=Observation("for ann", self.state, self.shares))


def test_a_state_that_is_changed_in_place_is_recorded_as_it_was(make, sql):
    make(model=model("go"), redact=lambda text: text.replace("ann", "X")).run(world := InPlace())
    assert world.handed == [0, 1, 2]
    assert sql("SELECT result_jsd FROM events") == [(1.0,)] * 3


def test_a_dataclass_serves_as_a_state(make):
    @dataclasses.dataclass
    class Position:
        x: int

    class Walk(Environment):
        size = 1

        def start(self, episode):
            return Observation("walk", Position(1))

        def step(self, observation, action):
            return Outcome(float(observation.state == {"x": 1}), next=Observation("walk", Position(2)))

    assert make(model=model("go")).run(Walk()).mean_reward == 1


def test_an_action_of_none_is_tried_again_after_a_failure(make):
    class Waiting(Environment):
        size, repeatable, tries = 1, True, 0
        rules = types.SimpleNamespace(act=lambda *_: (None, "Wait."), reflect=lambda _: ("", None))

        def start(self, episode):
            return Observation("wait")

        def step(self, observation, action):
            self.tries += 1
            return Outcome(1 / (self.tries - 1))

    agent = make()
    with pytest.raises(SaflaError, match="ZeroDivisionError"):
        agent.run(Waiting())
    assert agent.resume().mean_reward == 1
