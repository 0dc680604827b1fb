"""Each door and each data file takes the same tasks."""

import json
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel
from openai_server import OpenAIServer
from test_mcp import talking, use
from worlds import WORDS, answer, chat, model, picture, prompts, url_of, write_csv

from safla import Dataset, InputError, Tools
from safla.integrations.langchain import SaflaMiddleware

CONVERSATION = chat("Cancel order 55", "Shall I go ahead?", "Yes please")


def write_lines(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.slow
def test_the_command_sends_a_conversation_a_picture_and_its_context(safla):
    Path("bill.png").write_bytes(b"one")
    Path("notes.txt").write_text("Prices include tax.", encoding="utf-16")
    with OpenAIServer(lambda _: json.dumps(answer("41.20"))) as server:
        settings = [WORDS, "--model=openai/any", f"--set=models.api_base={server.url}"]
        extras = ["--image=bill.png", "--context-file=notes.txt", '--metadata={"user": "u-771"}']
        result = safla("ask", "--structured", "-", *extras, *settings, input=json.dumps(CONVERSATION))

    assert result.stdout == "41.20\n"
    _, *earlier, latest = server.requests[0].body["messages"]
    assert earlier == CONVERSATION[:2]
    assert "Prices include tax." in latest["content"][0]["text"]
    assert latest["content"][1:] == picture(url_of(b"one"), "Yes please")[0]["content"]
    assert "u-771" not in json.dumps(server.requests[0].body)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--structured", "{oops"], "TASK"),
        (["Total?", "--image=notes.txt"], "not named as a picture is"),
        (["Total?", "--metadata=[1]"], "`metadata` must be a dict"),
    ],
)
def test_the_command_names_what_is_wrong_with_a_task(safla, arguments, cause):
    Path("notes.txt").write_text("Hello")
    assert cause in safla("ask", *arguments, WORDS, code=2).stderr


def test_mcp_takes_whole_tasks_and_keeps_tenants_apart(make):
    scripted = model("unsure")
    agent = make(model=scripted, learning={"lessons": False})

    async def conversation(client):
        question = {"task": CONVERSATION, "context": ["Order 55 has shipped."], "metadata": {"user": 1}}
        given = await use(client, "ask", **question, scope="acme")
        await use(client, "feedback", id=given["id"], expected="Too late")
        answers = [await use(client, "ask", **question, scope=scope) for scope in ("acme", "other")]
        assert [one["text"] for one in answers] == ["Too late", "unsure"]
        await use(client, "ask", task='{"looks": "like JSON"}')

    talking(agent, conversation)
    assert scripted.requests[0].messages[1:3] == CONVERSATION[:2]
    assert scripted.requests[-1].task == '{"looks": "like JSON"}'


def test_an_mcp_server_for_one_tenant_serves_no_other(make):
    async def conversation(client):
        assert "for the scope 'acme' alone" in await use(client, "advise", task="Hello", scope="other")

    talking(make(scope="acme"), conversation)


@pytest.mark.parametrize(
    ("taught", "other"),
    [
        (CONVERSATION, chat("Upgrade my plan", "Shall I go ahead?", "Yes please")),
        (picture(url_of(b"one")), picture(url_of(b"two"))),
    ],
)
def test_the_middleware_offers_an_answer_as_this_tasks_only_for_the_same_task(make, taught, other):
    learner = make()
    host = create_agent(FakeListChatModel(responses=["unsure"]), middleware=[SaflaMiddleware(learner)])
    learner.feedback(host.invoke({"messages": taught})["safla_id"], expected="right", share=True)

    assert learner.ask(taught).text == "right"
    assert "Task: Yes please" not in learner.advise(other).text
    assert "Task: What is the total?" not in learner.advise(other).text


@pytest.mark.parametrize("write", [write_lines, write_csv])
def test_a_files_conversations_reach_the_model_in_their_roles(make, write):
    cell = CONVERSATION if write is write_lines else json.dumps(CONVERSATION)
    name = "rows.jsonl" if write is write_lines else "rows.csv"
    row = {"input": cell, "notes": "Order 55 has shipped.", "user": "u-771", "label": "Too late."}
    scripted = model("Too late.")

    result = make(model=scripted).run(Dataset(write(name, [row]), context="notes", metadata="user"))

    (request,) = scripted.requests
    assert result.mean_reward == 1
    assert request.messages[1:3] == CONVERSATION[:2]
    assert "Order 55 has shipped." in request.prompt
    assert "u-771" not in request.prompt


def test_the_reply_that_ends_a_rows_conversation_is_its_answer_and_never_shown(make):
    rows = [{"messages": [*CONVERSATION, {"role": "assistant", "content": "Too late."}]}]
    scripted = model("unsure")
    agent = make(model=scripted, learning={"lessons": False})

    assert agent.run(write_lines("chats.jsonl", rows)).mean_reward == 0
    assert "Too late." not in scripted.requests[0].prompt
    assert "Good answer: Too late." in agent.advise(CONVERSATION).text


def test_a_remembered_row_is_the_task_with_the_same_fields(make):
    agent = make()
    agent.remember([{"subject": "Card", "body": "It is lost", "label": "cards"}], input=["subject", "body"])
    same, other = (agent.ask({"subject": "Card", "body": body}) for body in ("It is lost", "It is gone"))
    assert same.confidence == 1 > other.confidence


def test_the_judge_of_an_evaluation_sees_the_conversation_and_its_context(make):
    scripted = model("Too late.", {"score": 1})
    rows = [{"input": CONVERSATION, "notes": "It has shipped.", "label": "It is too late."}]
    make(model=scripted).evaluate(Dataset(rows, context="notes", scorer="judge"))
    in_words = "user: Cancel order 55\nassistant: Shall I go ahead?\nuser: Yes please\n\nContext:\nIt has shipped."
    assert json.dumps(in_words) in prompts(scripted, "judge")[0]


def test_an_agent_with_tools_gets_the_whole_task(make):
    scripted = model(answer("Too late."))
    rows = [{"input": CONVERSATION, "notes": "It has shipped.", "label": "Too late."}]

    result = make(model=scripted).run(Tools(path=write_lines("rows.jsonl", rows), context="notes"))

    assert result.mean_reward == 1
    assert scripted.requests[0].messages[1:3] == CONVERSATION[:2]
    assert "It has shipped." in scripted.requests[0].prompt


def test_a_bad_task_in_a_file_is_named_by_its_line():
    rows = [{"input": "Hello", "label": "a"}, {"input": picture("data:image/png;base64,@@@"), "label": "b"}]
    with pytest.raises(InputError, match=r"rows.jsonl.* 2.*not valid base64"):
        Dataset(write_lines("rows.jsonl", rows))
