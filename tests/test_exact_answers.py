"""Answers are compared exactly. Their 16-bit digests, which outlive erasure, can be equal where they are not."""

import pytest
from worlds import model, prompts

from safla.learning.answers import digest
from safla.service.agents import held_by

LOOKALIKES = [("acme ltd", "ACME Ltd"), ("sku-90", "sku-6500")]


def reflections(scripted):
    return prompts(scripted, "reflector")


@pytest.mark.parametrize(("given", "right"), LOOKALIKES)
def test_a_correction_to_a_lookalike_is_reflected_on(make, given, right):
    assert digest(given) == digest(right)
    agent = make(model=(scripted := model(given)), learning={"answer_from_memory": False})
    for number in range(3):
        agent.feedback(agent.ask(f"Who sent invoice {number}?").id, expected=right)
    [prompt] = reflections(scripted)
    assert f"Right answer: {right}" in prompt or f"→ {right}" in prompt


def test_a_correction_is_compared_in_another_process_too(make):
    answers = [make(model=model("acme ltd")).ask(f"Who sent invoice {number}?") for number in range(3)]
    later = make(model=(scripted := model("acme ltd")))
    for answer in answers:
        later.feedback(answer.id, expected="ACME Ltd")
    assert len(reflections(scripted)) == 1


@pytest.mark.parametrize("settings", [{}, {"choices": ["cards", "loans"]}], ids=["free", "choices"])
def test_a_confirmation_is_no_failure_and_the_case_of_a_choice_does_not_count(make, settings):
    agent = make(model=(scripted := model("cards")), learning={"answer_from_memory": False}, **settings)
    for number in range(6):
        agent.feedback(agent.ask(f"ticket {number}").id, expected="CARDS" if settings else "cards")
    assert reflections(scripted) == []


def test_the_case_of_a_label_from_a_dataset_does_not_count(make):
    agent = make(model=model("cards"), learning={"answer_from_memory": False, "lessons": False})
    agent.run([{"text": f"row {number}", "label": ["cards", "loans"][number % 2]} for number in range(10)])
    with held_by(agent).context(None).reading() as now:
        failures = len(now.policy.backlog.failures)
    agent.feedback(agent.ask("a new ticket").id, expected="Cards")
    with held_by(agent).context(None).reading() as now:
        assert len(now.policy.backlog.failures) == failures


@pytest.mark.parametrize(("first", "second"), LOOKALIKES)
def test_a_correction_that_comes_back_after_a_lookalike_is_the_newest_again(make, first, second):
    agent = make()
    answer = agent.ask("Who sent it?", user="ann")
    receipts = [agent.feedback(answer.id, expected=expected) for expected in (first, second, first, first)]
    assert [receipt.duplicate for receipt in receipts] == [False, False, False, True]
    assert agent.ask("Who sent it?", user="ann").text == first


@pytest.mark.parametrize(("remembered", "right"), LOOKALIKES)
@pytest.mark.slow
def test_memory_earns_no_credit_for_a_lookalike(make, remembered, right):
    """The model is always right. Memory always suggests the lookalike, so it must never take the model's place."""
    agent = make(model=model(right), learning={"exploration": 0, "lessons": False})
    sources = set()
    for number in range(150):
        task = f"word{number} item{number}"
        agent.remember([{"text": task, "label": remembered}])
        answer = agent.ask(task)
        agent.feedback(answer.id, score=float(answer.text == right), expected=right)
        sources.add(answer.source)
    assert sources == {"scripted"}


def test_what_was_compared_stays_so_after_the_texts_are_erased_and_no_digest_is_wider(make, sql):
    agent = make(model=model("acme ltd"))
    answer = agent.ask("Who sent it?")
    agent.feedback(answer.id, expected="ACME Ltd")
    agent.forget(answer.id)
    [(data, text)] = sql("SELECT data, text FROM safla_entries WHERE kind = 'feedback'")
    assert text is None
    assert '"unlike_answer":true' in data
    assert f'"truth":{digest("ACME Ltd")},' in data and digest("ACME Ltd") < 2**16


def test_a_new_spelling_reaches_similar_tasks_and_replaces_the_old_example(make):
    agent, task = make(), "who sent the invoice for " + " ".join(f"item{number}" for number in range(40))
    for ending in ("", " now", " today", " quickly"):
        agent.feedback(agent.ask(task + ending).id, expected="acme ltd")
    agent.feedback(agent.ask(task + " again").id, 0, expected="ACME Ltd")
    assert agent.ask(task + " soon").text == "ACME Ltd"
    assert "Good answer: acme ltd" not in agent.advise(task + " soon").text
