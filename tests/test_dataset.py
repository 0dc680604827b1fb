import json
from pathlib import Path

import numpy as np
import pytest
from pydantic import BaseModel, field_validator
from worlds import WORDS, model, prompts, tickets, topic, write_csv

from safla import Dataset, InputError, ModelError
from safla.models.protocol import Reply
from safla.testing import ScriptedModel


@pytest.mark.slow
def test_with_no_model_it_learns_from_its_cases_and_says_that_lessons_need_one(safla, sql):
    result = safla("run", write_csv("rows.csv", tickets(80)), WORDS, "--json")
    assert (result.json["iterations"], result.json["model_calls"]) == (80, 0)
    assert result.json["last_reward"] == 1 > result.json["first_reward"]
    assert "Lessons need a model" in result.stderr
    embedding, divergence = sql("SELECT state_embedding, state_jsd FROM events WHERE iteration = 50")[0]
    assert np.linalg.norm(np.frombuffer(embedding, "<f4")) == pytest.approx(1)
    assert 0 < divergence < 1


def test_the_policy_never_sees_a_rows_answer_before_it_acts(make):
    rows = [{"text": f"question {number}", "label": f"secret{number}z"} for number in range(20)]
    scripted = model("no idea")
    make(model=scripted).run(rows)
    seen = prompts(scripted)
    assert not any(row["label"] in prompt for row, prompt in zip(rows, seen, strict=True))
    assert "secret0z" in seen[1]


def test_with_scores_only_no_answer_is_ever_revealed(make, sql):
    rows = [{"text": f"question {number}", "label": f"secret{number}z"} for number in range(12)]
    scripted = model("no idea")
    make(model=scripted).run(Dataset(rows, reveal="score"))
    assert prompts(scripted, "reflector")
    assert not any("secret" in request.prompt for request in scripted.requests)
    assert sql("SELECT count(*) FROM safla_entries WHERE text LIKE '%secret%'") == [(0,)]


@pytest.mark.parametrize(
    ("said", "taken"),
    [("Cards.", "cards"), ("The team is LOANS", "loans"), ("not cards", None), ("cards or fees", None), ("pets", None)],
)
def test_answers_are_kept_to_the_known_labels(make, sql, said, taken):
    scripted = ScriptedModel(said)
    make(model=scripted).run(tickets(20), budget={"max_iterations": 1})
    assert sql("SELECT action_text FROM events") == [(taken,)]
    assert scripted.requests[0].schema["properties"]["answer"]["enum"] == ["cards", "fees", "loans", "login"]


def test_labels_that_differ_in_case_or_spacing_are_one():
    labels = ["Card fee", "card  fee", " CARD FEE", "NA", "na", "NA"]
    assert Dataset([{"text": "x", "label": label} for label in labels]).choices == ["Card fee", "NA"]


def test_a_row_with_no_answer_is_answered_and_not_scored(make, sql):
    rows = tickets(20)
    rows[3]["label"] = " "
    result = make(model=model(lambda ask: topic(ask.task)), learning={"answer_from_memory": False}).run(rows)
    assert (result.iterations, result.scored, result.mean_reward) == (20, 19, 1)
    assert sql("SELECT action_text, reward FROM events WHERE iteration = 4") == [(topic(rows[3]["text"]), None)]


@pytest.mark.parametrize(
    ("columns", "found"),
    [
        (["ID", "Message", "Intent", "date"], (["Message"], "Intent")),
        (["complaint", "Label"], (["complaint"], "Label")),
        (["id", "text", "desk"], (["text"], "desk")),
        (["question"], (["question"], None)),
    ],
)
def test_evident_columns_are_found(columns, found):
    dataset = Dataset([dict.fromkeys(columns, "x")])
    assert (dataset.inputs, dataset.expected) == found


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"a": "x", "b": "y"}, {}, "which column is the input"),
        ({"text": "x", "label": "y", "answer": "z"}, {}, "could each be the expected column"),
        ({"text": "x", "desk": "y", "date": "z"}, {}, "which column is the answer"),
        ({"text": "x", "label": "y"}, {"input": "body"}, "has no column `body`"),
        ({"text": "x", "label": "y"}, {"input": ["text", "label"], "expected": "label"}, "the policy would see it"),
        ({"text": " ", "label": "y"}, {}, "row 1: `text` is empty"),
        ({"text": "x", "label": "many"}, {"scorer": "number"}, "row 1: The expected value"),
    ],
)
def test_unclear_data_is_refused_with_the_cause(row, options, message):
    with pytest.raises(InputError, match=message):
        Dataset([row], **options)


def test_a_scorer_of_the_users_own_is_found_beside_the_loop_file(safla):
    Path("my_scorers.py").write_text("def half(answer, expected):\n    return 0.5 * (answer == expected)\n")
    write_csv("rows.csv", [{"text": "same", "label": "a"}] * 3)
    Path("loop.toml").write_text('[environment]\npath = "rows.csv"\nscorer = "my_scorers:half"')
    assert safla("run", "loop.toml", WORDS, "--json").json["mean_reward"] == pytest.approx(1 / 3)


def test_the_judge_is_paid_for_and_an_unreadable_grade_is_not_a_zero(make):
    grades = iter([{"score": 0.8}, "Looks fine."])
    scripted = ScriptedModel(lambda ask: next(grades) if ask.role == "judge" else "about four")
    rows = [{"text": "2 + 2", "label": "4"}, {"text": "1 + 3", "label": "four"}]
    result = make(model=scripted).run(Dataset(rows, scorer="judge"))
    assert (result.scored, result.mean_reward, result.model_calls) == (1, 0.8, 4)
    with pytest.raises(InputError, match="judge scorer needs a model"):
        make().run(Dataset(rows, scorer="judge"))


class Order(BaseModel):
    item: str
    count: int

    @field_validator("count")
    @classmethod
    def positive(cls, count):
        assert count > 0
        return count


def test_a_pydantic_model_types_the_answer(make):
    answers = [
        {"answer": {"item": "pen", "count": 2}},
        {"answer": {"item": "pen"}},
        {"answer": {"item": "pen", "count": 0}},
    ]
    agent = make(model=ScriptedModel(answers), answer_schema=Order)
    assert agent.ask("two pens").value == Order(item="pen", count=2)
    for cause in ("required", "not a valid Order"):
        with pytest.raises(ModelError, match=cause):
            agent.ask("pens")


def test_extraction_is_scored_field_by_field_from_a_csv_cell(make):
    Path("order.json").write_text(json.dumps(Order.model_json_schema()))
    write_csv("rows.csv", [{"text": "two pens", "expected": '{"item": "pen", "count": 2}'}])
    agent = make(model=model({"answer": {"item": "pen", "count": 3}}), answer_schema="order.json")
    assert agent.run("rows.csv").mean_reward == 0.5


@pytest.mark.parametrize(
    "reply", [Reply('{"answer": "flip"}', 1, 1, cut_off=True), '{"answer": "fl', '{"rationale": "x"}', " "]
)
def test_a_cut_off_or_unreadable_reply_is_never_acted_on(make, reply):
    from worlds import Switch

    switch = Switch(episodes=9)
    result = make(model=ScriptedModel([reply])).run(switch)
    assert switch.effects() == []
    assert (result.status, result.stop_reason, result.unusable_replies) == ("failed", "unusable_replies", 5)


def test_one_bad_reply_costs_one_row_and_its_label_is_still_learned(make):
    scripted = ScriptedModel(['{"answer": ', "b"])
    result = make(model=scripted).run([{"text": "one", "label": "alpha"}, {"text": "two", "label": "b"}])
    assert (result.status, result.mean_reward, result.unusable_replies) == ("finished", 0.5, 1)
    assert "alpha" in scripted.requests[1].prompt


def test_a_file_that_changed_under_a_paused_run_is_noticed(safla):
    safla("run", write_csv("rows.csv", tickets(6)), WORDS, "--set", "budget.max_iterations=3", code=3)
    write_csv("rows.csv", tickets(6, seed=1))
    assert "has changed" in safla("resume", "--set", "budget.max_iterations=6", code=2).stderr
    write_csv("rows.csv", tickets(6))
    assert safla("resume", "--set", "budget.max_iterations=6", "--json").json["iterations"] == 6
