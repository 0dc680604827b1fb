"""Streaming through the real LiteLLM path, from a local server that sends events."""

import asyncio
import json
from contextlib import ExitStack, suppress

import pytest
from langchain_core.callbacks import get_usage_metadata_callback
from openai_server import USAGE, OpenAIServer, Response

from safla import ModelError
from safla.graph import build_graph

pytestmark = pytest.mark.slow

TEXT = 'Your "new" card 😀\nis on its way.'
REPLY = json.dumps({"rationale": "It was posted.", "answer": TEXT, "confidence": 0.9})
HALF = REPLY[: REPLY.index("card")]
NAMES = ["openai/test", "openrouter/a/b"]


@pytest.fixture
def serve(make):
    with ExitStack() as stack:

        def start(respond, name="openai/test", **endpoint):
            server = stack.enter_context(OpenAIServer(respond))
            return make(model={"name": name, "api_base": server.url, **endpoint}), server

        yield start


@pytest.fixture
def usages(sql):
    return lambda: [json.loads(data) for (data,) in sql("SELECT data FROM safla_entries WHERE kind = 'usage'")]


@pytest.mark.parametrize("name", [*NAMES, "openai/gpt-4o"])
@pytest.mark.parametrize("usage", [True, False, {**USAGE, "cost": 0.25}], ids=["counted", "uncounted", "charged"])
def test_a_stream_has_the_prompt_the_text_and_the_cost_of_ask(serve, usages, name, usage):
    agent, server = serve(Response(f"<think>Hm.</think>{REPLY}" if usage else REPLY, usage=usage), name)
    stream = agent.stream("Where?")
    pieces = list(stream)
    whole = agent.ask("Where?")
    assert len(pieces) > 5
    assert "".join(pieces) == stream.answer.text == whole.text == TEXT
    streamed, asked = (usage | {"call": None} for usage in usages())
    assert streamed == pytest.approx(asked)
    assert [bool(request.body.get("stream")) for request in server.requests] == [True, False]
    assert server.requests[0].body["messages"] == server.requests[1].body["messages"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "response",
    [
        Response(HALF, stream_ends="disconnect"),
        Response(HALF, stream_ends="error"),
        Response(REPLY, finish_reason="length"),
        Response(REPLY, finish_reason="abort"),
        Response(REPLY, finish_reason="content_filter"),
    ],
    ids=lambda response: response.finish_reason or response.stream_ends,
)
def test_a_reply_that_breaks_off_is_an_error_and_is_counted(serve, usages, name, response):
    agent, server = serve(response, name)
    with pytest.raises(ModelError):
        list(agent.stream("Where?"))
    assert len(server.requests) == 1
    assert usages()[0]["tokens"] > 0
    assert agent.queue() == []


@pytest.mark.parametrize(
    ("first", "in_pieces"),
    [
        (Response(status=429, headers={"retry-after": "0"}), True),
        (Response('{"rationale": "It', stream_ends="disconnect"), True),
        (Response("Unknown parameter: stream_options", 400), True),
        (Response("Streaming is not supported", 400), False),
        (Response(REPLY, stream_ends="ignored"), False),
    ],
)
def test_a_second_request_follows_one_that_showed_nothing(serve, first, in_pieces):
    agent, server = serve([first, REPLY])
    pieces = list(agent.stream("Where?"))
    assert "".join(pieces) == TEXT
    assert (len(pieces) > 1) == in_pieces
    assert len(server.requests) == 2
    if "stream_options" in first.text:
        assert "stream_options" not in server.requests[1].body


@pytest.mark.parametrize("name", NAMES)
def test_a_drop_hangs_up_and_prices_what_was_written(serve, usages, name):
    agent, server = serve([Response(HALF, stream_ends="stall"), REPLY], name, input_price=1, output_price=1)
    for _ in agent.stream("Where?"):
        break
    assert server.client_left.wait(5)
    [usage] = usages()
    assert usage["estimated"]
    assert usage["cost"] == pytest.approx(usage["tokens"] / 1e6)
    assert agent.ask("Where?").text == TEXT


@pytest.mark.parametrize("name", NAMES)
def test_cancelling_a_task_ends_the_wait_for_a_silent_server(serve, usages, name):
    agent, server = serve([Response('{"rationale": "It', stream_ends="stall"), REPLY], name)

    async def main():
        reader = asyncio.ensure_future(anext(agent.astream("Where?")))
        assert await asyncio.to_thread(server.stalling.wait, 60)
        await asyncio.sleep(0.5)
        reader.cancel()
        with suppress(asyncio.CancelledError):
            await reader

    asyncio.run(main())
    assert server.client_left.wait(5)
    agent.close()
    assert usages()[0]["tokens"] > 0
    assert len(server.requests) == 1


def test_anthropics_events_are_read_too(serve):
    message = {"id": "m", "role": "assistant", "content": [], "model": "x", "usage": {"input_tokens": 100}}
    events = [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}} for text in REPLY),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 20}},
        {"type": "message_stop"},
    ]
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    agent, _ = serve(Response(raw=body, headers={"Content-Type": "text/event-stream"}), "anthropic/claude-sonnet-4-5")
    stream = agent.stream("Where?")
    pieces = list(stream)
    assert len(pieces) > 5
    assert ("".join(pieces), stream.answer.tokens) == (TEXT, 120)


def test_a_tracer_counts_each_call_once(serve):
    agent, _ = serve(REPLY)
    with get_usage_metadata_callback() as counter:
        agent.ask("Where?")
        list(agent.stream("Where?"))
    assert counter.usage_metadata == {"openai/test": {"input_tokens": 200, "output_tokens": 40, "total_tokens": 240}}


def test_the_graphs_message_stream_has_each_token_once(make):
    reply = json.dumps({"rationale": "Count up.", "answer": "100"})
    with OpenAIServer(reply) as server:
        model = {"name": "openai/test", "api_base": server.url}
        agent = make(model=model, environment={"kind": "counter"}, budget={"max_iterations": 1})
        chunks = [chunk for chunk, _ in build_graph().stream({}, context=agent, stream_mode="messages")]
    assert len(chunks) > 5
    assert "".join(chunk.text for chunk in chunks) == reply
    assert chunks[-1].usage_metadata["total_tokens"] == sum(USAGE.values())


def test_a_conversation_is_streamed_in_its_roles(serve):
    agent, server = serve(REPLY)
    chat = [
        {"role": "user", "content": "I lost my card."},
        {"role": "assistant", "content": "Shall I order another?"},
        {"role": "user", "content": "Yes please"},
    ]
    assert "".join(agent.stream(chat)) == TEXT
    assert server.requests[0].body["messages"][1:] == chat


@pytest.mark.parametrize(("given", "sent"), [('{"id": 7}', {"id": 7}), ("", {}), ("{oops", {"arguments": "{oops"})])
def test_a_broken_tool_call_in_a_conversation_is_sent_and_traced(serve, given, sent):
    agent, server = serve(REPLY)
    call = {"id": "a", "type": "function", "function": {"name": "find_card", "arguments": given}}
    chat = [
        {"role": "user", "content": "Where is my card?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "It failed."},
    ]
    with get_usage_metadata_callback():
        assert agent.ask(chat).text == TEXT
    [call] = server.requests[0].body["messages"][2]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == sent
