"""What SAFLA itself costs, with an instant scripted model. Run it on an idle machine.

python benchmarks/speed.py [--only NAME ...]
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import contextvars
import math
import resource
import sqlite3
import statistics
import sys
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypedDict
from unittest.mock import patch

import numpy as np
from common import Rows, fresh, table, vector
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph

from safla import Agent
from safla.files.writing import write_rows
from safla.models.embeddings import Embedder
from safla.nodes import perceive
from safla.service.agents import held_by
from safla.storage.sqlite import connect
from safla.testing import ScriptedModel

NODES = ("perceive", "select_action", "gate", "execute", "audit", "reflect", "monitor")
CENTRES = np.random.default_rng(0).normal(size=(77, 384))
ROUNDS = 7
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def rows(size: int, start: int = 0) -> Rows:
    labels = np.random.default_rng(start).integers(len(CENTRES), size=size)
    return [
        {
            "text": f"{label} is what message number {number} is about, in as many words as most",
            "label": f"team_{label}",
        }
        for number, label in enumerate(labels, start)
    ]


def embed(texts: list[str]) -> list[Any]:
    """As wide as the default embeddings, so that the database and the case index have their real size."""
    noises = (np.random.default_rng(zlib.crc32(text.encode())).normal(size=384) for text in texts)
    topics = (zlib.crc32(text.split()[0].encode()) % len(CENTRES) for text in texts)
    return [CENTRES[topic] + noise for topic, noise in zip(topics, noises, strict=True)]


def right_4_in_5(request: Any) -> dict[str, Any]:
    if request.role != "policy":
        return {"critique": "Scripted.", "lesson": None}
    label = request.task.split()[0] if zlib.crc32(request.task.encode()) % 5 else 0
    return {"rationale": "It reads like the earlier ones of that team.", "answer": f"team_{label}", "confidence": 0.8}


def new_agent(script: Callable[[Any], Any] = right_4_in_5) -> Any:
    """Every row goes to the model, which is the longer way through the nodes."""
    model = ScriptedModel(script, record=False)
    return fresh(
        model=model, embeddings=embed, choices=[f"team_{n}" for n in range(77)], learning={"answer_from_memory": False}
    )


def stock(path: Path) -> sqlite3.Connection:
    """As `SqliteSaver.from_conn_string` opens it, which waits for the disk at each commit."""
    return sqlite3.connect(path, check_same_thread=False)


class Count(TypedDict):
    ticks: int


def bare(opened: Callable[[Path], sqlite3.Connection] = connect, iterations: int = 100) -> float:
    """Seconds for one trip round seven nodes that add one to a number. By default it has our SQLite settings."""
    builder = StateGraph(Count)
    for name in NODES:
        builder.add_node(name, lambda state: {"ticks": state["ticks"] + 1})
    for first, second in pairwise((START, *NODES)):
        builder.add_edge(first, second)
    builder.add_conditional_edges(
        NODES[-1], lambda state: NODES[0] if state["ticks"] < iterations * len(NODES) else END
    )
    with tempfile.TemporaryDirectory() as folder, closing(opened(Path(folder, "bare.db"))) as connection:
        graph = builder.compile(SqliteSaver(connection))
        started = time.perf_counter()
        graph.invoke({"ticks": 0}, {"configurable": {"thread_id": "1"}}, durability="sync")
        return (time.perf_counter() - started) / iterations


@contextmanager
def apart() -> Iterator[Counter[str]]:
    """Adds up the seconds spent on embedding and on recall."""
    spent = Counter[str]()

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*given: Any, **named: Any) -> Any:
            started = time.perf_counter()
            result = function(*given, **named)
            spent[name] += time.perf_counter() - started
            return result

        return wrapper

    with (
        patch.object(Embedder, "many", timed("embedding", Embedder.many)),
        patch.object(perceive, "recall", timed("recall", perceive.recall)),
    ):
        yield spent


@dataclass(frozen=True)
class Cost:
    """The seconds that one iteration, or one `ask`, takes."""

    recall: float
    rest: float
    """All else but embedding."""


def each(size: int, work: Callable[[], Any]) -> Cost:
    """The cost of each of the `size` things that `work` does."""
    with apart() as spent:
        started = time.perf_counter()
        work()
        return Cost(spent["recall"] / size, (time.perf_counter() - started - spent.total()) / size)


def ms(samples: Sequence[float]) -> str:
    return f"{1000 * statistics.median(samples):.1f} ms"


def ratio(samples: Sequence[float], bases: Sequence[float]) -> str:
    """The median of the rounds, with the lowest and the highest."""
    ratios = [sample / base for sample, base in zip(samples, bases, strict=True)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f}–{max(ratios):.2f})"


def against_bare(name: str, rounds: Iterator[Cost]) -> list[float]:
    """Times the bare loops after each round. Returns the times of recall."""
    recalls = []
    rests = []
    stocks = []
    tuned = []
    for cost in rounds:
        recalls.append(cost.recall)
        rests.append(cost.rest)
        stocks.append(bare(stock))
        tuned.append(bare())
    headings = ["Takes", "Bare iteration", "Ratio", "Bare, on our SQLite settings", "Ratio", "Recall, apart"]
    table(
        ["", *headings],
        [[name, ms(rests), ms(stocks), ratio(rests, stocks), ms(tuned), ratio(rests, tuned), ms(recalls)]],
    )
    return recalls


def iteration(size: int = 300) -> None:
    with new_agent() as agent:
        agent.run(rows(size))
        against_bare(
            "An iteration", (each(size, partial(agent.run, rows(size, 1000 * turn))) for turn in range(1, ROUNDS + 1))
        )


@dataclass(frozen=True)
class Lap:
    cost: Cost
    bare: float
    """An iteration of the bare loop, timed straight afterwards."""


def growth(sizes: tuple[int, ...] = (3_000, 30_000), stretch: int = 200) -> None:
    """One run from a file. Each of the last five stretches before a size is timed beside a bare loop."""
    size_at_stop = {size - stretch * back: size for size in sizes for back in range(6)}
    laps: dict[int, list[Lap]] = {size: [] for size in sizes}
    lines = []
    answered = 0
    lap_began = 0.0

    def end_lap(size: int) -> None:
        nonlocal lap_began
        rest = time.perf_counter() - lap_began - spent.total()
        cost = Cost(spent["recall"] / stretch, rest / stretch)
        # In a context of its own, or LangGraph would take the bare loop for a part of the run.
        laps[size].append(Lap(cost, contextvars.Context().run(bare)))
        if answered == size:
            # The first lap only starts the clock.
            lines.append(growth_line(agent, size, laps[size][1:]))
        spent.clear()
        lap_began = time.perf_counter()

    def script(request: Any) -> Any:
        nonlocal answered
        if request.role == "policy":
            answered += 1
            if answered in size_at_stop:
                end_lap(size_at_stop[answered])
        return right_4_in_5(request)

    with new_agent(script) as agent, apart() as spent, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        write_rows(path, ["text", "label"], (row for start in range(0, sizes[-1], 1000) for row in rows(1000, start)))
        agent.run(path)
    headings = [
        "An iteration",
        "Against a bare one, on our settings",
        "Recall",
        "Peak memory",
        "Case index",
        "Beyond the index",
    ]
    table(["Rows", *headings, "Database, an iteration"], lines)


def growth_line(agent: Agent, size: int, laps: list[Lap]) -> list[str]:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_UNIT
    index = index_bytes(agent)
    driver = held_by(agent).ledger.database.driver
    stored = math.prod(driver.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "page_size"))
    rests = [lap.cost.rest for lap in laps]
    times = [ms(rests), ratio(rests, [lap.bare for lap in laps]), ms([lap.cost.recall for lap in laps])]
    memory = [f"{value / 1e6:.0f} MB" for value in (peak, index, peak - index)]
    return [f"{size:,}", *times, *memory, f"{stored / size / 1000:.1f} KB"]


def index_bytes(agent: Agent) -> int:
    with held_by(agent).setup.journal().reading() as branch:
        cases = branch.policies[""].memory.cases
        containers = (*vars(cases.index).values(), cases._by_task)
        parts = (part for case in cases for part in (case, case.id, case.task, case.answer, case.wrong))
        return sum(map(sys.getsizeof, containers)) + sum(map(sys.getsizeof, parts))


def recall(cases: int = 50_000, size: int = 100) -> None:
    matrix = np.random.default_rng(0).normal(size=(cases, 384)).astype(np.float32)
    scans = []

    def scan() -> list[Any]:
        return [np.argpartition(-(matrix @ query), 10)[0] for query in matrix[:size]]

    def rounds(agent: Agent) -> Iterator[Cost]:
        for turn in range(1, ROUNDS + 1):
            scans.append(each(size, scan).rest)
            asked = rows(size, cases + 1000 * turn)
            yield each(size, lambda asked=asked: [agent.ask(row["text"]) for row in asked])

    with new_agent() as agent:
        agent.remember(rows(cases))
        for row in rows(400, cases):
            agent.feedback(agent.ask(row["text"]).id, 1, expected=row["label"])
        recalls = against_bare(f"`ask`, {cases:,} cases", rounds(agent))
    table(["Recall", "A numpy scan", "Ratio"], [[ms(recalls), ms(scans), ratio(recalls, scans)]])


def embedding(size: int = 300) -> None:
    vector("This loads the model.")
    started = time.perf_counter()
    for row in rows(size):
        vector(row["text"])
    table(["The default embedding of one sentence"], [[ms([(time.perf_counter() - started) / size])]])


def main() -> None:
    parts = {part.__name__: part for part in (growth, iteration, recall, embedding)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=list(parts), default=list(parts))
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
