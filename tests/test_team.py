"""Delegation."""

import threading

import pytest
from worlds import answer, call, last_seen, model, send_mail, sent, together

from safla import Tools, tool

pytestmark = pytest.mark.both(slow=True)
TEAM = {"north": {"instructions": "You are north."}, "south": {"instructions": "You are south.", "tools": []}}
SPLIT = together(call("delegate", agent="north", task="Do n."), call("delegate", agent="south", task="Do s."))


def crew(north, south=None, lead=None):
    """Each plays its steps by how many it has taken, so that a resumed run goes on rightly."""
    scripts = {"You are north.": north, "You are south.": south or [answer("S")]}

    def policy(ask):
        steps = scripts.get(ask.prompt.split("\n")[0], lead or [SPLIT, answer("merged")])
        step = steps[min(sum(message["role"] == "assistant" for message in ask.messages), len(steps) - 1)]
        return step() if callable(step) else step

    return model(policy)


def test_sub_agents_work_in_parallel_and_the_team_is_one_episode(make, safla):
    barrier = threading.Barrier(2, timeout=20)
    scripted = crew(*([lambda name=name: barrier.wait() * 0 or answer(name)] for name in "NS"))
    result = make(model=scripted).run(Tools("Do both.", team=TEAM))
    assert (result.answer, result.episodes, result.model_calls, len(result.children)) == ("merged", 1, 4, 2)
    assert all(part in scripted.requests[-1].prompt for part in ("north: N", "south: S"))
    assert safla("show", "--json").json == result.to_dict()
    assert safla("show", result.children[0], "--json").json["parent_id"] == result.run_id
    assert len(safla("runs", "--json").json) == 1


@pytest.mark.parametrize("limit", ["max_model_calls", "max_iterations", "max_tool_calls"])
def test_the_team_has_one_budget_and_resumes_without_doing_anything_twice(make, limit):
    scripted = crew([*(call("calculator", expression=str(number)) for number in range(4)), answer("N")])
    agent = make(model=scripted)
    stopped = agent.run(Tools("Do both.", team=TEAM), budget={limit: 4})
    assert (stopped.status, stopped.stop_reason) == ("stopped", limit)
    assert (stopped.tool_calls if limit == "max_tool_calls" else scripted.calls) == 4
    result = agent.resume(stopped.children[0], budget={limit: 99})
    assert (result.run_id, result.answer, result.model_calls, scripted.calls) == (stopped.run_id, "merged", 8, 8)
    assert result.tools == {"calculator": 4, "delegate": 2}


def test_a_sub_agents_action_passes_the_same_gate_and_each_approval_covers_one(make):
    mails = [call("send_mail", to=name) for name in ("ann", "bob", "cy")]
    scripted = crew([*mails, answer("N")], [call("send_mail", to="eve"), answer("S")])
    agent = make(model=scripted)
    first = agent.run(Tools("Do both.", team=TEAM, tools=[send_mail]))
    assert (first.status, first.pending["reason"], sent()) == ("waiting", "north: send_mail is irreversible", [])
    assert agent.resume(approve=True).pending["calls"] == [{"name": "send_mail", "args": {"to": "bob"}}]
    assert sent() == ["ann"]
    agent.resume(reject="Not Bob.")
    assert agent.resume(edit={"to": "di"}).answer == "merged"
    assert sent() == ["ann", "di"]
    assert "Not Bob." in agent.advise("Do both.").text


def test_the_lead_is_told_what_is_missing_and_cannot_pass_it_off(make):
    scripted = crew([call("give_up", reason="No data.")])
    result = make(model=scripted).run(Tools("Do both.", team=TEAM))
    assert 'Failed, and not made good: delegate("north"' in last_seen(scripted)
    assert (result.status, result.stop_reason) == ("stopped", "unresolved_failure")


def test_the_rate_limit_is_the_teams(make):
    @tool(effect="read_only")
    def ping() -> str:
        return "pong"

    both = {name: {"instructions": member["instructions"]} for name, member in TEAM.items()}
    scripted = crew(*[[call("ping"), answer("ok")]] * 2)
    result = make(model=scripted, safety={"rate_limits": {"ping": 1}}).run(Tools("Do.", team=both, tools=[ping]))
    assert result.tools["ping"] == 1
