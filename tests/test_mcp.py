"""`safla mcp`, with the SDK's own client."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.oauth import BearerAuth
from openai_server import OpenAIServer, Response
from worlds import WORDS, free_port, model, wait_until_up

from safla.integrations.mcp import server
from safla.models.protocol import Unavailable
from safla.service.agents import held_by


async def use(client, name, /, **arguments):
    result = await client.call_tool(name, arguments)
    return result.content[0].text if result.is_error else json.loads(result.content[0].text)


async def reply(client, loop, response, **rest):
    return await use(client, "acknowledge_agent_response", loopId=loop["loopId"], agentResponse=response, **rest)


@pytest.mark.slow
def test_two_loops_interleave_across_a_restart_while_the_first_model_fails():
    def respond(body):
        if body["model"] == "down":
            return Response("overloaded", 500)
        return json.dumps({"answer": "After " + body["messages"][-1]["content"].rpartition(": ")[2]})

    process = StdioServerParameters(command=sys.executable, args=["-m", "safla", "mcp", "loop.json", WORDS])

    async def talk():
        async with Client(process) as client:
            cache, docs = [await use(client, "actloop", topic=topic) for topic in ("the cache", "the docs")]
            assert (await reply(client, cache, "added eviction", score=1))["suggestion"] == "After added eviction"
            health = (await use(client, "model_health"))["models"]
            assert [(link["cooldown"] > 0, bool(link["error"])) for link in health] == [(True, True), (False, False)]
        async with Client(process) as client:
            assert (await reply(client, docs, "wrote a tutorial"))["source"] == "openai/up"
            assert (await reply(client, cache, "measured hit rates"))["turn"] == 3
            status = await use(client, "stop_loop", loopId=cache["loopId"])
            assert [(turn["response"], turn["score"]) for turn in status["history"]] == [
                ("added eviction", 1),
                ("measured hit rates", None),
                (None, None),
            ]
            assert status["tokens"] == 360
            assert status["meanLatencySeconds"] > 0
            assert "is stopped" in await reply(client, cache, "more")
            return (await use(client, "list_loops"))["loops"]

    with OpenAIServer(respond) as models:
        chain = {"policy": ["openai/down", "openai/up"], "api_base": models.url, "retries": 0}
        Path("loop.json").write_text(json.dumps({"models": chain}))
        loops = asyncio.run(talk())
    assert [(loop["topic"], loop["status"], loop["turns"]) for loop in loops] == [
        ("the docs", "open", 2),
        ("the cache", "stopped", 3),
    ]
    assert "tutorial" not in models.requests[-1].body["messages"][-1]["content"]


def talking(agent, conversation, idle_seconds=60):
    async def talk():
        async with Client(server(held_by(agent), idle_seconds=idle_seconds)) as client:
            await conversation(client)

    asyncio.run(talk())


def test_a_repeat_is_never_passed_on_and_an_outage_falls_back_on_what_worked(make):
    script = iter(["Add an index.", "add an  index.", "Batch the writes."])
    agent = make(model=model(lambda _: next(script, Unavailable("down"))), models={"retries": 0})

    async def conversation(client):
        first = await use(client, "actloop", topic="speed up slow database queries")
        assert (await reply(client, first, "done", score=1))["suggestion"] == "Batch the writes."
        similar = await use(client, "actloop", topic="slow database queries")
        assert (similar["suggestion"], similar["fallback"]) == ("Add an index.", True)
        for nothing in (await reply(client, similar, "done"), await use(client, "actloop", topic="prettier buttons")):
            assert nothing["suggestion"] is None
            assert "Nothing new is known" in nothing["message"]

    talking(agent, conversation)
    assert held_by(agent).ledger.agents()["default"].loop["instructions"] == "Route the ticket."
    assert agent.advise("slow database queries").text == ""


def test_an_idle_loop_is_closed_and_bad_requests_are_explained(make):
    async def conversation(client):
        loop = await use(client, "actloop", topic="anything")
        await asyncio.sleep(0.02)
        assert "closed as idle" in await reply(client, loop, "late")
        assert "There is no loop" in await use(client, "loop_status", loopId="nope")
        assert "over 1,000,000 characters" in await use(client, "ask", task="x" * 1_000_001)

    talking(make(), conversation, idle_seconds=0.01)


@pytest.mark.slow
def test_over_http_a_client_needs_the_token():
    port = free_port()
    environment = os.environ | {"SAFLA_MCP_TOKEN": "open-sesame"}
    url = f"http://127.0.0.1:{port}/mcp"

    async def talk():
        async with Client(url, auth=BearerAuth("open-sesame")) as client:
            asked = await use(client, "ask", task="my card is lost")
            await use(client, "feedback", id=asked["id"], score=0, expected="cards")
            assert "Good answer: cards" in (await use(client, "advise", task="lost card"))["text"]
            assert await use(client, "lessons") == {"lessons": []}

    with subprocess.Popen([sys.executable, "-m", "safla", "mcp", "--http", str(port), WORDS], env=environment) as child:
        try:
            wait_until_up(url, child)
            for headers in ({}, {"Authorization": "Bearer wrong"}):
                assert httpx.post(url, json={}, headers=headers).status_code == 401
            asyncio.run(talk())
        finally:
            child.kill()
