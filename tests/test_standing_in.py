"""Memory and cheaper models take the best model's place only where they have earned it, and where it is safe."""

import random
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from worlds import TOPICS, model, tickets, topic

from safla.learning import wording
from safla.learning.cases import Case
from safla.learning.checks import Check, Checks
from safla.learning.index import Points
from safla.learning.weak_cases import WeakCases
from safla.service.agents import held_by
from safla.testing import word_embeddings

MEMORY_ON = {"lessons": False, "answer_from_memory": True}


def router(make, policy=lambda ask: topic(ask.task), instructions="Route the ticket.", **settings):
    scripted = model(policy)
    return make(instructions, **{"model": scripted, "choices": list(TOPICS), "learning": MEMORY_ON, **settings})


def ask_all(agent, count, seed=0):
    return [agent.ask(row["text"]) for row in tickets(count, seed)]


def from_memory(answers):
    return sum(answer.source == "memory" for answer in answers)


@pytest.mark.slow
def test_memory_earns_a_place_with_no_feedback_and_is_still_spot_checked(make):
    answers = ask_all(router(make), 220)
    assert from_memory(answers[:50]) == 0
    assert 70 <= from_memory(answers[-100:]) < 100
    assert [answer.text for answer in answers] == [row["label"] for row in tickets(220)]


@pytest.mark.parametrize("learning", [{"answer_from_memory": False}, {"max_disagreement": 0}, {"max_cases": 4}])
@pytest.mark.slow
def test_standing_in_can_be_ruled_out(make, learning):
    agent = router(make, lambda ask: "fees", learning=MEMORY_ON | learning)
    assert from_memory(ask_all(agent, 110)) == 0


@pytest.mark.slow
def test_memory_does_not_stand_in_for_a_model_that_it_cannot_foresee(make):
    rng = random.Random(0)
    agent = router(make, lambda ask: topic(ask.task) if rng.random() < 0.7 else "fees")
    assert from_memory(ask_all(agent, 150)) == 0


def test_complaints_alone_never_show_the_model_to_be_bad(make):
    agent = router(make, lambda ask: "fees" if ask.task.endswith("7") else topic(ask.task))
    answers = []
    for row in tickets(50):
        answers.append(agent.ask(row["text"]))
        if answers[-1].text != row["label"]:
            agent.feedback(answers[-1].id, score=0, expected=row["label"])
    assert from_memory(answers) == 0


@pytest.mark.slow
def test_after_any_change_memory_earns_its_place_again(make):
    ask_all(router(make), 130)
    assert from_memory(ask_all(router(make), 10, seed=1)) > 0
    another_model = make(
        model=model(lambda ask: topic(ask.task), name="other"), choices=list(TOPICS), learning=MEMORY_ON
    )
    changed = [router(make, instructions="Be brief."), router(make, choices=[*TOPICS, "fraud"])]
    for agent in changed:
        assert from_memory(ask_all(agent, 5, seed=2)) == 0
    # The old settings keep their record, as a process that has not been restarted needs.
    taught = router(make, learning={"answer_from_memory": True})
    assert from_memory(ask_all(taught, 10, seed=3)) > 0
    taught.teach("Lost cards go to fees.")
    assert from_memory(ask_all(taught, 5, seed=4)) == 0
    assert from_memory(ask_all(another_model, 5, seed=5)) == 0


@pytest.mark.slow
def test_a_task_that_memory_cannot_vouch_for_goes_to_the_model(make):
    agent = router(make, lambda ask: topic(ask.task) if "ref" in ask.task else "fees")
    ask_all(agent, 140)
    card = TOPICS["cards"]
    assert from_memory(agent.ask(f"{card} ref{number}") for number in range(8)) > 0
    unsafe = [f"{card} not", f"{card} don't", f"{card} карта", "sunny weather today", f"{card} " * 400 + "or a fee"]
    for task in unsafe:
        assert agent.ask(task).source != "memory", task


@pytest.mark.slow
def test_one_customers_answer_is_never_given_to_another(make):
    addresses = {"alice": "Baker Street", "bob": "Mill Lane"}
    agent = make(model=model(lambda ask: addresses.get(ask.task.split()[-1]) or topic(ask.task)), learning=MEMORY_ON)
    for opening in ("", "so ", "well ", "and ", "now "):
        agent.ask(f"{opening}tell me please what is the postal address of alice")
    assert from_memory(ask_all(agent, 160)) > 0
    assert agent.ask("tell me please what is the postal address of bob").text == "Mill Lane"


def test_a_corrected_task_is_answered_from_memory_until_the_instructions_change(make):
    agent = make(model=model("east wing"))
    agent.feedback(agent.ask("where is room 4").id, expected="west wing", wait=False)
    again = agent.ask("where is room 4")
    assert (again.text, again.source) == ("west wing", "memory")
    assert agent.ask("where is room 5").text == "east wing"
    assert make("Answer in French.", model=model("aile ouest")).ask("where is room 4").text == "aile ouest"


def test_a_correction_overrules_the_same_mistake_nearby_and_no_other_answer(make):
    agent = router(make, lambda ask: "loans" if "today" in ask.task else "fees")
    agent.feedback(agent.ask("my plastic has been swallowed by the machine").id, expected="cards")
    assert agent.ask("my plastic has been swallowed by the machine again").text == "cards"
    assert agent.ask("my plastic has been swallowed by the machine today").text == "loans"
    assert agent.ask("what does a transfer cost").text == "fees"


def test_a_stray_label_reaches_other_tasks_only_after_four_corrections(make):
    make().run([{"text": f"{name} {number}", "label": name} for name in TOPICS for number in range(2)])
    scripted = model("cards")
    agent = make(model=scripted, learning=MEMORY_ON)
    for number in range(30):
        agent.ask(f"my plastic has no chip ref{number}")
    shown = []
    for number in range(4):
        agent.feedback(agent.ask(f"my plastic has no chip, case {number}").id, expected="ring my number")
        agent.ask(f"my plastic has no chip, case {number}x")
        shown.append(f"my plastic has no chip, case {number}\n" in scripted.requests[-1].prompt.replace('"', "\n"))
    assert shown == [False, False, False, True]


def test_a_models_answer_is_no_example_and_is_not_exported(make, safla):
    scripted = model("cards")
    agent = make(model=scripted)
    agent.ask("my zebra card is lost")
    agent.ask("my card is lost")
    assert "zebra" not in scripted.requests[-1].prompt
    safla("export", "cases", "-o", "cases.jsonl")
    assert "zebra" not in Path("cases.jsonl").read_text()


def test_a_weak_case_is_forgotten_with_its_answer(make):
    agent = make(model=model("zebras"))
    first = agent.ask("my card is lost")
    assert weak_tasks(agent) == ["my card is lost"]
    agent.forget(first.id)
    assert weak_tasks(agent) == []


def test_weak_cases_are_evicted_before_any_other(make):
    agent = make(model=model("x"), learning={"max_cases": 3})
    agent.remember([{"text": "alpha", "label": "A"}])
    for task in ("one", "two", "three"):
        agent.ask(task)
    assert sorted(weak_tasks(agent)) == ["three", "two"]
    assert "Good answer: A" in agent.advise("alpha").text


def test_weak_cases_expire():
    weak_cases = WeakCases()
    for day, task in ((1, "old"), (20, "recent"), (40, "new")):
        point = Points.of_task(task, word_embeddings([task])[0])
        weak_cases.add(Case(task, task, "x", weak=True), point, datetime(2026, 1, 1) + timedelta(days=day))
    assert sorted(case.task for case in weak_cases.index) == ["new", "recent"]


def weak_tasks(agent):
    with held_by(agent).context(None).reading() as now:
        return [case.task for record in now.policy.stand_ins._records.values() for case in record.weak_cases.index]


def test_a_whole_class_does_not_move_on_complaints_about_a_known_label(make):
    agent = make()
    agent.remember(tickets(60))
    for number in range(5):
        answer = agent.ask(f"card plastic chip swipe case{number}")
        ask_all(agent, 10, seed=number + 1)
        agent.feedback(answer.id, expected="fees")
    assert agent.ask("wallet pin").text == "cards"


@pytest.mark.slow
def test_a_corrected_task_is_still_known_after_reembedding_and_the_rest_is_earned_again(make):
    agent = router(make)
    assert from_memory(ask_all(agent, 130)) > 0
    agent.feedback(agent.ask("card fee").id, expected="fees")
    moved = router(make, embeddings=lambda texts: np.roll(word_embeddings(texts), 3, axis=1))
    moved.reembed()
    assert from_memory(ask_all(moved, 10, seed=1)) == 0
    assert moved.ask("card fee").text == "fees"


def test_spelling_finds_a_task_that_the_embedder_cannot_read(make):
    agent = make(embeddings=lambda texts: word_embeddings(["unknown" for _ in texts]))
    history = {"потерял карту вчера": "cards", "хочу взять кредит": "loans", "забыл пароль от входа": "login"}
    agent.remember([{"text": text, "label": label} for text, label in history.items()])
    answers = [agent.ask(task).text for task in ("моя карта потеряна", "нужен кредит", "не помню пароля")]
    assert answers == list(history.values())


@pytest.mark.slow
def test_a_cheaper_model_answers_only_the_kind_of_task_that_it_is_good_at(make):
    cheap = model(lambda ask: "cards", name="cheap")
    dear = model(lambda ask: topic(ask.task), name="dear")
    agent = make(tiers=[cheap, dear], learning=MEMORY_ON | {"cases": False})
    rows = tickets(400, topics={name: TOPICS[name] for name in ("cards", "loans")})
    answered = [(row["label"], agent.ask(row["text"]).source) for row in rows]
    assert ("loans", "cheap") not in answered
    assert answered[-100:].count(("cards", "cheap")) >= 30
    assert cheap.calls < 300


def test_a_cheaper_model_that_fails_in_the_shadow_costs_no_answer(make):
    cheap = model({"no": "answer"}, name="cheap")
    agent = make(tiers=[cheap, model("cards", name="dear")], models={"retries": 0})
    assert (agent.ask("my card is lost").text, cheap.calls > 0) == ("cards", True)


@pytest.mark.slow
def test_confidence_becomes_the_measured_rate_and_complaints_leave_it_alone(make):
    rng = random.Random(0)
    agent = make(model=model({"answer": "yes", "confidence": 0.99}), learning=MEMORY_ON | {"cases": False})
    for number in range(120):
        for scope in ("scored", "complaints"):
            answer = agent.ask(f"question {number}", scope=scope)
            is_right = rng.random() < 0.6
            if scope == "scored" or not is_right:
                agent.feedback(answer.id, score=float(is_right))
    assert agent.ask("one more", scope="scored").confidence == pytest.approx(0.6, abs=0.2)
    assert agent.ask("one more", scope="complaints").confidence == 0.99


def stream(checks, rng, count, disagreement, start=0):
    """For each task: whether the stand-in answered, and whether it would have disagreed."""
    outcomes = []
    for position in range(start, start + count):
        sureness = rng.random()
        disagreed = rng.random() < disagreement(sureness)
        chance = checks.chance_of_check(sureness, 0.05)
        is_checked = rng.random() < chance
        if is_checked:
            checks.add(Check(position, sureness, disagreed, 1 / chance))
        outcomes.append((not is_checked, disagreed))
    return outcomes


@pytest.mark.parametrize("seed", range(4))
def test_the_bound_holds_and_a_changed_model_is_noticed(seed):
    checks = Checks()
    rng = random.Random(seed)
    steady = stream(checks, rng, 1500, lambda sureness: 0.5 * (1 - sureness) ** 4)
    served = [disagreed for stood_in, disagreed in steady if stood_in]
    assert len(served) > 300
    assert np.mean(served) <= 0.05
    changed = stream(checks, rng, 500, lambda sureness: 0.4, start=1500)
    assert not any(stood_in for stood_in, _ in changed[-200:])


@pytest.mark.parametrize(
    ("task", "negated"),
    [("I can't pay", True), ("Das geht nicht", True), ("不要发邮件", True), ("Note the knot", False), ("", False)],
)
def test_negation_is_told_from_whole_words(task, negated):
    assert wording.is_negated(task) == negated


def test_one_corrected_free_text_does_not_spread_to_its_neighbours(make):
    agent = make(model=model("unknown"), learning=MEMORY_ON)
    asked = {name: agent.ask(f"tell me please what is the postal address that we hold for {name}") for name in "abcdef"}
    agent.feedback(asked["a"].id, expected="Baker Street")
    assert agent.ask("tell me please what is the postal address that we hold for b").text == "unknown"


def test_a_correction_does_not_overrule_the_opposite_request(make):
    agent = router(make, "fees")
    for ending in ("now", "soon"):
        agent.ask(f"please i want to close my savings account {ending}")
    agent.feedback(agent.ask("please i do not want to close my savings account").id, expected="cards")
    assert agent.ask("please i want to close my savings account today").text == "fees"


def test_a_correction_does_not_overrule_unrelated_tasks_that_the_embedder_cannot_read(make):
    agent = router(
        make, "fees", embeddings=lambda texts: word_embeddings([text * text.isascii() or "?" for text in texts])
    )
    agent.feedback(agent.ask("потерял карту вчера").id, expected="cards")
    assert [agent.ask(task).text for task in ("сколько стоит перевод", "ค่าธรรมเนียม")] == ["fees", "fees"]


@pytest.mark.slow
def test_fields_are_never_given_from_memory(make):
    agent = make(model=model({"answer": {"customer": "alice"}}), answer_schema={"type": "object"}, learning=MEMORY_ON)
    assert from_memory(agent.ask(f"message {number} from alice") for number in range(110)) == 0


@pytest.mark.slow
def test_a_cheaper_model_gets_no_task_that_is_like_nothing_it_was_compared_on(make):
    tiers = [model("cards", name="cheap"), model("cards", name="dear")]
    agent = make(tiers=tiers, learning=MEMORY_ON | {"cases": False})
    assert "cheap" in [agent.ask(f"my card is lost {number}").source for number in range(110)]
    strange = ("prove this theorem", "докажи теорему", "my card is lost " * 600)
    assert [agent.ask(task).source for task in strange] == ["dear"] * 3


def test_a_new_label_answers_its_own_task_and_close_rewordings_at_once(make):
    make().run(tickets(8))
    agent = make(model=model("fees"), learning=MEMORY_ON)
    agent.feedback(agent.ask("somebody stole my money").id, expected="fraud")
    tasks = ("somebody stole my money", "somebody stole my money today", "somebody returned my money")
    assert [agent.ask(task).text for task in tasks] == ["fraud", "fraud", "fees"]


@pytest.mark.parametrize("names", [("plastic",), ("plastic", "wallet"), ("plastic", "cards")])
def test_a_rename_leaves_corrections_in_force(make, names):
    agent = router(make, "login")
    agent.feedback(agent.ask("reset my password").id, expected="loans")
    for old, new in pairwise(("cards", *names)):
        agent.relabel(old, new)
        assert agent.ask("reset my password").text == "loans"


def test_a_reply_under_a_former_name_counts_as_the_new_one(make):
    agent = router(make, "cards")
    agent.relabel("cards", "plastic")
    assert agent.ask("my card is lost").text == "plastic"


@pytest.mark.parametrize(("memory_wins", "is_believed"), [(0.8, True), (0.5, False), (0.2, False)])
def test_memory_overrules_only_where_it_is_measured_to_win(memory_wins, is_believed):
    checks = Checks()
    for position in range(60):
        won = position % 10 < 10 * memory_wins
        checks.add(Check(position, sureness=0.5, disagreed=True, weight=1))
        checks.measure(position, stand_in=float(won), model=float(not won))
    assert checks.wins_disputes(0.6) == is_believed
    assert not checks.wins_disputes(0.4), "surer tasks cannot vouch for it"


@pytest.mark.slow
def test_a_model_that_guesses_is_overruled_once_every_answer_is_labelled(make):
    rng = random.Random(0)
    teams = [f"team{number}" for number in range(200)]
    agent = router(make, lambda ask: rng.choice(teams), choices=[*TOPICS, *teams])
    answers = []
    rows = tickets(80)
    for row in rows:
        answers.append(agent.ask(row["text"]))
        agent.feedback(answers[-1].id, expected=row["label"])
    assert sum(answer.text == row["label"] for answer, row in zip(answers[-30:], rows[-30:], strict=True)) >= 26
    assert any("right more often" in answer.rationale for answer in answers)


@pytest.mark.slow
def test_a_complaint_where_memory_and_the_model_agreed_costs_memory_nothing(make):
    agent = router(make)
    answers = []
    for number, row in enumerate(tickets(160)):
        answers.append(agent.ask(row["text"]))
        if number % 5 == 0:
            agent.feedback(answers[-1].id, score=0)
    assert from_memory(answers[-50:]) > 10


@pytest.mark.slow
def test_two_rows_of_a_data_file_rename_a_class_but_feedback_needs_four(make):
    renamed = [{"text": task, "label": "plastic"} for task in ("card chip", "pin swipe", "wallet plastic", "chip pin")]
    from_file = make(name="file", choices=False)
    from_file.run(tickets(60) + renamed[:2])
    assert from_file.ask("wallet pin swipe").text == "plastic"

    from_people = make(name="people", choices=False)
    from_people.run(tickets(60))
    asked = [from_people.ask(row["text"]) for row in renamed]
    answers = []
    for answer in asked:
        from_people.feedback(answer.id, expected="plastic")
        answers.append(from_people.ask("card plastic chip wallet pin swipe").text)
    assert answers == ["cards", "cards", "cards", "plastic"]


def test_one_task_corrected_again_and_again_moves_no_class(make):
    agent = make(choices=False)
    agent.run(tickets(60))
    for answer in [agent.ask("card chip") for _ in range(5)]:
        agent.feedback(answer.id, expected="ring me")
    assert agent.ask("wallet pin swipe").text == "cards"


def test_lenient_scores_of_a_stand_ins_own_answers_do_not_loosen_its_bound():
    checks = Checks()
    stream(checks, random.Random(0), 600, lambda sureness: 0.5 * (1 - sureness) ** 4)
    threshold = checks.threshold(0.05)
    for position in range(1000, 3500):
        checks.score_own_answer(position, sureness=0.9, score=1)
    assert checks.threshold(0.05) == threshold < 1


@pytest.mark.slow
def test_memory_stops_overruling_when_the_labels_stop(make):
    rng = random.Random(0)
    teams = [f"team{number}" for number in range(200)]
    agent = router(make, lambda ask: rng.choice(teams), choices=[*TOPICS, *teams])
    for row in tickets(40):
        agent.feedback(agent.ask(row["text"]).id, expected=row["label"])
    later = ask_all(agent, 80, seed=1)
    assert not any("right more often" in answer.rationale for answer in later[-40:])
