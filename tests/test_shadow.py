"""Memory in shadow, and how far a correction of a label reaches."""

import pytest
from worlds import TOPICS, model, prompts, tickets, topic

from safla.learning.statements import Statement

NO_LESSONS = {"lessons": False}
CORRECTED = "please send 20 euros from my savings account to my brother on Sunday"


def test_by_default_memory_takes_no_call_from_a_model_that_labels_do_not_show_wrong(make):
    agent = make(model=model(lambda request: topic(request.task)), choices=list(TOPICS), learning=NO_LESSONS)
    answers = []
    for index, row in enumerate(tickets(200)):
        answers.append(agent.ask(row["text"]))
        if index >= 100:
            agent.feedback(answers[-1].id, score=1, expected=row["label"])
    assert {answer.source for answer in answers} == {"scripted"}
    assert any("in shadow" in agent.explain(answer.id).reason for answer in answers[-3:])


def test_what_memory_showed_in_shadow_counts_once_it_is_turned_on(make):
    settings = {"model": model(lambda request: topic(request.task)), "choices": list(TOPICS)}
    agent = make(**settings)
    for row in tickets(120):
        agent.ask(row["text"])
    agent = make(**settings, learning={"answer_from_memory": True})
    assert sum(agent.ask(row["text"]).source == "memory" for row in tickets(20, seed=1)) > 10


@pytest.mark.parametrize("is_random_sample", [True, False])
def test_memory_leaves_shadow_only_on_a_random_sample_of_labels(make, is_random_sample):
    def respond(request):
        is_wrong = int(request.task.rpartition("x")[2]) % 3 == 0
        return "other" if is_wrong else topic(request.task)

    agent = make(model=model(respond), choices=[*TOPICS, "other"], learning=NO_LESSONS)
    answers = []
    for row in tickets(260):
        answers.append(agent.ask(row["text"]))
        if is_random_sample or answers[-1].text != row["label"]:
            agent.feedback(answers[-1].id, expected=row["label"])
    assert any(answer.source == "memory" for answer in answers) == is_random_sample


@pytest.fixture(params=["shadow", True])
def corrected_agent(make, request):
    """Its model has answered 80 close rewordings with `payments`, and one such answer was corrected to `transfers`."""
    scripted = model(lambda request: "transfers" if "wire" in request.task else "payments")
    learning = NO_LESSONS | {"answer_from_memory": request.param}
    agent = make(model=scripted, choices=["payments", "transfers"], learning=learning)
    agent.ask("a wire abroad")
    for index in range(80):
        agent.ask(f"{CORRECTED} {chr(97 + index % 9)}{chr(97 + index // 9)}")
    agent.feedback(agent.ask(CORRECTED, user="ann").id, expected="transfers")
    return agent


def test_unchecked_answers_do_not_outvote_a_correction_on_a_close_rewording(corrected_agent):
    tasks = [CORRECTED, CORRECTED.removeprefix("please "), f"{CORRECTED} aa", f"hello {CORRECTED}"]
    assert [corrected_agent.ask(task, user="bob").text for task in tasks] == ["transfers"] * 4


def test_a_correction_does_not_reach_other_numbers_negation_or_names(corrected_agent):
    changes = [("20", "2000"), ("20", "20.50"), ("20", "fifty"), ("send", "do not send"), ("Sunday", "Monday")]
    assert [corrected_agent.ask(CORRECTED.replace(*change)).text for change in changes] == ["payments"] * 5


def test_praise_from_another_user_does_not_displace_a_correction(corrected_agent):
    corrected_agent.feedback(corrected_agent.ask(CORRECTED, user="bob").id, score=1)
    assert [corrected_agent.ask(CORRECTED, user=user).source for user in ("bob", "cyd")] == ["memory"] * 2


def test_a_prose_correction_does_not_become_a_label(make):
    scripted = model(lambda request: topic(request.task))
    agent = make(model=scripted, learning=NO_LESSONS)
    agent.remember(tickets(20))
    agent.run(tickets(20, seed=1))
    prose = "This one belongs to the fraud team."
    rows = tickets(6, seed=2, topics={"cards": TOPICS["cards"]})
    for row in rows:
        agent.feedback(agent.ask(row["text"]).id, expected=prose, share=True)

    assert [agent.ask(row["text"]).text for row in rows] == ["cards"] * 6
    assert prose in prompts(scripted)[-1]
    assert prose not in str(scripted.requests[-1].messages[:-1])


def test_a_thumbs_down_rules_a_label_out_for_its_own_user_alone(corrected_agent):
    corrected_agent.feedback(corrected_agent.ask(CORRECTED, user="bob").id, score=0)
    assert [corrected_agent.ask(CORRECTED, user=user).text for user in ("bob", "cyd")] == ["payments", "transfers"]


def test_another_users_thumbs_down_does_not_remove_a_choice(make):
    scripted = model("payments")
    agent = make(model=scripted, choices=["payments", "transfers"], learning=NO_LESSONS)
    agent.feedback(agent.ask(CORRECTED, user="ann").id, score=0)
    open_choices = []
    for user in ("ann", "bob"):
        agent.ask(CORRECTED, user=user)
        open_choices.append(scripted.requests[-1].schema["properties"]["answer"]["enum"])
    assert open_choices == [["transfers"], ["payments", "transfers"]]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("I was charged twice", "I was charged once", False),
        ("this is the third time", "this is the first time", False),
        ("I am unable to log in", "I am able to log in", False),
        ("enable my alerts", "disable my alerts", False),
        ("lock my card", "unlock my card", False),
        ("I want a refund, not a replacement", "I want a replacement, not a refund", False),
        ("I did not get the card and I did not get the PIN", "I did not get the card but I did get the PIN", False),
        ("My card has not arrived", "I haven't received my card", True),
        ("Refund 20 euros to Imogen", "Please send 20 euros back", True),
    ],
)
def test_a_rewording_keeps_numbers_names_and_negation(first, second, expected):
    assert Statement(first).matches(Statement(second)) == Statement(second).matches(Statement(first)) == expected


@pytest.mark.parametrize("users", [(None, None), ("ann", "bob")])
def test_a_correction_of_a_correction_reaches_rewordings(make, users):
    agent = make(model=model("payments"), choices=["payments", "transfers", "fraud"], learning=NO_LESSONS)
    for user, label in zip(users, ("transfers", "fraud"), strict=True):
        agent.feedback(agent.ask(CORRECTED, user=user).id, expected=label)
        assert agent.ask(f"hello {CORRECTED}", user="cyd").text == label


def test_a_users_earlier_praise_does_not_block_a_correction(make):
    agent = make(model=model("payments"), choices=["payments", "transfers"], learning=NO_LESSONS)
    agent.feedback(agent.ask(CORRECTED, user="bob").id, score=1)
    agent.feedback(agent.ask(CORRECTED).id, expected="transfers")
    assert [agent.ask(task, user="bob").text for task in (CORRECTED, f"hello {CORRECTED}")] == ["transfers"] * 2


def test_a_correction_outlasts_a_lesson_that_a_model_wrote(make):
    agent = make(model=model("payments", "Read the whole ticket."), choices=["payments", "transfers"])
    agent.feedback(agent.ask(CORRECTED).id, score=0, expected="transfers", note="Wrong team.")
    agent.policy().pin("L1")
    assert [agent.ask(task).text for task in (CORRECTED, f"hello {CORRECTED}")] == ["transfers"] * 2


@pytest.mark.parametrize("warm_up_count", [0, 110])
@pytest.mark.parametrize(
    "template",
    [
        "Classify this support ticket: {}",
        "You work at the help desk of a bank. Read the ticket and name the team that handles it.\n<ticket>{}</ticket>",
        "which of the teams at our help desk should handle a ticket that says {} and nothing else at all",
    ],
    ids=["colon", "tags", "no_delimiter"],
)
def test_a_template_around_unrelated_tasks_does_not_spread_a_correction(make, template, warm_up_count):
    agent = make(model=model("billing"), choices=["billing", "cards"], learning=NO_LESSONS)
    for row in tickets(warm_up_count, topics={"fees": TOPICS["fees"]}):
        agent.ask(template.format(row["text"].rpartition(" ")[0]))
    agent.feedback(agent.ask(template.format("my card was stolen"), user="ann").id, expected="cards")

    unrelated = ["please send an invoice", "what is the monthly fee", "cancel my subscription", "my refund is late"]
    assert {agent.ask(template.format(ticket), user="bob").text for ticket in unrelated} == {"billing"}
    assert agent.ask(template.format("my card was stolen today"), user="bob").text == "cards"


def test_a_correction_with_no_other_tasks_around_it_reaches_only_close_rewordings(make):
    agent = make(model=model("billing"), choices=["billing", "cards"], learning=NO_LESSONS)
    agent.feedback(agent.ask("my card was stolen").id, expected="cards")
    assert agent.ask("my card was charged again by the shop").text == "billing"
