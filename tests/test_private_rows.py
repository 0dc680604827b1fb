"""End users' rows in data files stay private through `remember`, `run`, `evaluate` and `improve`."""

import json
import logging
import re
from pathlib import Path

import pytest
from worlds import WORDS, model, prompts, write_csv

from safla import Dataset, InputError
from safla.runtime import environments, opening, stored_rows
from safla.service.agents import held_by
from safla.service.driving import Driver, drive

QUESTION = "Where is my order?"
ROWS = [
    {"text": QUESTION, "answer": "It is at 12 Elm Street.", "user_id": "user-1"},
    {"text": QUESTION, "answer": "It is at 34 Oak Avenue.", "user_id": "user-2"},
]
CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


def redact_digits(text):
    return re.sub(r"(?<=user-)\d", "#", text)


def read_attribution(source, **options):
    return [(task.text, task.user, task.is_private) for task, _ in Dataset(source, **options).tasks()]


def find_streets(text):
    return sorted(set(re.findall(r"Elm|Oak", text)))


def get_advised_streets(agent, user):
    return find_streets(agent.advise(QUESTION, user=user).text)


@pytest.mark.parametrize(
    "cells",
    [
        {"user": "7"},
        {"User ID": 7},
        {"customerId": 7.0},
        {"customer": "7"},
        {"metadata.user_id": "7"},
        {"metadata": {"userId": 7}},
        {"metadata": '{"customer_id": "7"}'},
        {"user": {"id": 7, "plan": "free"}},
        {"date": "Monday", "span": {"attributes": {"user.id": "7"}}},
        {"username": "Ada", "user_id": "7"},
    ],
)
def test_user_id_is_found_by_its_name(cells):
    assert read_attribution([{"text": "Hi", "label": "greeting", **cells}]) == [("Hi", "7", True)]


@pytest.mark.parametrize(
    ("row", "expected_answer"),
    [
        ({"text": "Hi", "user_id": "7"}, None),
        ({"text": "Hi", "user": "7"}, None),
        ({"text": "Hi", "metadata": {"user": "7"}}, None),
        ({"essay": "Hi", "user_id": "7", "label": "greeting"}, "greeting"),
        ({"question": "Hi", "customer_id": "7", "__expected": "Hello"}, "Hello"),
        ({"messages": CHAT, "user": "7"}, "Hello"),
    ],
)
def test_user_id_is_neither_the_task_nor_the_answer(row, expected_answer):
    [(task, answer)] = Dataset([row]).tasks()
    assert (task.text, task.user, answer) == ("Hi", "7", expected_answer)


def test_user_column_that_holds_the_message_is_not_an_id():
    assert read_attribution([{"user": "Hi", "label": "greeting"}]) == [("Hi", None, False)]
    pairs = [{"user": "Hi", "assistant": "Hello"}]
    assert read_attribution(pairs, input="user", expected="assistant") == [("Hi", None, False)]
    with pytest.raises(InputError, match="which column is the input"):
        Dataset(pairs)


def test_id_inside_the_answer_names_no_user():
    assert read_attribution([{"text": "Hi", "expected": {"customer_id": "7"}}]) == [("Hi", None, False)]


def test_row_without_an_id_among_users_rows_is_private_and_anonymous():
    rows = [{"text": "Hi", "label": "greeting", "user_id": user} for user in ("", "null", "Anonymous", None, "7")]
    assert read_attribution(rows) == [("Hi", None, True)] * 4 + [("Hi", "7", True)]


def test_ids_under_different_names_are_not_combined():
    rows = [{"text": "Hi", "label": "x", "user_id": 7}, {"text": "Hi", "label": "x", "customer_id": 7}]
    assert [user for _, user, _ in read_attribution(rows)] == ["7", None]


def test_user_option_names_any_column_and_rejects_a_bad_one():
    rows = [{"text": "Hi", "label": "greeting", "account": {"number": 7}}]
    assert read_attribution(rows, user="account.number") == [("Hi", "7", True)]
    with pytest.raises(InputError, match="has no column `owner`"):
        Dataset(rows, user="owner")
    with pytest.raises(InputError, match="row 1: a user id must be text or a number"):
        Dataset(rows, user="account")


@pytest.mark.parametrize(
    ("row", "options", "is_private"),
    [
        ({"input": "Hi", "output": "Hello", "score": 1}, {}, True),
        ({"input": "Hi", "output": "Hello", "score": 1}, {"score": False}, True),
        ({"input": "Hi", "output": "Hello", "correction": "Hey"}, {}, True),
        ({"input": "Hi", "output": "Hello", "traceId": "t1"}, {}, True),
        ({"messages": CHAT, "session_id": "s1"}, {}, True),
        ({"messages": CHAT, "rating": "up"}, {}, True),
        ({"text": "Hi", "label": "greeting"}, {"share": False}, True),
        ({"input": "Hi", "output": "Hello", "score": 1}, {"share": True}, False),
        ({"input": "Hi", "output": "Hello"}, {}, False),
        ({"messages": CHAT}, {}, False),
        ({"text": "Hi", "label": "greeting", "score": 1, "user_id": ""}, {}, False),
        ({"question": "Hi", "answer": "Hello", "score": 412}, {}, False),
    ],
)
def test_logs_and_traces_are_private_and_datasets_are_not(row, options, is_private):
    assert read_attribution([row], **options) == [("Hi", None, is_private)]


def test_rows_under_observations_are_a_trace():
    Path("trace.json").write_text(json.dumps({"observations": [{"input": "Hi", "output": "Hello"}]}))
    assert read_attribution("trace.json") == [("Hi", None, True)]


def test_account_says_why_rows_are_private_and_how_to_share_them(safla):
    path = write_csv("orders.csv", ROWS)
    account = safla("remember", path, WORDS).stderr
    assert "User: user_id" in account
    assert "Private: 2 rows, as the file has user ids. To let every user's requests use them, give --share" in account
    assert "Ignored" not in account
    assert "Private" not in safla("remember", path, WORDS, "--share").stderr


@pytest.mark.parametrize("redact", [False, redact_digits])
def test_remember_keeps_one_case_for_each_user(make, redact):
    agent = make(redact=redact)
    assert (agent.remember(ROWS), agent.remember(ROWS)) == (2, 0)
    assert [get_advised_streets(agent, user) for user in ("user-1", "user-2", "user-3", None)] == [
        ["Elm"],
        ["Oak"],
        [],
        [],
    ]


def test_remember_with_share_serves_every_user(make):
    agent = make()
    agent.remember(ROWS[:1])
    assert agent.remember(ROWS[:1], share=True) == 1
    assert get_advised_streets(agent, "user-3") == ["Elm"]


def test_remembered_log_reaches_no_user_until_it_is_shared(make, caplog):
    log = [{"input": QUESTION, "output": "It is at 12 Elm Street.", "score": 1}]
    agent = make()
    with caplog.at_level(logging.INFO, "safla"):
        agent.remember(log)
    assert "Private: 1 row, as it is a log of rated answers." in caplog.text
    assert get_advised_streets(agent, None) == []
    agent.remember(log, share=True)
    assert get_advised_streets(agent, None) == ["Elm"]


@pytest.mark.parametrize(("share", "expected_streets"), [(None, [[], [], ["Elm"]]), (True, [[], ["Elm"], ["Oak"]])])
def test_run_shows_a_row_only_to_its_own_user_unless_shared(make, share, expected_streets):
    scripted = model("I do not know.")
    make(model=scripted, learning={"lessons": False}).run(Dataset([*ROWS, ROWS[0]], share=share))
    assert [find_streets(prompt) for prompt in prompts(scripted)] == expected_streets


@pytest.mark.parametrize("redact", [False, "test_private_rows:redact_digits"])
def test_rows_stored_for_workers_keep_their_users(make, redact):
    scripted = model("I do not know.")
    agent = make(model=scripted, learning={"lessons": False}, redact=redact)
    anonymous_row = {"text": QUESTION, "answer": "It is at 56 Ash Road.", "user_id": ""}
    setup = held_by(agent).setup.with_dataset(Path(write_csv("rows.csv", [*ROWS, anonymous_row, ROWS[0]])))
    opened = opening.start_run(setup, environments.from_settings(setup), "run", 0)
    stored_rows.store(opened)
    worker_rows = environments.from_settings(setup, opened.run, on_worker=True)
    drive(Driver(), opening.open_run(setup, opened.run, worker_rows, 1), 1, None)

    assert [find_streets(prompt) for prompt in prompts(scripted)] == [[], [], [], ["Elm"]]
    assert not any("Ash" in prompt for prompt in prompts(scripted))
    assert get_advised_streets(agent, "user-2") == ["Oak"]


def test_evaluate_asks_each_row_as_its_user(make):
    scripted = model("I do not know.")
    agent = make(model=scripted)
    agent.remember(ROWS[:1])
    agent.evaluate(ROWS)
    assert [find_streets(prompt) for prompt in prompts(scripted)] == [["Elm"], []]


def test_improve_keeps_users_rows_apart(make):
    rows = [
        {"text": f"Where is order {number}?", "answer": f"At the home of secret{user}.", "user_id": user}
        for number in range(6)
        for user in ("ada", "bob")
    ]
    scripted = model("I do not know.", {"critique": "Too vague.", "instructions": "Name a location."})
    agent = make(model=scripted, learning={"scorer": "f1", "lessons": False})
    assert agent.improve(rows, budget={"max_model_calls": 60}).text == "Name a location."

    assert not any("secretada" in prompt and "secretbob" in prompt for prompt in prompts(scripted))
    advised = {user: agent.advise("Where is order 1?", user=user).text for user in ("ada", "bob", None)}
    secrets = {user: set(re.findall(r"secret(\w+)", text)) for user, text in advised.items()}
    assert secrets == {"ada": {"ada"}, "bob": {"bob"}, None: set()}
