import itertools
import json
import threading
import time

import pytest
from openai_server import OpenAIServer, Response
from worlds import answer, call, model, tickets, together

from safla import Environment, Observation, Outcome, Tools, tool
from safla.models.protocol import Reply
from safla.testing import ScriptedModel


class Endless(Environment):
    repeatable = True

    def start(self, episode):
        return Observation(f"task {episode}")

    def step(self, observation, action):
        return Outcome(1.0)


def priced(cost=0.01):
    return ScriptedModel([Reply("yes", 900, 100, cost)])


ALWAYS_ASK = {"answer_from_memory": False}


@pytest.mark.parametrize(
    ("limit", "value"),
    [("max_iterations", 10), ("max_model_calls", 10), ("max_tokens", 10_000), ("max_cost_usd", 0.0999)],
)
def test_each_budget_warns_at_80_percent_stops_by_name_and_can_be_raised(make, limit, value):
    agent = make(model=priced(), learning=ALWAYS_ASK)
    result = agent.run(Endless(), budget={limit: value})
    assert (result.status, result.stop_reason, result.iterations) == ("stopped", limit, 10)
    assert [(alert["kind"], alert["iteration"]) for alert in result.alerts] == [("budget_warning", 8)]
    assert (result.model_calls, result.tokens, result.cost_usd) == (10, 10_000, pytest.approx(0.1))
    assert agent.resume().iterations == 10
    assert agent.resume(budget={limit: 2 * value}).iterations == 20


def test_an_interval_paces_a_loop_and_time_ends_it(make):
    result = make(model=priced()).run(Endless(), budget={"max_seconds": 1}, monitor={"interval": 3600})
    assert (result.stop_reason, result.iterations) == ("max_seconds", 1)


def test_a_run_with_a_model_always_has_a_finite_budget(make):
    assert make(model=model("cards")).run(tickets(4)).budget == {"max_model_calls": 1012}


def test_a_cost_budget_binds_even_where_the_price_is_unknown(make):
    result = make(model=priced(None)).run(Endless(), budget={"max_cost_usd": 5})
    assert (result.stop_reason, result.model_calls, result.cost_usd) == ("cost_unknown", 1, None)
    assert "input_price" in result.message


def test_an_iteration_with_many_tokens_raises_an_alert(make):
    result = make(model=priced()).run(tickets(1), monitor={"tokens_per_iteration": 999})
    assert [(alert["kind"], alert["iteration"]) for alert in result.alerts] == [("high_tokens", 1)]


def test_a_budget_that_just_covers_the_data_is_a_finish(make):
    assert make().run(tickets(5), budget={"max_iterations": 5}).stop_reason == "finished"


@pytest.mark.slow
def test_lanes_share_one_budget_and_do_each_row_once(make, sql):
    rows, scripted = tickets(60), model("cards")
    agent = make(model=scripted, learning=ALWAYS_ASK)
    stopped = agent.run(rows, concurrency=16, budget={"max_model_calls": 25})
    assert (stopped.stop_reason, stopped.model_calls, scripted.calls) == ("max_model_calls", 25, 25)
    assert agent.resume(budget={"max_model_calls": 500}).status == "finished"
    events = sql("SELECT iteration, state_repr FROM events ORDER BY iteration")
    assert events == list(zip(itertools.count(1), (row["text"] for row in rows), strict=False))


def slowly(reply):
    """Long enough for every lane to want a call before the first reply has come."""
    return ScriptedModel(lambda request: time.sleep(0.1) or reply(request))


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "value"), [("max_tokens", 3000), ("max_cost_usd", 0.025), ("daily_cost_usd", 0.025)])
def test_lanes_spend_a_budget_whole_and_no_more_from_the_very_first_call(make, limit, value):
    scripted = slowly(lambda _: Reply("cards", 900, 100, 0.01))
    agent = make(model=scripted, learning=ALWAYS_ASK | {"lessons": False})
    stopped = agent.run(tickets(12), concurrency=8, budget={limit: value})
    assert (stopped.status, stopped.stop_reason, scripted.calls) == ("stopped", limit, 3)
    assert (agent.resume(budget={limit: 10 * value}).episodes, scripted.calls) == (12, 12)


@pytest.mark.slow
def test_replies_that_grow_do_not_overspend_where_their_length_is_limited(make):
    short = Response("cards", usage={"prompt_tokens": 10, "completion_tokens": 1})
    long = Response("cards", usage={"prompt_tokens": 10, "completion_tokens": 1000}, delay=0.2)
    with OpenAIServer([short, long]) as server:
        models = {"api_base": server.url, "input_price": 0, "output_price": 10, "max_output_tokens": 1000}
        agent = make(model="m", models=models, learning=ALWAYS_ASK | {"lessons": False})
        result = agent.run(tickets(12), concurrency=8, budget={"max_cost_usd": 0.025})
    assert (result.stop_reason, result.cost_usd) == ("max_cost_usd", pytest.approx(0.03001))


def test_lanes_still_call_together_where_the_budget_has_room(make):
    together_now = threading.Barrier(4, timeout=20)
    first = iter([True])
    scripted = ScriptedModel(lambda _: (next(first, False) or together_now.wait(), Reply("cards", 9, 1, 0.01))[1])
    agent = make(model=scripted, learning=ALWAYS_ASK | {"lessons": False}, budget={"daily_cost_usd": 1})
    agent.ask("The first reply shows the price")
    assert agent.run(tickets(4), concurrency=4, budget={"max_cost_usd": 1}).status == "finished"


@pytest.mark.slow
def test_sub_agents_calls_in_flight_count_against_their_lead(make):
    team = {name: {"instructions": f"You are {name}."} for name in ("ann", "bob", "cy", "di")}
    split = together(*(call("delegate", agent=name, task="Work.") for name in team))["calls"]

    def reply(request):
        if request.prompt.startswith("You are "):
            return Reply(json.dumps(answer("done")), 900, 100, 0.01)
        return Reply("", 900, 100, 0.01, tool_calls=split)

    result = make(model=slowly(reply)).run(Tools("Do all.", team=team), budget={"max_cost_usd": 0.025})
    assert (result.stop_reason, result.model_calls, len(result.children)) == ("max_cost_usd", 3, 4)


@pytest.mark.slow
def test_a_tool_cannot_spend_what_another_lanes_call_is_about_to(make):
    @tool(effect="read_only", cost_usd=0.03)
    def search() -> str:
        """Look it up."""
        return "found"

    both_asked = threading.Barrier(2, timeout=20)

    def reply(request):
        if request.tools and len(request.messages) == 2:
            both_asked.wait()
            if "Search" in request.task:
                return Reply("", 9, 1, 0.01, tool_calls=call("search")["calls"])
            time.sleep(0.5)
        return Reply(json.dumps(answer("done")), 9, 1, 0.01)

    agent = make(model=ScriptedModel(reply), learning={"lessons": False})
    agent.ask("The first reply shows the price")
    work = Tools(path=[{"text": "Search for it."}, {"text": "Think it over."}], tools=[search])
    result = agent.run(work, concurrency=2, budget={"max_cost_usd": 0.045})
    assert (result.tool_calls, result.cost_usd) == (0, pytest.approx(0.03))
