import json
import os
import signal
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import ValidationError
from worlds import ROOT, WORDS, Switch, answer, call, model, processes, together, worker

from safla import Agent, InputError, Tools, tool
from safla.graph import build_graph
from safla.testing import word_embeddings

pytestmark = pytest.mark.both(slow=True)
COUNTER = ("run", ROOT / "examples" / "counter.toml", WORDS, "--set", 'safety.ask=["add"]')


def test_an_action_waits_for_a_person_and_an_approval_covers_only_that_one(make):
    switch = Switch(episodes=2)
    agent = make(model=model("on"), safety={"ask": ["flip"]})
    first = agent.run(switch)
    assert (first.status, first.pending["calls"], switch.effects()) == (
        "waiting",
        [{"name": "flip", "args": {"action": "on"}}],
        [],
    )
    assert agent.resume().pending == first.pending

    assert agent.resume(approve=True, request=first.pending["id"]).status == "waiting"
    with pytest.raises(InputError, match="is not waiting on request"):
        agent.resume(approve=True, request=first.pending["id"])
    assert switch.effects() == ["on"]
    assert agent.resume(edit="off").status == "finished"
    assert switch.effects() == ["on", "off"]


def test_a_rejections_reason_goes_back_to_the_policy(make):
    switch, scripted = Switch(), model(lambda ask: "off" if "too bright" in ask.prompt else "on")
    agent = make(model=scripted, safety={"ask": ["flip"]})
    agent.run(switch)
    assert agent.resume(reject="too bright").pending["calls"][0]["args"] == {"action": "off"}
    assert switch.effects() == []


@pytest.mark.parametrize("safety", [{"deny": ["fl*"]}, {"allow": ["read"]}, {"deny": ["flip"], "ask": ["flip"]}])
def test_a_denied_action_never_runs(make, safety):
    switch, scripted = Switch(), model("on")
    result = make(model=scripted, safety=safety).run(switch)
    assert (result.status, result.stop_reason, switch.effects()) == ("stopped", "blocked", [])
    assert "Denied: flip is" in scripted.requests[1].prompt


def test_the_command_line_approves_edits_and_rejects(safla, sql):
    assert "--approve" in safla(*COUNTER, code=4).stderr
    safla("resume", "--reject", "not yet", code=4)
    safla("resume", "--approve", code=4)
    assert "breaks the schema" in safla("resume", "--edit", "2.5", code=2).stderr
    assert "only one of" in safla("resume", "--approve", "--reject", "no", code=2).stderr
    assert safla("resume", "--edit", '{"action": 30}', "--json").json["stop_reason"] == "goal_met"
    assert sql("SELECT action_text, reward FROM events") == [("70", 0), ("70", 70), ("30", 100)]
    assert "is not waiting" in safla("resume", "--approve", code=2).stderr


def test_the_interrupt_has_langchains_shape_and_a_bad_answer_does_not_stick():
    loop = (ROOT / "examples" / "counter.toml").read_text()
    Path("loop.toml").write_text(
        loop + '[safety]\nask = ["add"]\n[models]\nembeddings = "safla.testing:word_embeddings"'
    )
    graph, config = build_graph(InMemorySaver()), {"configurable": {"thread_id": "1"}}
    [interrupt] = graph.invoke({}, config, context={"loop": "loop.toml"})["__interrupt__"]
    about = f"add always needs a person\n\nTask: {graph.get_state(config).values['view']['task']}"
    assert interrupt.value == {
        "action_requests": [{"name": "add", "args": {"action": 70}, "description": about}],
        "review_configs": [{"action_name": "add", "allowed_decisions": ["approve", "edit", "reject"]}],
    }
    for bad in ("yes", {"decisions": []}, {"decisions": [{"type": "edit"}]}):
        with pytest.raises(ValidationError):
            graph.invoke(Command(resume={interrupt.id: bad}), config)
    edit = {"type": "edit", "edited_action": {"name": "add", "args": {"action": 100}}}
    assert graph.invoke(Command(resume={interrupt.id: {"decisions": [edit]}}), config)["stop_reason"] == "goal_met"


def test_an_edit_of_only_the_case_is_recorded_as_the_action_that_ran(make, safla, sql):
    Path("ws").mkdir()
    scripted = worker(call("write_file", path="report.txt", content="Sales rose."), answer("Written."))
    agent = make(model=scripted, safety={"ask": ["write_file"]}, models={"native_tools": False})
    agent.run(Tools("Write it up.", workspace="ws"))
    edited = {"path": "Report.TXT", "content": "Sales rose."}
    assert agent.resume(edit=edited).status == "finished"

    assert [path.name for path in Path("ws").iterdir()] == ["Report.TXT"]
    assert safla("history", "--json").json[0]["action"] == {"calls": [{"name": "write_file", "args": edited}]}
    [(action_text,)] = sql("SELECT action_text FROM events WHERE iteration = 1")
    assert json.loads(action_text)["calls"][0]["args"] == edited
    [own_turn] = [message for message in scripted.requests[1].messages if message["role"] == "assistant"]
    assert "Report.TXT" in own_turn["content"]
    assert "A person changed your action" in scripted.requests[1].prompt


@tool(effect="reversible")
def reserve(sku: str) -> str:
    """Each call leaves a line in a file."""
    with Path("reserved.log").open("a") as file:
        file.write(f"{sku}\n")
    return f"reserved {sku}"


@tool(effect="reversible")
def ship() -> str:
    """A file named `crash` makes it kill its process, once."""
    if Path("crash").exists():
        Path("crash").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return "shipped"


def reserve_and_die_shipping(folder, db, needs_a_person):
    os.chdir(folder)
    Path("crash").touch()
    scripted = worker(together(call("reserve", sku="sku-7981"), call("ship")))
    agent = Agent(model=scripted, embeddings=word_embeddings, db=db, safety={"ask": needs_a_person})
    agent.run(Tools("Reserve it and ship it.", tools=[reserve, ship]))
    agent.resume(approve=True)


@pytest.mark.parametrize(
    ("needs_a_person", "sku", "reserved"),
    [
        pytest.param([], "sku-7981", ["sku-7981"], id="unchanged"),
        pytest.param([], "SKU-7981", ["sku-7981", "SKU-7981"], id="other case"),
        pytest.param([], "sku-10040", ["sku-7981", "sku-10040"], id="same digest"),
        pytest.param(["reserve"], "sku-7981", ["sku-7981"], id="approved, then unchanged"),
        pytest.param(["reserve"], "SKU-7981", ["sku-7981", "SKU-7981"], id="approved, then other case"),
    ],
)
@pytest.mark.slow
def test_a_call_that_ran_before_a_crash_runs_again_only_if_it_is_edited(make, db, needs_a_person, sku, reserved):
    """The calls with all three of these values have the same 16-bit digest."""
    child = processes.Process(target=reserve_and_die_shipping, args=(Path.cwd(), db, needs_a_person))
    child.start()
    child.join(60)
    assert child.exitcode == -signal.SIGKILL

    scripted = worker(answer("Shipped."))
    agent = make(model=scripted)
    assert "unknown whether it took effect" in agent.resume().pending["reason"]
    assert agent.resume(edit=[{"sku": sku}, {}]).status == "finished"
    assert Path("reserved.log").read_text().split() == reserved
    assert f"reserved {sku}" in scripted.requests[0].prompt
