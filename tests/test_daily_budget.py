"""`budget.daily_cost_usd`. Every reply here costs one cent."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from openai_server import OpenAIServer
from servers import until
from worlds import TOPICS, WORDS, processes, shouting, tickets, topic

from safla import Agent, Dataset, ModelError
from safla.graph import build_graph
from safla.models.protocol import Reply
from safla.service.agents import held_by
from safla.testing import ScriptedModel, word_embeddings

SPENT = "budget.daily_cost_usd = .* 00:00 UTC"
LESSON = json.dumps({"critique": "It keeps failing.", "lesson": "Shout the word."})


def paid(policy=lambda request: "cards", cost=0.01, **options):
    def reply(request):
        return Reply(LESSON if request.role == "reflector" else policy(request), 900, 100, cost)

    return ScriptedModel(reply, **options)


def cents(count):
    return {"daily_cost_usd": count / 100 - 0.0001}


def is_answered(agent, task, **options):
    with suppress(ModelError):
        return bool(agent.ask(task, **options))
    return False


def test_past_the_cap_a_model_is_refused_and_all_else_goes_on(make, sql, caplog):
    scripted = paid()
    agent = make(model=scripted, budget=cents(5))
    answers = [agent.ask(row["text"]) for row in tickets(5)]
    with pytest.raises(ModelError, match=SPENT):
        agent.ask("Another task", scope="another tenant")
    assert agent.feedback(answers[0].id, score=0, expected="loans", note="Borrowing.").signal == "negative"
    corrected = agent.ask(tickets(5)[0]["text"])
    assert (corrected.text, corrected.source, scripted.calls) == ("loans", "memory", 5)
    kinds = dict(sql("SELECT kind, count(*) FROM safla_entries GROUP BY kind"))
    assert (kinds["call"], kinds["usage"], kinds["decision"], kinds["alert"]) == (5, 5, 6, 1)
    assert "80% of daily_cost_usd" in caplog.text
    assert is_answered(make(name="other", model=scripted, budget=cents(5)), "Another task")


def test_a_new_day_has_a_new_budget_and_the_reflection_that_waited(make, sql):
    settings = {"model": paid(), "budget": cents(1), "learning": {"replay": False}}
    agent = make(**settings)
    agent.feedback(agent.ask("word").id, score=0, note="Shout.")
    assert (agent.learn().stop_reason, len(agent.lessons())) == ("daily_cost_usd", 0)
    agent.close()
    sql("UPDATE safla_entries SET at = '2020-01-01T23:59:59.999+00:00'")
    agent = make(**settings)
    assert (agent.learn().status, len(agent.lessons())) == ("finished", 1)
    assert not is_answered(agent, "Another task")


def test_the_day_is_kept_in_a_snapshot(make, sql, monkeypatch):
    monkeypatch.setattr("safla.projections.snapshots.LEAST_ENTRIES", 5)
    first = make(model=paid())
    for row in tickets(4):
        first.ask(row["text"])
    assert sql("SELECT 1 FROM safla_snapshots WHERE part = 'branch'")
    second = make(model=paid(), budget=cents(5))
    assert [is_answered(second, task) for task in ("one", "two")] == [True, False]


def test_a_model_with_no_price_is_called_once_and_named(make):
    scripted = paid(cost=None, name="homemade")
    agent = make(model=scripted, budget=cents(100))
    assert agent.ask("one").cost_usd is None
    with pytest.raises(ModelError, match=r"needs the price of homemade.*models\.input_price"):
        agent.ask("two")
    assert (agent.run(tickets(3)).stop_reason, scripted.calls) == ("cost_unknown", 1)


def test_a_first_reflection_of_unknown_price_holds_up_no_answer(make):
    answered = []

    def reflect(_):
        with ThreadPoolExecutor() as pool:
            answered.append(pool.submit(agent.ask, "meanwhile").result(30).text)
        return LESSON

    agent = make(model=paid(), reflector=ScriptedModel(reflect), budget=cents(100), models={"timeout": 30})
    agent.feedback(agent.ask("word").id, score=0, note="Shout.")
    assert answered == ["cards"]


def test_one_reply_with_no_price_counts_like_its_models_others(make):
    scripted = ScriptedModel([Reply("cards", 9, 1, cost) for cost in (0.01, None, 0.01)])
    agent = make(model=scripted, budget=cents(3))
    assert [is_answered(agent, task) for task in ("one", "two", "three", "four")] == [True, True, True, False]


def test_runs_forks_and_evaluations_share_the_day_with_serving(make):
    scripted = paid()
    agent = make(model=scripted, budget=cents(7), learning={"lessons": False, "answer_from_memory": False})
    run = agent.run(tickets(3))
    assert run.budget["max_model_calls"] == 1009
    assert agent.fork(run.run_id, at=1).status == "finished"
    assert "daily_cost_usd" in agent.evaluate(tickets(5, seed=1)).gaps[0]
    assert (is_answered(agent, "one more"), scripted.calls) == (False, 7)


def test_a_run_that_is_resumed_takes_the_agents_cap(make):
    settings = {"model": paid(), "learning": {"lessons": False}}
    make(**settings).run(tickets(5), budget={"max_iterations": 1})
    result = make(**settings, budget=cents(2)).resume(environment=tickets(5), budget={"max_iterations": 9})
    assert (result.status, result.stop_reason, result.model_calls) == ("stopped", "daily_cost_usd", 2)
    assert "00:00 UTC" in result.message


@pytest.mark.parametrize("left", [2, 3])
def test_duels_stop_at_the_cap_and_do_not_blame_the_candidates_model(make, caplog, left):
    agent = make(model=paid(), budget=cents(4 + left), learning={"lessons": False})
    for row in tickets(4):
        agent.ask(row["text"])
    agent.propose(model=paid(lambda request: "fees", name="rival"))
    result = agent.learn()
    assert (result.stop_reason, result.model_calls) == ("daily_cost_usd", left)
    assert "misnamed" not in caplog.text


def test_a_judge_counts_and_improve_says_why_it_cannot_begin(make):
    scripted = paid(lambda request: '{"reason": "Fine.", "score": 1}' if request.role == "judge" else "cards")
    agent = make(model=scripted, budget=cents(3), learning={"lessons": False})
    result = agent.run(Dataset(shouting(5), scorer="judge"))
    assert (result.stop_reason, result.scored, scripted.calls) == ("daily_cost_usd", 1, 3)
    with pytest.raises(ModelError, match=SPENT):
        agent.improve(shouting(40))


@pytest.mark.slow
def test_a_spot_check_that_cannot_be_paid_for_leaves_the_answer_to_memory(make):
    settings = {"model": paid(lambda request: topic(request.task)), "choices": list(TOPICS)}
    memory_on = {"answer_from_memory": True}
    free = make(**settings, learning=memory_on)
    for row in tickets(150):
        free.ask(row["text"])
    capped = make(**settings, budget=cents(1), learning=memory_on)
    frozen = make(**settings, learning=memory_on | {"enabled": False})
    # A frozen agent draws no spot checks.
    earned = [row for row in tickets(80, seed=1) if frozen.ask(row["text"]).source == "memory"]
    assert len(earned) > 50
    assert [capped.ask(row["text"]).text for row in earned] == [row["label"] for row in earned]
    assert not is_answered(capped, "Nothing like the others")


@pytest.mark.slow
def test_every_door_says_that_the_day_is_spent(make):
    # Late, since the processes of other tests import this file.
    from langchain.agents import create_agent
    from langchain_core.language_models import FakeListChatModel
    from mcp import Client

    from safla.integrations.langchain import SaflaMiddleware
    from safla.integrations.mcp import server

    agent = make(model=paid(), budget=cents(1))
    agent.ask("one")
    with pytest.raises(ModelError, match=SPENT):
        list(agent.stream("two"))
    with pytest.raises(ModelError, match=SPENT):
        build_graph().invoke({"task": "two"}, context=agent)

    async def over_mcp():
        async with Client(server(held_by(agent), idle_seconds=60)) as client:
            return await client.call_tool("ask", {"task": "two"})

    refusal = asyncio.run(over_mcp())
    assert refusal.is_error and "daily_cost_usd" in refusal.content[0].text
    host = create_agent(FakeListChatModel(responses=["cards"]), middleware=[SaflaMiddleware(agent)])
    assert host.invoke({"messages": ["two"]})["safla_id"]


@pytest.mark.slow
def test_the_command_asks_for_a_price_and_then_keeps_to_the_cap(safla):
    with OpenAIServer("cards") as models:
        ask = ["ask", "a task", WORDS, "--model=m", f"--api-base={models.url}", "--set=budget.daily_cost_usd=0.005"]
        prices = ["--set=models.input_price=100", "--set=models.output_price=0"]
        safla(*ask)
        assert "needs the price of m" in safla(*ask, code=1).stderr
        safla(*ask, *prices)
        assert "Today's budget is spent: $0.01" in safla(*ask, *prices, code=1).stderr
        assert len(models.requests) == 2


def ask_together(db, count):
    """Returns how many were answered."""
    slow = paid(lambda request: time.sleep(0.2) or "cards")

    async def ask_all(agent):
        return await asyncio.gather(*(agent.aask(f"task {number}") for number in range(count)), return_exceptions=True)

    with Agent(model=slow, budget=cents(10), embeddings=word_embeddings, db=db) as agent:
        outcomes = asyncio.run(ask_all(agent))
    errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    assert all(isinstance(error, ModelError) for error in errors), errors
    return count - len(errors)


@pytest.mark.slow
def test_a_hundred_calls_at_once_keep_to_the_cap(db):
    assert ask_together(db, 100) == 10


@pytest.mark.slow
@pytest.mark.both
def test_processes_share_the_cap(db, sql):
    with processes.Pool(2) as pool:
        assert sum(pool.starmap(ask_together, [(db, 12)] * 2)) == 10
    assert sql("SELECT count(*) FROM safla_entries WHERE kind = 'call'") == [(10,)]


def hang_in_a_call(db, folder, timeout, in_a_run):
    stuck = paid(lambda request: Path(folder, "calling").touch() or time.sleep(600))
    agent = Agent(model=stuck, models={"timeout": timeout}, budget=cents(1), embeddings=word_embeddings, db=db)
    agent.run(tickets(1)) if in_a_run else agent.ask("one")


def kill_in_a_call(db, timeout, *, in_a_run=False):
    process = processes.Process(target=hang_in_a_call, args=(db, Path.cwd(), timeout, in_a_run))
    process.start()
    try:
        until(Path("calling").exists)
    finally:
        process.kill()
        process.join()


@pytest.mark.slow
@pytest.mark.both
def test_the_call_of_a_killed_process_holds_the_budget_only_for_a_while(db, make):
    kill_in_a_call(db, timeout=0.5)
    assert is_answered(make("", model=paid(), budget=cents(1)), "two")


@pytest.mark.slow
def test_a_call_that_waits_for_room_can_be_cancelled_and_a_resume_frees_the_room(db, make):
    kill_in_a_call(db, timeout=3600, in_a_run=True)
    scripted = paid()
    agent = make("", model=scripted, budget=cents(2))
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(agent.aask("two"), 0.5))
    assert (agent.resume(environment=tickets(1)).status, scripted.calls) == ("finished", 1)
