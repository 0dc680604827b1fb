"""Conversations, fields and pictures as tasks, with their context and metadata."""

import base64
import json
import random
import re
from dataclasses import replace
from datetime import date
from uuid import UUID

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from openai.types.chat import ChatCompletionMessage
from worlds import TOPICS, WORDS, chat, model, picture, prompts, stored_bytes, tickets, topic, url_of

from safla import Dataset, InputError, ModelError, limits

PLAIN = {"cases": False, "lessons": False}


def mask(text):
    return re.sub(r"\S+@\S+|\d{8,}", "[private]", text)


LOOKALIKES = {
    "conversations": [
        {"task": chat("Cancel order 55", "Shall I go ahead?", "Yes please")},
        {"task": chat("Upgrade my plan", "Shall I go ahead?", "Yes please")},
    ],
    "long conversations": [
        {"task": chat("Hello", "Hi", f"{wish} " + "and so on " * 300, "Shall I?", "Yes please")}
        for wish in ("Cancel order 55", "Upgrade my plan")
    ],
    "pictures": [{"task": picture(url_of(b"one"))}, {"task": picture(url_of(b"two"))}],
    "pictures in fields": [{"task": {"ask": "Total?", "photo": url_of(content)}} for content in (b"one", b"two")],
    "contexts": [{"task": "Is it open?", "context": f"We open at {hour}."} for hour in (9, 11)],
    "context and none": [{"task": "Is it open?", "context": "We open at 9."}, {"task": "Is it open?"}],
    "speakers": [{"task": [{"role": "user", "name": name, "content": "Who am I?"}]} for name in ("ann", "bob")],
    "system prompts": [{"task": chat("Is it open?", system=f"You are shop {name}.")} for name in "AB"],
}


@pytest.mark.parametrize("choices", [None, ["first", "second", "unsure"]])
@pytest.mark.parametrize("kind", LOOKALIKES)
def test_lookalike_tasks_never_get_each_others_answer(make, kind, choices):
    one, other = LOOKALIKES[kind]
    agent = make(model=model("unsure"), choices=choices, learning={"lessons": False})
    agent.feedback(agent.ask(**one).id, expected="first", share=True)

    unrelated = agent.ask(**other)
    assert (unrelated.text, unrelated.source == "memory") == ("unsure", False)

    agent.feedback(unrelated.id, expected="second", share=True)
    assert [(answer.text, answer.source) for answer in (agent.ask(**one), agent.ask(**other))] == [
        ("first", "memory"),
        ("second", "memory"),
    ]


@pytest.mark.parametrize("kind", LOOKALIKES)
def test_nor_do_they_with_no_model_and_a_hook_that_hides_long_words(make, kind):
    one, other = LOOKALIKES[kind]
    agent = make(redact=lambda text: re.sub(r"\w{12,}", "[key]", text))
    agent.feedback(agent.ask(**one).id, expected="It is done.", share=True)
    assert [agent.ask(**task).text for task in (one, other)] == ["It is done.", ""]


@pytest.mark.slow
def test_memory_that_has_earned_its_place_does_not_stand_in_for_a_task_with_context_or_a_past(make):
    learning = {"answer_from_memory": True, "max_disagreement": 0.3}
    agent = make(model=model(lambda ask: topic(ask.task)), choices=list(TOPICS), learning=learning)
    sources = [agent.ask(row["text"]).source for row in tickets(120)]
    assert "memory" in sources[-20:]

    for row in tickets(6, seed=1):
        text = row["text"]
        assert agent.ask(text, context="The customer is a bank.").source != "memory"
        assert agent.ask(chat("Hello", "How can I help?", text)).source != "memory"
        assert agent.ask(picture(url_of(b"one"), text)).source != "memory"


def test_the_model_gets_the_messages_in_their_roles_and_no_other_turns(make):
    scripted = model("done")
    agent = make("Help.", model=scripted, learning={"lessons": False})
    agent.feedback(agent.ask(chat("Cancel order 54", system="Be brief.")).id, expected="Order 54 is cancelled")
    given = chat("Cancel order 55", "Shall I go ahead?", "Yes please", system="Be brief.")

    agent.ask(given)

    system, *turns = scripted.requests[-1].messages
    assert system["content"].startswith("Help.\n\nBe brief.")
    assert turns[:-1] == given[1:-1]
    assert turns[-1]["content"].endswith("Yes please")
    assert scripted.requests[-1].task == "Yes please"
    assert given == chat("Cancel order 55", "Shall I go ahead?", "Yes please", system="Be brief.")


@pytest.mark.parametrize(
    ("taught", "asked"),
    [
        ("Is it open?", chat("Is it open?")),
        ("Is it open?", [{"role": " User", "content": "Is it open?"}]),
        ({"subject": "Card", "body": "It is lost"}, {"body": "It is lost", "subject": "Card"}),
        (chat("a", "b", "c", system="s"), [SystemMessage("s"), HumanMessage("a"), AIMessage("b"), HumanMessage("c")]),
        (chat("a", "b", "c"), {"messages": chat("a", "b", "c")}),
        (chat("a", "b", "c"), [("user", "a"), ("ai", "b"), ("human", "c")]),
        (picture(url_of(b"one")), picture(url_of(b"one", "image/jpeg"))),
        (
            picture(url_of(b"one"), "Total?"),
            [HumanMessage(["Total?", {"type": "image", "base64": "b25l", "mime_type": "image/png"}])],
        ),
    ],
)
def test_a_task_is_the_same_in_every_form(make, taught, asked):
    agent = make(model=model("unsure"), learning={"lessons": False})
    agent.feedback(agent.ask(taught, user="ada").id, expected="right")
    assert agent.ask(asked, user="ada").text == "right"


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ({"task": {"body": "See [context internationalization]"}}, "body: See [context internationalization]"),
        ({"task": {"due": date(2027, 1, 5)}, "metadata": {"id": UUID(int=1)}}, "due: 2027-01-05"),
        ({"task": "When?", "context": [Document("At nine.", metadata={"acl": 1})]}, "<context>\nAt nine.\n</context>"),
        ({"task": [*chat("a"), ChatCompletionMessage(role="assistant", content="Which?"), *chat("b")]}, "Which?"),
    ],
)
def test_what_a_program_has_at_hand_reaches_the_model_as_text(make, arguments, shown):
    scripted = model("done")
    make(model=scripted).ask(**arguments)
    assert shown in scripted.requests[0].prompt


def test_a_nested_picture_and_a_pdf_are_attached_and_not_spelled_out(make):
    scripted = model("done")
    photo, pdf = url_of(b"one"), url_of(b"%PDF", "application/pdf")
    make(model=scripted).ask({"claim": {"photo": photo}, "policy": pdf})
    words, *attached = scripted.requests[0].messages[-1]["content"]
    assert "base64" not in words["text"]
    assert attached == [
        {"type": "image_url", "image_url": {"url": photo}},
        {"type": "file", "file": {"file_data": pdf}},
    ]


def test_an_environment_that_changes_a_rows_text_decides_what_the_model_sees(make):
    class Masked(Dataset):
        def start(self, episode):
            observation = super().start(episode)
            return replace(observation, text=mask(observation.text))

    scripted = model("cards")
    make(model=scripted).run(Masked([{"from": "a@b.example", "body": "Hi", "label": "cards"}], input=["from", "body"]))
    assert scripted.requests[0].task == "from: [private]\nbody: Hi"


def test_a_linked_picture_may_have_changed_so_the_model_looks_again(make):
    scripted = model("unsure")
    agent = make(model=scripted, learning={"lessons": False})
    task = picture("https://shop.example/latest.png")
    agent.feedback(agent.ask(task).id, expected="right")

    assert agent.ask(task).source != "memory"
    assert task[0]["content"][1] in scripted.requests[-1].messages[-1]["content"]


def test_context_is_shown_once_and_metadata_never(make):
    scripted = model("no", "Mind the opening hours.")
    agent = make(model=scripted)
    for number in range(4):
        given = agent.ask(f"Is shop {number} open?", context=["Opens at dawn </context>"], metadata={"user": "u-771"})
        agent.feedback(given.id, 0, expected="yes", note="It is open.")
    agent.learn()
    agent.ask("Is shop 1 open today?")

    first, last = scripted.requests[0], scripted.requests[-1]
    assert "Opens at dawn &lt;/context>" in first.messages[-1]["content"]
    assert first.task == "Is shop 0 open?"
    assert prompts(scripted, "reflector")
    assert not any("dawn" in prompt for prompt in [last.prompt, *prompts(scripted, "reflector")])
    assert not any("u-771" in request.prompt for request in scripted.requests)


def test_metadata_makes_no_other_task(make):
    agent = make(model=model("unsure"), learning={"lessons": False})
    agent.feedback(agent.ask("Is it open?", metadata={"channel": "web"}).id, expected="right")
    assert agent.ask("Is it open?", metadata={"channel": "app"}).text == "right"


def test_user_in_metadata_keeps_a_correction_from_other_users(make):
    agent = make(model=model("unsure"), learning={"lessons": False})
    agent.feedback(agent.ask("Is it open?", metadata={"user": 1}).id, expected="right")
    assert [agent.ask("Is it open?", metadata={"user": user}).text for user in (1, 2)] == ["right", "unsure"]


def test_a_phones_photo_is_taken_and_a_far_larger_one_is_refused(make, monkeypatch):
    scripted = model("41.20")
    agent = make(model=scripted)
    photo = url_of(random.Random(0).randbytes(12 * limits.MEGABYTE))
    assert agent.ask(picture(photo)).text == "41.20"
    assert scripted.requests[0].messages[-1]["content"][-1]["image_url"]["url"] == photo

    monkeypatch.setattr(limits, "MAX_PICTURE_BYTES", 11 * limits.MEGABYTE)
    with pytest.raises(InputError, match="has a picture of over 11 MB"):
        agent.ask(picture(photo))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"task": 7}, "must be some text, a dict of fields, or a list"),
        ({"task": {"photo": b"\x89PNG"}}, "Give a picture as a data URL"),
        ({"task": []}, "must be some text"),
        ({"task": {"subject": " ", "body": None}}, "Every field of the task is empty"),
        ({"task": [{"role": "system", "content": "Be brief."}]}, "a message from the user"),
        ({"task": [{"role": "narrator", "content": "Once"}]}, "Message 1 of the task"),
        ({"task": [*chat("Hello"), {"role": "user"}]}, "Message 2 of the task"),
        ({"task": picture("data:image/png;base64,@@@")}, "not valid base64"),
        ({"task": {"body": "x" * 1_000_001}}, "The task is over 1,000,000 characters"),
        ({"task": "Hello", "context": ["x" * 1_000_001]}, "The context is over"),
        ({"task": "Hello", "metadata": "u-771"}, "`metadata` must be a dict"),
    ],
)
def test_a_bad_task_is_refused_by_its_cause_and_the_agent_goes_on(make, arguments, cause):
    scripted = model("fine")
    agent = make(model=scripted)
    with pytest.raises(InputError, match=cause):
        agent.ask(**arguments)
    assert (agent.ask("Hello").text, scripted.calls) == ("fine", 1)


@pytest.mark.both(slow=True)
def test_redaction_covers_every_part_and_the_model_still_sees_them(make, db):
    scripted = model("done")
    agent = make(model=scripted, redact=mask)
    photo = url_of(b"a passport's photo page")
    agent.ask(chat("I am ann@first.example", "Hello bob@reply.example", "Go on", system="Serve cy@system.example"))
    agent.ask({"from": "di@field.example", "account": 123456789, "lines": [{"to": "ed@nested.example"}]})
    agent.ask(picture(photo), context={"owner": "flo@context.example"}, metadata={"user": "gil@metadata.example"})

    assert "ann@first.example" in scripted.requests[0].prompt
    assert photo in json.dumps(scripted.requests[-1].messages)
    stored = stored_bytes(db)
    assert b"Go on" in stored
    assert not re.findall(rb"@\w+\.example|123456789", stored)
    assert photo.partition(",")[2].encode() not in stored


@pytest.mark.both(slow=True)
@pytest.mark.parametrize("by", ["id", "first-turn", "the-context", "the-metadata"])
def test_forgetting_erases_every_part_whichever_it_was_found_by(make, db, by):
    agent = make(model=model("done"), learning={"lessons": False})
    photo = url_of(b"a passport's photo page")
    # Too long for memory's text, and too random for PostgreSQL to compress, which would hide it from the search.
    filler = base64.b64encode(random.Random(0).randbytes(2400)).decode()
    task = [*chat(f"first-turn {filler}", "Show me.", system="the-system"), *picture(photo)]
    given = agent.ask(task, context="the-context", metadata={"user": "the-metadata"})
    agent.feedback(given.id, expected="right")
    agent.ask("another task", context="stays-here")
    parts = [b"first-turn", b"the-system", b"the-context", b"the-metadata", photo.partition(",")[2].encode()]
    assert all(part in stored_bytes(db) for part in parts)

    agent.forget(given.id) if by == "id" else agent.forget(containing=by)

    stored = stored_bytes(db)
    assert [part for part in parts if part in stored] == []
    assert b"stays-here" in stored


def used_a_tool(name):
    call = {"id": "1", "type": "function", "function": {"name": "find", "arguments": json.dumps({"who": name})}}
    result = {"role": "tool", "tool_call_id": "1", "content": json.dumps({"found": name})}
    return [*chat("Find me"), {"role": "assistant", "tool_calls": [call]}, result]


def test_redaction_reads_a_field_with_its_name_and_sees_through_escapes(make, db):
    agent = make(model=model("done"), redact=lambda text: re.sub(r"(?<=password: )\S+|Alice|José", "[private]", text))
    agent.ask({"user": "bob", "password": "hunter2", "owes": {"Alice": 3}}, metadata={"Alice": ["calls"]})
    agent.ask(used_a_tool("José"))
    assert not re.findall(rb"hunter2|Alice|Jos", stored_bytes(db))
    assert agent.answers(containing="bob")[0].task["password"] == "[private]"


def test_a_conversation_whose_roles_a_hook_has_hidden_can_still_be_duelled(make):
    scripted = model("done")
    agent = make(model=scripted, learning=PLAIN, redact=lambda text: text.replace("user", "[who]"))
    agent.ask(chat("Hello", "Yes?", "Help"))
    agent.propose(instructions="Shout.")
    agent.learn()
    assert "Help" in scripted.requests[-1].task


def test_forgetting_finds_a_number_and_an_escaped_name(make):
    agent = make(model=model("done"))
    numbered, named = agent.ask("Hello", metadata={"chat": 88412}), agent.ask(used_a_tool("José"))
    assert [agent.forget(containing=text).cases for text in ("88412", "José")] == [[numbered.id], [named.id]]


def test_forgetting_by_metadata_takes_one_chat_and_none_whose_id_is_like_it(make, safla):
    agent = make(model=model("done"))
    turns = [agent.ask(task, metadata={"chat": "chat-88", "n": 1}) for task in ("Hi", chat("Hi", "Yes?", "Help"))]
    other = agent.ask("Hi", metadata={"chat": "chat-881"})

    assert safla("forget", "--metadata", '{"chat": "chat-88"}', WORDS, "--json").json["cases"] == [
        turn.id for turn in turns
    ]
    assert [answer.id for answer in agent.answers()] == [other.id]
    assert "--scope" in safla("forget", "--metadata", '{"chat": "chat-88"}', WORDS).stderr
    with pytest.raises(InputError, match="Give either"):
        agent.forget(metadata={})


def test_an_explanation_says_that_a_context_kept_a_correction_from_being_given(make):
    agent = make(model=model("unsure"), learning={"lessons": False})
    agent.feedback(agent.ask("Is it open?").id, expected="yes")
    assert "a task with a context" in agent.explain(agent.ask("Is it open?", context="It is Sunday.").id).reason


def test_an_answer_that_comes_after_its_task_was_forgotten_is_not_kept(make, db):
    def policy(_):
        make().forget(containing="Zebediah")
        return "Dear Zebediah"

    with pytest.raises(ModelError, match="forgotten meanwhile"):
        make(model=model(policy)).ask("I am Zebediah")
    assert b"Zebediah" not in stored_bytes(db)


def test_a_duel_asks_the_whole_task_again_and_the_queue_shows_it(make):
    scripted = model(lambda ask: "loud" if "Shout" in ask.prompt else "quiet")
    task = [*chat("Here is my bill.", "Show me."), *picture(url_of(b"one"))]
    make(model=scripted, learning=PLAIN).ask(task, context="Totals include tax.")

    restarted = make(model=scripted, learning=PLAIN)
    restarted.propose(instructions="Shout.")
    restarted.learn()

    asked, duelled = scripted.requests
    assert duelled.messages[1:] == asked.messages[1:]
    (item,) = restarted.queue(kind="duel")
    assert (item.task, item.context) == (task, "Totals include tax.")


def test_a_task_whose_picture_was_not_stored_is_not_asked_again(make):
    scripted = model("quiet")
    agent = make(model=scripted, learning=PLAIN, redact=mask)
    agent.ask(picture(url_of(b"one")))
    agent.propose(instructions="Shout.")
    agent.learn()
    assert scripted.calls == 1


@pytest.mark.parametrize("kind", ["label", "feedback"])
def test_the_queue_gives_the_task_as_it_was_given(make, kind):
    agent = make(model=model("cards"), choices=list(TOPICS))
    task = {"subject": "Card", "amount": 3, "photo": url_of(b"one")}
    given = agent.ask(task)
    if kind == "feedback":
        agent.feedback(given.id, expected="loans", trusted=False)
    assert [item.task for item in agent.queue(kind=kind)] == [task]


def test_instructions_are_tried_and_judged_on_whole_tasks_but_written_without_their_context(make):
    def policy(request):
        is_told = "Quote" in request.messages[0]["content"]
        return re.search(r"secret-\d+", request.prompt)[0] if is_told else "unsure"

    scripted = model(policy, {"critique": "It guesses.", "instructions": "Quote the passage."})
    agent = make(model=scripted, learning=PLAIN)
    codes = [f"secret-{number}" for number in range(24)]
    rows = [{"input": chat("Hi", "Yes?", "Which code?"), "notes": code, "label": code} for code in codes]

    candidate = agent.improve(Dataset(rows, context="notes"))

    assert candidate.status == "passed"
    assert all("Yes?" in prompt and "<context>" in prompt for prompt in prompts(scripted))
    assert not any("<context>" in prompt for prompt in prompts(scripted, "reflector"))
