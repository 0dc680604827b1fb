"""Streamed answers: what is shown, and what a dropped stream leaves behind."""

import asyncio
import base64
import json
import threading
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safla import InputError, ModelError, SaflaError
from safla.models import replies
from safla.models.answer_form import Form
from safla.models.drafts import Draft
from safla.models.protocol import Reply, Unavailable
from safla.testing import ScriptedModel

TEXT = "Your new card is on its way."
REPLY = {"rationale": "It was posted.", "answer": TEXT, "confidence": 0.9}
CHAT = [
    {"role": "user", "content": "I lost my card."},
    {"role": "assistant", "content": "Shall I order another?"},
    {"role": "user", "content": "Yes please"},
]
DROPPED = ["claim", "observation", "call", "usage"]


class BreaksOff(ScriptedModel):
    """Its first reply fails after `start`."""

    def __init__(self, start):
        super().__init__([REPLY])
        self.start = start

    def complete_streaming(self, request, listener):
        if self.calls:
            return super().complete_streaming(request, listener)
        self.calls += 1
        listener.write(self.start)
        raise Unavailable("the connection broke", retry_after=0)


class CannotStream:
    name = "whole"

    def __init__(self):
        self.called = threading.Event()
        self.may_reply = threading.Event()

    def complete(self, request):
        self.called.set()
        assert self.may_reply.wait(10)
        return Reply(json.dumps(REPLY), 10, 5)


@pytest.fixture
def kinds(sql):
    return lambda: [kind for (kind,) in sql("SELECT kind FROM safla_entries ORDER BY id")]


def stream_threads():
    threads = [thread for thread in threading.enumerate() if thread.name == "safla-stream"]
    for thread in threads:
        thread.join(5)
    return [thread for thread in threads if thread.is_alive()]


def drafted(reply, *, expects_json=True):
    draft = Draft(expects_json=expects_json)
    return "".join(draft.extend(character) for character in reply)


@pytest.mark.parametrize(
    ("reply", "shown"),
    [
        ('{"rationale": "the \\"answer\\": \\"no\\"", "answer": " a\\nb ", "confidence": 1}', "a\nb"),
        ('{"notes": {"answer": "no"}, "answer": "yes"}', "yes"),
        ('<think>Try {"answer": "no"}</think>\n{"answer": "yes"}', "yes"),
        ('<thinking>Hm.</thinking>```json\n{"answer": "yes"}\n```', "yes"),
        ('Here you are: {"answer": "yes"}', ""),
        ('{"answer": 1.50}', ""),
        ('{"answer": {"text": "yes"}}', ""),
    ],
)
def test_nothing_but_the_answer_is_taken_from_a_reply(reply, shown):
    assert drafted(reply) == shown


@pytest.mark.parametrize(
    ("reply", "shown"),
    [
        ("  Yes, <b>now</b>. \n", "Yes, <b>now</b>."),
        ("<think>No.</think> Yes", "Yes"),
        ("<think>No, and never ending", ""),
        ("```\nYes\n```", ""),
        ("```python\nx = {}\n```", "```python\nx = {}\n```"),
        ('{"answer": "Yes"}', "Yes"),
    ],
)
def test_plain_text_is_taken_where_it_was_asked_for(reply, shown):
    assert drafted(reply, expects_json=False) == shown


@settings(max_examples=40, deadline=None, database=None)
@given(st.text('a "\\\n{é😀\x00', max_size=12).filter(str.strip), st.booleans())
def test_an_escape_that_is_split_between_tokens_is_shown_whole(answer, escaped):
    reply = json.dumps({"rationale": answer, "answer": answer}, ensure_ascii=escaped)
    assert drafted(reply) == replies.proposal(Reply(reply, 1, 1), Form()).action


@pytest.mark.parametrize(("reply", "rationale"), [(REPLY, True), (TEXT, True), (TEXT, False)])
def test_the_pieces_join_to_an_answer_that_takes_feedback(make, kinds, reply, rationale):
    agent = make(model=ScriptedModel([reply]), models={"rationale": rationale})
    with agent.stream("Where is my card?") as stream:
        first = next(stream)
        early_id = stream.id
        with pytest.raises(InputError, match="not finished"):
            _ = stream.answer
        pieces = [first, *stream]
    assert len(pieces) == len(TEXT.split())
    assert "".join(pieces) == stream.answer.text == TEXT
    assert stream.answer.id == early_id
    assert kinds() == [*DROPPED, "decision", "result"]
    assert agent.feedback(early_id, 1).score == 1


@pytest.mark.parametrize("task", [CHAT, {"subject": "Card", "body": "Where is it?"}])
def test_streams_take_the_tasks_of_ask(make, sql, task):
    model = ScriptedModel([REPLY])
    agent = make(model=model)
    options = {"context": ["It was posted on Monday."], "metadata": {"ticket": "T-77"}, "scope": "acme"}

    async def read():
        return [piece async for piece in agent.astream(task, **options)]

    assert agent.ask(task, **options).text == "".join(agent.stream(task, **options)) == "".join(asyncio.run(read()))
    asked, *streamed = (request.messages for request in model.requests)
    assert streamed == [asked, asked]
    assert len(sql("SELECT id FROM safla_entries WHERE text LIKE '%T-77%' AND scope = 'acme'")) == 3


def test_a_bad_task_is_refused_before_the_stream_is_read(make):
    agent = make(model=ScriptedModel(TEXT))
    for start in (agent.stream, agent.astream):
        with pytest.raises(InputError, match="A task must be"):
            start(" ")


def test_the_caller_reads_the_original_of_what_is_stored_redacted(make, sql):
    stream = make(model=ScriptedModel(TEXT), redact=lambda text: text.replace("card", "#")).stream("Where?")
    assert "".join(stream) == stream.answer.text == TEXT
    assert not sql("SELECT id FROM safla_entries WHERE text LIKE '%card%'")


@pytest.mark.parametrize(
    ("form", "reply", "text"),
    [
        ({"choices": ["card delivery"]}, "It is Card Delivery", "card delivery"),
        ({"multi_label": True}, {"answer": "wifi, spa and sauna"}, "spa and sauna, wifi"),
        ({"answer_schema": {"type": "object"}}, {"answer": {"b": "x y", "a": 1}}, '{"a": 1, "b": "x y"}'),
    ],
)
def test_an_answer_that_may_be_rewritten_comes_whole(make, form, reply, text):
    assert list(make(model=ScriptedModel([reply]), **form).stream("Where?")) == [text]


def test_memory_answers_in_one_piece_and_no_answer_has_none(make):
    agent = make()
    empty = agent.stream("Where is my card?")
    assert list(empty) == []
    agent.feedback(empty.id, expected=TEXT, share=True)
    assert list(agent.stream("Where is my card?")) == [TEXT]


def test_a_mistake_that_memory_overrules_is_never_shown(make):
    model = ScriptedModel("general billing")
    agent = make(model=model, learning={"lessons": False})
    for number in range(12):
        agent.ask(f"a question about fee {number}")
    for when in ("yet", "today", "so far", "this week"):
        agent.feedback(agent.ask(f"my new card has not arrived {when}").id, expected="card delivery")
    calls = model.calls
    assert list(agent.stream("my new card has not arrived yet today")) == ["card delivery"]
    assert model.calls == calls + 1


def test_a_failure_before_the_first_piece_is_retried_and_counted(make, sql):
    stream = make(model=BreaksOff('{"rationale": "It was')).stream("Where?")
    assert "".join(stream) == TEXT
    tokens = [json.loads(data)["tokens"] for (data,) in sql("SELECT data FROM safla_entries WHERE kind = 'usage'")]
    assert len(tokens) == 2
    assert stream.answer.tokens == sum(tokens)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (BreaksOff('{"answer": "Your old'), "connection broke"),
        (ScriptedModel([Reply('{"answer": "Your old', 1, 1, cut_off=True)]), "cut off"),
        (ScriptedModel('{"answer": "Your old", "answer": "Mine"}'), "another answer"),
    ],
)
def test_a_failure_after_the_first_piece_ends_the_stream(make, model, words):
    fallback = ScriptedModel(TEXT, name="fallback")
    agent = make(model=[model, fallback])
    stream = agent.stream("Where?")
    pieces = []
    with pytest.raises(ModelError, match=words):
        pieces.extend(stream)
    with pytest.raises(ModelError, match=words):
        _ = stream.answer
    assert "".join(pieces) == "Your old"
    assert (model.calls, fallback.calls) == (1, 0)
    assert agent.queue() == []


def by_break(agent):
    stream = agent.stream("Where?")
    for _ in stream:
        break
    return stream


def by_close(agent):
    with agent.stream("Where?") as stream:
        next(stream)
    return stream


def by_collection(agent):
    next(agent.stream("Where?"))


def by_async_exit(agent):
    async def read():
        async with agent.astream("Where?") as stream:
            await anext(stream)
        return stream

    return asyncio.run(read())


def by_async_break(agent):
    async def read():
        async for _ in agent.astream("Where?"):
            break

    asyncio.run(read())


@pytest.mark.parametrize("drop", [by_break, by_close, by_collection, by_async_exit, by_async_break])
def test_a_dropped_stream_leaves_its_tokens_and_no_answer(make, kinds, sql, drop):
    agent = make(model=ScriptedModel([REPLY]))
    stream = drop(agent)
    assert not stream_threads()
    assert kinds() == DROPPED
    [(data,)] = sql("SELECT data FROM safla_entries WHERE kind = 'usage'")
    usage = json.loads(data)
    assert usage["tokens"] > 0
    assert (usage["cost"], usage["estimated"]) == (0, True)
    assert agent.queue() == []
    if stream:
        with pytest.raises(InputError, match="dropped"):
            _ = stream.answer
        with pytest.raises(InputError, match="no answer"):
            agent.feedback(stream.id, 1)
    assert agent.ask("Where?").text == TEXT


def test_a_dropped_task_is_no_answer_in_the_figures_and_can_be_forgotten(make, sql):
    agent = make(model=ScriptedModel([REPLY]))
    with agent.stream(CHAT, context="Posted to Ruiz.", metadata={"name": "Ruiz"}) as stream:
        next(stream)
    assert agent.performance()["answers"] == 0
    agent.forget(containing="lost my card")
    assert not sql("SELECT kind FROM safla_entries WHERE text LIKE '%card%' OR text LIKE '%Ruiz%'")


def test_a_pictures_bytes_are_not_counted_as_tokens(make, sql):
    picture = "data:image/png;base64," + base64.b64encode(bytes(300_000)).decode()
    with make(model=ScriptedModel([REPLY])).stream({"question": "Whose?", "photo": picture}) as stream:
        next(stream)
    [(data,)] = sql("SELECT data FROM safla_entries WHERE kind = 'usage'")
    assert 1000 < json.loads(data)["tokens"] < 1500


def test_a_stream_that_is_never_read_does_nothing(make, kinds):
    agent = make(model=ScriptedModel(TEXT))
    agent.stream("Where?").close()
    agent.astream("Where?")
    assert not stream_threads()
    assert kinds() == []


def test_closing_the_agent_drops_its_streams_first(make, kinds):
    agent = make(model=ScriptedModel(TEXT))
    stream = agent.stream("Where?")
    next(stream)
    agent.close()
    assert kinds() == DROPPED
    with pytest.raises(SaflaError, match="dropped"):
        next(stream)


def test_async_streams_wait_side_by_side_without_blocking_the_loop(make):
    model = CannotStream()
    agent = make(model=model)

    async def read():
        return [piece async for piece in agent.astream("Where?")]

    async def main():
        readers = asyncio.gather(read(), read())
        await asyncio.to_thread(model.called.wait)
        model.may_reply.set()
        return await readers

    assert asyncio.run(main()) == [[TEXT], [TEXT]]


def test_a_reply_that_comes_after_its_task_was_cancelled_is_counted_and_is_no_answer(make, kinds):
    model = CannotStream()
    stream = make(model=model).astream("Where?")

    async def main():
        reader = asyncio.ensure_future(anext(stream))
        await asyncio.to_thread(model.called.wait)
        reader.cancel()
        asyncio.get_running_loop().call_later(0.05, model.may_reply.set)
        with suppress(asyncio.CancelledError):
            await reader

    asyncio.run(main())
    assert not stream_threads()
    assert kinds() == DROPPED
