"""The model calls and tokens of background learning, for free-text requests with complaints, through a real server.

python benchmarks/learning_bill.py [--requests 44 1000] [--tenants 1]
"""

import argparse
import itertools
import random
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
import uvicorn
from common import fresh, table

from safla import Agent
from safla.models.protocol import Reply, Request
from safla.server.app import create_app
from safla.server.options import Keys, ServerOptions
from safla.service.agents import held_by
from safla.testing import word_embeddings

FREE_CALL_COUNT = 100
COMPLAINT_INTERVAL = 5
IDLE_SECONDS = 40
"""The learner counts as finished after this long with no model call."""


class CountingModel:
    """Each reply differs, as free text does, and each reflection proposes a new lesson."""

    name = "counting"

    def __init__(self) -> None:
        self.serving_tokens: list[int] = []
        self.learning_tokens: list[int] = []
        self._seen_tasks: set[str] = set()
        self._reply_numbers = itertools.count()

    def complete(self, request: Request) -> Reply:
        number = next(self._reply_numbers)
        if request.role == "policy":
            text = f'{{"rationale": "None.", "answer": "Reply {number}. {"We are sorry. " * 20}", "confidence": 0.5}}'
        else:
            text = f'{{"critique": "Too vague.", "lesson": "Follow rule_{number}."}}'
        reply = Reply(text, len(request.prompt) // 4, len(text) // 4)
        is_serving = request.role == "policy" and request.task not in self._seen_tasks
        if is_serving:
            self._seen_tasks.add(request.task)
        (self.serving_tokens if is_serving else self.learning_tokens).append(reply.input_tokens + reply.output_tokens)
        return reply


@contextmanager
def start_server(agent: Agent) -> Iterator[httpx.Client]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    app = create_app([held_by(agent)], ServerOptions(port=port, keys=Keys()))
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port, log_config=None, ws="none"))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    while not server.started and thread.is_alive():
        time.sleep(0.05)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client:
            yield client
    finally:
        server.should_exit = True
        thread.join()


def wait_until_idle(model: CountingModel) -> None:
    call_count = -1
    while call_count != len(model.learning_tokens):
        call_count = len(model.learning_tokens)
        time.sleep(IDLE_SECONDS)


def measure_bill(request_count: int, tenant_count: int) -> list[str]:
    rng = random.Random(0)
    model = CountingModel()
    with fresh("Answer the customer.", model=model, embeddings=word_embeddings) as agent, start_server(agent) as client:
        for index in range(request_count):
            task = f"Where is order {index}? " + " ".join(f"word{rng.randrange(40)}" for _ in range(30))
            scope = f"tenant{rng.randrange(tenant_count)}"
            answer = client.post("/v1/ask", json={"task": task, "scope": scope}).raise_for_status().json()
            if index % COMPLAINT_INTERVAL == 0:
                feedback = {"id": answer["id"], "score": 0, "note": "Too vague.", "scope": scope}
                client.post("/v1/feedback", json=feedback).raise_for_status()
        wait_until_idle(model)
    serving_tokens = sum(model.serving_tokens)
    charged_tokens = sum(model.learning_tokens[FREE_CALL_COUNT:])
    counts = [request_count, serving_tokens, len(model.learning_tokens), sum(model.learning_tokens), charged_tokens]
    return [*(f"{count:,}" for count in counts), f"{charged_tokens / serving_tokens:.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, nargs="+", default=[44, 1000])
    parser.add_argument("--tenants", type=int, default=1)
    options = parser.parse_args()
    headings = ["Requests", "Serving tokens", "Learning calls", "Learning tokens", "After the first 100 calls", "Share"]
    table(headings, (measure_bill(request_count, options.tenants) for request_count in options.requests))


if __name__ == "__main__":
    main()
