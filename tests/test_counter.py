import json
from pathlib import Path

import pytest
from worlds import ROOT, WORDS, model

from safla import InputError

COUNTER = ROOT / "examples" / "counter.toml"
TRACE = """SELECT iteration, json_extract(result_repr, '$.value'), reward, round(result_jsd, 3),
    (SELECT patch_applied FROM reflection_patch p WHERE p.run_id = e.run_id AND p.iteration = e.iteration)
    FROM events e WHERE run_id = ? ORDER BY iteration"""


def test_the_first_run_overshoots_and_the_second_uses_the_lesson(safla, sql):
    first = safla("run", COUNTER, WORDS, "--json").json
    assert sql(TRACE, first["run_id"]) == [(1, 70, 70, 0.493, 0), (2, 120, 0, 0.169, 1), (3, 120, 80, 0, 0)]
    assert (first["status"], first["stop_reason"], first["violations"], first["alerts"]) == (
        "finished",
        "goal_met",
        1,
        [],
    )
    assert sql("SELECT id, iteration FROM policy_updates") == [(1, 2)]
    assert sql("SELECT id, type FROM goals") == [("G1", "goal"), ("C1", "constraint")]

    second = safla("run", COUNTER, WORDS, "--json").json
    assert [row[1] for row in sql(TRACE, second["run_id"])] == [70, 80, 90, 100]
    assert (second["violations"], second["model_calls"]) == (0, 0)


def test_a_larger_epsilon_turns_the_lesson_down(safla, sql):
    safla("run", COUNTER, WORDS, "--set", "learning.epsilon=0.2")
    assert sql("SELECT patch_applied FROM reflection_patch WHERE patch_text IS NOT NULL") == [(0,)]
    assert sql("SELECT * FROM policy_updates") == []


def test_a_lesson_is_accepted_when_reward_improved(make):
    replies = iter([10, 10, 80])
    scripted = model(lambda _: next(replies), lambda ask: "Add more." if '"value": 20' in ask.prompt else None)
    goals = [{"id": "G", "description": "Reach 100.", "check": "value >= 100"}]
    agent = make(
        model=scripted, environment={"kind": "counter"}, goals=goals, learning={"evidence": "step", "epsilon": 1}
    )
    assert agent.run().stop_reason == "goal_met"
    assert [(lesson.status, lesson.reason) for lesson in agent.lessons()] == [("active", "reward improved")]
    assert "Add more." in scripted.requests[-1].prompt


def test_high_drift_raises_an_alert(safla):
    result = safla("run", COUNTER, WORDS, "--set", "monitor.drift_threshold=0.4", "--json")
    assert [(alert["kind"], alert["iteration"]) for alert in result.json["alerts"]] == [("high_drift", 1)]
    assert "high_drift" in result.stderr


def test_a_goal_that_is_out_of_reach_stops_short(safla):
    goals = json.dumps([{"id": "G", "description": "Reach 500.", "check": "value >= 500"}])
    result = safla("run", COUNTER, WORDS, "--set", f"goals={goals}", "--json", code=3).json
    assert (result["status"], result["stop_reason"]) == ("stopped", "goal_not_met")


def test_goals_come_from_json_too(safla, sql):
    content = {"goals": [{"id": 1, "description": "Count."}], "constraints": ["Be kind."]}
    Path("goals.json").write_text(json.dumps(content, indent=1))
    assert "environment.kind=counter" in safla("run", "goals.json", code=2).stderr
    safla("run", "goals.json", WORDS, "--set", "environment.kind=counter")
    assert sql("SELECT id, type, description FROM goals") == [("1", "goal", "Count."), ("C1", "constraint", "Be kind.")]


def test_a_check_that_names_no_fact_says_which_there_are(make):
    agent = make(environment={"kind": "counter"}, goals=[{"id": "G", "description": "x", "check": "valeu > 1"}])
    with pytest.raises(InputError, match=r"G: .*valeu.*value"):
        agent.run()


def test_a_lesson_that_a_person_retired_does_not_come_back(safla):
    run = ("run", ROOT / "examples" / "counter.toml", WORDS)
    safla(*run)
    safla("lessons", "retire", "L1")
    safla(*run)
    assert [lesson["status"] for lesson in safla("lessons", "--json").json] == ["retired"]
