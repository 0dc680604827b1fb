"""History, forks and custom graphs."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from worlds import ROOT, WORDS, Switch, answer, call, model, prompts, shouter, shouting, tickets, worker, write_csv

from safla import InputError, Outcome, Tools
from safla.graph import build_graph
from safla.service.agents import held_by

pytestmark = pytest.mark.both(slow=True)
COUNTER = ("run", ROOT / "examples" / "counter.toml", WORDS)
LATER = """SELECT iteration, state_repr, state_jsd, action_text, result_repr, reward, result_jsd, token_usage_policy,
    token_usage_reflection FROM events WHERE run_id = ? AND iteration > ? ORDER BY iteration"""
THREAD = {"configurable": {"thread_id": "1"}}


@pytest.fixture
def learned(make):
    """A run that learns the lesson to shout."""
    scripted = shouter()
    agent = make(model=scripted, strategies=["concise", "friendly"], seed=5)
    result = agent.run(write_csv("rows.csv", shouting(30)))
    assert result.lessons["accepted"] == 1
    return agent, scripted, result


def test_a_fork_knows_only_what_was_known_then_and_changes_nothing(learned, sql):
    agent, _, original = learned
    before, lessons, advice = (
        sql("SELECT * FROM safla_entries ORDER BY id"),
        agent.lessons(),
        agent.advise("word3", strategy="concise").text,
    )
    other = model(lambda ask: "forked", "A lesson of the fork.", name="other")
    fork = agent.fork(original.run_id, at=1, model=other)
    assert (fork.parent_id, fork.iterations, fork.status) == (original.run_id, 30, "finished")
    assert not any("Shout" in prompt for prompt in prompts(other))
    assert ("WORD0!" in prompts(other)[0], "WORD2!" in prompts(other)[0]) == (True, False)
    assert sql("SELECT * FROM safla_entries ORDER BY id")[: len(before)] == before
    assert (agent.result(original.run_id), agent.lessons()) == (original, lessons)
    assert agent.advise("word3", strategy="concise").text == advice


def test_a_fork_with_no_change_repeats_the_original(learned, sql):
    agent, _, original = learned
    first = agent.fork(original.run_id, at=4)
    for fork, at in ((first, 4), (agent.fork(original.run_id, at=0), 0), (agent.fork(first.run_id, at=20), 20)):
        assert sql(LATER, fork.run_id, 0) == sql(LATER, original.run_id, at)
        assert (fork.mean_reward, fork.model_calls) == (original.mean_reward, original.model_calls)


def test_every_prompt_is_rebuilt_exactly(learned, safla):
    _, scripted, _ = learned
    sent = [request.messages for request in scripted.requests]
    for at in (1, 6, 30):
        moment = safla("show", "--at", at, "--json").json
        assert moment["prompt"]["exact"] and moment["prompt"]["messages"] in sent
        assert moment["policy"]["cases_known"] == at - 1
    assert "[system]" in safla("show", "--at", 30).stdout
    assert "run from 1 to 30" in safla("show", "--at", 31, code=2).stderr


def test_a_prompt_with_tools_is_rebuilt_and_a_task_forked_in_mid_episode(make, safla):
    scripted = worker(call("calculator", expression="2+2"), answer("4"))
    agent = make(model=scripted)
    agent.run(Tools("Add."))
    prompt = safla("show", "--at", 2, "--json").json["prompt"]
    assert (prompt["messages"], prompt["tools"]) == (scripted.requests[1].messages, scripted.requests[1].tools)
    fork = agent.fork(at=1, action={"name": "calculator", "args": {"expression": "3+3"}})
    assert (fork.iterations, fork.tools) == (3, {"calculator": 2})
    assert [one["content"] for one in scripted.requests[-1].messages if one["role"] == "tool"] == ["4", "6"]


def test_the_command_line_lists_forks_and_compares(safla):
    original = safla(*COUNTER, "--json").json["run_id"]
    history = safla("history", "--json").json
    assert [(one["action"], one["reward"]) for one in history] == [(70, 70), (70, 0), (0, 80)]
    assert [one["after"] for one in history[1]["checkpoints"]][-3:] == ["reflect", "update_policy", "monitor"]
    assert history[2]["checkpoints"][-1]["checkpoint_id"] in safla("history").stdout
    assert "cannot be used" in safla("fork", "--at", 1, "--action", "many", code=2).stderr
    assert len(safla("runs", "--json").json) == 1
    assert "30 (100)" in safla("fork", "--at", 1, "--action", "30").stdout
    compared = safla("compare", original, "--json").json
    assert (compared["shared_iterations"], compared["differences"][0]["actions"]) == (1, [70, 30])
    assert [one["violations"] for one in compared["runs"]] == [1, 0]


def test_a_fork_of_several_lanes_does_each_row_once(make, safla):
    agent = make()
    agent.run(write_csv("rows.csv", tickets(40)), concurrency=4)
    agent.fork(at=15)
    assert [one["task"] for one in safla("history", "--json").json] == [row["text"] for row in tickets(40)]


def test_a_fork_says_that_it_cannot_rewind_before_it_acts(make, caplog):
    agent, switch = make(model=model("on")), Switch(episodes=3)
    agent.run(switch)
    fork = agent.fork(at=1)
    assert ("cannot be rewound" in fork.pending["reason"], "cannot be rewound" in caplog.text) == (True, True)
    assert len(switch.effects()) == 3
    assert (agent.resume(fork.run_id, approve=True).status, len(switch.effects())) == ("finished", 5)


@pytest.mark.slow
def test_a_fork_by_update_state_branches_the_ledger_and_the_original_still_resumes(make, sql, db):
    scripted = shouter()
    agent = make(model=scripted)
    original = agent.run(write_csv("rows.csv", shouting(30)), budget={"max_iterations": 20})
    rows, lessons, start = sql(LATER, original.run_id, 0), agent.lessons(), scripted.calls
    graph, config = (
        build_graph(held_by(agent).ledger.database.saver),
        {"configurable": {"thread_id": original.threads[0]}},
    )
    old = [one for one in graph.get_state_history(config) if one.values.get("node") == "monitor"][-1]
    state = graph.invoke(None, graph.update_state(old.config, {"strategy": "concise"}), context=agent)
    assert agent.result(state["run_id"]).parent_id == original.run_id
    assert not any(part in scripted.requests[start].prompt for part in ("Shout", "WORD2!"))
    assert (sql(LATER, original.run_id, 0), agent.lessons()) == (rows, lessons)
    for run_id in (original.run_id, state["run_id"]):
        assert agent.resume(run_id, budget={"max_iterations": 99}).iterations == 30
    assert sql("SELECT count(*), count(DISTINCT iteration) FROM events WHERE run_id = ?", original.run_id) == [(30, 30)]


def test_a_fork_cannot_reuse_the_originals_approval(make):
    agent = make(model=model("on"), safety={"ask": ["flip"]}, environment={"kind": "worlds:Switch"})
    graph = build_graph(InMemorySaver())
    [question] = graph.invoke({}, THREAD, context=agent)["__interrupt__"]
    graph.invoke(Command(resume={question.id: {"decisions": [{"type": "approve"}]}}), THREAD, context=agent)
    approved = next(one for one in graph.get_state_history(THREAD) if one.next == ("execute",))
    [question] = graph.invoke(None, graph.update_state(approved.config, {}), context=agent)["__interrupt__"]
    assert "not for its fork" in question.value["action_requests"][0]["description"]
    assert Switch().effects() == ["on"]


def test_the_graph_pauses_before_any_node_and_a_finished_thread_starts_a_new_run(make):
    agent, graph = make(environment={"kind": "counter"}), build_graph(InMemorySaver(), interrupt_before=["audit"])
    state, pauses = graph.invoke({}, THREAD, context=agent), 0
    while graph.get_state(THREAD).next == ("audit",):
        state, pauses = graph.invoke(None, THREAD), pauses + 1
    assert (pauses, state["stop_reason"], state["progress"]["iterations"]) == (3, "finished", 3)
    again = graph.invoke({}, THREAD, context=agent)
    assert (again["run_id"] != state["run_id"], again["step"]["iteration"]) == (True, 1)


def test_any_node_can_be_replaced(make, sql):
    agent, passed = make(environment={"path": write_csv("rows.csv", shouting(9))}), []
    nodes = {name: lambda state, stage, name=name: passed.append(name) or stage.run() for name in ("goals", "audit")}
    nodes |= {
        "select_action": lambda state, stage: stage.act(stage.task.upper()),
        "gate": lambda state, stage: stage.deny("Not that one.") if stage.action == "WORD1" else stage.run(),
        "execute": lambda state, stage: stage.outcome(Outcome(0.5, "pretended")),
        "reflect": lambda state, stage: stage.teach("Mine.") if stage.reward else None,
        "monitor": lambda state, stage: stage.stop("enough") if stage.task == "word2" else stage.run(),
    }
    build_graph(nodes=nodes).invoke({}, context=agent)
    assert sql("SELECT action_text, result_repr FROM events")[:2] == [
        ("WORD0", "pretended"),
        ("WORD1", "Denied: Not that one."),
    ]
    assert (agent.result().stop_reason, [one.text for one in agent.lessons()], len(passed)) == ("enough", ["Mine."], 4)
    with pytest.raises(InputError, match="no node 'think'"):
        build_graph(nodes={"think": print})


def test_a_pruned_run_still_resumes_shows_and_forks(safla):
    safla("run", write_csv("rows.csv", tickets(12)), WORDS, "--set", "budget.max_iterations=10", code=3)
    assert safla("prune", "--keep", 1, "--json").json["checkpoints"] > 50
    assert [bool(one["checkpoints"]) for one in safla("history", "--json").json][::9] == [False, True]
    original = safla("resume", "--set", "budget.max_iterations=99", "--json").json
    assert safla("show", "--at", 2, "--json").json["state"]["iteration"] == 2
    assert safla("fork", "--at", 2, "--json").json["mean_reward"] == original["mean_reward"]


def test_a_run_from_another_checkpointer_is_carried_on_and_forked_in_its_own_scope(make, sql, db):
    settings = {"environment": {"path": write_csv("rows.csv", tickets(6))}, "budget": {"max_iterations": 2}}
    agent, graph = make(**settings), build_graph(InMemorySaver())
    run_id = graph.invoke({"scope": "acme"}, THREAD, context=agent)["run_id"]
    other = {"configurable": {"thread_id": "2"}}
    assert graph.invoke({"run_id": run_id}, other, context={"db": str(db), "max_iterations": 4})["run_id"] == run_id
    old = next(one for one in graph.get_state_history(THREAD) if one.next == ("perceive",))
    fork = graph.invoke(None, graph.update_state(old.config, {}), context={"db": str(db), "max_iterations": 3})
    assert (agent.result(fork["run_id"]).iterations, agent.result(run_id).budget) == (3, {"max_iterations": 4})
    agent.resume(run_id, budget={"max_iterations": 9})
    agent.fork(run_id, at=0)
    assert sql("SELECT scope, count(*) FROM events GROUP BY 1") == [("acme", 6 + 2 + 6)]


def test_a_fork_has_the_settings_of_its_time(make):
    scripted = model("x")
    agent = make("Old rule.", model=scripted, learning={"answer_from_memory": False})
    agent.run(write_csv("rows.csv", tickets(3)), budget={"max_iterations": 2})
    agent.resume(instructions="New rule.", budget={"max_iterations": 9})
    assert agent.fork(at=1).iterations == 3
    assert prompts(scripted)[-1].startswith("Old rule.")


def test_runs_are_compared_on_each_episodes_last_reward(make, safla):
    rows = [{"text": f"puzzle {number}", "label": "yes"} for number in range(3)]
    slow = make(model=worker(*[call("calculator", expression="1"), answer("no")] * 3)).run(Tools(path=rows))
    make(model=worker(answer("yes"))).run(Tools(path=rows))
    compared = safla("compare", slow.run_id, "--json").json
    assert (compared["paired"], compared["difference"]) == (3, 1)
