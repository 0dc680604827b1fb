"""The two other servers of `serving.py`: a scripted provider, and a bare FastAPI pass-through to it.

python benchmarks/serving_peers.py PORT [--upstream URL]
"""

import argparse
import asyncio
import csv
import json
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path
from typing import Any

import aiohttp
import uvicorn
from fastapi import FastAPI, Request, Response

LATENCY = 0.5
WRONG_ONE_IN = 10
TICKETS = Path(__file__).parents[1] / "src" / "demo" / "tickets.csv"
REFERENCE = " My reference is "
"""It stands between a ticket and the number that makes each task a new one."""
NO_LESSON = json.dumps({"critique": "It was a slip.", "lesson": None})


@cache
def labels() -> dict[str, str]:
    """By the ticket's text."""
    with TICKETS.open(encoding="utf-8", newline="") as file:
        return {row["text"]: row["label"] for row in csv.DictReader(file)}


def reply_to(messages: list[dict[str, Any]]) -> str:
    if "find the rule" in messages[0]["content"]:
        return NO_LESSON
    # The records of similar tasks stand before the task itself.
    task = messages[-1]["content"].splitlines()[-1]
    if zlib.crc32(task.encode()) % WRONG_ONE_IN == 0:
        return "unsure"
    return labels()[task.partition(REFERENCE)[0]]


def provider() -> FastAPI:
    app = FastAPI()

    @app.post("/v1/chat/completions")
    async def complete(request: Request) -> dict[str, Any]:
        body = await request.json()
        await asyncio.sleep(LATENCY)
        message = {"role": "assistant", "content": reply_to(body["messages"])}
        return {
            "id": "scripted",
            "object": "chat.completion",
            "created": 0,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 100, "completion_tokens": 2, "total_tokens": 102},
        }

    return app


def pass_through(upstream: str) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(upstream, connector=connector) as app.state.session:
            yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/v1/chat/completions")
    async def complete(request: Request) -> Response:
        async with app.state.session.post("/v1/chat/completions", json=await request.json()) as reply:
            return Response(await reply.read(), reply.status, media_type="application/json")

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("--upstream", help="Be the pass-through to the provider at this URL.")
    options = parser.parse_args()
    app = pass_through(options.upstream) if options.upstream else provider()
    uvicorn.run(app, port=options.port, http="h11", log_level="warning", timeout_keep_alive=600)


if __name__ == "__main__":
    main()
