"""Whole runs through the real LiteLLM path, against a local server."""

import json
import socket

import pytest
from openai_server import HANG, OpenAIServer, Response
from worlds import ROOT, WORDS, stored_bytes, tickets, write_csv

RIGHT = json.dumps({"rationale": "r", "answer": "cards", "confidence": 1})
pytestmark = pytest.mark.xdist_group("litellm")


@pytest.fixture
def run(safla):
    def invoke(url, *more, rows=2, code=0):
        write_csv("rows.csv", [row | {"label": "cards"} for row in tickets(rows)])
        return safla("run", "rows.csv", WORDS, "--model", "openai/local", "--api-base", url, "--json", *more, code=code)

    return invoke


def test_a_rate_limit_and_a_server_error_are_retried_and_counted(run):
    with OpenAIServer([Response(status=429, headers={"Retry-After": "0"}), Response(status=500), RIGHT]) as server:
        result = run(server.url, "--set", "models.input_price=1", "--set", "models.output_price=10").json
    assert (result["mean_reward"], result["model_calls"], len(server.requests)) == (1, 4, 4)
    assert (result["tokens"], result["cost_usd"]) == (240, pytest.approx(0.0006))


def test_a_hang_times_out_with_one_line_and_the_run_resumes(run, safla, sql):
    with OpenAIServer([RIGHT, Response(delay=HANG), RIGHT]) as server:
        failed = run(server.url, "--set", "models.timeout=1", "--set", "models.retries=0", code=1)
        assert (failed.json["stop_reason"], failed.json["iterations"]) == ("model_error", 1)
        assert failed.stderr.splitlines()[-2].startswith("Error: openai/local")
        assert safla("resume", "--set", "models.timeout=60", "--json").json["mean_reward"] == 1
    assert sql("SELECT iteration FROM events") == [(1,), (2,)]


def test_a_server_that_is_down_can_be_swapped_on_resume(run, safla):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        assert address in run(f"http://{address}/v1", "--set", "models.retries=0", code=1).stderr
    with OpenAIServer([RIGHT]) as server:
        assert safla("resume", "--api-base", server.url, "--json").json["status"] == "finished"


@pytest.mark.parametrize(
    ("name", "cause"), [("openai/gpt-5-mini", "OPENAI_API_KEY"), ("nonsense-model", "nonsense-model")]
)
def test_a_missing_key_or_unknown_model_is_one_line_and_sends_nothing(safla, name, cause):
    result = safla("run", write_csv("rows.csv", tickets(2)), WORDS, "--model", name, "--json", code=1)
    account, error, hint = (line for line in result.stderr.splitlines() if not line.startswith("  "))
    assert account == "rows.csv: 2 rows"
    assert cause in error
    assert (hint, result.json["model_calls"]) == (f"Resume with: safla resume {result.json['run_id']}", 0)


def test_a_cut_off_reply_is_not_an_action(run, sql):
    with OpenAIServer([Response(text=RIGHT, finish_reason="length"), RIGHT]) as server:
        assert run(server.url).json["unusable_replies"] == 1
    assert sql("SELECT action_text, reward FROM events") == [(None, 0), ("cards", 1)]


def test_a_token_budget_binds_when_usage_is_missing(run):
    with OpenAIServer([Response(text=RIGHT, usage=False)]) as server:
        result = run(server.url, "--set", "budget.max_tokens=300", rows=30, code=3).json
    assert (result["stop_reason"], result["tokens_estimated"], result["cost_usd"]) == ("max_tokens", True, None)
    assert 0 < result["tokens"] <= 330


def test_a_failing_reflector_shows_in_the_result(safla, sql):
    def respond(body):
        return Response(status=500) if "critique" in body["messages"][0]["content"] else json.dumps({"answer": 50})

    with OpenAIServer(respond) as server:
        options = ("--model", "openai/local", "--api-base", server.url, "--set", "models.retries=0")
        result = safla("run", ROOT / "examples" / "counter.toml", WORDS, *options)
    assert "1 of 1 calls FAILED" in result.stdout
    assert "reflector_failed" in result.stderr
    assert safla("show", "--json").json["reflector_failures"] == 1
    assert sql("SELECT patch_applied, error IS NOT NULL FROM reflection_patch") == [(0, 1)]


def test_each_key_reaches_only_its_own_server_and_is_never_stored_or_logged(safla, db, monkeypatch, caplog, sql):
    keys = {"OPENAI_API_KEY": "sk-openai-4711", "FIRST_KEY": "sk-first-4711", "SECOND_KEY": "sk-second-4711"}
    for name, value in keys.items():
        monkeypatch.setenv(name, value)
    caplog.set_level("INFO")
    with (
        OpenAIServer([Response(status=401, text="Bad key sk-first-4711")]) as first,
        OpenAIServer([RIGHT, Response(status=401, text="sk-second-4711")]) as second,
        OpenAIServer([]) as third,
    ):
        policy = [
            {"name": "openai/a", "api_base": first.url, "api_key_env": "FIRST_KEY"},
            {"name": "openai/b", "api_base": second.url, "api_key_env": "SECOND_KEY"},
        ]
        embeddings = json.dumps({"name": "openai/e", "api_base": third.url})
        settings = ("--set", f"models.policy={json.dumps(policy)}", "--set", f"models.embeddings={embeddings}")
        result = safla("run", write_csv("rows.csv", tickets(2)), *settings, code=1)
    for server, own in ((first, "sk-first-4711"), (second, "sk-second-4711"), (third, None)):
        sent = " ".join(f"{dict(request.headers)} {request.body}" for request in server.requests)
        assert server.requests
        assert [key for key in keys.values() if key in sent] == [own] * bool(own)
    assert b"-4711" not in stored_bytes(db) + (caplog.text + result.output).encode()
    assert sql("SELECT json_extract(data, '$.model') FROM safla_entries WHERE kind = 'decision'") == [("openai/b",)]
