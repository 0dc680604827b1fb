import asyncio
import random
from pathlib import Path

import pytest
from worlds import TOPICS, model, prompts, tickets, topic

from safla import InputError
from safla.learning.strategies import BUILT_IN, Strategies
from safla.models.protocol import Refused

pytestmark = pytest.mark.both(slow=True)


@pytest.fixture
def agent(make):
    return make(model=model("cards"))


def test_an_answer_has_its_parts_and_no_feedback_is_not_a_zero(agent, sql):
    answer = agent.ask("my card")
    assert (answer.text, answer.rationale, answer.confidence, answer.source) == ("cards", "Because.", 0.9, "scripted")
    assert agent.feedback(answer.id, note="Fine, I think.").score is None
    assert sql("SELECT answer_id, reward FROM events") == [(answer.id, None)]
    assert agent.performance()["mean_reward"] is None


def test_several_pieces_are_averaged_and_a_retried_call_counts_once(agent, sql):
    answer = agent.ask("my card")
    receipts = [
        agent.feedback(answer.id, score, key=key)
        for score, key in ((1, None), (1, None), (0, None), (1, "bo"), (1, "bo"))
    ]
    assert [(one.score, one.duplicate) for one in receipts] == [
        (1, False),
        (1, True),
        (0.5, False),
        (2 / 3, False),
        (2 / 3, True),
    ]
    assert sql("SELECT reward FROM events") == [(pytest.approx(2 / 3),)]
    assert (agent.performance()["scored"], agent.performance()["mean_reward"]) == (1, pytest.approx(2 / 3))


def test_a_good_answer_that_is_later_marked_down_is_no_longer_an_example(agent):
    answer = agent.ask("my card")
    agent.feedback(answer.id, 1, share=True)
    assert "Good answer: cards" in agent.advise("my card").text
    agent.feedback(answer.id, 0)
    assert "Good answer" not in agent.advise("my card").text


@pytest.mark.parametrize(
    ("given", "score", "signal", "types"),
    [
        ({"signal": "positive"}, 1, "positive", ["immediate", "explicit"]),
        ({"signal": "negative", "type": "delayed"}, 0, "negative", ["delayed", "explicit"]),
        ({"signal": "neutral"}, 0.5, "neutral", ["immediate", "explicit"]),
        ({"signal": "mixed", "score": 0.6}, 0.6, "mixed", ["immediate", "explicit"]),
        ({"implicit": "retried"}, 0.25, "negative", ["immediate", "implicit"]),
        ({"implicit": "edited", "expected": "loans"}, 0.4, "negative", ["immediate", "implicit"]),
        ({"implicit": "abandoned"}, 0.25, "negative", ["immediate", "implicit"]),
    ],
)
def test_each_kind_of_feedback_has_its_score(agent, given, score, signal, types):
    receipt = agent.feedback(agent.ask("my card").id, **given)
    assert (receipt.score, receipt.signal, receipt.types) == (score, signal, types)


def test_a_comparison_scores_both_answers_or_neither(agent, sql):
    first, second = agent.ask("one"), agent.ask("two")
    with pytest.raises(InputError, match="no answer with the id 'nope'"):
        agent.feedback(first.id, better_than="nope")
    assert agent.performance()["scored"] == 0
    assert "comparative" in agent.feedback(second.id, better_than=first.id).types
    assert sql("SELECT reward FROM events ORDER BY iteration") == [(0,), (1,)]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"score": 1.5}, "from 0 to 1"),
        ({"score": float("nan")}, "`score` must be a number"),
        ({"score": "good"}, "`score` must be a number"),
        ({}, "is empty"),
        ({"signal": "great"}, "must be one of"),
        ({"score": 1, "metadata": {"at": object()}}, "Only JSON values"),
    ],
)
def test_bad_feedback_is_a_clear_error(agent, given, message):
    with pytest.raises(InputError, match=message):
        agent.feedback(agent.ask("my card").id, **given)


def test_another_score_range_is_scaled(make, sql):
    agent = make(model=model("cards"), score_range=(1, 5))
    assert agent.feedback(agent.ask("my card").id, 4).score == 4
    assert (agent.performance()["mean_reward"], sql("SELECT reward FROM events")) == (0.75, [(4,)])


def test_a_note_and_the_hosts_answer_reach_the_reflector(make):
    scripted = model("unused", "Apologise first.")
    agent = make(model=scripted)
    advice = agent.advise("my parcel is late")
    assert (advice.text, scripted.calls) == ("", 0)
    agent.feedback(advice.id, 0, note="Too curt.", answer="Wait.", share=True)
    assert all(part in prompts(scripted, "reflector")[0] for part in ("my parcel is late", "Wait.", "Too curt."))
    agent.policy().pin("L1")
    assert all(
        part in agent.advise("my parcel is late").text for part in ("Apologise first.", "Wrong for this task: Wait.")
    )


def test_a_row_of_a_run_takes_feedback_too(make, sql):
    agent = make(model=model("cards"))
    run = agent.run([{"text": "my card"}])
    agent.feedback(sql("SELECT answer_id FROM events")[0][0], 1)
    assert (run.mean_reward, agent.result(run.run_id).mean_reward) == (None, 1)


def test_it_can_be_used_from_async_code(agent):
    async def one(number):
        return await agent.afeedback((await agent.aask(f"task {number}")).id, 1)

    async def many():
        return await asyncio.gather(*map(one, range(10)))

    assert len({receipt.id for receipt in asyncio.run(many())}) == agent.performance()["scored"] == 10


def test_a_file_of_feedback_lands_whole_and_once(agent, safla):
    ids = [agent.ask(f"task {number}").id for number in range(3)]
    rows = ["Feedback, May", "ID;Score;Expected;Note", f"{ids[0]};0,5;;", f"{ids[1]};;loans;Not a card", f"{ids[2]};;;"]
    Path("feedback.csv").write_text("\r\n".join([*rows, "nope;1;;"]), encoding="utf-16")
    with pytest.raises(InputError, match=r"line 6: .*'nope'.* No row was recorded"):
        agent.import_feedback("feedback.csv")
    assert agent.performance()["scored"] == 0
    Path("feedback.csv").write_text("\r\n".join(rows), encoding="utf-16")
    assert [receipt.score for receipt in agent.import_feedback("feedback.csv")] == [0.5, None]
    assert safla("feedback", "--file", "feedback.csv", "--json").json == {"recorded": 0, "duplicates": 2}


def test_the_summary_has_rates_improvement_and_strategies(agent):
    for strategy, score in (("concise", 0), ("concise", 0.5), ("friendly", 1), ("friendly", 1)):
        agent.feedback(agent.ask(f"task {strategy} {score}", strategy=strategy).id, score)
    summary = agent.performance()
    assert [summary[name] for name in ("mean_reward", "positive_rate", "negative_rate", "improvement_rate")] == [
        0.625,
        0.5,
        0.25,
        0.75,
    ]
    assert {name: one["mean_reward"] for name, one in summary["by_strategy"].items()} == {
        "concise": 0.25,
        "friendly": 1,
    }


def test_a_named_strategy_goes_into_the_prompt(make):
    scripted = model("x")
    agent = make(model=scripted, strategies={"pirate": "Talk like a pirate."})
    assert [agent.ask("hi").strategy, agent.ask("hi", strategy="concise").strategy] == ["pirate", "concise"]
    assert "pirate" in prompts(scripted)[0]
    assert BUILT_IN["concise"] in prompts(scripted)[1]
    with pytest.raises(InputError, match="no strategy 'terse'"):
        agent.ask("hi", strategy="terse")


@pytest.mark.parametrize(
    ("bandit", "liked", "least"),
    [("thompson", dict(zip(TOPICS, BUILT_IN, strict=True)), 0.85), ("greedy", dict.fromkeys(TOPICS, "friendly"), 0.6)],
)
@pytest.mark.slow
def test_the_strategy_that_is_liked_is_learned(make, bandit, liked, least):
    agent = make(
        model=model("x"), strategies=list(BUILT_IN), learning={"bandit": bandit, "lessons": False, "cases": False}
    )
    rng, right = random.Random(0), []
    for row in tickets(200):
        answer = agent.ask(row["text"])
        right.append(answer.strategy == liked[topic(row["text"])])
        agent.feedback(answer.id, rng.random() < (0.9 if right[-1] else 0.2), wait=False)
    assert sum(right[-60:]) / 60 >= least


def test_the_greedy_rate_falls_while_reward_improves_and_rises_when_it_does_not():
    import numpy as np

    strategies, task = Strategies(), np.ones(2, dtype=np.float32)
    for step in range(300):
        strategies.learn("a", task, step / 400)
    assert strategies.rate == 0.1
    for _ in range(400):
        strategies.learn("a", task, 0.25)
    assert strategies.rate == 0.5


def test_a_correction_that_comes_back_is_the_newest_and_its_score_counts_once(make):
    agent = make()
    first = agent.ask("my card")
    for label in ("cards", "fraud", "cards"):
        receipt = agent.feedback(first.id, float(label == "fraud"), expected=label)
    assert (agent.ask("my card").text, receipt.score) == ("cards", 0.5)


def test_what_a_frozen_policy_was_told_can_be_given_to_one_that_learns(make):
    frozen, learner = make(learning={"enabled": False}), make()
    first = frozen.ask("my card")
    frozen.feedback(first.id, 0, expected="cards")
    assert learner.ask("my card").value is None
    assert not learner.feedback(first.id, 0, expected="cards").duplicate
    assert (learner.ask("my card").text, learner.performance()["scored"]) == ("cards", 1)


def test_a_batch_of_failures_gets_several_reflections_and_an_outage_loses_none(make):
    lessons = iter([Refused("no key"), *(f"Mind rule_{number}." for number in range(9))])
    agent = make(model=model("x", lambda _: next(lessons)))
    for row in tickets(20):
        agent.feedback(agent.ask(row["text"]).id, 0, note="Wrong.", wait=False)
    down = agent.learn()
    assert (down.status, down.stop_reason, down.reflections) == ("failed", "reflector_failed", 1)
    assert (agent.learn().status, len(agent.lessons())) == ("finished", 4)
