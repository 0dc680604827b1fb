"""Lanes and workers, as real processes. The model is scripted, behind a real server that takes 500 ms to answer.

python benchmarks/parallel.py DATA/banking77 [--only NAME ...]

`workers` and `failures` need `postgres` and `temporal` on the PATH.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import Rows, read, table

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import servers
from openai_server import OpenAIServer, Response
from worlds import write_csv

LATENCY = 0.5


@contextmanager
def slow_model(rows: Rows, on_request: Callable[[], None] = lambda: None) -> Iterator[list[str]]:
    """The options of a run that sends every row to a model that is always right."""
    truth = {row["text"].strip(): row["label"] for row in rows}

    def respond(body: Any) -> Response:
        on_request()
        return Response(json.dumps({"answer": truth[body["messages"][-1]["content"]]}), delay=LATENCY)

    with OpenAIServer(respond) as server:
        yield ["--model", "openai/scripted", "--api-base", server.url, "--set=learning.answer_from_memory=false"]


def alone(*arguments: Any) -> dict[str, Any]:
    command = [sys.executable, "-m", "safla", "run", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def finished(process: subprocess.Popen[str]) -> dict[str, Any]:
    out, err = process.communicate()
    if process.returncode:
        sys.exit(err)
    return json.loads(out)


@dataclass(frozen=True)
class TimedRun:
    count: int
    """Of lanes, or of workers."""
    seconds: float
    result: dict[str, Any]


def speeds(heading: str, size: int, timed: list[TimedRun]) -> None:
    lines = [
        (
            run.count,
            run.result["iterations"],
            run.result["model_calls"],
            f"{run.seconds:.0f}",
            f"{size / run.seconds:.1f}",
            f"{timed[0].seconds / run.seconds:.1f}",
        )
        for run in timed
    ]
    table([heading, "Rows", "Model calls", "Seconds", "Rows a second", "Times as fast"], lines)


def lanes(rows: Rows, size: int = 1000) -> None:
    """Each run is timed from its first request to the model until the last reply."""
    path = write_csv("lanes.csv", rows[:size])
    timed = []
    arrivals: list[float] = []
    with slow_model(rows, lambda: arrivals.append(time.perf_counter())) as model:
        for count in (1, 16):
            arrivals.clear()
            result = alone(path, *model, "--concurrency", count, "--db", f"{count}.db")
            timed.append(TimedRun(count, arrivals[-1] + LATENCY - arrivals[0], result))
    speeds("`--concurrency`", size, timed)


def workers(rows: Rows, size: int = 600, each: int = 2) -> None:
    path = write_csv("workers.csv", rows[:size])
    timed = []
    with servers.Postgres() as postgres, servers.temporal() as address, slow_model(rows) as model:
        for count in (1, 4):
            with servers.Cluster(postgres.fresh(), address) as cluster:
                cluster.workers(count, each)
                # A worker loads LiteLLM and the embedding model in its first run. This one is another agent's.
                warming = write_csv("warm.csv", rows[: 12 * each * count])
                finished(cluster.submit("run", warming, *model, "--set=name=warm", "--concurrency", each * count))
                started = time.perf_counter()
                result = finished(cluster.submit("run", path, *model))
                timed.append(TimedRun(count, time.perf_counter() - started, result))
    speeds(f"Workers, {each} episodes at once on each", size, timed)


def failures(rows: Rows, size: int = 1000) -> None:
    """With no model."""
    path = write_csv("failures.csv", rows[:size])
    counts = "SELECT count(*), count(DISTINCT answer_id) FROM events"
    with (
        servers.Postgres() as postgres,
        servers.temporal() as address,
        servers.Cluster(postgres.fresh(), address) as cluster,
    ):
        started = cluster.workers(3)
        run = cluster.submit("run", path, "--concurrency", 6)
        moved, done = servers.disturb(cluster, postgres, started, size, lanes=6)
        lines = [["Three workers", f"{finished(run)['mean_reward']:.1%}", *servers.query(cluster.db, counts)[0]]]
    lines.append(
        ["One process", f"{alone(path, '--db', 'one.db')['mean_reward']:.1%}", *servers.query("one.db", counts)[0]]
    )
    table(["Run by", "Right", "Events", "Different rows among them"], lines)
    print(f"\n{moved} of 6 lanes were tried again. PostgreSQL was restarted after row {done}.")


def main() -> None:
    parts = {part.__name__: part for part in (lanes, workers, failures)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="*", choices=list(parts), default=list(parts))
    options = parser.parse_args()
    rows = read(options.data / "test.csv")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in options.only:
            parts[name](rows)


if __name__ == "__main__":
    main()
