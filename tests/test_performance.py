"""What `performance`, a run's summary and the report claim from scores, and what standing in has saved."""

import asyncio
import json
from dataclasses import asdict, replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest
from mcp import Client
from worlds import model, prompts, shouter, shouting, tickets, topic

from safla import SaflaError
from safla.integrations.mcp import server
from safla.models.protocol import Reply
from safla.records.calls import CallEntry, StandInEntry, UsageEntry
from safla.records.iterations import DecisionEntry
from safla.service.agents import held_by
from safla.service.overview import overview
from safla.service.periods import Period
from safla.service.savings import Savings, savings_of
from safla.testing import ScriptedModel

MODEL_ALONE = {"cases": False, "lessons": False}
NOTHING_SAVED = {
    "by_memory": 0,
    "by_cheaper_models": 0,
    "checks": 0,
    "calls": 0,
    "cost_usd": 0,
    "learning_calls": 0,
    "learning_cost_usd": 0,
    "with_memory": None,
}


def serve(agent, scores, **options):
    """One answer for each score. None leaves it without feedback."""
    for number, score in enumerate(scores):
        answer = agent.ask(f"ticket {number}", **options)
        if score is not None:
            agent.feedback(answer.id, score, wait=False)


def priced_router(name, cost):
    def reply(request):
        return Reply(json.dumps({"answer": topic(request.task), "confidence": 0.9}), 100, 20, cost_usd=cost)

    return ScriptedModel(reply, name=name)


def test_complaints_give_no_accuracy_and_no_verdict(make, safla):
    agent = make(model=model("cards"), learning=MODEL_ALONE)
    serve(agent, [0, None] * 12 + [0.6, None] * 12)
    summary = agent.performance()
    assert (summary["answers"], summary["scored"], summary["mean_reward"]) == (48, 24, pytest.approx(0.3))
    assert summary["improvement_rate"] == pytest.approx(0.6)
    for group in (summary, summary["by_source"]["scripted"]):
        assert (group["rests_on"], group["accuracy"], group["accuracy_interval"]) == ("reported_scores", None, None)
    assert agent.result().rests_on == "reported_scores"
    safla("report", "-o", "report.html")
    for shown in (safla("performance").stdout, safla("show").stdout, Path("report.html").read_text(encoding="utf-8")):
        assert "24 of 48 answers are scored. These are reported scores" in shown
        assert not any(claim in shown for claim in ("got better", "+0.6", "Mean reward", "mean reward"))


def test_scores_measure_from_95_percent_on(make, safla):
    agent = make(model=model("cards"), learning=MODEL_ALONE)
    serve(agent, [1] * 15 + [0] * 4 + [None])
    summary = agent.performance()
    assert (summary["rests_on"], summary["accuracy"]) == ("all_answers", 15 / 19)
    # The exact interval of 15 in 20 starts at 0.509, and that of 16 in 20 ends at 0.943.
    assert summary["accuracy_interval"] == pytest.approx([0.509, 0.943], abs=0.001)
    assert "78.9% (50.9% to 94.3%)" in safla("performance").stdout
    assert agent.result().rests_on == "all_answers"
    serve(agent, [None])
    assert agent.performance()["accuracy"] is None


def test_one_scope_is_counted_and_a_failed_ask_is_no_answer(make):
    agent = make(model=model(lambda request: request.task.split()[0]), choices=["ticket"], learning=MODEL_ALONE)
    serve(agent, [1, 1])
    serve(agent, [None] * 3, scope="acme")
    with pytest.raises(SaflaError):
        agent.ask("unusable reply")
    assert (agent.performance()["answers"], agent.performance()["accuracy"]) == (2, 1)
    assert agent.performance(scope="acme")["answers"] == 3
    assert agent.performance(scope="nobody")["accuracy"] is None


@pytest.mark.both
def test_an_answer_belongs_to_the_period_in_which_it_was_given(make, safla):
    agent = make(model=model("cards"), learning=MODEL_ALONE)
    early = agent.ask("early")
    middle = datetime.now(UTC)
    serve(agent, [1, 1])
    agent.feedback(early.id, 0)
    before = agent.performance(until=middle)
    after = safla("performance", "--since", middle.isoformat(), "--json").json
    assert [(period["answers"], period["mean_reward"]) for period in (before, after)] == [(1, 0), (2, 1)]
    for past in ("7d", "1.5h", "2020-01-01", date(2020, 1, 1), timedelta(hours=1)):
        assert (agent.performance(since=past)["answers"], agent.performance(until=past)["answers"]) == (3, 0)


@pytest.mark.parametrize("since", ["last week", "7", "", "-1d", "2026-13-01", "99999999999d", 7])
def test_a_period_that_cannot_be_read_is_explained(make, since):
    with pytest.raises(SaflaError, match=r"`since` must be .*a date"):
        make().performance(since=since)


def test_a_period_cannot_end_before_it_starts(make):
    with pytest.raises(SaflaError, match="earlier than"):
        make().performance(since="1d", until="7d")


@pytest.mark.parametrize("price", [0.01, pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_memory_saves_the_calls_that_it_took_and_only_while_there_is_a_model(make, safla, price):
    best = priced_router("best", price)
    run = make(model=best, learning={"lessons": False, "answer_from_memory": True}).run(tickets(300))
    assert run.from_memory == 300 - best.calls > 0
    after_run = datetime.now(UTC)
    without_model = make()
    assert without_model.ask(tickets(1)[0]["text"]).source == "memory"

    money = None if price is None else pytest.approx(price * run.from_memory)
    expected = NOTHING_SAVED | {"by_memory": run.from_memory, "calls": run.from_memory, "cost_usd": money}
    assert without_model.performance()["saved"] == expected
    assert without_model.performance(since=after_run)["saved"] == NOTHING_SAVED
    assert f"Calls saved: {run.from_memory}," in safla("performance").stdout
    safla("report", run.run_id, "-o", "report.html")
    assert f"<b>{run.from_memory} calls</b>" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_cheaper_model_saves_the_difference_from_asking_the_best_every_time(make):
    agent = make(tiers=[priced_router("cheap", 0.001), priced_router("best", 0.01)], learning=MODEL_ALONE)
    run = agent.run(tickets(300))
    saved = agent.performance()["saved"]
    assert saved["by_cheaper_models"] > 0
    assert saved["cost_usd"] == pytest.approx(300 * 0.01 - run.cost_usd)


def iteration(number, route, replies, *, stood_in_for=None, role="policy"):
    """The entries of one answer, given on that day of March. `replies` has each model's cost."""
    place = {"claim_id": number, "iteration": number, "at": f"2026-03-{number:02}T12:00:00+00:00"}
    for call, (name, cost) in enumerate(replies.items(), 10 * number):
        yield CallEntry(id=call, role=role, model=name, tokens=1, **place)
        yield UsageEntry(call=call, tokens=1, cost=cost, **place)
    unused = {"observation": 0, "level": 0, "lessons": [], "cases": [], "strategy": None, "version": 0, "seen": 0}
    if route == "memory":
        yield DecisionEntry(source="memory", route=route, tokens=0, **unused, **place)
    else:
        yield DecisionEntry(source="model", route=route, model=route, tokens=1, **unused, **place)
    if stood_in_for:
        yield StandInEntry(best=stood_in_for, **place)


def test_checks_count_against_the_saving_and_a_period_without_a_price_borrows_one():
    entries = [
        *iteration(1, "best", {"best": 10, "cheap": 1}),
        *iteration(2, "best", {"best": 20}),
        *iteration(3, "cheap", {"cheap": 2}, stood_in_for="best"),
        *iteration(4, "memory", {"best": 500}, stood_in_for="best", role="reflector"),
    ]

    def saved(first_day, last_day):
        period = Period(datetime(2026, 3, first_day, tzinfo=UTC), datetime(2026, 3, last_day + 1, tzinfo=UTC))
        return savings_of(entries, period)

    assert saved(1, 4) == Savings(
        by_memory=1,
        by_cheaper_models=1,
        checks=1,
        calls=0,
        cost_usd=2 * 15 - 2 - 1 - 500,
        learning_calls=1,
        learning_cost_usd=500,
        with_memory=None,
    )
    assert asdict(saved(1, 1)) == NOTHING_SAVED | {"checks": 1, "calls": -1, "cost_usd": -1}
    assert saved(2, 4).cost_usd == 2 * 20 - 2 - 500
    assert saved(4, 4).cost_usd == 15 - 500


def test_reflection_and_duels_make_the_saving_negative_at_every_interface(make, safla):
    unpriced = shouter()
    scripted = ScriptedModel(lambda request: replace(unpriced.complete(request), cost_usd=0.01))
    agent = make(model=scripted)
    run = agent.run(shouting(20))
    learning_calls = scripted.calls - 20
    assert learning_calls > len(prompts(scripted, "reflector")) > 0
    saved = agent.performance()["saved"]
    assert (saved["calls"], saved["cost_usd"]) == (-learning_calls, pytest.approx(-0.01 * learning_calls))
    assert asdict(overview(held_by(agent)).saved) == saved
    assert (
        f"Extra calls: {learning_calls}, after 0 spent on checks and {learning_calls} on" in safla("performance").stdout
    )
    safla("report", run.run_id, "-o", "report.html")
    assert f"<b>-{learning_calls} calls</b>" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_what_memory_would_save_is_shown_apart_from_what_was_saved(make, safla):
    agent = make(model=priced_router("best", 0.01), learning={"lessons": False})
    for row in tickets(200):
        assert agent.ask(row["text"]).source == "best"
    saved = agent.performance()["saved"]
    answer_count = saved["with_memory"]["answers"]
    assert answer_count > 0
    with_memory = {"answers": answer_count, "calls": answer_count, "cost_usd": pytest.approx(0.01 * answer_count)}
    assert saved == NOTHING_SAVED | {"with_memory": with_memory}
    assert asdict(overview(held_by(agent)).saved) == saved
    assert f"memory would have given {answer_count} more answers" in safla("performance").stdout
    safla("report", agent.result().run_id, "-o", "report.html")
    assert f"memory would have given {answer_count} more answers" in Path("report.html").read_text(encoding="utf-8")


def test_the_mcp_server_gives_an_answers_cost_and_the_performance(make):
    agent = make(model=priced_router("best", 0.01), learning={"hand_off": 1})

    async def talk():
        async with Client(server(held_by(agent), idle_seconds=60)) as client:
            return [
                await client.call_tool("ask", {"task": "card pin"}),
                await client.call_tool("performance", {"since": "1d"}),
            ]

    answer, summary = [json.loads(result.content[0].text) for result in asyncio.run(talk())]
    assert (answer["tokens"], answer["cost_usd"], answer["needs_person"]) == (120, 0.01, True)
    assert (summary["answers"], summary["rests_on"], summary["saved"]) == (1, "reported_scores", NOTHING_SAVED)
