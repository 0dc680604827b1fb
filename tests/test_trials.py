"""Lessons through the real graph, with scripted models."""

import itertools
import json
import random
from pathlib import Path

import pytest
from worlds import TOPICS, model, prompts, shouter, shouting, tickets, topic

from safla import Environment, InputError, ModelError, Observation, Outcome
from safla.learning.lessons import MAX_TRIAL_AGE, Lesson
from safla.learning.trials import Draw, Trial
from safla.models.protocol import Unavailable

NO_CASES = {"cases": False}


def statuses(agent):
    return [lesson.status for lesson in agent.lessons()]


def serve(agent, count, score, start=0, **feedback):
    for number in range(start, start + count):
        answer = agent.ask(f"word{number}")
        agent.feedback(answer.id, score(answer), **feedback)


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize("verdict", [None, "helps", "does not help", "unproven"])
def test_a_lesson_helped_exactly_when_that_is_the_reason_for_its_change(verdict, again):
    lesson = Lesson("1", "Shout.", "trial", bases={"tried"}, trial=Trial(again=again, verdict=verdict))
    for now, basis, review in itertools.product((0, MAX_TRIAL_AGE), (None, "tried", "other"), (False, True)):
        _, reason = lesson.due(now=now, basis=basis, review=review) or (None, None)
        assert lesson.helped(now=now, basis=basis) == (reason in ("it helps", "it still helps"))
    assert lesson.helped(now=0, basis="tried") == (verdict == "helps")


def test_a_lesson_that_is_not_on_trial_has_not_just_helped():
    assert not Lesson("1", "Shout.", "active").helped(now=0, basis=None)


@pytest.mark.parametrize(("effect", "low", "high"), [(0, 0, 0.05), (-0.1, 0, 0.01), (0.3, 0.9, 1)])
@pytest.mark.slow
def test_the_bet_keeps_its_error_bounds(effect, low, high):
    rng, accepted = random.Random(0), 0
    for _ in range(400):
        trial = Trial()
        while not trial.verdict:
            shown = rng.random() < 0.5
            trial.waiting["episode"] = Draw(shown, 0.5, 0.5, 0, float(rng.random() < 0.5 + effect * shown))
            trial.advance(0)
        accepted += trial.verdict == "helps"
    assert low <= accepted / 400 <= high


def test_rewards_count_in_the_order_of_decisions_and_a_missing_one_moves_nothing():
    trial = Trial()
    trial.waiting.update(first=Draw(True, 0.5, 0.5, deadline=10), second=Draw(True, 0.5, 0.5, deadline=11, reward=1.0))
    trial.advance(9)
    assert (trial.samples, trial.wealth) == (0, 1)
    trial.advance(10)
    assert (trial.samples, trial.wealth) == (1, 1.125)


@pytest.mark.slow
def test_a_helpful_lesson_passes_its_randomised_trial_with_no_extra_calls(make, sql):
    scripted = shouter()
    agent = make(model=scripted, learning={"replay": False})
    result = agent.run(shouting(70))
    [lesson] = agent.lessons()
    assert (lesson.status, lesson.effect, lesson.pairs) == ("active", 1, 0)
    assert lesson.evidence >= 20
    assert 0.5 < lesson.interval[0] < 1
    assert len(prompts(scripted)) == result.iterations == 70
    assert sql("SELECT min(reward) FROM events WHERE iteration > (SELECT iteration FROM policy_updates)") == [(1,)]
    assert sql("SELECT patch_applied FROM reflection_patch ORDER BY iteration")[0] == (1,)


def test_duels_settle_a_trial_sooner_and_stay_out_of_the_runs_figures(make, sql):
    scripted = shouter()
    agent = make(model=scripted)
    result = agent.run(shouting(20))
    [lesson] = agent.lessons()
    assert (lesson.status, lesson.pairs) == ("active", 9)
    assert result.iterations == result.scored == len(sql("SELECT * FROM events")) == 20
    assert result.model_calls == scripted.calls <= 20 + 18 + len(prompts(scripted, "reflector"))

    asked = [request for request in scripted.requests if request.role == "policy"]
    replays = [request for number, request in enumerate(asked) if request.task in (one.task for one in asked[:number])]
    assert len({request.task for request in replays}) == 9
    assert len({(request.task, "Shout" in request.prompt) for request in replays}) == len(replays)
    assert not any(f"{request.task.upper()}!" in request.prompt for request in replays)
    sources = {source["task"] for source in agent.policy().origin("L1")["sources"]}
    assert len(sources) == 3
    assert sources.isdisjoint(request.task for request in replays)


def test_a_lesson_that_mends_nothing_gets_no_more_duels(make, monkeypatch):
    monkeypatch.setattr("safla.learning.duels.LEAST_HOPE", 0.125)
    agent = make(model=shouter("Whisper the word."))
    agent.run(shouting(40))
    [lesson] = agent.lessons()
    assert (lesson.status, lesson.pairs) == ("trial", 7)
    assert 0 < lesson.progress < 1


@pytest.mark.slow
def test_duels_keep_to_their_allowance(make):
    numbers = itertools.count()
    rng = random.Random(1)
    scripted = model(
        lambda ask: f"{ask.task.upper()}!" if rng.random() < 0.3 + 0.3 * ("rule" in ask.prompt) else "no",
        lambda _: f"Follow rule {next(numbers)}.",
    )
    make(model=scripted, learning={"replay_budget": 0, "max_trials": 8}).run(shouting(120))
    assert len(prompts(scripted)) - 120 in (99, 100)


def test_learn_reflects_on_waiting_feedback_and_settles_duels_by_known_labels(make):
    scripted = shouter()
    agent = make(model=scripted, scorer="exact")
    for row in shouting(20):
        agent.feedback(agent.ask(row["text"]).id, 0, expected=row["label"], wait=False, share=True)
    assert (scripted.calls, agent.lessons()) == (20, [])
    result = agent.learn()
    assert (result.status, result.iterations, result.model_calls, statuses(agent)) == ("finished", 0, 19, ["active"])
    assert agent.learn().model_calls == 0


@pytest.mark.slow
def test_a_retired_lesson_is_shown_to_the_reflector_and_not_tried_again_reworded(make):
    wordings = itertools.chain(
        ["Always whisper the word you are given."], itertools.cycle(["always whisper the word that you are given"])
    )
    scripted = shouter(lambda _: next(wordings))
    agent = make(model=scripted)
    serve(agent, 3, lambda _: 0)
    agent.policy().retire("L1")
    serve(agent, 100, lambda _: 0, start=3)
    assert statuses(agent) == ["retired"]
    reflections = prompts(scripted, "reflector")
    assert "so write another:\n- Always whisper" in reflections[-1]
    # 3 failures, then 6, 12, 24 and 48: it backs off while nothing comes of it.
    assert len(reflections) == 5
    assert reflections[-1].count("Agent's answer") == 5


def test_lessons_that_name_different_labels_are_not_rewordings(make):
    lessons = iter(["Send every such ticket straight to team_a.", "Send every such ticket straight to team_b."])
    agent = make(model=shouter(lambda _: next(lessons)))
    serve(agent, 2, lambda _: 0, note="Wrong team.")
    assert statuses(agent) == ["trial", "trial"]


def test_only_so_many_trials_run_at_once(make):
    numbers = itertools.count()
    scripted = shouter(lambda _: f"Try rule {next(numbers)}.")
    agent = make(model=scripted, learning={"max_trials": 2})
    serve(agent, 20, lambda _: 0)
    assert (statuses(agent), len(prompts(scripted, "reflector"))) == (["trial", "trial"], 2)


def test_nothing_is_learned_from_an_outage_or_a_cut_off_reply(make):
    class Down(Environment):
        size = 8

        def start(self, episode):
            return Observation(f"task {episode}")

        def step(self, observation, action):
            return Outcome(0, "timed out", outage=True)

    scripted = shouter()
    make(model=scripted).run(Down())
    assert not prompts(scripted, "reflector")
    assert not any("Wrong" in prompt for prompt in prompts(scripted))

    scripted = model({"rationale": "no answer here"}, "A lesson.")
    make(name="other", model=scripted).run(shouting(4))
    assert not prompts(scripted, "reflector")
    with pytest.raises(ModelError):
        make(name="third", model=model(Unavailable("down")), models={"retries": 0}).ask("hello")


def accepted(make, **settings):
    agent = make(model=shouter(), **settings)
    agent.run(shouting(20))
    return agent


@pytest.mark.parametrize(
    "change", [{"model": shouter(name="newer")}, {"model": shouter(), "instructions": "Other words."}]
)
@pytest.mark.slow
def test_a_new_model_or_new_instructions_put_accepted_lessons_back_on_trial(make, change):
    accepted(make).teach("Be polite.")
    agent = make(**change)
    serve(agent, 1, lambda _: 1, start=100)
    assert [(one.status, one.reason) for one in agent.lessons()] == [
        ("trial", "the model or the instructions changed"),
        ("pinned", "taught by a person"),
    ]
    serve(agent, 50, lambda answer: answer.text.endswith("!"), start=101)
    assert (statuses(agent), agent.policy().version) == (["active", "pinned"], 3)


@pytest.mark.slow
def test_an_accepted_lesson_that_turns_harmful_is_retired(make, sql):
    agent = accepted(make)
    serve(agent, 25, lambda _: 1, start=100)
    serve(agent, 60, lambda answer: not answer.text.endswith("!"), start=200)
    assert statuses(agent) == ["retired"]
    assert sql("SELECT change FROM policy_updates ORDER BY id") == [("added",), ("removed",)]


def test_review_holds_an_accepted_lesson_for_a_person(make):
    agent = accepted(make, learning={"review": True})
    assert (statuses(agent), agent.ask("hi").text) == (["review"], "hi")
    agent.policy().approve("L1")
    assert (statuses(agent), agent.ask("ho").text) == (["active"], "HO!")
    with pytest.raises(InputError, match="not waiting for review"):
        agent.policy().approve("L1")


def test_a_frozen_policy_uses_what_was_accepted_and_changes_nothing(make):
    accepted(make).teach("An unproven idea.", trial=True)
    scripted = shouter()
    frozen = make(model=scripted, learning={"enabled": False})
    before = frozen.lessons()
    assert frozen.run(shouting(10, start=500)).mean_reward == 1
    frozen.feedback(frozen.ask("word900").id, 0, expected="a frozen correction", note="No.")
    frozen.ask("word900")
    assert frozen.lessons() == before
    assert not any(text in prompt for prompt in prompts(scripted) for text in ("unproven", "WORD50", "correction"))


def test_a_lesson_about_one_kind_of_task_goes_only_with_that_kind(make):
    narrow = {"critique": "c", "lesson": "Loans go to the lending desk.", "only_like": [1, 2, 3]}
    scripted = model(lambda ask: "fees" if topic(ask.task) == "loans" else topic(ask.task), narrow)
    agent = make(model=scripted, learning=NO_CASES | {"replay": False})
    agent.run(tickets(30))
    agent.policy().pin("L1")
    agent.policy().export("lessons.json")
    twin = make(name="twin", model=scripted)
    twin.policy().load("lessons.json")
    for one in (agent, twin):
        assert {label: one.ask(words).lessons for label, words in TOPICS.items() if one.ask(words).lessons} == {
            "loans": ["L1"]
        }


def test_lessons_in_a_prompt_keep_under_the_token_cap_and_the_closest_win(make):
    agent = make(model=model("x"), learning={"lesson_tokens": 30})
    for words in TOPICS.values():
        agent.teach(f"Mind {words}.")
    shown = agent.ask(TOPICS["login"]).lessons
    assert len(shown) == 2
    assert "L3" in shown
    with pytest.raises(InputError, match="longer than"):
        agent.teach("word " * 100)


def test_rollback_restores_an_earlier_version_and_can_itself_be_undone(make):
    agent = accepted(make)
    policy = agent.policy()
    agent.teach("Be polite.")
    assert [lesson.id for lesson in policy.rollback(0)["removed"]] == ["L1", "L2"]
    assert agent.ask("hi").lessons == []
    policy.rollback(2)
    assert statuses(agent) == ["active", "pinned"]
    assert policy.diff(2) == {"added": [], "removed": []}
    with pytest.raises(InputError, match="no policy version 99"):
        policy.rollback(99)


def test_an_export_imports_once_and_can_be_made_to_prove_itself(make):
    accepted(make).policy().export("lessons.json")
    other = make(name="other").policy()
    assert [lesson.status for lesson in other.load("lessons.json", trial=True)] == ["trial"]
    assert other.load("lessons.json") == []
    Path("bad.json").write_text(json.dumps({"lessons": ["Fine.", {"status": "active"}]}))
    with pytest.raises(InputError, match="lesson 2"):
        other.load("bad.json")
    assert len(other.lessons()) == 1


@pytest.mark.slow
def test_two_deployments_on_one_database_do_not_keep_restarting_a_trial(make):
    agents = [make(text, model=shouter(None), learning=NO_CASES) for text in ("Old.", "New.")]
    agents[0].teach("Shout the word.", trial=True)
    for number, row in enumerate(shouting(60)):
        given = agents[number % 2].ask(row["text"])
        agents[number % 2].feedback(given.id, given.text == row["label"])
    assert agents[0].lessons()[0].status == "active"


@pytest.mark.slow
def test_an_accepted_lesson_that_is_shown_to_do_nothing_is_retired(make, monkeypatch):
    monkeypatch.setattr("safla.learning.trials.MAX_SAMPLES", 80)
    first = make(model=shouter(), learning=NO_CASES)
    first.run(shouting(30))
    assert first.lessons()[0].status == "active"
    better = make(model=model(lambda ask: f"{ask.task.upper()}!", name="better"), learning=NO_CASES)
    better.run(shouting(90, 30))
    assert (better.lessons()[0].status, better.lessons()[0].reason) == ("retired", "it no longer helps")
