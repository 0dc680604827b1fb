"""What the benchmarks share: throwaway agents, intervals and tables."""

import csv
import logging
import math
import statistics
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from safla import Agent, RunResult
from safla.config import Models
from safla.graph import graph
from safla.models import embeddings
from safla.runtime import environments, opening
from safla.service import iterations
from safla.service.agents import held_by

logging.getLogger("safla").setLevel(logging.ERROR)
Rows = list[dict[str, str]]
vector = cache(embeddings.configured(Models()))


def embed(texts: list[str]) -> list[Any]:
    """The default embeddings, worked out once for each text."""
    return [vector(text) for text in texts]


@contextmanager
def fresh(instructions: str = "", **settings: Any) -> Iterator[Agent]:
    with tempfile.TemporaryDirectory() as folder, Agent(instructions, db=Path(folder, "bench.db"), **settings) as agent:
        yield agent


def run(agent: Agent, environment: Any, **settings: Any) -> RunResult:
    """`Agent.run` without checkpoints, which take half the time and change no result."""
    setup = held_by(agent).setup.changed(settings)
    opened = opening.start_run(setup, environments.from_object(setup, environment), "run", 0)
    graph.invoke({"run_id": opened.run.id, "lane": 0}, context=opened)
    result = agent.result(opened.run.id)
    if result.status == "failed" or result.episodes < (opened.environment.size or 0):
        raise RuntimeError(f"A run ended after {result.episodes} rows: {result.stop_reason}.")
    return result


def steps(agent: Agent, result: RunResult) -> list[iterations.Iteration]:
    ledger = held_by(agent).ledger
    return iterations.of_run(ledger, ledger.run(result.run_id))


def rewards_of(agent: Agent, result: RunResult) -> list[float]:
    return [step.reward or 0.0 for step in steps(agent, result)]


def nearest_case(rows: Rows) -> list[float]:
    """Each row's reward, when it is answered with the label of the most similar earlier row."""
    vectors = np.array(embed([row["text"].strip() for row in rows]))
    picks = (int((vectors[:count] @ vectors[count]).argmax()) for count in range(1, len(rows)))
    return [0.0, *(float(rows[pick]["label"] == row["label"]) for pick, row in zip(picks, rows[1:], strict=True))]


def read(path: Path) -> Rows:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def share(hits: int, count: int) -> str:
    """With its 95% Wilson interval."""
    if not count:
        return "no verdicts"
    centre = (hits + 1.92) / (count + 3.84)
    margin = 1.96 * math.sqrt(hits * (count - hits) / count + 0.96) / (count + 3.84)
    low = max(centre - margin, 0)
    high = centre + margin
    return f"{hits / count:.1%} of {count:,} ({100 * low:.1f}–{100 * high:.1f})"


def right(rewards: Sequence[float]) -> str:
    return share(int(sum(rewards)), len(rewards))


def lead(first: Sequence[float], second: Sequence[float]) -> str:
    """Points by which the first is ahead on the same rows, with the 95% interval of the paired differences."""
    gains = [100 * (ours - theirs) for ours, theirs in zip(first, second, strict=True)]
    mean = statistics.mean(gains)
    margin = 1.96 * statistics.stdev(gains) / math.sqrt(len(gains))
    return f"{mean:+.1f} ({mean - margin:+.1f} to {mean + margin:+.1f})"


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}", flush=True)
    for row in rows:
        print("| " + " | ".join(str(cell).replace("|", "\\|") for cell in row) + " |", flush=True)
