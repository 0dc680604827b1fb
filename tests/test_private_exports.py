"""No export and import turns an end user's private text into shared text."""

import json
import re
from pathlib import Path

import pytest
from worlds import model, prompts, shouter, shouting, write_csv

from safla import Dataset, InputError

QUESTION = "Where is my order?"
LESSON = "Shout the word."


def redact_user_ids(text):
    return re.sub(r"(?<=user-)\d", "#", text)


def get_advised_streets(agent, user):
    return sorted(set(re.findall(r"Elm|Oak|Ash", agent.advise(QUESTION, user=user).text)))


def get_streets_by_user(agent):
    return [get_advised_streets(agent, user) for user in ("user-1", "user-2", "user-3", None)]


def write_policy(**content):
    Path("policy.json").write_text(json.dumps({"safla_policy": 1, **content}))
    return "policy.json"


def correct_orders(agent):
    """Give two users and an anonymous one a private correction each, and add one shared correction."""
    for user, street in (("user-1", "Elm"), ("user-2", "Oak"), (None, "Ash")):
        answer = agent.ask(QUESTION, user=user, metadata={"customer_id": "acme"})
        agent.feedback(answer.id, expected=f"It is in {street} Street.", wait=False)
    agent.feedback(agent.ask("When do you open?", user="user-1").id, expected="At 9.", share=True, wait=False)
    return agent


def is_lesson_served(agent):
    return LESSON in agent.advise("word1", user="user-9").text


@pytest.fixture
def source(make):
    return correct_orders(make(model=model("I do not know."), learning={"lessons": False}))


@pytest.fixture
def target(make):
    return make(db="target.db")


@pytest.fixture
def source_with_lesson(make):
    """An agent with an active lesson that a model wrote from an end user's rows, and that nobody approved."""
    agent = make()
    agent.import_policy(write_policy(lessons=[{"text": LESSON, "status": "active", "shared": False}]))
    return agent


def test_policy_keeps_each_correction_with_its_user(source, target):
    source.export_policy("policy.json", corrections=True)
    assert "user-1" not in Path("policy.json").read_text()
    imported = target.import_policy("policy.json")
    assert imported.corrections == 4
    assert any("kept private, as they were where they were exported: 3" in note for note in imported.notes)
    assert get_streets_by_user(target) == [["Elm"], ["Oak"], [], []]
    assert "At 9." in target.advise("When do you open?", user="user-3").text
    assert target.import_policy("policy.json").corrections == 0


def test_released_policy_file_shares_labels_and_reports_prose(target):
    corrections = [{"task": "lost my card", "expected": "cards"}, {"task": QUESTION, "expected": "In Elm Street."}]
    imported = target.import_policy(write_policy(corrections=corrections))
    assert imported.corrections == 2
    assert imported.notes == [
        "Corrections kept private, since the file does not say whose they are: 1. "
        "To let every user's requests use them, import the file with --share or `share=True`."
    ]
    assert "cards" in target.advise("lost my card", user="user-3").text
    assert get_advised_streets(target, "user-3") == []

    assert target.import_policy("policy.json", share=True).notes == []
    assert get_advised_streets(target, "user-3") == ["Elm"]


def test_policy_with_a_bad_user_key_is_rejected(target):
    with pytest.raises(InputError, match=r"`corrections\[1\].user_key`"):
        target.import_policy(write_policy(corrections=[{"task": "Hi", "expected": "Hello", "user_key": "ada"}]))


def test_lesson_written_from_users_rows_stays_unapproved_across_a_lesson_file(make, target, caplog):
    source = make(model=shouter())
    source.run([row | {"user_id": f"user-{number}"} for number, row in enumerate(shouting(12))])
    source.policy().export("lessons.json")
    assert [(row["text"], row["shared"]) for row in json.loads(Path("lessons.json").read_text())["lessons"]] == [
        (LESSON, False)
    ]
    target.policy().load("lessons.json", trial=True)
    assert not any(is_lesson_served(target) for _ in range(20))
    assert "safla lessons approve" in caplog.text


def test_unapproved_lesson_stays_unapproved_across_a_policy(source_with_lesson, target):
    source_with_lesson.export_policy("exported.json")
    imported = target.import_policy("exported.json")
    assert [lesson.status for lesson in imported.lessons] == ["active"]
    assert any("L1" in note and "safla lessons approve" in note for note in imported.notes)
    assert target.import_policy("exported.json").lessons == []
    assert not is_lesson_served(target)
    assert [item.kind for item in target.queue(kind="lesson")] == ["lesson"]

    source_with_lesson.policy().approve("L1")
    source_with_lesson.export_policy("exported.json")
    assert target.import_policy("exported.json").notes == []
    assert is_lesson_served(target)


@pytest.mark.parametrize("choices", [None, ["cards", "fees"]])
def test_unapproved_lesson_still_serves_replies_that_are_labels(make, choices):
    scripted = model("cards")
    agent = make(model=scripted, choices=choices)
    lessons = [{"text": LESSON, "status": "active", "shared": False}]
    agent.import_policy(write_policy(choices=["cards", "fees"], lessons=lessons))
    assert agent.queue(kind="lesson") == []
    agent.ask("lost my card", user="user-9")
    assert LESSON in prompts(scripted)[-1]
    assert not is_lesson_served(agent)


@pytest.mark.parametrize(
    ("lesson", "share", "is_served"),
    [
        ({"status": "active", "samples": 40}, False, False),
        ({"status": "active", "samples": 40}, True, True),
        ({"status": "active", "samples": 0, "taught": True}, False, True),
        ({"status": "pinned", "samples": 40}, False, True),
        ({"status": "active"}, False, True),
    ],
)
def test_released_lesson_is_public_only_if_a_person_chose_it(make, target, lesson, share, is_served):
    lessons = [{"text": LESSON, **lesson}]
    target.import_policy(write_policy(lessons=lessons), share=share)
    Path("lessons.json").write_text(json.dumps({"safla_lessons": 1, "lessons": lessons}))
    loader = make()
    loader.policy().load("lessons.json", share=share)
    assert (is_lesson_served(target), is_lesson_served(loader)) == (is_served, is_served)


def test_exported_prompt_omits_a_lesson_until_it_is_approved(source_with_lesson, caplog):
    assert LESSON not in source_with_lesson.export_prompt()
    assert "Lessons left out, since a model wrote them from end users' requests: L1." in caplog.text
    source_with_lesson.policy().approve("L1")
    assert LESSON in source_with_lesson.export_prompt()


def test_improve_tests_drafts_without_unapproved_lessons(make, source_with_lesson):
    scripted = model("I do not know.", {"critique": "Too vague.", "instructions": "Name a location."})
    agent = make(model=scripted, learning={"scorer": "f1"})
    rows = [{"text": f"Where is order {number}?", "answer": "At home.", "user_id": number} for number in range(8)]
    agent.improve(rows, budget={"max_model_calls": 40})
    assert prompts(scripted)
    assert not any(LESSON in prompt for prompt in prompts(scripted))


def test_fine_tuning_export_counts_the_private_cases_that_it_omits(source, safla):
    result = safla("export", "cases", "-o", "cases.jsonl", "--json")
    assert result.json["rows"] == 1
    assert "Cases left out, since they hold end users' private text: 3. --share writes those too." in result.stderr
    assert "Street" not in Path("cases.jsonl").read_text()
    assert safla("export", "cases", "-o", "cases.jsonl", "--share", "--json").json["rows"] == 4


def test_reflections_on_private_rows_are_exported_only_with_share(make, safla):
    make(model=shouter()).run(Dataset(shouting(12), share=False))
    result = safla("export", "reflections", "--all", "-o", "reflections.jsonl", "--json")
    shared = safla("export", "reflections", "--all", "-o", "reflections.jsonl", "--share", "--json")
    assert result.json["rows"] == 0 < shared.json["rows"]
    assert f"Reflections left out, since they hold end users' private text: {shared.json['rows']}." in result.stderr


@pytest.mark.parametrize("path", ["cases.jsonl", "cases.csv", "cases.xlsx"])
def test_table_of_cases_keeps_each_case_with_its_user(source, target, safla, path):
    safla("export", "cases", "--table", "-o", path)
    assert target.remember(path) == 4
    assert get_streets_by_user(target) == [["Elm"], ["Oak"], [], []]
    assert "At 9." in target.advise("When do you open?", user="user-3").text


def test_table_of_cases_does_not_merge_users_whose_ids_were_redacted(make, safla):
    correct_orders(make(model=model("No idea."), redact="test_private_exports:redact_user_ids"))
    safla("export", "cases", "--table", "-o", "cases.jsonl")
    assert [(task.user, task.is_private) for task, _ in Dataset("cases.jsonl").tasks()] == [
        *[(None, True)] * 3,
        (None, False),
    ]


@pytest.mark.parametrize(("user", "path"), [("user-1", "answers.csv"), (None, "answers.jsonl")])
def test_exported_served_answers_are_private(make, safla, user, path):
    make(model=model("It is in Elm Street.")).ask(QUESTION, user=user)
    safla("export", "answers", "-o", path)
    assert [(task.user, task.is_private) for task, _ in Dataset(path).tasks()] == [(user, True)]


@pytest.mark.parametrize(("options", "expected"), [({"user": "account"}, ("7", True)), ({}, (None, False))])
def test_exported_answers_of_a_run_are_as_private_as_its_rows(make, safla, options, expected):
    path = write_csv("rows.csv", [{"text": QUESTION, "expected": "At home.", "account": "7"}])
    make(model=model("No idea."), environment={"kind": "dataset", "path": path, **options}).run()
    safla("export", "answers", "-o", "answers.csv")
    assert [(task.user, task.is_private) for task, _ in Dataset("answers.csv").tasks()] == [expected]
