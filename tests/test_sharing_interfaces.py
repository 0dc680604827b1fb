"""`user` and `share` in the CLI, the queue, files, MCP and the graph's input."""

import asyncio
import json
import re
from pathlib import Path

import pandas as pd
import pytest
from mcp import Client
from openpyxl import load_workbook
from safla_server import serving
from test_graph_input import Thread, mask
from worlds import model, stored_bytes, write_csv

from safla import InputError
from safla.integrations.mcp import server
from safla.service.agents import held_by

TASK = "When does my order ship?"
CORRECTION = "It ships on Friday, by courier."
NOTICE = "No later request can use this feedback"
USERS = ("ann", "bob", None)


@pytest.fixture
def agent(make):
    return make(name="shop", model=model("It ships on Monday, by post."), learning={"lessons": False})


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setattr("safla.cli.queue._has_terminal", lambda: True)


def get_reached_users(agent):
    return tuple(user for user in USERS if CORRECTION in agent.advise(TASK, user=user).text)


@pytest.mark.parametrize(("flags", "expected"), [([], ("ann",)), (["--no-share"], ("ann",)), (["--share"], USERS)])
def test_the_cli_takes_a_user_and_share(make, safla, flags, expected):
    agent = make()
    agent.ask("This makes it the database's default agent.")
    answer_id = safla("advise", TASK, "--user", "ann", "--json").json["id"]
    result = safla("feedback", answer_id, "--expected", CORRECTION, "--no-wait", *flags)
    assert ("every user" in result.stdout, result.stderr) == (expected == USERS, "")
    assert get_reached_users(agent) == expected


def test_the_cli_prints_the_notice_and_following_it_shares_the_correction(agent, safla):
    answer_id = agent.ask(TASK).id
    assert NOTICE in safla("feedback", answer_id, "--expected", CORRECTION, "--no-wait").stderr
    assert get_reached_users(agent) == ()
    assert safla("feedback", answer_id, "--expected", CORRECTION, "--no-wait", "--share").stderr == ""
    assert get_reached_users(agent) == USERS


@pytest.mark.parametrize(
    ("cell", "flags", "expected"),
    [(" Yes", [], USERS), ("FALSE", ["--share"], ("ann",)), ("", [], ("ann",)), ("", ["--share"], USERS)],
)
def test_a_feedback_files_share_cell_overrides_the_flag(agent, safla, cell, flags, expected):
    rows = [{"id": agent.ask(TASK, user="ann").id, "expected": CORRECTION, "Share": cell}]
    safla("feedback", "--file", write_csv("feedback.csv", rows), "--no-wait", *flags)
    assert get_reached_users(agent) == expected


def test_a_data_frames_share_column_may_have_blanks_but_no_other_text(agent):
    rows = [{"id": agent.ask(f"{TASK} {index}", user="ann").id, "expected": CORRECTION} for index in range(3)]
    with pytest.raises(InputError, match="`share` must be yes, no or blank; got 'team'"):
        agent.import_feedback([rows[0] | {"share": "team"}])
    receipts = agent.import_feedback(pd.DataFrame(rows).assign(share=[1, None, 0]))
    assert [receipt.shared for receipt in receipts] == [True, False, False]


@pytest.mark.parametrize(("share", "expected"), [(None, ("ann",)), (True, USERS)])
def test_a_label_item_names_its_user_and_takes_share(agent, share, expected):
    agent.ask(TASK, user="ann")
    [item] = agent.queue()
    assert item.user == "ann"
    assert agent.resolve(item.id, expected=CORRECTION, share=share) is True
    assert get_reached_users(agent) == expected


@pytest.mark.parametrize(("share", "expected"), [(None, ("ann",)), (True, USERS)])
def test_a_duel_item_names_its_user_and_takes_share(make, share, expected):
    agent = make(model=model(lambda request: {"answer": "Soon, I hope." if "Be kind" in request.prompt else "No."}))
    agent.ask(TASK, user="ann")
    agent.propose(instructions="Be kind.")
    agent.learn()
    [item] = agent.queue(kind="duel")
    assert item.user == "ann"
    with pytest.raises(InputError, match="`share` requires a decision that records feedback"):
        agent.resolve(item.id, best=0, share=True)
    agent.resolve(item.id, expected=CORRECTION, share=share, wait=False)
    assert get_reached_users(agent) == expected


@pytest.mark.parametrize(
    ("decision", "expected"),
    [
        ({"approve": True}, USERS),
        ({"approve": True, "share": False}, ("ann",)),
        ({"approve": False}, ()),
        ({"expected": CORRECTION}, ("ann",)),
    ],
)
def test_an_end_users_request_to_share_has_no_effect_until_it_is_approved(agent, decision, expected):
    with serving(agent, untrusted_feedback=True) as client:
        answer = client.ok("POST", "/v1/ask", json={"task": TASK, "user": "ann"})
        receipt = client.ok("POST", "/v1/feedback", json={"id": answer["id"], "expected": CORRECTION, "share": True})
        [item] = client.ok("GET", "/v1/queue?kind=feedback")["data"]
        assert (receipt["shared"], item["user"], item["feedback"]["share"]) == (False, "ann", True)
        assert get_reached_users(agent) == ()
        resolution = client.ok("POST", f"/v1/queue/{item['id']}", json=decision)
        assert resolution == {"resolved": True, "shared": expected == USERS, "notice": None}
        assert get_reached_users(agent) == expected
        client.ok("DELETE", f"/v1/queue/{item['id']}")
        assert get_reached_users(agent) == ()


@pytest.mark.parametrize("route", ["/v1/feedback", "/v1/answers/{id}/feedback"])
def test_the_http_receipt_says_whom_a_correction_reaches(agent, route):
    with serving(agent) as client:
        answer_id = client.ok("POST", "/v1/ask", json={"task": TASK})["id"]
        body = {"expected": CORRECTION} | ({} if "{id}" in route else {"id": answer_id})
        for share, expected in [(None, ()), (True, USERS), (False, ())]:
            receipt = client.ok("POST", route.format(id=answer_id), json=body | {"share": share})
            assert (receipt["shared"], NOTICE in (receipt["notice"] or "")) == (bool(share), not share)
            assert get_reached_users(agent) == expected


@pytest.mark.parametrize(
    ("user", "flags", "keys", "expected_text", "expected"),
    [
        ("ann", [], "y\n", 'only the user "ann"', ("ann",)),
        ("ann", [], "a", "It applies to every user.", USERS),
        ("ann", [], "q", "Items resolved: 0.", ()),
        ("ann", ["--share"], "", "It applies to every user.", USERS),
        (None, [], "\n", NOTICE, ()),
    ],
)
def test_the_terminal_asks_whom_a_free_text_correction_is_for(
    agent, safla, terminal, user, flags, keys, expected_text, expected
):
    agent.ask(TASK, user=user)
    assert expected_text in safla("queue", "--no-wait", *flags, input=f"e{CORRECTION}\n{keys}").stdout
    assert get_reached_users(agent) == expected


def test_the_terminal_asks_before_it_grants_an_end_users_request_to_share(agent, safla, terminal):
    agent.feedback(agent.ask(TASK, user="ann").id, expected=CORRECTION, share=True, trusted=False)
    assert "share: true" in safla("queue", "--kind", "feedback", "--no-wait", input="y\n").stdout
    assert get_reached_users(agent) == ("ann",)


@pytest.fixture
def label_agent(make):
    return make(model=model("cards"), choices=["cards", "loans"], learning={"lessons": False})


def get_stored_shares(agent, answer_id):
    return [feedback.share for feedback in agent.explain(answer_id).feedback]


def test_the_terminal_sends_no_share_for_a_known_label_and_says_whom_it_reaches(label_agent, safla, terminal):
    answer_id = label_agent.ask("my loan", user="ann").id
    assert "applies to every user" in safla("queue", "--no-wait", input="1").stdout
    assert get_stored_shares(label_agent, answer_id) == [None]


@pytest.mark.parametrize(("keys", "expected"), [("\np", False), ("\na", True)])
def test_the_terminal_has_no_default_for_a_request_to_share_a_known_label(label_agent, safla, terminal, keys, expected):
    answer_id = label_agent.ask("my loan", user="ann").id
    label_agent.feedback(answer_id, expected="loans", share=True, trusted=False)
    safla("queue", "--kind", "feedback", "--no-wait", input=f"y{keys}")
    assert get_stored_shares(label_agent, answer_id) == [expected]


@pytest.mark.parametrize(("flags", "expected"), [([], True), (["--no-share"], False), (["--untrusted"], False)])
def test_the_feedback_command_says_that_a_known_label_applies_to_every_user(label_agent, safla, flags, expected):
    answer_id = label_agent.ask("my loan", user="ann").id
    assert ("every user" in safla("feedback", answer_id, "--expected", "loans", "--no-wait", *flags).stdout) == expected


def test_the_lessons_command_reports_a_withheld_lesson_and_its_approval(make, safla):
    agent = make(model=model("It ships on Monday."), reflector=model(None, "Check the courier's schedule."))
    agent.feedback(agent.ask(TASK, user="ann").id, 0, expected=CORRECTION, note="Wrong day.")
    assert "Not approved, so in no end user's prompt: L1." in safla("lessons").stdout
    result = safla("lessons", "approve", "l1")
    assert "may carry their data" in result.stderr
    assert result.stdout.startswith("L1 was approved (trial)")
    assert "approved" not in safla("lessons").stdout


@pytest.mark.parametrize("command", ["approve", "pin"])
def test_a_terminal_is_asked_before_a_private_lesson_reaches_every_user(make, safla, monkeypatch, command):
    agent = make()
    Path("lessons.json").write_text(json.dumps({"format": 1, "lessons": [{"text": "Be exact.", "shared": False}]}))
    agent.policy().load("lessons.json")
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda stream: True)
    safla("lessons", command, "L1", input="n\n", code=130)
    assert [lesson.private for lesson in agent.lessons()] == [True]
    safla("lessons", command, "L1", input="y\n")
    assert [lesson.private for lesson in agent.lessons()] == [False]


def test_resolve_warns_of_a_correction_that_no_request_can_use(agent, caplog):
    agent.ask(TASK)
    agent.resolve(agent.queue()[0].id, expected=CORRECTION)
    assert NOTICE in caplog.text


def test_resolve_takes_share_and_reports_the_receipt(agent, safla):
    agent.ask(TASK)
    [item] = agent.queue()
    assert "only at a terminal" in safla("queue", "--share", code=2).stderr
    result = safla("resolve", item.id, "--expected", CORRECTION, "--share", "--no-wait", "--json").json
    assert result == {"id": item.id, "resolved": True, "shared": True, "notice": None}
    assert get_reached_users(agent) == USERS


def test_a_queue_sheet_shows_each_user_as_text_and_takes_share(agent, safla):
    cells_by_user = {
        "=1+1": (CORRECTION, "yes"),
        "007": (None, "no"),
        None: ("No idea, sorry.", None),
        "cy": ("Hm.", "all"),
    }
    for index, user in enumerate(cells_by_user):
        agent.ask(TASK if index == 0 else f"Question {index}", user=user)
    safla("queue", "-o", "queue.xlsx")
    workbook = load_workbook("queue.xlsx")
    header, *rows = workbook.active.iter_rows()
    for row in rows:
        cells = {heading.value: cell for heading, cell in zip(header, row, strict=True)}
        assert cells["user"].data_type != "f"
        cells["expected"].value, cells["share"].value = cells_by_user[cells["user"].value]
    workbook.save("queue.xlsx")

    result = safla("resolve", "--file", "queue.xlsx", "--no-wait", code=2)

    assert "Resolved: 2. Already resolved: 0. Blank: 1." in result.stdout
    assert NOTICE in result.stderr
    assert "`share` must be yes, no or blank; got 'all'" in result.stderr
    assert get_reached_users(agent) == USERS


@pytest.mark.parametrize(("share", "expected"), [(None, ("ann",)), (True, USERS)])
def test_mcp_tools_take_a_user_and_share(agent, share, expected):
    async def call_tools():
        async with Client(server(held_by(agent), idle_seconds=60)) as client:

            async def call_tool(name, **arguments):
                return json.loads((await client.call_tool(name, arguments)).content[0].text)

            answer = await call_tool("ask", task=TASK, user="ann")
            receipt = await call_tool("feedback", id=answer["id"], expected=CORRECTION, share=share)
            advice = {user: await call_tool("advise", task=TASK, user=user) for user in (*USERS, 7, "null")}
            return receipt, tuple(user for user in USERS if CORRECTION in advice[user]["text"])

    receipt, reached_users = asyncio.run(call_tools())
    assert (receipt["shared"], receipt["notice"], reached_users) == (bool(share), None, expected)
    assert [agent.explain(answer.id).user for answer in agent.answers(limit=2)] == ["null", "7"]


@pytest.mark.parametrize("field_name", ["user", "user_id"])
def test_a_user_that_the_hook_knows_by_its_fields_name_is_stored_nowhere(make, db, field_name):
    agent = make(model=model("Soon."), redact=lambda text: re.sub(f"(?<={field_name}: ).*", "[hidden]", text))
    answer_id = Thread(agent).send({"task": TASK, "user": "ada77"})["view"]["id"]
    agent.feedback(answer_id, expected=CORRECTION, wait=False)
    assert [CORRECTION in agent.advise(TASK, user=user).text for user in ("ada77", "bob88")] == [True, False]
    assert b"ada77" not in stored_bytes(db)


def test_the_graphs_view_shows_the_notice_and_a_user_holds_for_one_task(agent):
    thread = Thread(agent)
    thread.send({"task": "Hello", "user": "ann"})
    feedback = {"id": thread.send({"task": TASK})["view"]["id"], "expected": CORRECTION}
    view = thread.send({"feedback": feedback})["view"]
    assert (view["shared"], NOTICE in view["notice"], get_reached_users(agent)) == (False, True, ())
    view = thread.send({"feedback": feedback | {"share": True}})["view"]
    assert (view["shared"], view["notice"], get_reached_users(agent)) == (True, None, USERS)
    assert thread.send({"task": TASK, "user": ""})["view"]["shared"] is None


def test_a_threads_chat_keeps_its_user(agent):
    thread = Thread(agent)
    thread.send({"messages": [TASK], "user": "ann"})
    thread.send({"task": "Another question", "user": "bob"})
    assert agent.explain(thread.say("And the invoice?")["view"]["id"]).user == "ann"
    with pytest.raises(InputError, match="belongs to another `user`"):
        thread.send({"messages": ["What did she ask?"], "user": "bob"})


@pytest.mark.both(slow=True)
def test_a_redacted_user_is_in_no_checkpoint_and_is_sent_with_each_turn(make, db):
    thread = Thread(make(model=model("Soon."), redact=mask))
    thread.send({"messages": [TASK], "user": "ann@example.org"})
    with pytest.raises(InputError, match="Send `user` with each turn"):
        thread.say("And the invoice?")
    with pytest.raises(InputError, match="belongs to another `user`"):
        thread.send({"messages": ["Hello"], "user": "bob@example.org"})
    assert thread.send({"messages": ["Hello"], "user": "ann@example.org"})["view"]["answer"] == "Soon."
    assert b"@example.org" not in stored_bytes(db)


@pytest.mark.both(slow=True)
def test_forgetting_erases_the_user_from_checkpoints_and_frees_the_thread(agent, db):
    thread = Thread(agent)
    answer_id = thread.send({"messages": [TASK], "user": "zebulon"})["view"]["id"]
    assert b"zebulon" in stored_bytes(db)
    agent.forget(answer_id)
    assert b"zebulon" not in stored_bytes(db)
    assert agent.explain(thread.send({"messages": ["Hello"], "user": "bob"})["view"]["id"]).user == "bob"
