"""`safla serve` under load and across a restart, beside a bare FastAPI pass-through. The model is scripted.

python benchmarks/serving.py [--seconds 300] [--workers N] [--postgres]

The embedding model and the model's client are the real ones. The model takes 500 ms, in a process of its own, and gets
one task in ten wrong. Memory may not answer, so every request reaches the model. The added delay is the time that a
chat completion takes, less those 500 ms.

Each client keeps a connection open, and sends its next request as soon as it has a reply. After one answer in five it
sends the right label as feedback. Halfway through the heavy load, the server gets SIGTERM, and is started again once it
has ended. A client whose connection is refused tries again after 500 ms, with the same Idempotency-Key. Nothing else is
tried again: any status but 200, and any request that is cut off or times out, is a failure.

The gap lasts from the first refused connection to the last. It does not count towards the load's seconds, or its
answers a second. The delays leave out the requests that were refused at first.

`--postgres` needs `postgres` on the PATH. The exit code is 1 if a request failed, or the database's counts are off.
"""

import argparse
import asyncio
import os
import random
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aiohttp
import numpy as np
from common import table
from serving_peers import LATENCY, REFERENCE, labels

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import servers
from worlds import free_port

PEERS = Path(__file__).resolve().with_name("serving_peers.py")
INSTRUCTIONS = "Name the team that should handle the ticket."
KEYS = {"SAFLA_SERVE_KEY": secrets.token_hex(16), "SAFLA_REVIEW_KEY": secrets.token_hex(16)}
FEEDBACK_SHARE = 0.2
BETWEEN_TRIES = 0.5
PATIENCE = 300
"""Seconds that a client gives a request, and a server that refuses it."""


class Server:
    """A process that listens on a port of loopback."""

    def __init__(self, *arguments: object) -> None:
        """The port is added as the last argument."""
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._command = [sys.executable, *map(str, arguments), str(self.port)]

    def start(self) -> None:
        self._process = subprocess.Popen(self._command, env=os.environ | KEYS)

    def stop(self) -> int:
        self._process.terminate()
        return self._process.wait()

    @contextmanager
    def running(self) -> Iterator[Server]:
        self.start()
        try:
            servers.until(self._listens, 300)
            yield self
        finally:
            self.stop()

    def _listens(self) -> bool:
        if self._process.poll() is not None:
            sys.exit(f"A server ended with {self._process.returncode} as it started.")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@dataclass(frozen=True)
class Answered:
    id: str
    sent_at: float
    ended_at: float
    was_refused: bool


@dataclass
class Load:
    """Some clients of one server, and what they saw."""

    name: str
    server: Server
    clients: int
    seconds: float
    gives_feedback: bool
    answers: list[Answered] = field(default_factory=list)
    feedback: list[str] = field(default_factory=list)
    """The ids of the answers whose feedback was acknowledged."""
    failures: Counter[str] = field(default_factory=Counter)
    refusals: list[float] = field(default_factory=list)
    """When each came."""
    refused_requests: int = 0

    async def run(self) -> None:
        self.began_at = time.monotonic()
        await asyncio.gather(*(self._client(number) for number in range(self.clients)))

    @property
    def gap(self) -> float:
        return self.refusals[-1] - self.refusals[0] if self.refusals else 0.0

    @property
    def answers_a_second(self) -> float:
        ends = [answer.ended_at for answer in self.answers]
        outside_gap = [end for end in ends if not (self.refusals and self.refusals[0] < end < self.refusals[-1])]
        return len(outside_gap) / (max(ends) - self.began_at - self.gap)

    def added_ms(self, percentile: float) -> float:
        taken = [answer.ended_at - answer.sent_at for answer in self.answers if not answer.was_refused]
        return 1000 * (float(np.percentile(taken, percentile)) - LATENCY)

    async def _client(self, number: int) -> None:
        rng = random.Random(f"{self.clients}/{self.seconds}/{number}")
        tickets = list(labels())
        headers = {"Authorization": f"Bearer {KEYS['SAFLA_SERVE_KEY']}"}
        timeout = aiohttp.ClientTimeout(PATIENCE)
        # They would otherwise all send at the same moments.
        await asyncio.sleep(LATENCY * number / self.clients)
        async with aiohttp.ClientSession(self.server.url, headers=headers, timeout=timeout) as session:
            while time.monotonic() < self.began_at + self.seconds + self.gap:
                try:
                    await self._ask(session, rng.choice(tickets), rng)
                except aiohttp.ClientResponseError as error:
                    self.failures[f"HTTP {error.status}"] += 1
                except (aiohttp.ClientError, TimeoutError) as error:
                    self.failures[type(error).__name__] += 1

    async def _ask(self, session: aiohttp.ClientSession, ticket: str, rng: random.Random) -> None:
        task = f"{ticket}{REFERENCE}{rng.randrange(10**8)}."
        request = {"model": "scripted", "messages": [{"role": "user", "content": task}]}
        sent_at = time.monotonic()
        completion, was_refused = await self._post(session, "/v1/chat/completions", request)
        self.answers.append(Answered(completion["id"], sent_at, time.monotonic(), was_refused))
        if self.gives_feedback and rng.random() < FEEDBACK_SHARE:
            label = labels()[ticket]
            is_right = completion["choices"][0]["message"]["content"] == label
            await self._post(session, "/v1/feedback", {"id": completion["id"], "score": +is_right, "expected": label})
            self.feedback.append(completion["id"])

    async def _post(self, session: aiohttp.ClientSession, path: str, body: dict[str, Any]) -> tuple[Any, bool]:
        """The reply, and whether the connection was refused at first."""
        headers = {"Idempotency-Key": secrets.token_hex(16)}
        deadline = time.monotonic() + PATIENCE
        was_refused = False
        while True:
            try:
                async with session.post(path, json=body, headers=headers, raise_for_status=True) as reply:
                    return await reply.json(), was_refused
            except aiohttp.ClientConnectorError as error:
                if not isinstance(error.os_error, ConnectionRefusedError) or time.monotonic() > deadline:
                    raise
            self.refusals.append(time.monotonic())
            self.refused_requests += not was_refused
            was_refused = True
            await asyncio.sleep(BETWEEN_TRIES)


@dataclass(frozen=True)
class Stop:
    seconds: float
    exit_code: int


async def with_restart(load: Load) -> Stop:
    clients = asyncio.create_task(load.run())
    await asyncio.sleep(load.seconds / 2)
    signalled_at = time.monotonic()
    exit_code = await asyncio.to_thread(load.server.stop)
    stop = Stop(time.monotonic() - signalled_at, exit_code)
    load.server.start()
    await clients
    return stop


@dataclass(frozen=True)
class Tally:
    acknowledged: int
    stored: int
    lost: int
    stored_twice: int

    @classmethod
    def of(cls, acknowledged: Sequence[str], stored: Sequence[str]) -> Tally:
        return cls(len(acknowledged), len(stored), len(set(acknowledged) - set(stored)), len(stored) - len(set(stored)))

    @property
    def is_exact(self) -> bool:
        return self.acknowledged == self.stored and not self.lost


def tallies(db: str, loads: Sequence[Load]) -> dict[str, Tally]:
    def stored(statement: str) -> list[str]:
        return [answer_id for [answer_id] in servers.query(db, statement)]

    answers = [answer.id for load in loads for answer in load.answers]
    feedback = [answer_id for load in loads for answer_id in load.feedback]
    return {
        "Answers": Tally.of(answers, stored("SELECT answer_id FROM events")),
        "Feedback": Tally.of(feedback, stored("SELECT episode FROM safla_entries WHERE kind = 'feedback'")),
    }


def figures(load: Load) -> list[object]:
    if not load.answers:
        sys.exit(f"{load.name} gave no answer: {dict(load.failures)}")
    return [
        f"{load.name}, {load.clients} clients",
        f"{load.seconds:.0f}",
        f"{len(load.answers):,}",
        load.failures.total(),
        f"{load.answers_a_second:.1f}",
        f"{load.added_ms(50):,.0f}",
        f"{load.added_ms(99):,.0f}",
    ]


def measure(options: argparse.Namespace, provider: Server, db: str) -> bool:
    """Prints the figures, and returns whether nothing failed and nothing was lost."""
    short = min(options.short_seconds, options.seconds)
    with Server(PEERS, "--upstream", provider.url).running() as bare:
        passed = [Load("Pass-through", bare, count, short, False) for count in (options.few, options.clients)]
        for load in passed:
            asyncio.run(load.run())

    model = ["--model", "openai/scripted", "--api-base", f"{provider.url}/v1"]
    settings = [f"--set=instructions={INSTRUCTIONS}", "--set=learning.answer_from_memory=false", "--db", db]
    with Server("-m", "safla", "serve", *model, *settings, "--workers", options.workers, "--port").running() as safla:
        light = Load("SAFLA", safla, options.few, short, True)
        heavy = Load("SAFLA", safla, options.clients, options.seconds, True)
        asyncio.run(light.run())
        stop = asyncio.run(with_restart(heavy))

    loads = [passed[0], light, passed[1], heavy]
    counted = tallies(db, [light, heavy])
    [[from_memory]] = servers.query(db, "SELECT count(*) FROM events WHERE source = 'memory'")
    delays = ["Added ms, median", "Added ms, 99th percentile"]
    table(["", "Seconds", "Answers", "Failed", "Answers a second", *delays], map(figures, loads))
    table(
        ["", "Acknowledged", "In the database", "Lost", "Stored twice"],
        ([name, *vars(tally).values()] for name, tally in counted.items()),
    )
    print(
        f"\nThe server ended {stop.seconds:.1f} s after SIGTERM, with exit code {stop.exit_code}. "
        f"The gap lasted {heavy.gap:.1f} s, in which {heavy.refused_requests} requests were refused and tried again, "
        f"{len(heavy.refusals):,} times in all. Memory gave {from_memory} answers."
    )
    failures = sum((load.failures for load in loads), Counter[str]())
    print("Failures:", dict(failures) or "none")
    return not failures and not stop.exit_code and all(tally.is_exact for tally in counted.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=300, help="Of the heavy load on SAFLA.")
    parser.add_argument("--short-seconds", type=float, default=60, help="Of each of the three other loads.")
    parser.add_argument("--clients", type=int, default=64, help="In the heavy load.")
    parser.add_argument("--few", type=int, default=4, help="Clients in the light load.")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    with ExitStack() as stack:
        stack.enter_context(chdir(stack.enter_context(tempfile.TemporaryDirectory())))
        db = stack.enter_context(servers.Postgres()).fresh() if options.postgres else "served.db"
        is_sound = measure(options, stack.enter_context(Server(PEERS).running()), db)
    sys.exit(0 if is_sound else 1)


if __name__ == "__main__":
    main()
