"""The real `langgraph dev`, in a project that `safla init` wrote."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client
from openai_server import OpenAIServer, Response
from worlds import ROOT, WORDS, free_port, stored_bytes, wait_until_up

from safla.integrations.studio import project

ONE_PASS = {"task", "messages", "context", "metadata", "user", "feedback"}
SERVED = """
import re


def send_mail(to: str) -> str:
    \"""Send a mail.\"""
    with open("sent.log", "a") as log:
        log.write(to)
    return "posted"


def mask(text):
    return re.sub(r"\\S+@\\S+", "[email]", text)
"""
LOOP = """
name = "support"
instructions = "Help the customer."
redact = "served:mask"
models.policy = {name = "openai/scripted", api_base = "URL"}
models.embeddings = "safla.testing:word_embeddings"
environment = {kind = "tools", task = "Write to Ottoline Vance.", tools = ["served:send_mail"]}
"""


def reply(body):
    if "critique" in json.dumps(body):
        return json.dumps({"critique": "It was wrong.", "lesson": None})
    if body.get("tools") and "posted" not in json.dumps(body["messages"]):
        return Response(tool_calls=[{"name": "send_mail", "args": {"to": "Ottoline"}}])
    turns = [message["content"] for message in body["messages"] if message["role"] == "user"]
    if turns[-1].endswith("Fail"):
        return Response("No such model.", status=404)
    said = f"Turn {len(turns)}, after {turns[0]}" if len(turns) > 1 else "billing"
    return json.dumps({"rationale": f"Asked: {turns[-1]}", "answer": said, "confidence": 0.9})


@contextmanager
def dev_server():
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload", "--port", str(port)]
    with Path("server.log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as child:
        try:
            wait_until_up(f"{url}/ok", child)
            client = get_sync_client(url=url, api_key=None)
            assert str(client.http.client.base_url).startswith(url)
            yield url, client
        finally:
            child.terminate()


def test_the_repositorys_own_langgraph_json_is_what_init_writes():
    assert json.loads((ROOT / "langgraph.json").read_text()) == project(None)


@pytest.mark.slow
def test_runs_approvals_and_forks_on_the_server_reach_the_ledger(safla, sql):
    safla("init")
    counter = (
        ROOT / "examples" / "counter.toml"
    ).read_text() + '[models]\nembeddings = "safla.testing:word_embeddings"\n'
    Path("safla.toml").write_text(counter)
    Path("asks.toml").write_text(counter + '[safety]\nask = ["add"]')
    with dev_server() as (url, client):
        forms = client.assistants.get_schemas(client.assistants.search()[0]["assistant_id"])
        assert set(forms["input_schema"]["properties"]) == {"run_id", "scope", "strategy"} | ONE_PASS
        assert {"loop", "model"} <= set(forms["context_schema"]["properties"])
        assert "access-control-allow-origin" not in httpx.get(f"{url}/ok", headers={"Origin": "http://a.test"}).headers

        thread = client.threads.create()["thread_id"]
        first = client.runs.wait(thread, "safla", input={})
        events = "SELECT reward FROM events WHERE run_id = ? ORDER BY iteration"
        assert (first["stop_reason"], sql(events, first["run_id"])) == ("goal_met", [(70,), (0,), (80,)])

        history = client.threads.get_history(thread, limit=99)
        old = [state for state in history if state["next"] == ["perceive"]][-2]
        moved = client.threads.update_state(thread, {"scope": ""}, checkpoint_id=old["checkpoint"]["checkpoint_id"])
        fork = client.runs.wait(thread, "safla", input=None, checkpoint_id=moved["checkpoint"]["checkpoint_id"])
        assert safla("show", fork["run_id"], "--json").json["parent_id"] == first["run_id"]
        # The fork does not have the lesson that the original went on to learn, so it overshoots too.
        assert (sql(events, fork["run_id"]), len(sql(events, first["run_id"]))) == ([(0,), (80,)], 3)

        thread = client.threads.create()["thread_id"]
        context = {"loop": "asks.toml"}
        [question] = client.runs.wait(thread, "safla", input={}, context=context)["__interrupt__"]
        resume = {question["id"]: {"decisions": [{"type": "approve"}]}}
        client.runs.wait(thread, "safla", command={"resume": resume}, context=context)
        waiting = safla("show", "--json").json
        assert (waiting["status"], waiting["iterations"]) == ("waiting", 1)
        assert safla("resume", "--edit", 30, "--request", waiting["pending"]["id"], "--json").json["iterations"] == 2

        run = safla("run", "safla.toml", WORDS, "--json").json
        [link] = safla("studio", "--url", url, "--json").json
        assert client.threads.get_state(link["thread_id"])["values"]["run_id"] == run["run_id"]
        assert len(client.threads.get_history(link["thread_id"], limit=99)) > 20


@pytest.mark.slow
def test_the_documented_studio_inputs_show_a_correction_taking_effect():
    Path("langgraph.json").write_text(json.dumps(project(None)))
    question, feedback, rewording = re.findall(r"^\| `({.+?})` \|", (ROOT / "docs/langgraph.md").read_text(), re.M)[:3]
    with dev_server() as (_, client):
        thread = client.threads.create()["thread_id"]

        def get_view(graph_input):
            return client.runs.wait(thread, "safla", input=json.loads(graph_input))["view"]

        first = get_view(question)
        corrected = get_view(feedback.replace("THAT ID", first["id"]))
        last = get_view(rewording)
    assert (first["answer"], corrected["shared"], last["answer"], last["source"]) == (None, True, "cards", "memory")


@pytest.mark.slow
@pytest.mark.both
def test_asking_correcting_chatting_editing_and_approving_leave_nothing_after_forget(safla, sql, db):
    safla("init")
    Path("served.py").write_text(SERVED)
    with OpenAIServer(reply) as provider, dev_server() as (_, client):
        Path("safla.toml").write_text(LOOP.replace("URL", provider.url))
        asking, chatting, acting = (client.threads.create()["thread_id"] for _ in range(3))

        def send(thread, given=None, **options):
            return client.runs.wait(thread, "safla", input=given, **options)

        task = "Zebulon Quixote, zq@example.org, was charged twice"
        first = send(asking, {"task": task, "metadata": {"town": "Tashkent"}})
        view = first["view"]
        assert (view["task"], view["answer"]) == ("Zebulon Quixote, [email] was charged twice", "billing")
        assert (view["source"], view["verdict"], view["reward"]) == ("openai/scripted", "allow", None)
        assert "Zebulon" in view["rationale"]

        task = "Zebulon Quixote lost his card"
        wrong = send(asking, {"task": task})["view"]
        feedback = {"id": wrong["id"], "score": 0, "expected": "Samarkand desk", "note": "He lives in Samarkand."}
        assert send(asking, {"feedback": feedback})["view"]["reward"] == 0
        assert (wrong["answer"], send(asking, {"task": task})["view"]["answer"]) == ("billing", "Samarkand desk")

        for turn in ("I am Perpetua Marsh", "My parcel is late", "Yes please"):
            chat = send(chatting, {"messages": [{"type": "human", "content": turn}]})
        assert [message["type"] for message in chat["messages"]] == ["human", "ai"] * 3
        assert chat["messages"][-1]["content"] == "Turn 3, after I am Perpetua Marsh"

        history = client.threads.get_history(asking, limit=99)
        past = [state for state in history if state["next"] == ["gate"]][-1]
        edit = {"view": past["values"]["view"] | {"answer": "Bukhara office"}}
        moved = client.threads.update_state(asking, edit, checkpoint=past["checkpoint"])
        fork = send(asking, checkpoint=moved["checkpoint"])
        assert [fork["view"][part] for part in ("answer", "source", "verdict")] == ["Bukhara office", "given", "allow"]
        assert sql("SELECT parent_id FROM safla_runs WHERE id = ?", fork["run_id"]) == [(first["run_id"],)]
        original = "SELECT action_text FROM events WHERE run_id = ? AND answer_id = ?"
        assert sql(original, first["run_id"], view["id"]) == [("billing",)]

        [question] = send(acting, {})["__interrupt__"]
        [request] = question["value"]["action_requests"]
        assert (request["name"], request["args"]) == ("send_mail", {"to": "Ottoline"})
        assert re.fullmatch(r"send_mail .+\n\nTask: Write to Ottoline Vance\.", request["description"])
        done = send(acting, command={"resume": {question["id"]: {"decisions": [{"type": "approve"}]}}})
        assert (done["stop_reason"], Path("sent.log").read_text()) == ("answered", "Ottoline")

        words = ["Zebulon", "Tashkent", "Samarkand", "Bukhara", "Perpetua", "parcel is late", "Yes please", "Ottoline"]
        stored = stored_bytes(db)
        assert [word for word in [*words, "zq@"] if word.encode() in stored] == words
        for name in ("Zebulon Quixote", "Perpetua Marsh", "Ottoline Vance"):
            safla("forget", "--containing", name)
        stored = stored_bytes(db)
        assert [word for word in words if word.encode() in stored] == []
        # PostgreSQL compresses long values, which would hide them from a search of its bytes.
        read_back = json.dumps([client.threads.get_history(thread, limit=99) for thread in (asking, chatting, acting)])
        assert [word for word in words if word in read_back] == []
        assert send(chatting, {"messages": ["Hello again"]})["view"]["task"][0]["content"] == "Hello again"
        with pytest.raises(Exception, match="openai/scripted"):
            send(asking, {"task": "Fail"})
