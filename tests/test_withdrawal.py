"""Feedback that is withdrawn or replaced leaves the agent as if it had never been given."""

import itertools

import pytest
from worlds import model, prompts, shouter, shouting, stored_bytes

from safla import InputError
from safla.records.feedback import FeedbackEntry
from safla.records.revisions import Totals
from safla.service import iterations
from safla.service.agents import held_by

pytestmark = pytest.mark.both(slow=True)

PIECES = {
    "ann": {"score": 1, "expected": "loans"},
    "bo": {"score": 5, "note": "Fine by me."},
    "cy": {"score": 2, "expected": "fraud"},
}


def all_that_follows(agent, answer):
    opened = held_by(agent)
    summary = agent.performance()
    entries = opened.setup.journal().episode(answer.id, FeedbackEntry)
    [row] = iterations.of_run(opened.ledger, opened.find_run(None))
    return {
        "summary": summary,
        "totals": [[getattr(entry, name) for name in Totals.__annotations__] for entry in entries],
        "history": (row.reward, row.expected),
        "mean": agent.result().mean_reward,
        "advice": agent.advise("my card").text,
    }


@pytest.mark.parametrize("gone", [*itertools.permutations(PIECES, 1), ("cy", "ann"), ("ann", "bo", "cy")], ids="-".join)
def test_what_is_left_is_as_if_the_withdrawn_had_never_been_given(make, gone):
    agent = make(name="slipped", model=model("cards"), score_range=(1, 5))
    careful = make(name="careful", model=model("cards"), score_range=(1, 5))
    answer = agent.ask("my card")
    careful_answer = careful.ask("my card")
    for key, piece in PIECES.items():
        agent.feedback(answer.id, key=key, **piece)
        if key not in gone:
            careful.feedback(careful_answer.id, key=key, **piece)

    assert [agent.withdraw(answer.id, key).count for key in gone] == [1] * len(gone)

    assert all_that_follows(agent, answer) == all_that_follows(careful, careful_answer)


def test_every_process_loses_the_case_and_gets_back_the_one_that_it_overwrote(make):
    agent = make()
    other = make()
    agent.remember([{"text": "my card", "label": "cards"}])
    answer = agent.ask("my card")
    agent.feedback(answer.id, 0, expected="loans")
    assert other.ask("my card").text == "loans"
    agent.withdraw(answer.id)
    assert [reader.ask("my card").text for reader in (agent, other, make())] == ["cards"] * 3


def test_a_label_that_only_withdrawn_feedback_gave_is_no_longer_offered(make):
    scripted = model("cards")
    agent = make(model=scripted, learning={"answer_from_memory": False})
    agent.run([{"text": f"task {number}", "label": label} for number, label in enumerate(["cards", "fees"] * 6)])
    answer = agent.ask("my card")
    agent.feedback(answer.id, expected="tpyo")
    agent.withdraw(answer.id)
    agent.ask("my card")
    assert "fees" in prompts(scripted)[-1]
    assert "tpyo" not in prompts(scripted)[-1]


def test_withdrawing_twice_is_harmless_and_the_feedback_can_be_given_again(make):
    agent = make()
    answer = agent.ask("my card")
    for _ in range(3):
        assert [agent.feedback(answer.id, 0, expected="cards").duplicate for _ in range(2)] == [False, True]
        assert agent.ask("my card").text == "cards"
        assert [agent.withdraw(answer.id).count for _ in range(2)] == [1, 0]
        assert agent.performance()["scored"] == 0


def test_other_feedback_under_the_same_key_replaces_the_earlier(make, sql):
    agent = make()
    answer = agent.ask("my card")
    agent.feedback(answer.id, 1, key="bo")
    rows = [(0, "loans"), (0, "loans"), (1, "cards"), (0, "loans"), (0, "fees")]
    receipts = [agent.feedback(answer.id, score, expected=label, key="ann") for score, label in rows]
    assert [receipt.duplicate for receipt in receipts] == [False, True, False, False, False]
    assert [receipt.score for receipt in receipts] == [0.5, 0.5, 1, 0.5, 0.5]
    assert sql("SELECT reward FROM events") == [(0.5,)]
    assert (agent.performance()["scored"], agent.ask("my card").text) == (1, "fees")


def test_a_retry_is_known_although_its_text_was_redacted_and_its_metadata_is_new(make):
    agent = make(model=model("cards"), redact=lambda text: text.replace("4111", "####"))
    answer = agent.ask("my card")
    receipts = [agent.feedback(answer.id, 1, note="It is 4111.", key="ann", metadata={"try": n}) for n in range(2)]
    assert [receipt.duplicate for receipt in receipts] == [False, True]


def test_a_file_with_a_bad_row_replaces_nothing(make):
    agent = make()
    answer = agent.ask("my card")
    agent.feedback(answer.id, expected="cards", key="ann")
    with pytest.raises(InputError, match="No row was recorded"):
        agent.import_feedback([{"id": answer.id, "expected": "loans", "key": "ann"}, {"id": "nope", "score": 1}])
    assert agent.ask("my card").text == "cards"
    assert agent.feedback(answer.id, expected="cards", key="ann").duplicate


def test_a_comparison_goes_from_both_answers(make):
    agent = make(model=model("cards"))
    better, worse, third = (agent.ask(task) for task in ("one", "two", "three"))
    agent.feedback(better.id, better_than=worse.id, key="ann")
    agent.feedback(better.id, better_than=worse.id, key="bo")
    agent.feedback(better.id, better_than=third.id, key="ann")
    assert agent.performance()["scored"] == 3
    agent.withdraw(better.id, "bo")
    assert agent.performance()["scored"] == 2
    agent.withdraw(third.id)
    assert agent.performance()["scored"] == 0


def test_only_lessons_written_with_the_feedback_in_view_are_flagged(make):
    agent = make(model=model("cards", "Send it to loans."))
    answer = agent.ask("my card")
    agent.feedback(answer.id, 0, note="It is a loan.", key="ann")
    agent.feedback(answer.id, 0, key="bo")
    assert agent.withdraw(answer.id, "bo").flagged_lessons == []
    assert [lesson.flagged for lesson in agent.lessons()] == [False]
    assert agent.withdraw(answer.id, "ann").flagged_lessons == ["L1"]
    assert [lesson.flagged for lesson in make().lessons()] == [True]


def test_feedback_that_is_withdrawn_before_learn_never_reaches_the_reflector(make):
    scripted = model("cards", "Send it to loans.")
    agent = make(model=scripted)
    answer = agent.ask("my card")
    agent.feedback(answer.id, 0, note="It is a loan.", wait=False)
    agent.withdraw(answer.id)
    agent.learn()
    assert prompts(scripted, "reflector") == []


def test_a_trial_loses_the_rewards(make):
    agent = make(model=model("cards"), learning={"cases": False})
    agent.teach("Be brief.", trial=True)
    answers = [agent.ask(f"task {number}") for number in range(6)]
    for answer in answers:
        agent.feedback(answer.id, 1)
    assert agent.lessons()[0].samples == 6
    agent.withdraw(answers[-1].id)
    assert agent.lessons()[0].samples == 5


def test_a_trial_loses_the_duels_that_were_scored_against_a_withdrawn_answer(make):
    agent = make(model=shouter(None), scorer="exact", learning={"answer_from_memory": False})
    answers = []
    for row in shouting(3):
        answers.append(agent.ask(row["text"]))
        agent.feedback(answers[-1].id, expected=row["label"])
    agent.teach("Shout the word.", trial=True)
    agent.learn()
    assert agent.lessons()[0].pairs == 3
    agent.withdraw(answers[0].id)
    assert agent.lessons()[0].pairs == 2


def test_the_reward_of_a_runs_environment_stays(make):
    agent = make(model=model("cards"))
    run = agent.run([{"text": "my card", "label": "cards"}])
    opened = held_by(agent)
    [row] = iterations.of_run(opened.ledger, opened.find_run(run.run_id))
    agent.feedback(row.id, 0)
    assert agent.result(run.run_id).mean_reward == 0.5
    agent.withdraw(row.id)
    assert agent.result(run.run_id).mean_reward == 1


def test_forgetting_reaches_withdrawn_feedback_and_what_quoted_it(make, db):
    note = "Ada Lovelace lives in Marylebone"
    agent = make(model=model("cards", f"Mind that {note}."))
    answer = agent.ask("my card")
    agent.feedback(answer.id, 0, note=note)
    agent.withdraw(answer.id)
    agent.forget(answer.id)
    assert b"Marylebone" not in stored_bytes(db)


def test_another_tenant_cannot_withdraw_it(make):
    agent = make(model=model("cards"))
    answer = agent.ask("my card", scope="acme")
    agent.feedback(answer.id, 1)
    with pytest.raises(InputError, match="no answer with the id"):
        agent.withdraw(answer.id, scope="other")
    assert agent.performance(scope="acme")["scored"] == 1


def test_the_command_withdraws_one_key(make, safla):
    agent = make(model=model("cards"))
    answer = agent.ask("my card")
    agent.feedback(answer.id, 1, key="ann")
    agent.feedback(answer.id, 0, key="bo")
    assert "key is empty" in safla("withdraw", answer.id, "--key", "", code=2).output
    assert safla("withdraw", answer.id, "--key", "bo", "--json").json == {"count": 1, "flagged_lessons": []}
    assert agent.performance()["mean_reward"] == 1
