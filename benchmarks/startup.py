"""How start-up and memory follow the length of history and the number of tenants. Run it on an idle Linux machine.

python benchmarks/startup.py [--only NAME ...] [--folder FOLDER]
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import multiprocessing
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import table
from speed import embed, ratio, right_4_in_5, rows

from safla import Agent
from safla.projections.snapshots import Snapshots
from safla.service.agents import held_by
from safla.testing import ScriptedModel

ROUNDS = 5
MAX_CASES = 1000
FEEDBACK_EVERY = 20


def agent_on(path: Path, max_cases: int = MAX_CASES) -> Agent:
    model = ScriptedModel(right_4_in_5, record=False)
    choices = [f"team_{number}" for number in range(77)]
    return Agent("", db=path, model=model, embeddings=embed, choices=choices, learning={"max_cases": max_cases})


def in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(work, arguments)


def megabytes(name: str) -> float:
    """`VmHWM` is the peak, and `VmRSS` the present. The peak of `getrusage` would include the parent's."""
    [line] = [line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(name)]
    return int(line.split()[1]) * 1024 / 1e6


def answers_in(path: Path) -> int:
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("SELECT count(*) FROM safla_entries WHERE kind = 'result'").fetchone()[0]


def serve_up_to(path: Path, total: int) -> None:
    with agent_on(path) as agent:
        done = answers_in(path)
        for number, row in enumerate(rows(max(total - done, 0), done), done):
            answer = agent.ask(row["text"])
            if number % FEEDBACK_EVERY == 0:
                agent.feedback(answer.id, expected=row["label"])


@dataclass(frozen=True)
class Start:
    """Times are seconds of the processor."""

    whole: float
    after_imports: float
    peak_memory: float


def first_answer(path: Path) -> Start:
    imported = time.process_time()
    with agent_on(path) as agent:
        agent.ask("7 is what the first message of this process is about")
        answered = time.process_time()
        return Start(answered, answered - imported, megabytes("VmHWM"))


def without_snapshots(path: Path) -> Start:
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("DELETE FROM safla_snapshots")
    return in_new_process(first_answer, path)


def history(folder: Path, sizes: tuple[int, int] = (2_000, 20_000)) -> None:
    """More is served before each round, so that the starts fall at different distances from the latest snapshot."""
    starts: dict[Path, list[Start]] = {}
    for size in sizes:
        serve_up_to(folder / f"{size}.db", size)
        starts[folder / f"{size}.db"] = []
    for _ in range(ROUNDS):
        for path, measured in starts.items():
            serve_up_to(path, answers_in(path) + 50)
            measured.append(in_new_process(first_answer, path))
    lines = []
    for name, field, shown in (
        ("From the process's start", "whole", "{:.2f} s"),
        ("After the imports", "after_imports", "{:.2f} s"),
        ("Peak memory", "peak_memory", "{:.0f} MB"),
    ):
        short, long = ([getattr(start, field) for start in measured] for measured in starts.values())
        lines.append([name, *(shown.format(statistics.median(side)) for side in (short, long)), ratio(long, short)])
    short, long = (without_snapshots(path).whole for path in starts)
    lines.append(
        ["From the process's start, with no snapshot", f"{short:.2f} s", f"{long:.2f} s", f"{long / short:.2f}"]
    )
    table(["First answer", *(f"After {size:,} answers" for size in sizes), "Ratio"], lines)


def memory_of_tenants(path: Path, count: int, cases: int) -> float:
    with agent_on(path) as agent:
        before = 0.0
        for tenant in range(count + 1):
            for row in rows(cases, tenant * cases):
                agent.feedback(agent.ask(row["text"], scope=f"tenant {tenant}").id, expected=row["label"])
            before = before or megabytes("VmRSS")
        return megabytes("VmHWM") - before


def tenants(folder: Path, count: int = 500, cases: int = 12) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as empty:
        added = in_new_process(memory_of_tenants, Path(empty, "tenants.db"), count, cases)
    table(["Tenants", "Cases of each", "Memory that they add"], [[count, cases, f"{added:.0f} MB"]])


def pause_line(path: Path, cases: int) -> list[str]:
    with agent_on(path, max_cases=cases) as agent:
        agent.remember(rows(cases))
        journal = held_by(agent).setup.journal()
        with journal.reading() as branch:
            part = branch.policies._in_memory[""]
        snapshots = Snapshots(journal.ledger, journal.line, None)
        seconds = []
        for _ in range(ROUNDS):
            started = time.process_time()
            snapshots.save(part, journal.cursor)
            seconds.append(time.process_time() - started)
        return [f"{cases:,}", f"{part.size / 1e6:.0f} MB", f"{statistics.median(seconds):.2f} s"]


def pause(folder: Path, sizes: tuple[int, ...] = (1_000, 50_000)) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as empty:
        table(["Cases", "Snapshot", "Writing it"], (pause_line(Path(empty, f"{size}.db"), size) for size in sizes))


def main() -> None:
    parts = {part.__name__: part for part in (history, tenants, pause)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=list(parts), default=list(parts))
    parser.add_argument("--folder", type=Path, help="keeps the histories, which take minutes to make, for the next run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.only:
            parts[name](options.folder or Path(temporary))


if __name__ == "__main__":
    main()
