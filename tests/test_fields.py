"""Structured answers are corrected and scored field by field, and no task gets another's fields."""

import json
import random
from pathlib import Path

import pytest
from pydantic import BaseModel, field_validator
from worlds import model, prompts, stored_bytes, write_csv

from safla import InputError
from safla.learning import fields

SCHEMA = {
    "type": "object",
    "required": ["team", "urgent", "reply"],
    "additionalProperties": False,
    "properties": {
        "team": {"enum": ["cards", "billing"]},
        "urgent": {"type": "boolean"},
        "reply": {"type": "string"},
        "customer": {"type": "object", "properties": {"name": {"type": "string"}, "city": {"type": "string"}}},
    },
}
SLOTS = {"type": "object", "properties": {name: {"type": "string"} for name in ("artist", "track", "playlist")}}
ANSWER = {"team": "cards", "urgent": False, "reply": "Dear Ada, sorry."}
NO_LESSONS = {"lessons": False}
TASK = "refund my fee"
USER = "ada"


def follow_correction(request, default_answer):
    """Return the correction that the prompt holds for the task, as a model would, or else `default_answer`."""
    if "Correction for this task" not in request.prompt:
        return default_answer
    nearest_example = request.messages[-2]
    return json.loads(nearest_example["content"])


@pytest.fixture
def desk(make):
    def agent(answer=ANSWER, **settings):
        scripted = model(lambda ask: follow_correction(ask, answer))
        return make(**{"model": scripted, "answer_schema": SCHEMA, "learning": NO_LESSONS} | settings)

    return agent


def corrected(agent, *corrections):
    answer = agent.ask(TASK, user=USER)
    for expected in corrections:
        agent.feedback(answer.id, expected=expected)
    return agent.ask(TASK, user=USER).value


def test_a_correction_of_one_field_keeps_the_others_and_is_scored_by_their_share(desk):
    agent = desk()
    assert agent.feedback(agent.ask(TASK, user=USER).id, expected={"team": "billing"}).score == pytest.approx(2 / 3)
    assert agent.ask(TASK, user=USER).value == ANSWER | {"team": "billing"}
    assert agent.ask(TASK, user="bob").value == ANSWER


def test_corrections_of_fields_add_up_and_each_counts_once(desk):
    agent = desk()
    answer = agent.ask(TASK, user=USER)
    agent.feedback(answer.id, expected={"team": "billing"})
    assert agent.feedback(answer.id, expected='{"urgent": true}').score == pytest.approx(1 / 3)
    assert agent.feedback(answer.id, expected={"urgent": True}).duplicate
    assert agent.ask(TASK, user=USER).value == ANSWER | {"team": "billing", "urgent": True}


def test_a_nested_field_is_corrected_alone(desk):
    agent = desk(ANSWER | {"customer": {"name": "Ada", "city": "Rome"}})
    assert corrected(agent, {"customer": {"city": "Oslo"}})["customer"] == {"name": "Ada", "city": "Oslo"}


@pytest.mark.parametrize(
    ("correction", "whole"),
    [
        ({"track": "Blue"}, {"artist": "Joni", "track": "Blue"}),
        ({"playlist": "Calm"}, {"artist": "Joni", "track": "Red", "playlist": "Calm"}),
        ({"track": None}, {"artist": "Joni"}),
        ({"artist": "Joni", "playlist": "Red"}, {"artist": "Joni", "playlist": "Red"}),
        ({}, {}),
    ],
)
def test_where_fields_are_optional_a_correction_that_repeats_one_is_the_whole_answer(desk, correction, whole):
    assert corrected(desk({"artist": "Joni", "track": "Red"}, answer_schema=SLOTS), correction) == whole


@pytest.mark.parametrize("trusted", [True, False])
@pytest.mark.parametrize(
    ("expected", "cause"),
    [
        ({"team": "biling", "urgent": "very"}, "`team`.*`urgent`"),
        ({"taem": "billing"}, "taem"),
        ({"team": None}, "'team' is a required"),
        ({"customer": {"city": 7}}, "`customer.city`"),
        ("billing", "not of type 'object'"),
    ],
)
def test_a_correction_that_breaks_the_schema_is_refused_and_teaches_nothing(desk, expected, cause, trusted):
    agent = desk()
    with pytest.raises(InputError, match=cause):
        agent.feedback(agent.ask(TASK, user=USER).id, score=0, expected=expected, trusted=trusted)
    assert agent.queue(kind="feedback") == []
    assert agent.ask(TASK, user=USER).value == ANSWER


class Refund(BaseModel):
    amount: int
    reason: str = ""

    @field_validator("amount")
    @classmethod
    def positive(cls, amount):
        assert amount > 0, "no refund is negative"
        return amount


def test_a_correction_whose_json_text_is_nested_too_deep_is_refused(desk):
    agent = desk(answer_schema={"type": "object"})
    with pytest.raises(InputError, match="The expected answer is nested over 64 deep"):
        agent.feedback(agent.ask(TASK).id, expected='{"a":' * 3000 + "1" + "}" * 3000)


def test_a_pydantic_model_checks_corrections_and_its_object_is_a_whole_answer(desk):
    agent = desk({"amount": 5, "reason": "late"}, answer_schema=Refund)
    answer = agent.ask(TASK, user=USER)
    for expected, cause in [({"amount": -1}, "no refund is negative"), ({"amuont": 3}, "no such field")]:
        with pytest.raises(InputError, match=cause):
            agent.feedback(answer.id, expected=expected)
    assert corrected(agent, Refund(amount=7)) == Refund(amount=7)


def test_a_file_with_one_row_that_breaks_the_schema_teaches_nothing(desk):
    agent = desk()
    rows = [{"text": TASK, "label": ANSWER}, {"text": "lost card", "label": ANSWER | {"team": "loans"}}]
    with pytest.raises(InputError, match=r"2.*`team`"):
        agent.remember(rows)
    answer = agent.ask(TASK, user=USER)
    write_csv("marked.csv", [{"id": answer.id, "expected": cell} for cell in ('{"urgent": true}', '{"urgent": 3}')])
    with pytest.raises(InputError, match=r"3.*`urgent`"):
        agent.import_feedback("marked.csv")
    assert agent.ask(TASK, user=USER).value == ANSWER
    assert agent.remember(rows[:1]) == 1


@pytest.mark.both
def test_withdrawing_one_fields_correction_keeps_a_later_one(desk):
    agent = desk()
    answer = agent.ask(TASK, user=USER)
    agent.feedback(answer.id, expected={"reply": "Dear Zoltan."}, key="ann")
    agent.feedback(answer.id, expected={"team": "billing"}, key="bob")
    agent.withdraw(answer.id, "ann")
    assert desk().ask(TASK, user=USER).value == ANSWER | {"team": "billing"}
    agent.feedback(answer.id, expected={"urgent": True}, key="bob")
    assert desk().ask(TASK, user=USER).value == ANSWER | {"urgent": True}


def test_forgetting_erases_the_corrections_of_fields(desk, db):
    agent = desk()
    answer = agent.ask(TASK, user=USER)
    agent.feedback(answer.id, expected={"urgent": True}, key="ann")
    agent.feedback(answer.id, expected={"reply": "Dear Zoltan."}, key="bob")
    agent.withdraw(answer.id, "ann")
    assert b"Zoltan" in stored_bytes(db)
    agent.forget(answer.id)
    assert b"Zoltan" not in stored_bytes(db)


def test_an_end_users_correction_of_a_field_builds_on_what_stands_when_it_is_approved(desk):
    agent = desk()
    answer = agent.ask(TASK, user=USER)
    agent.feedback(answer.id, expected={"urgent": True}, trusted=False)
    agent.feedback(answer.id, expected={"team": "billing"})
    (item,) = agent.queue(kind="feedback")
    agent.resolve(item.id, approve=True)
    assert agent.ask(TASK, user=USER).value == ANSWER | {"team": "billing", "urgent": True}


@pytest.mark.usefixtures("seeded_ids")
def test_a_label_from_the_queue_may_give_one_field(desk):
    agent = desk()
    agent.ask(TASK, user=USER)
    (item,) = agent.queue(kind="label")
    with pytest.raises(InputError, match="`team`"):
        agent.resolve(item.id, expected={"team": "biling"})
    agent.resolve(item.id, expected={"team": "billing"})
    assert agent.ask(TASK, user=USER).value == ANSWER | {"team": "billing"}


def test_a_field_that_was_redacted_is_never_given_as_its_placeholder(desk):
    settings = {"redact": lambda text: text.replace("Ada", "####"), "model": model(lambda ask: ANSWER)}
    answer = desk(**settings).ask(TASK, user=USER)
    later = desk(**settings)
    later.feedback(answer.id, expected={"team": "billing"})
    assert later.ask(TASK, user=USER).value["reply"] == ANSWER["reply"]


def test_private_fields_are_kept_from_other_tasks_and_from_the_reflector(make):
    scripted = model(lambda ask: ANSWER if "Ada" in ask.task else ANSWER | {"reply": "Hello."}, "Fees are billing.")
    agent = make(model=scripted, answer_schema=SCHEMA, learning={"private_fields": ["reply"]})
    agent.feedback(agent.ask("Ada: refund my fee").id, expected={"team": "billing"}, note="Wrong team.", share=True)
    agent.feedback(agent.ask("Ada: refund the fee now").id, score=0, share=True)
    agent.ask("Bob: refund my fee")
    shown = [prompts(scripted)[-1], prompts(scripted, "reflector")[0], agent.advise("Bob: refund my fee").text]
    assert all('"team": "billing"' in text and "sorry" not in text for text in shown)
    assert agent.ask("Ada: refund my fee").value["reply"] == ANSWER["reply"]


def test_with_no_model_a_private_field_is_not_given_to_another_task(make):
    agent = make(answer_schema=SCHEMA, learning={"private_fields": ["reply"]})
    agent.remember([{"text": TASK, "label": ANSWER}])
    assert [agent.ask(task).value for task in (TASK, "refund my fee now")] == [ANSWER, None]


def test_a_private_field_is_named_at_any_depth_or_by_its_path():
    answer = {"name": "x", "orders": [{"Email": "a", "id": 1}], "customer": {"name": "Ada"}}
    public = {"name": "x", "orders": [{"id": 1}], "customer": {}}
    assert fields.without(answer, ["email", "customer.name"]) == public
    assert json.loads(fields.without(json.dumps(answer), ["email", "customer.name"])) == public


def requests(count):
    return [
        {
            "text": f"play song{number} by singer{number % 3}",
            "label": {"track": f"song{number}", "artist": f"singer{number % 3}"},
        }
        for number in range(count)
    ]


def slots_in(task):
    _, track, _, artist = task.split()
    return {"track": track, "artist": artist}


def test_a_run_its_report_and_an_evaluation_show_accuracy_by_field(make, safla):
    scripted = model(lambda ask: slots_in(ask.task) | ({"artist": "?"} if "singer0" in ask.task else {}))
    agent = make(model=scripted, answer_schema=SLOTS, learning=NO_LESSONS | {"answer_from_memory": False})
    by_field = agent.evaluate(requests(6)).by_field
    assert [(row.field, row.answers, row.right) for row in by_field] == [("artist", 6, 4), ("track", 6, 6)]
    safla("report", agent.run(requests(6)).run_id, "-o", "report.html")
    table = Path("report.html").read_text().partition('<table id="fields">')[2].partition("</table>")[0]
    assert table.index("artist") < table.index("66.7%") < table.index("track") < table.index("100.0%")


@pytest.mark.slow
def test_no_answer_holds_another_tasks_value_however_alike_the_tasks_are(make):
    rng = random.Random(0)
    scripted = model(lambda ask: {name: "?" if rng.random() < 0.1 else v for name, v in slots_in(ask.task).items()})
    agent = make(model=scripted, answer_schema=SLOTS, learning=NO_LESSONS)
    for row in requests(250):
        answer = agent.ask(row["text"])
        assert set(answer.value.values()) <= {"?", *row["label"].values()}
        agent.feedback(answer.id, expected=row["label"])


def test_an_answer_cell_that_was_written_over_is_the_whole_answer(desk):
    agent = desk({"answer": {"artist": "Blue"}}, answer_schema=SLOTS)
    agent.import_feedback([{"id": agent.ask("play Blue", user=USER).id, "answer": '{"track": "Blue"}'}])
    assert agent.ask("play Blue", user=USER).value == {"track": "Blue"}


def test_a_misspelt_field_of_a_nested_model_is_refused(desk):
    class Customer(BaseModel):
        city: str

    class Ticket(BaseModel):
        team: str
        customer: Customer | None

    agent = desk({"answer": {"team": "cards", "customer": {"city": "Rome"}}}, answer_schema=Ticket)
    with pytest.raises(InputError, match=r"`customer\.ctiy`: Ticket has no such field"):
        corrected(agent, {"customer": {"ctiy": "Oslo"}})
    corrected(agent, {"customer": {"city": "Oslo"}})
    assert agent.ask(TASK, user=USER).value.customer.city == "Oslo"


def test_an_answer_whose_private_field_cannot_be_taken_out_is_not_shown(desk):
    agent = desk(learning=NO_LESSONS | {"private_fields": ["reply"]})
    agent.feedback(agent.advise(TASK).id, 0, answer=f"```json\n{json.dumps(ANSWER)}\n```", share=True)
    advice = agent.advise(f"{TASK} now").text
    assert TASK in advice
    assert "Ada" not in advice


def test_a_misspelt_private_field_is_refused(desk):
    with pytest.raises(InputError, match="has no field 'replly'"):
        desk(learning={"private_fields": ["customer.city", "replly"]})
