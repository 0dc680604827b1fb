import random
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from worlds import TOPICS, model, prompts, tickets, topic, write_csv

from safla import Dataset
from safla.learning.ridge import Ridge
from safla.testing import word_embeddings


def test_a_correction_is_recalled_at_once_by_another_agent_object(make):
    first = make(model=model("loans"))
    scripted = model("x")
    second = make(model=scripted)
    second.ask("warm up")
    first.feedback(first.ask("my card is lost").id, 0, expected="cards", note="Lost things are cards.", wait=False)
    second.ask("my card is stolen")
    assert all(
        part in prompts(scripted)[-1] for part in ("my card is lost", '{"answer": "cards"}', "Lost things are cards.")
    )


def test_with_scores_alone_right_is_reused_and_wrong_is_not_repeated(make):
    agent, tried = make(choices=list(TOPICS)), []
    for _ in range(6):
        answer = agent.ask("where is my parcel")
        tried.append(answer.text)
        agent.feedback(answer.id, answer.text == "login")
    wrong = [label for label in tried if label != "login"]
    assert len(wrong) == len(set(wrong))
    assert tried[-3:] == ["login"] * 3


def test_a_model_is_told_what_was_wrong_and_may_not_choose_it_again(make):
    scripted = model("loans")
    agent = make(model=scripted, choices=list(TOPICS))
    agent.feedback(agent.ask("my card is lost").id, 0)
    agent.ask("my card is lost")
    assert "Wrong for this task: loans" in scripted.requests[-1].prompt
    assert "loans" not in scripted.requests[-1].schema["properties"]["answer"]["enum"]


@pytest.mark.slow
def test_a_stream_with_scores_only_is_learned(make):
    assert make().run(Dataset(tickets(120), reveal="score")).last_reward >= 0.95


def test_a_newer_correction_outranks_older_ones(make):
    agent, task = make(), "please tell me where I can find the form to close down my savings account for good"
    for suffix, label in (("", "old"), (" now", "old"), (" today", "new")):
        agent.feedback(agent.ask(task + suffix).id, expected=label)
    assert agent.ask(task + " soon").text == "new"
    agent.feedback(agent.ask(task).id, expected="newest")
    assert agent.ask(task).text == "newest"


@pytest.mark.parametrize("corrected", ["ACME Ltd", "acme  ltd"])
def test_a_correction_of_only_the_spelling_is_kept_for_the_task_and_its_neighbours(make, corrected):
    agent = make()
    for task in ("who sent invoice one", "who sent invoice two"):
        agent.feedback(agent.ask(task).id, expected="acme ltd")
    agent.feedback(agent.ask("who sent invoice one").id, score=0, expected=corrected)
    for reader in (agent, make()):
        assert reader.ask("who sent invoice one").text == corrected
        assert reader.ask("who sent invoice three").text == corrected


def test_a_good_score_does_not_replace_the_spelling_that_a_person_gave(make):
    agent = make(model=model("acme ltd"))
    corrected = agent.ask("who sent the invoice")
    praised = agent.ask("who sent the invoice")
    agent.feedback(corrected.id, expected="ACME Ltd")
    agent.feedback(praised.id, score=1)
    assert make().ask("who sent the invoice").text == "ACME Ltd"


def test_a_choice_keeps_its_spelling_whatever_a_correction_uses(make):
    agent = make(choices=["cards", "loans"])
    for spelling in ("cards", "CARDS"):
        agent.feedback(agent.ask("my card is lost").id, expected=spelling)
    assert agent.ask("my card is lost").text == "cards"


@pytest.mark.slow
def test_a_renamed_label_is_followed_after_four_corrections(make, sql):
    renamed = [row | {"label": row["label"].replace("cards", "plastics")} for row in tickets(60, seed=1)]
    make().run(tickets(100) + renamed)
    rewards = [reward for (reward,) in sql("SELECT reward FROM events WHERE result_repr = 'expected plastics'")]
    assert rewards[4:] == [1] * (len(rewards) - 4)
    assert len(rewards) > 10


def test_memory_is_capped_and_what_is_in_use_stays(make):
    agent = make(learning={"max_cases": 3})
    agent.remember([{"text": word, "label": word.upper()} for word in ("alpha", "beta", "gamma")])
    agent.remember([{"text": "delta", "label": "DELTA"}])
    assert agent.ask("beta").text == "BETA"
    agent.remember([{"text": "epsilon", "label": "EPSILON"}])
    known = [word for word in ("alpha", "beta", "gamma", "delta", "epsilon") if agent.ask(word).text == word.upper()]
    assert known == ["beta", "delta", "epsilon"]


def test_history_seeds_memory_with_no_model_call_and_only_once(make):
    scripted = model("x")
    agent = make(model=scripted)
    assert [agent.remember(write_csv("history.csv", tickets(30))) for _ in range(2)] == [30, 0]
    assert scripted.calls == 0
    assert make().ask(TOPICS["fees"]).text == "fees"


def flaky(accuracy, name="scripted", seed=0):
    rng = random.Random(seed)
    return model(lambda ask: topic(ask.task) if rng.random() < accuracy else "fees", name=name)


@pytest.mark.slow
def test_memory_takes_over_once_it_has_proved_as_good_as_the_model(make, sql):
    make(model=flaky(0.7)).run(tickets(150))
    assert sql("SELECT source FROM events WHERE iteration = 1") == [("model",)]
    [(share, reward)] = sql("SELECT avg(source = 'memory'), avg(reward) FROM events WHERE iteration > 100")
    assert 0.7 <= share < 1
    assert reward >= 0.9


@pytest.mark.slow
def test_memory_never_answers_where_it_has_been_wrong(make):
    rows = [{"text": f"say number {number}", "label": str(number)} for number in range(80)]
    result = make(model=model(lambda ask: ask.task.split()[-1])).run(rows)
    assert (result.from_memory, result.mean_reward) == (0, 1)


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(st.integers(1, 600), st.integers(1, 50))
def test_the_online_ridge_equals_a_direct_solution(count, every):
    rows, ridge = np.random.default_rng(count).normal(size=(count, 6)).astype(np.float32), Ridge(0.5)
    for number, row in enumerate(rows):
        ridge.add(row)
        if number % every == 0:
            ridge.solve(row)
    ridge.add(rows[0], -1)
    kept = rows[1:].astype(float)
    assert ridge.solve(rows[0]) == pytest.approx(np.linalg.solve(kept.T @ kept + 0.5 * np.eye(6), rows[0]), abs=1e-6)


def test_lanes_embed_the_choices_once_between_them(make):
    def slow(texts):
        embedded.extend(texts)
        time.sleep(0.05)
        return word_embeddings(texts)

    embedded = []
    make(embeddings=slow).run(tickets(8), concurrency=4)
    assert embedded.count("cards") == 1
