"""Candidates, their duels and their promotion, through the real graph with scripted models."""

import json
import random

import pytest
from worlds import TOPICS, model, prompts, shouter, shouting, stored_bytes, tickets, topic

from safla import Environment, InputError, ModelError, Observation, Outcome
from safla.learning.duels import MAX_OPEN
from safla.learning.trials import Trial
from safla.models.protocol import Refused, Reply, Unavailable
from safla.service import candidates
from safla.service.agents import held_by
from safla.testing import ScriptedModel

PLAIN = {"cases": False, "lessons": False}
SHOUT = "Shout the word."
DUEL_SPENDING = {"calls": -12, "learning_calls": 12}


def served(make, count=12, scripted=None, **settings):
    """An agent that has answered some words, none of them right, and has heard nothing of it."""
    agent = make("Say the word.", **{"model": scripted or shouter(None), "learning": PLAIN, **settings})
    return agent, [agent.ask(row["text"]) for row in shouting(count)]


def label_duels(agent, limit=999):
    """By picking the right answer. Returns how many were labelled."""
    for count in range(limit):
        if not (items := agent.queue(1, kind="duel")):
            return count
        right = f"{items[0].task.upper()}!"
        agent.resolve(items[0].id, best=items[0].options.index(right) if right in items[0].options else None)
    return limit


def passed(make, **settings):
    agent, _ = served(make, **settings)
    agent.propose(instructions=SHOUT)
    agent.learn()
    label_duels(agent)
    return agent


def trial_of(rng, mends, spoils, *, skips=0.0, noise=0.0, margin=0.0):
    trial = Trial.by_duels(margin)
    while not trial.verdict and len(trial.duels.open) < MAX_OPEN:
        chance = rng.random()
        name = trial.duels.count
        if chance >= mends + spoils:
            trial.duels.add_tie()
            if not margin and not trial.duels.is_used_up:
                continue
        else:
            trial.duels.add_contested(name)
            difference = 1 if chance < mends else -1
            if difference == 1 or rng.random() >= skips:
                trial.duels.settle(name, -difference if rng.random() < noise else difference, "person")
        trial.judge()
    return trial


@pytest.mark.parametrize(
    ("world", "low", "high"),
    [
        ({"mends": 0.4, "spoils": 0.4}, 0, 0.05),
        pytest.param({"mends": 0.4, "spoils": 0.4, "skips": 0.3}, 0, 0.05, marks=pytest.mark.slow),
        ({"mends": 0.4, "spoils": 0.4, "noise": 0.1}, 0, 0.05),
        ({"mends": 0.2, "spoils": 0.5}, 0, 0.01),
        ({"mends": 0.5, "spoils": 0.2}, 0.8, 1),
        ({"mends": 0.2, "spoils": 0.3, "margin": 0.1}, 0, 0.05),
    ],
)
def test_the_bets_keep_their_error_bounds(world, low, high):
    rng = random.Random(0)
    assert low <= sum(trial_of(rng, **world).verdict == "helps" for _ in range(100)) / 100 <= high


@pytest.mark.both
def test_instructions_pass_on_a_few_labels_wait_for_promotion_and_can_be_rolled_back(make, db):
    scripted = shouter(None)
    agent, _ = served(make, scripted=scripted)
    before = agent.performance()
    assert agent.propose(instructions=SHOUT).id == agent.propose(instructions=SHOUT).id == "C1"
    # The stored answers serve as one side.
    assert agent.learn().model_calls == 12
    with pytest.raises(InputError, match="12 of its duels wait"):
        agent.promote("C1")
    assert len({item.options.index(item.task) for item in agent.queue(kind="duel")}) == 2
    assert label_duels(agent) == 8

    [candidate] = agent.candidates()
    assert (candidate.kind, candidate.status, candidate.labels, candidate.effect) == ("instructions", "passed", 8, 1)
    assert 0.6 < candidate.interval[0] < 0.7
    assert all(answer.after == f"{answer.before.upper()}!" for answer in candidate.mended)
    assert (len(candidate.mended), candidate.spoiled) == (8, [])
    assert min(candidate.cost.tokens, candidate.present_cost.tokens) > 0
    assert agent.performance() == before | {"saved": before["saved"] | DUEL_SPENDING}
    assert agent.ask("hi").text == "hi"

    assert agent.promote("C1").status == agent.promote("c1").status == "active"
    assert make("Say the word.", model=scripted, learning=PLAIN).ask("ho").text == "HO!"
    assert agent.policy().version == 1
    agent.policy().rollback(0)
    assert (agent.ask("ha").text, agent.candidates()[0].status) == ("ha", "passed")


def test_a_worse_model_fails_and_a_better_one_takes_over(make):
    agent, _ = served(make, 20, scripted=model(lambda ask: f"{ask.task.upper()}!", name="present"))
    agent.propose(model=model("no idea", name="worse"))
    agent.learn()
    label_duels(agent)
    assert [(one.status, one.effect, len(one.spoiled)) for one in agent.candidates()] == [("failed", -1, 5)]

    agent, _ = served(make, name="other")
    candidate = agent.propose(model=model(lambda ask: f"{ask.task.upper()}!"))
    agent.learn()
    label_duels(agent)
    agent.promote(candidate.id)
    assert agent.ask("hi").text == "HI!"


@pytest.mark.slow
def test_an_equal_model_passes_only_with_a_margin_and_needs_no_label(make):
    agent, _ = served(make, 70)
    agent.propose(model=shouter(None, name="cheap"), margin=0.1)
    agent.propose(model=shouter(None, name="twin"))
    agent.learn()
    assert [(one.text, one.status, one.labels) for one in agent.candidates()] == [
        ("cheap", "passed", 0),
        ("twin", "trial", 0),
    ]
    assert agent.candidates()[1].interval == pytest.approx((-0.052, 0.052), abs=0.001)
    assert "every stored task" in agent.candidates()[1].reason


@pytest.mark.slow
def test_known_labels_settle_duels_but_complaints_alone_pass_nothing(make):
    rng = random.Random(1)
    rows = tickets(80)
    truth = {row["text"]: row["label"] for row in rows}
    guesses = {name: {task: rng.choice(list(TOPICS)) for task in truth} for name in ("present", "as good")}
    agent = make(model=model(lambda ask: guesses["present"][ask.task]), choices=list(TOPICS), learning=PLAIN)
    for task, label in truth.items():
        if (answer := agent.ask(task)).text != label:
            agent.feedback(answer.id, expected=label, wait=False)
    agent.propose(model=model(lambda ask: guesses["as good"][ask.task], name="as good"))
    agent.learn()
    [candidate] = agent.candidates()
    assert (candidate.status, candidate.spoiled) == ("trial", [])
    assert len(candidate.mended) > 10 and candidate.open > 5


def test_both_sides_get_the_same_cases_and_never_the_tasks_own(make):
    scripted = model(lambda ask: topic(ask.task) if "Think" in ask.prompt else "fees")
    agent = make(model=scripted, choices=list(TOPICS), learning={"lessons": False})
    agent.remember(tickets(30))
    agent.propose(instructions="Think.")
    agent.learn()
    assert agent.candidates()[0].status == "passed"
    for present, candidate in zip(scripted.requests[::2], scripted.requests[1::2], strict=True):
        assert present.messages[1:] == candidate.messages[1:]
        assert len(present.messages) > 2 and present.prompt.count(present.task) == 1
    assert len({request.task for request in scripted.requests}) == len(scripted.requests) / 2


def test_a_stored_answer_with_other_lessons_serves_as_no_side(make):
    agent, _ = served(make, 5, learning={"cases": False})
    agent.teach("Be polite.")
    agent.propose(instructions=SHOUT)
    assert agent.learn().model_calls == 10


def test_a_lesson_that_passes_its_duels_becomes_active(make):
    agent, _ = served(make, learning={"cases": False})
    assert agent.propose(lesson=SHOUT).id == "L1"
    agent.learn()
    for item in agent.queue(kind="duel"):
        agent.resolve(item.id, expected=f"{item.task.upper()}!")
    assert [(one.kind, one.status) for one in agent.candidates()] == [("lesson", "active")]
    assert agent.propose(lesson=SHOUT).status == "active"


def test_a_label_counts_once_and_goes_when_it_is_withdrawn(make):
    agent, _ = served(make, 3)
    agent.propose(instructions=SHOUT)
    agent.learn()
    item = agent.queue(kind="duel")[0]
    assert [agent.resolve(item.id, expected=f"{item.task.upper()}!") for _ in range(2)] == [True, False]
    assert agent.candidates()[0].labels == 1
    agent.withdraw(item.answer_id)
    assert (agent.candidates()[0].labels, agent.queue(kind="duel")[0].id) == (0, item.id)


def test_a_skipped_duel_counts_as_a_loss(make):
    agent, _ = served(make, 12)
    agent.propose(instructions=SHOUT)
    agent.learn()
    for item in agent.queue(kind="duel")[4:]:
        agent.resolve(item.id, best=item.options.index(f"{item.task.upper()}!"))
    assert (agent.candidates()[0].status, agent.candidates()[0].effect) == ("trial", None)


def test_duels_keep_to_the_budget_and_go_on_next_time(make):
    agent, _ = served(make)
    agent.propose(instructions=SHOUT)
    assert agent.learn(budget={"max_model_calls": 5}).model_calls <= 5
    agent.learn()
    assert agent.candidates()[0].duels == 12


@pytest.mark.parametrize(("prefers", "status"), [("capitals", "passed"), ("first", "trial")])
def test_a_judge_is_asked_in_both_orders_and_checked_by_people(make, prefers, status):
    def judge(request):
        shown = json.loads(request.messages[-1]["content"])
        return {"better": "first" if prefers == "first" or shown["first"].isupper() else "second"}

    agent, _ = served(make, reflector=model(None, judge, name="judge"), scorer="judge")
    agent.propose(instructions=SHOUT)
    agent.learn()
    label_duels(agent)
    [candidate] = agent.candidates()
    assert candidate.status == status
    assert (candidate.judge_checks, candidate.judge_agreement) == ((3, 0) if prefers == "first" else (2, 1))


def test_a_duel_that_was_cut_off_before_its_judge_is_judged_when_the_run_resumes(make, sql):
    outage = [Refused("Down.")]

    def judge(request):
        shown = json.loads(request.messages[-1]["content"])
        return outage.pop() if outage else {"better": "first" if shown["first"].isupper() else "second"}

    agent, _ = served(make, reflector=model(None, judge, name="judge"), scorer="judge")
    agent.propose(instructions=SHOUT)
    with pytest.raises(ModelError, match="Down"):
        agent.learn()
    assert agent.candidates()[0].open == 1
    agent.resume()
    duels = sql("SELECT id FROM safla_entries WHERE kind = 'duel' ORDER BY id")
    assert sql("SELECT data ->> 'duel' FROM safla_entries WHERE kind = 'duel_result' ORDER BY id") == duels


def test_a_candidate_is_tried_afresh_when_the_policy_changes(make):
    agent, _ = served(make)
    agent.propose(instructions=SHOUT)
    agent.propose(model=model(lambda ask: f"{ask.task.upper()}!", name="loud"))
    agent.propose(instructions="Shout it.")
    agent.learn()
    while agent.candidates()[1].status == "trial" or agent.candidates()[0].status == "trial":
        label_duels(agent, 1)
    agent.promote("C2")
    with pytest.raises(InputError, match="Propose it again"):
        agent.promote("C1")
    assert agent.propose(instructions=SHOUT).id == "C4"
    agent.learn()
    assert (agent.candidates()[3].duels, agent.candidates()[3].open) == (12, 0)


def test_forgetting_a_task_erases_its_duels(make, db):
    agent, answers = served(make, 3)
    agent.propose(instructions=SHOUT)
    agent.learn()
    agent.forget(answers[1].id)
    assert sorted(item.task for item in agent.queue(kind="duel")) == ["word0", "word2"]
    assert b"word1" not in stored_bytes(db).lower()


def test_each_tenant_has_its_own_candidates_and_tasks(make):
    agent, _ = served(make, 3)
    agent.ask("secret", scope="other")
    agent.propose(instructions=SHOUT, scope="other")
    agent.learn(scope="other")
    [item] = agent.queue(kind="duel", scope="other")
    assert (item.task, agent.candidates(), agent.queue(kind="duel")) == ("secret", [], [])
    with pytest.raises(InputError, match="no item"):
        agent.resolve(item.id, best=0, scope="third")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "one change"),
        ({"instructions": "A.", "lesson": "B."}, "one change"),
        ({"instructions": " "}, "some text"),
        ({"instructions": "Say the word."}, "already"),
        ({"instructions": "A.", "margin": 2}, "margin"),
        ({"instructions": "A.", "margin": float("nan")}, "margin"),
        ({"model": 3}, "LiteLLM name"),
        ({"lesson": 3}, "`lesson` must be text"),
    ],
)
def test_a_bad_proposal_is_refused(make, change, message):
    agent, _ = served(make, 0)
    with pytest.raises(InputError, match=message):
        agent.propose(**change)
    assert agent.candidates() == []


def test_there_are_no_duels_without_a_model_or_when_they_are_off(make):
    for settings in ({}, {"model": shouter(), "learning": {"replay": False}}):
        with pytest.raises(InputError, match="tried by duels, but"):
            make(**settings).propose(instructions=SHOUT)


def test_review_first_keeps_a_models_words_out_of_every_prompt_until_approval(make):
    scripted = shouter()
    agent = make(model=scripted, learning={"review": "first"})
    agent.feedback(agent.ask("zebra word").id, 0, note="Too quiet.")
    for row in shouting(10):
        agent.ask(row["text"])
    agent.ask("zebra word")
    assert not any("Shout" in prompt or "Wrong for" in prompt for prompt in prompts(scripted))
    assert agent.lessons()[0].status == "review"
    assert agent.policy().approve("L1").status == "trial"
    assert any(agent.ask(row["text"]).lessons for row in shouting(10, 10))


def test_with_complaints_alone_the_live_trial_compares_their_rates(make):
    rng = random.Random(0)
    agent = make(model=shouter(None), learning={"cases": False, "replay": False, "feedback_deadline": 1})
    agent.teach(SHOUT, trial=True)
    for row in shouting(90):
        answer = agent.ask(row["text"])
        if answer.text != row["label"] and rng.random() < 0.6:
            agent.feedback(answer.id, 0, wait=False)
    [lesson] = agent.lessons()
    assert lesson.status == "active" or lesson.evidence >= 25
    assert 0.3 < lesson.effect < 0.9


def test_the_command_line_shows_the_evidence(make, safla):
    agent = passed(make)
    assert "passed" in safla("candidates").stdout
    shown = safla("candidates", "C1").stdout
    assert all(part in shown for part in ("Mended: 8", "+1.000", "Cost a task"))
    assert "C9" in safla("candidates", "C9", code=2).stderr
    assert agent.discard("C1").status == "failed"


def test_an_answer_of_a_fallback_model_is_no_side_of_a_duel(make):
    down = True
    strong = model(lambda ask: Unavailable("down") if down else f"{ask.task.upper()}!", name="strong")
    agent, _ = served(make, scripted=[strong, model("no idea", name="weak")], models={"retries": 0, "cooldown": 0})
    agent.propose(instructions="Reworded.")
    agent.learn(budget={"max_model_calls": 9})
    assert agent.candidates()[0].duels == 0
    down = False
    agent.learn()
    assert (agent.candidates()[0].duels > 5, agent.queue(kind="duel")) == (True, [])


def test_duels_with_no_usable_reply_pass_nothing_by_a_margin_and_learn_says_why(make, caplog):
    reply = Reply("", 10, 99, cut_off=True)
    agent = make(model=ScriptedModel(lambda request: reply), learning=PLAIN)
    agent.remember(shouting(12))
    agent.propose(instructions="Reworded.", margin=0.1)
    result = agent.learn()
    assert (result.status, result.stop_reason, result.model_calls) == ("failed", "unusable_replies", 10)
    assert "cut off" in result.message and "C1 gets no more duels" in caplog.text
    assert agent.result(result.run_id).message == result.message
    assert (agent.candidates()[0].status, agent.candidates()[0].duels) == ("trial", 0)
    reply = "word"
    assert (agent.learn().status, agent.candidates()[0].duels) == ("finished", 7)


def test_learn_says_why_a_candidates_model_gave_no_usable_reply(make):
    agent, _ = served(make, 3)
    agent.propose(model=ScriptedModel([Reply("", 10, 99, cut_off=True)], name="thinker"))
    result = agent.learn()
    assert result.status == "failed" and "thinker: the reply was cut off" in result.message


def test_an_environment_that_labels_only_failures_still_gives_all_its_tasks(make):
    class Tutor(Environment):
        size = 12

        def start(self, episode):
            return Observation(f"task {episode}")

        def step(self, observation, action):
            return Outcome(1) if observation.text < "task 6" else Outcome(0, expected="b")

    agent = make(model=model("a"), learning=PLAIN)
    agent.run(Tutor())
    agent.propose(model=model("b", name="other"))
    agent.learn()
    assert (agent.candidates()[0].duels, agent.candidates()[0].open) == (12, 8)


def test_a_judge_that_cannot_decide_passes_nothing_by_a_margin(make):
    agent, _ = served(make, 25, reflector=model(None, {"better": "first"}, name="judge"), scorer="judge")
    agent.propose(instructions=SHOUT, margin=0.5)
    agent.learn()
    assert (agent.candidates()[0].status, agent.candidates()[0].open) == ("trial", 25)


def test_a_pass_does_not_outlive_its_labels(make):
    agent, answers = served(make)
    for answer in answers:
        agent.feedback(answer.id, expected=f"{answer.text.upper()}!")
    agent.propose(instructions=SHOUT)
    agent.learn()
    agent.withdraw(agent.candidates()[0].mended[0].id)
    with pytest.raises(InputError, match="has not passed"):
        agent.promote("C1")
    label_duels(agent)
    assert agent.promote("C1").status == "active"


def test_a_tenants_rollback_leaves_the_instructions_and_a_later_edit_is_used(make):
    agent = passed(make)
    agent.promote("C1")
    agent.policy("tenant").rollback(0)
    assert agent.ask("hi").text == "HI!"
    agent.policy().rollback(0)
    assert make(SHOUT, model=shouter(None)).ask("ho").text == "HO!"


def test_forgetting_erases_a_candidate_that_a_model_wrote_from_the_case(make, db):
    agent, _ = served(make, 1)
    source = agent.ask("Ada Lovelace wants a refund").id
    candidates.propose(held_by(agent), instructions="Be kind to Lovelace.", sources=[source])
    assert agent.forget(containing="Lovelace").flagged_lessons == ["C1"]
    assert [(one.text, one.status) for one in agent.candidates()] == [("(erased)", "failed")]
    assert b"Lovelace" not in stored_bytes(db)


def test_learning_is_bounded_even_where_the_budget_counts_only_iterations(make):
    agent, _ = served(make, 0, budget={"max_iterations": 2})
    assert agent.learn().budget["max_model_calls"] == 1000


def test_a_candidate_whose_model_fails_holds_up_no_other(make, caplog):
    agent, _ = served(make, models={"retries": 0})
    agent.propose(model=model(Unavailable("no such model"), name="typo"))
    agent.propose(instructions=SHOUT)
    assert agent.learn().status == "finished"
    assert [one.duels for one in agent.candidates()] == [0, 12]
    assert "safla discard C1" in caplog.text


def test_candidates_take_turns_and_one_label_settles_the_same_pair_for_all(make):
    agent, _ = served(make)
    agent.propose(instructions=SHOUT)
    agent.propose(instructions="Shout it.")
    agent.learn(budget={"max_model_calls": 9})
    assert [one.duels for one in agent.candidates()] == [4, 4]
    agent.learn()
    assert len(agent.queue(99, kind="duel")) == 12
    assert label_duels(agent) <= 12
    assert [one.status for one in agent.candidates()] == ["passed", "passed"]
