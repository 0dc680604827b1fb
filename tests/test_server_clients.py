"""Other people's tools against a real server: OpenAI's client for Node, and schemathesis."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import servers
from openai_server import OpenAIServer
from safla_server import KEYS, SERVE_KEY, serving

from safla.testing import ScriptedModel

pytestmark = pytest.mark.slow

NODE = Path(__file__).with_name("node")
SCHEMATHESIS = Path(__file__).with_name("run_schemathesis.py")
NO_LESSON = {"critique": "", "lesson": None}
ANSWERS = {"France": "Paris", "Germany": "The Rhine, the Elbe and the Main.", "Norway": {"city": "Oslo"}}
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def geography(body):
    [answer] = [answer for country, answer in ANSWERS.items() if country in body["messages"][-1]["content"]]
    return json.dumps({"rationale": "It is known.", "answer": answer, "confidence": 1})


def test_openais_client_for_node_asks_streams_parses_and_sees_errors(make):
    servers.need("node")
    if not (NODE / "node_modules").exists():
        (pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip)("Run `npm install` in tests/node.")
    with OpenAIServer(geography) as provider:
        agent = make(name="atlas", model="openai/big", api_base=provider.url, reflector=ScriptedModel(NO_LESSON))
        with serving(agent, keys=KEYS) as http:
            variables = {"OPENAI_BASE_URL": f"{http.url}/v1", "OPENAI_API_KEY": SERVE_KEY}
            ran = subprocess.run(["node", NODE / "client.js", "atlas"], env=os.environ | variables, capture_output=True)
    assert ran.returncode == 0, ran.stderr.decode()
    seen = json.loads(ran.stdout)
    assert (seen["plain"], seen["usage"]["total_tokens"]) == ("Paris", 120)
    assert "".join(seen["stream"]["pieces"]) == ANSWERS["Germany"]
    assert len(seen["stream"]["pieces"]) > 5 and seen["stream"]["usage"]["completion_tokens"] == 20
    assert seen["structured"] == {"city": "Oslo"}
    assert seen["errors"] == [
        {"name": "NotFoundError", "status": 404, "param": "model"},
        {"name": "BadRequestError", "status": 400, "param": "n"},
        {"name": "AuthenticationError", "status": 401, "param": None},
    ]
    assert seen["corrected"] == "Lutetia"


def obliging(request):
    """A reply that fits whatever was asked for, so that a 5xx is never the model's fault."""
    return {"answer": {} if request.terms and request.terms.schema else "cards"}


def test_schemathesis_finds_no_failure_and_no_reply_outside_the_schema(make, monkeypatch):
    servers.need("uv")
    # With duels off, no model that it proposes is ever called.
    agent = make(model=ScriptedModel(obliging), reflector=ScriptedModel(NO_LESSON), learning={"replay": False})
    answer = agent.ask("My card is lost")
    agent.feedback(answer.id, note="Wrong.", trusted=False)
    agent.teach("Refunds go to billing.", trial=True)
    monkeypatch.setenv("KNOWN_ANSWER", answer.id)
    examples = os.environ.get("SCHEMATHESIS_EXAMPLES", "8")
    with serving(agent, rate_limit=10**6) as http:
        command = ["uv", "run", "--python", sys.executable, "--script", SCHEMATHESIS, "run", f"{http.url}/openapi.json"]
        options = ["--checks", CHECKS, "--max-examples", examples, "--seed", "0", "--no-color", "--continue-on-failure"]
        ran = subprocess.run([*command, *options], capture_output=True, text=True)
    print(ran.stdout)
    assert ran.returncode == 0, ran.stderr
    assert len(agent.answers()) > 1, "No request got as far as an answer."
