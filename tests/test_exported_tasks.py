"""Whole tasks in exports, in history and in the report."""

import csv
import json
import re
from pathlib import Path

import pytest

from safla.testing import ScriptedModel

PICTURE = "data:image/png;base64,aGVsbG8gcGljdHVyZQ=="
CHAT = [
    {"role": "system", "content": "Be kind."},
    {"role": "user", "content": "Where is the branch?"},
    {"role": "assistant", "content": "Shall I look?"},
    {"role": "user", "content": "Yes please"},
]
WITH_PICTURE = [
    {
        "role": "user",
        "content": [{"type": "text", "text": "Is it torn?"}, {"type": "image_url", "image_url": {"url": PICTURE}}],
    }
]
ROWS = [
    {"task": "Hello", "context": None, "metadata": None, "expected": "greetings"},
    {"task": CHAT, "context": None, "metadata": {"user": "ada"}, "expected": "branches"},
    {"task": {"subject": "Late", "photo": PICTURE}, "context": None, "metadata": None, "expected": "orders"},
    {"task": WITH_PICTURE, "context": None, "metadata": None, "expected": "cards"},
    {"task": "Is it open?", "context": ["It is shut."], "metadata": None, "expected": "hours"},
]
MARK = re.compile(r"\[(system prompt|context|picture|link|conversation) [a-z]+\]")


@pytest.fixture
def agent(make):
    agent = make(model=ScriptedModel("billing"))
    for row in ROWS:
        answer = agent.ask(row["task"], context=row["context"], metadata=row["metadata"])
        agent.feedback(answer.id, score=0, expected=row["expected"], share=True, wait=False)
    return agent


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_a_table_of_cases_gives_another_agent_the_same_memory(agent, make, safla):
    safla("export", "cases", "--table", "-o", "cases.jsonl")
    assert lines_of("cases.jsonl") == [row | {"safla_user": None, "safla_private": False} for row in ROWS]
    other = make(name="other")
    assert other.remember("cases.jsonl") == len(ROWS)
    assert [other.ask(row["task"], context=row["context"]).text for row in ROWS] == [row["expected"] for row in ROWS]


@pytest.mark.slow
def test_exported_answers_are_asked_again_as_they_were(agent, make, safla):
    safla("export", "answers", "-o", "answers.jsonl")
    other = make(name="other", model=ScriptedModel("billing"))
    assert other.run("answers.jsonl").mean_reward == 1
    again = [other.explain(given.id) for given in reversed(other.answers())]
    assert [(one.task, one.context, one.metadata or None) for one in again] == [
        (row["task"], row["context"], row["metadata"]) for row in ROWS
    ]


def test_a_sheet_of_answers_has_no_pictures_and_comes_back_as_feedback(agent, safla):
    safla("export", "answers", "-o", "answers.csv")
    rows = list(csv.DictReader(Path("answers.csv").read_text("utf-8-sig").splitlines()))
    assert (json.loads(rows[1]["task"]), json.loads(rows[1]["metadata"])) == (CHAT, {"user": "ada"})
    assert json.loads(rows[2]["task"]) == {"subject": "Late", "photo": "[picture]"}
    assert json.loads(rows[3]["task"])[0]["content"][1] == {"type": "text", "text": "[picture]"}
    rows[1]["note"] = "Rude."
    assert len(agent.import_feedback(rows, wait=False)) == 1
    assert agent.explain(rows[1]["id"]).feedback[-1].metadata == {}


def test_chats_for_fine_tuning_have_one_system_prompt_and_are_remembered_without_ours(agent, make, safla):
    assert "left out" in safla("export", "cases", "-o", "cases.jsonl").output
    plain, chat, fields, picture = (row["messages"] for row in lines_of("cases.jsonl"))
    assert plain[1:] == [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "greetings"}]
    assert (chat[0]["content"], chat[1:-1]) == (plain[0]["content"] + "\n\nBe kind.", CHAT[1:])
    assert fields[1]["content"][1]["image_url"]["url"] == PICTURE
    assert picture[1:-1] == WITH_PICTURE
    other = make(name="other")
    other.remember("cases.jsonl")
    assert [other.ask(task).text for task in ("Hello", CHAT, WITH_PICTURE)] == ["greetings", "branches", "cards"]


def test_no_one_is_shown_the_marks_by_which_memory_knows_a_task(agent, safla):
    safla("report")
    safla("export", "events", "-o", "events.csv")
    history = safla("history").stdout
    assert "Yes please" in history
    assert "user: Where is the branch?" in safla("show", "--at", 2).stdout
    shown = [history, Path("report.html").read_text(), Path("events.csv").read_text(), repr(agent.answers())]
    shown += [safla("history", "--json").stdout, *(safla("show", "--at", number).stdout for number in (2, 3, 4, 5))]
    assert not MARK.search("".join(shown))


@pytest.mark.slow
def test_runs_are_not_paired_on_tasks_that_differ_only_in_their_context(make, safla):
    agent = make(model=ScriptedModel("hours"))
    first, second = (agent.run([ROWS[0], ROWS[4] | {"context": context}]).run_id for context in ("Shut.", "Open."))
    assert safla("compare", first, second, "--json").json["paired"] == 1
