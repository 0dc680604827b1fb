"""An evaluation scores a frozen agent, and leaves no trace in what the agent does next."""

from pathlib import Path

import pytest
from openai_server import OpenAIServer
from worlds import TOPICS, model, shouter, shouting, stored_bytes, tickets, topic, write_csv

from safla import Dataset, InputError, ModelError
from safla.learning.intervals import share_interval
from safla.models.protocol import Refused, Reply, Unavailable
from safla.testing import ScriptedModel

NO_LESSONS = {"lessons": False}
NO_RETRIES = {"retries": 0}


def right(ask):
    return topic(ask.task)


def router(make, scripted, **settings):
    return make(**{"model": scripted, "choices": list(TOPICS), "learning": NO_LESSONS, **settings})


def wrong_on(*endings):
    return lambda ask: "fees" if ask.task.endswith(endings) else topic(ask.task)


def cards(count, seed=0):
    return tickets(count, seed, {"cards": TOPICS["cards"]})


def test_it_gives_a_score_with_its_interval_the_worst_rows_and_the_confusions(make):
    rows = [*cards(8), {"text": "card with no label", "label": ""}]
    result = router(make, model(wrong_on("x2", "x5"))).evaluate(rows)
    assert (result.mean_reward, result.interval) == (0.75, share_interval(6, 8))
    assert (result.rows, result.unlabelled, result.model_calls) == (8, 1, 8)
    assert [(row.row, row.task, row.expected, row.answer) for row in result.worst] == [
        (3, rows[2]["text"], "cards", "fees"),
        (6, rows[5]["text"], "cards", "fees"),
    ]
    assert result.confusion == {"cards": {"cards": 6, "fees": 2}}
    assert result.shortfalls(0.75) == []
    assert "under 0.8" in result.shortfalls(0.8)[0]


def test_it_takes_a_file_a_data_frame_or_a_dataset_and_the_agents_scorer(make):
    pandas = pytest.importorskip("pandas")
    rows = shouting(2)
    agent = make(model=shouter(), scorer=lambda answer, expected: 0.5)
    assert agent.evaluate(write_csv("test.csv", rows)).mean_reward == 0.5
    assert agent.evaluate(pandas.DataFrame(rows)).confusion == {}
    assert agent.evaluate(Dataset(rows, scorer=lambda answer, expected: 0.25)).mean_reward == 0.25


@pytest.mark.both(slow=True)
def test_it_learns_nothing_and_stays_out_of_performance_and_of_the_latest_run(make, db):
    scripted = model(right, "A lesson.")
    agent = router(make, scripted, learning={})
    run = agent.run(cards(2))
    before = agent.performance()
    rows = [{"text": f"loan number {number}", "label": "login"} for number in range(4)]
    assert agent.evaluate(rows, concurrency=2).mean_reward == 0
    assert {request.role for request in scripted.requests} == {"policy"}
    assert agent.performance() == before
    assert agent.result().run_id == run.run_id
    assert "loan number" not in router(make, scripted).advise("loan number 1").text
    assert agent.evaluate(rows).in_memory == 0


def test_it_is_never_the_run_or_the_settings_that_commands_pick(make, safla):
    agent = make(name="served")
    agent.ask("My card is lost")
    agent.evaluate(cards(1), model=model("cards"), instructions="Only for the test.")
    make(name="newcomer", model=model("cards")).evaluate(cards(1))
    assert safla("show", "--json").json["status"] == "serving"
    (listed,) = safla("runs", "--json").json
    assert "cannot be resumed" in safla("resume", listed["run_id"], code=2).stderr
    assert "Only for the test." in safla("show", listed["run_id"], "--at", 1).stdout
    assert safla("ask", "My card is lost", "--json").json["source"] == "memory"
    assert agent.performance()["answers"] == 2


def test_it_counts_the_rows_that_memory_holds_and_scores_the_others_apart(make):
    rows = cards(5)
    agent = router(make, model(wrong_on("x4")))
    agent.remember([row | {"text": row["text"].upper()} for row in rows[:3]], scope="acme")
    result = agent.evaluate(rows, scope="acme")
    assert (result.in_memory, result.mean_reward, result.not_in_memory.mean_reward) == (3, 0.8, 0.5)
    assert agent.evaluate(rows[:1]).in_memory == 0


@pytest.mark.slow
def test_memory_cannot_hide_a_broken_model_and_no_row_is_paid_for_twice(make):
    learning = NO_LESSONS | {"answer_from_memory": True}
    agent = router(make, model(right), learning=learning)
    for row in tickets(130):
        agent.ask(row["text"])
    broken = model("fees")
    rows = [row for row in tickets(20, seed=1) if row["label"] != "fees"]
    result = router(make, broken, learning=learning).evaluate(
        [*rows, {"text": "something unheard of", "label": "fees"}]
    )
    assert result.mean_reward > 0.8
    assert 0 < result.stood_in < result.rows
    assert result.without_stand_ins.mean_reward == 1 / result.rows
    assert broken.calls == result.model_calls == result.rows
    assert [sentence[:16] for sentence in result.shortfalls(0.8)] == ["With no stand-in"]


def test_an_overruled_answer_counts_against_the_model_with_no_second_call(make):
    scripted = model("fees")
    agent = router(make, scripted)
    for day in ("today", "yesterday", "abroad"):
        agent.feedback(agent.ask(f"my bank card was lost or stolen {day}").id, expected="cards")
    calls_before = scripted.calls
    result = agent.evaluate([{"text": "my bank card was lost or stolen", "label": "cards"}])
    assert (result.mean_reward, result.stood_in, result.without_stand_ins.mean_reward) == (1, 1, 0)
    assert scripted.calls - calls_before == result.model_calls == 1


@pytest.mark.slow
def test_a_cheaper_tier_is_a_stand_in_too(make):
    def tiered(best):
        tiers = [model(right, name="cheap"), model(best, name="best")]
        return make(tiers=tiers, choices=list(TOPICS), learning=NO_LESSONS | {"answer_from_memory": False})

    agent = tiered(right)
    for row in cards(110):
        agent.ask(row["text"])
    result = tiered("fees").evaluate(cards(4, seed=1))
    assert (result.mean_reward, result.stood_in, result.without_stand_ins.mean_reward) == (1, 4, 0)


def test_the_agent_keeps_its_own_choices_and_only_a_new_one_is_offered_the_files(make):
    rows = [{"text": f"ticket {number}", "label": label} for number, label in enumerate(["cards", "loans"] * 2)]
    scripted = model("cards")
    agent = make(model=scripted)
    assert agent.evaluate(rows).choices_from_data
    assert "loans" in scripted.requests[-1].prompt
    agent.ask("My card is lost")
    assert not agent.evaluate(rows).choices_from_data
    assert "loans" not in scripted.requests[-1].prompt
    agent.run([row | {"label": row["label"].replace("loans", "login")} for row in rows], learning=NO_LESSONS)
    agent.evaluate(rows)
    assert "login" in scripted.requests[-1].messages[0]["content"]
    assert "loans" not in scripted.requests[-1].prompt


def test_a_file_may_use_a_label_that_was_renamed(make):
    agent = make()
    agent.remember(cards(2))
    agent.relabel("cards", "lost_card")
    result = agent.evaluate(cards(2, seed=1))
    assert (result.confusion, result.without_stand_ins) == ({"lost_card": {"lost_card": 2}}, None)


def test_against_an_earlier_version_it_gives_the_paired_difference_and_rolls_nothing_back(make):
    agent = make(model=shouter())
    lesson = agent.teach("Shout the word.")
    result = agent.evaluate(shouting(6), against=0)
    assert (result.mean_reward, result.against.mean_reward) == (1, 0)
    assert (result.difference.mean, result.difference.better) == (1, [1, 2, 3, 4, 5, 6])
    assert result.difference.interval[0] > 0
    assert result.shortfalls() == []
    assert (agent.policy().version, agent.lessons()[0].status) == (1, "pinned")
    agent.policy().retire(lesson.id)
    assert "shown to be worse" in agent.evaluate(shouting(6), against=1).shortfalls()[0]


def test_a_version_has_its_own_instructions_whatever_is_set_now(make):
    scripted = shouter()
    make("Shout the word.", model=scripted).ask("word")
    edited = make("Repeat the word.", model=scripted)
    assert edited.evaluate(shouting(1), against=0).difference.mean == -1
    assert edited.policy().version == 0
    edited.ask("word")
    assert edited.evaluate(shouting(1), against=0).difference.mean == -1
    assert edited.evaluate(shouting(1), against=1, instructions="Shout it.").difference.mean == 1


def test_it_scores_the_instructions_that_are_in_force(make):
    scripted = shouter()
    make("Shout the word.", model=scripted).ask("word")
    edited = make("Repeat the word.", model=scripted)
    edited.ask("word")
    edited.policy().rollback(0)
    assert edited.evaluate(shouting(1)).mean_reward == 1


def test_a_version_whose_model_is_not_at_hand_is_refused_before_any_call(make):
    make(model=shouter(name="former")).ask("word")
    present = shouter(name="present")
    with pytest.raises(InputError, match="Python object"):
        make(model=present).evaluate(shouting(1), against=0)
    assert present.calls == 0


@pytest.mark.parametrize("kind", ["instructions", "lesson", "model"])
def test_against_a_candidate_it_tries_the_change_and_leaves_its_trial_alone(make, kind):
    agent = make(model=shouter())
    loud = model(lambda ask: f"{ask.task.upper()}!", name="loud")
    candidate = agent.propose(**{kind: loud if kind == "model" else "Shout the word."})
    result = agent.evaluate(shouting(2), against=candidate.id)
    assert (result.mean_reward, result.against.mean_reward, result.difference.worse) == (0, 1, [1, 2])
    assert agent.candidates() == [candidate]


def test_it_answers_no_duels_and_its_rows_are_no_traffic_for_them(make):
    scripted = shouter()
    agent = make(model=scripted)
    agent.ask("served")
    agent.propose(instructions="Shout the word.")
    assert agent.evaluate(shouting(3)).model_calls == 3
    scripted.requests.clear()
    agent.learn()
    assert {request.task for request in scripted.requests} == {"served"}


def test_a_prompt_that_both_versions_send_is_paid_for_once(make):
    result = make(model=shouter()).evaluate(shouting(3), against=0)
    assert (result.model_calls, result.against.scored, result.difference.mean) == (3, 3, 0)


def test_against_another_agent_one_lost_row_is_not_shown_to_be_worse(make, tmp_path):
    other = router(make, model(right), db=tmp_path / "other.db")
    result = router(make, model(wrong_on("x1"))).evaluate(cards(4), against=other)
    assert (result.difference.mean, result.difference.worse, result.shortfalls()) == (-0.25, [2], [])


def test_one_judge_grades_both_agents(make):
    def judged(answer, grade):
        return ScriptedModel(lambda ask: {"score": grade} if ask.role == "judge" else answer)

    other = make(name="other", model=judged("this", 1))
    result = make(model=judged("that", 0), scorer="judge").evaluate(shouting(2), against=other)
    assert (result.mean_reward, result.against.mean_reward) == (0, 0)


@pytest.mark.parametrize("against", [7, -1, "C1", "missing.toml", True])
def test_a_bad_version_is_refused_before_any_call(make, against):
    scripted = shouter()
    with pytest.raises(InputError, match="version"):
        make(model=scripted).evaluate(shouting(1), against)
    assert scripted.calls == 0


def test_rows_with_no_answers_and_agents_with_tools_are_refused(make):
    with pytest.raises(InputError, match="no right answers"):
        make().evaluate([{"text": "My card is lost"}])
    with pytest.raises(InputError, match="works with tools"):
        make(model=shouter(), environment={"kind": "tools", "task": "Work."}).evaluate(cards(1))


def test_unusable_replies_score_nothing_however_many_there_are(make):
    result = router(make, model(lambda ask: "cards" if ask.task.endswith("x11") else "nonsense")).evaluate(cards(12))
    assert (result.mean_reward, result.unanswered, result.gaps) == (1 / 12, 11, [])
    assert result.confusion == {"cards": {"(no answer)": 11, "cards": 1}}


@pytest.mark.parametrize("rows", [2, 7])
def test_a_model_with_no_usable_reply_fails_the_check_and_says_why(make, rows):
    cut_off = router(make, ScriptedModel([Reply("", 10, 99, cut_off=True)]), name="broken")
    [alone] = cut_off.evaluate(cards(rows)).shortfalls()
    [compared] = router(make, model(right)).evaluate(cards(rows), against=cut_off).shortfalls()
    assert alone.startswith("No reply of the model was usable") and "raise max_output_tokens" in alone
    assert compared == alone.replace("the model", "the other version's model")


def test_a_row_whose_call_failed_scores_nothing_and_fails_the_check(make):
    flaky = model(lambda ask: Unavailable("overloaded") if ask.task.endswith("x1") else "cards")
    result = router(make, flaky, models=NO_RETRIES).evaluate(cards(4))
    assert (result.mean_reward, result.scored, result.unanswered) == (0.75, 4, 1)
    assert "overloaded" in result.worst[0].failure
    assert "calls that failed" in result.shortfalls()[0]


@pytest.mark.parametrize(("error", "calls"), [(Unavailable("down"), 5), (Refused("wrong key"), 1)])
def test_an_outage_ends_the_evaluation(make, error, calls):
    down = model(error)
    with pytest.raises(ModelError, match=str(error)):
        router(make, down, models=NO_RETRIES).evaluate(cards(9))
    assert down.calls == calls


@pytest.mark.parametrize(("dollars", "scored"), [(2, (2, 0)), (3, (3, 0)), (4, (3, 1))])
def test_one_budget_binds_both_agents_and_a_part_never_passes(make, dollars, scored):
    def priced():
        return ScriptedModel([Reply("cards", 10, 1, cost_usd=1.0)])

    other = router(make, priced(), name="other")
    result = router(make, priced()).evaluate(cards(3), against=other, budget={"max_cost_usd": dollars})
    assert (result.cost_usd, result.tokens) == (dollars, 11 * dollars)
    assert (result.scored, result.against.scored) == scored
    assert "max_cost_usd" in result.shortfalls()[0]


def test_goals_and_approvals_do_not_cut_it_short(make):
    goals = [{"id": "good", "description": "Be right.", "check": "reward == 1"}]
    assert router(make, model(right), goals=goals, safety={"ask": ["*"]}).evaluate(cards(3)).scored == 3


def test_its_rows_can_be_forgotten(make, db):
    agent = router(make, model("cards"))
    agent.teach("Be brief.")
    agent.evaluate([{"text": "Ada Lovelace lost a card", "label": "cards"}])
    assert agent.forget(containing="Lovelace").cases
    assert b"Lovelace" not in stored_bytes(db)


@pytest.mark.slow
def test_the_command_fails_a_low_score_and_a_prompt_that_is_shown_to_be_worse(safla):
    def loop_file(name, instructions):
        models = f'policy = "openai/local", api_base = "{server.url}", embeddings = "safla.testing:word_embeddings"'
        Path(name).write_text(f'instructions = "{instructions}"\nchoices = ["cards", "fees"]\nmodels = {{{models}}}')
        return name

    test = write_csv("test.csv", cards(6))
    with OpenAIServer(lambda body: "cards" if "Route well." in str(body) else "fees") as server:
        good = loop_file("good.toml", "Route well.")
        bad = loop_file("bad.toml", "Route badly.")
        passed = safla("eval", test, "--loop", good, "--min-score", 0.9, "--json").json
        low = safla("eval", test, "--loop", bad, "--min-score", 0.9, "--json", code=3).json
        worse = safla("eval", test, "--loop", bad, "--against", good, code=3)
    assert (passed["mean_reward"], passed["model_calls"], passed["shortfalls"]) == (1, 6, [])
    assert "under 0.9" in low["shortfalls"][0]
    assert "shown to be worse" in worse.stderr
    assert "has no agent 'good'" in worse.stderr
    assert "-1.000" in worse.stdout
    assert "Spent: 12 calls" in worse.stdout
    assert ["cards", "·", "6"] in [line.split() for line in worse.stdout.splitlines()]
