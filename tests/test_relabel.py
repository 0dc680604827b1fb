"""A label that is renamed or merged keeps all that was learned under it."""

import pytest
from worlds import TOPICS, model, prompts, tickets, topic

from safla import InputError
from safla.learning.answers import digest
from safla.records.feedback import CaseEntry, FeedbackEntry
from safla.records.iterations import DecisionEntry, ObservationEntry
from safla.service import iterations
from safla.service.agents import held_by

pytestmark = pytest.mark.both(slow=True)

CASES = {"my card": "cards", "my loan": "loans", "my fee": "fees"}


@pytest.fixture
def agent(make):
    seeded = make()
    seeded.remember([{"text": text, "label": label} for text, label in CASES.items()])
    return seeded


def answers(agent):
    return [agent.ask(text).text for text in CASES]


def stored_labels(agent):
    journal = held_by(agent).setup.journal()
    return [entry for entry in journal.ledger.search(journal.line, CaseEntry) if entry.label]


def test_every_process_answers_with_the_new_name(agent, make):
    other = make()
    assert answers(other) == ["cards", "loans", "fees"]
    assert not agent.relabel("Cards", "plastic").merged
    assert [answers(reader) for reader in (agent, other, make())] == [["plastic", "loans", "fees"]] * 3


@pytest.mark.parametrize("new", ["plastic", "loans"])
@pytest.mark.slow
def test_memory_is_as_if_the_label_had_always_had_its_new_name(make, new):
    def taught(name, names):
        learner = make(name=name)
        for row in tickets(40):
            answer = learner.ask(row["text"])
            learner.feedback(answer.id, expected=names.get(row["label"], row["label"]))
        return learner

    renamed = taught("renamed", {})
    always = taught("always", {"cards": new})
    assert renamed.relabel("cards", new).merged == (new in TOPICS)
    tasks = [row["text"] for row in tickets(12, seed=1)]
    assert new in [always.ask(task).text for task in tasks]
    assert [renamed.ask(task).text for task in tasks] == [always.ask(task).text for task in tasks]


def test_answers_suggestions_and_their_digests_are_translated_but_history_is_not(agent):
    answer = agent.ask("my card")
    agent.feedback(answer.id, 1, expected="cards")
    agent.relabel("cards", "plastic")
    opened = held_by(agent)
    seen, decision, feedback = opened.setup.journal().episode(answer.id, ObservationEntry, DecisionEntry, FeedbackEntry)
    assert {seen.suggestion, decision.action, feedback.expected} == {"plastic"}
    assert {seen.vote.digest, decision.digest, feedback.truth} == {digest("plastic")}
    assert digest("cards") not in seen.vote.picks
    assert iterations.of_run(opened.ledger, opened.find_run(None))[0].answer == "cards"


def test_an_answer_that_only_shares_the_labels_digest_is_left_alone(make):
    assert digest("sku-90") == digest("sku-6500")
    agent = make(model=model("sku-6500"))
    answer = agent.ask("my order")
    agent.feedback(answer.id, expected="sku-90")
    agent.relabel("sku-90", "sku-1")
    [decision] = held_by(agent).setup.journal().episode(answer.id, DecisionEntry)
    assert (decision.action, decision.digest) == ("sku-6500", digest("sku-6500"))


@pytest.mark.parametrize("choices", [None, ["cards", "loans", "fees"], ["plastic", "loans", "fees"]])
def test_late_feedback_under_either_name_lands(agent, make, choices):
    first, second, third = (agent.ask(task) for task in ("lost wallet", "broken chip", "stolen pin"))
    agent.feedback(third.id, expected="cards", trusted=False)
    agent.relabel("cards", "plastic")
    later = make(choices=choices) if choices else agent
    later.feedback(first.id, expected="cards")
    later.feedback(second.id, expected="plastic")
    later.resolve(later.queue()[0].id, approve=True)
    assert later.feedback(first.id, expected="cards").duplicate
    assert {later.ask(task).text for task in ("lost wallet", "broken chip", "stolen pin", "my card")} == {"plastic"}


def test_the_model_is_offered_the_new_name_once_and_nothing_piles_up(make):
    scripted = model("loans")
    agent = make(model=scripted, choices=["cards", "loans", "fees"], learning={"answer_from_memory": False})
    agent.ask("one")
    agent.relabel("cards", "plastic")
    agent.relabel("fees", "loans")
    agent.ask("two")
    agent.ask("three")
    assert "one of: plastic, loans\n" in prompts(scripted)[-1] + "\n"
    assert len(stored_labels(agent)) == 3
    make(model=scripted, choices=["plastic", "loans", "fraud"]).ask("four")
    assert len({entry.episode for entry in stored_labels(agent)}) == 4


def test_a_run_on_a_file_with_the_old_name_is_scored_fairly_and_teaches_the_new(make):
    agent = make(model=model(lambda request: topic(request.task)), learning={"answer_from_memory": False})
    agent.run(tickets(20))
    agent.relabel("cards", "plastic")
    rows = tickets(20, seed=1)
    assert agent.run(rows).mean_reward == 1
    assert len(stored_labels(agent)) == len(TOPICS)
    advice = agent.advise(next(row["text"] for row in rows if row["label"] == "cards")).text
    assert "Good answer: plastic" in advice
    assert "cards" not in advice


@pytest.mark.parametrize(
    ("renames", "expected", "late_cards"),
    [
        ([("cards", "a"), ("cards", "a")], ["a", "loans", "fees"], "a"),
        ([("cards", "a"), ("a", "b")], ["b", "loans", "fees"], "b"),
        ([("cards", "a"), ("a", "cards")], ["cards", "loans", "fees"], "cards"),
        ([("cards", "a"), ("loans", "cards"), ("a", "loans")], ["loans", "cards", "fees"], "cards"),
        ([("cards", "a"), ("a", "b"), ("fees", "a")], ["b", "loans", "a"], "b"),
        ([("cards", "CARDS")], ["CARDS", "loans", "fees"], "CARDS"),
    ],
    ids=["twice", "chain", "undone", "swap", "name used again", "respelled"],
)
def test_renames_follow_one_another(agent, make, renames, expected, late_cards):
    for old, new in renames:
        agent.relabel(old, new)
    agent.feedback(agent.ask("lost wallet").id, expected="cards")
    reopened = make()
    assert (answers(reopened), reopened.ask("lost wallet").text) == (expected, late_cards)


def test_only_lessons_that_name_the_label_are_flagged(make):
    agent = make(choices=["lost_card", "fees"])
    for text in ("Send thefts to Lost_Card.", "Never answer 'lost card' for a fee.", "Prefer lost_card_abroad."):
        agent.teach(text)
    assert agent.relabel("lost_card", "missing").flagged_lessons == ["L1", "L2"]
    assert [lesson.flagged for lesson in make().lessons()] == [True, True, False]


def test_a_rename_keeps_to_its_tenant(agent):
    agent.remember([{"text": "my card", "label": "cards"}], scope="acme")
    agent.relabel("cards", "plastic", scope="acme")
    assert (agent.ask("my card", scope="acme").text, agent.ask("my card").text) == ("plastic", "cards")
    with pytest.raises(InputError, match="no label 'loans' in the scope 'acme'"):
        agent.relabel("loans", "credit", scope="acme")


def test_a_rename_outlives_withdrawing_and_forgetting(agent):
    answer = agent.ask("my card")
    agent.feedback(answer.id, expected="loans")
    agent.relabel("cards", "plastic")
    agent.withdraw(answer.id)
    agent.forget(containing="my fee")
    assert answers(agent)[:2] == ["plastic", "loans"]


def test_a_row_that_comes_back_unchanged_is_no_correction(agent):
    answer = agent.ask("my card")
    advice = agent.advise("my card")
    agent.answered(advice.id, "cards")
    agent.relabel("cards", "plastic")
    assert agent.import_feedback([{"id": given.id, "answer": "cards"} for given in (answer, advice)]) == []
    assert agent.remember([{"text": "my card", "label": "cards"}]) == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("crads", "a", "no label 'crads'"),
        ("cards", " ", "some text"),
        (1, "a", "`old` must be text"),
        ("cards", "4111", "Redac"),
    ],
)
def test_a_bad_rename_is_a_clear_error(agent, make, old, new, message):
    with pytest.raises(InputError, match=message):
        make(redact=lambda text: text.replace("4111", "####")).relabel(old, new)


def test_the_command_merges(agent, safla):
    agent.teach("Send charges to fees.")
    assert safla("relabel", "fees", "loans", "--json").json == {"merged": True, "flagged_lessons": ["L1"]}
    assert answers(agent) == ["cards", "loans", "loans"]
