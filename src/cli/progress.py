"""The progress display: a bar on a terminal, and a line now and then anywhere else."""

import time
from types import TracebackType
from typing import Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from safla.cli import output
from safla.report.figures import cost, number
from safla.service.results import RunResult

LINE_EVERY = 10
"""Seconds."""


class Display:
    def __init__(self, *, quiet: bool) -> None:
        self.run_id: str | None = None
        self._quiet = quiet
        self._printed_at = time.monotonic()
        self._live = not quiet and output.errors().is_terminal
        columns = BarColumn(20), MofNCompleteColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
        self._bar = Progress(*columns, console=output.errors(), transient=True, redirect_stdout=False)
        self._task = self._bar.add_task("", total=None)

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None) -> None:
        if self._live:
            self._bar.stop()

    def __call__(self, result: RunResult) -> None:
        self.run_id = result.run_id
        done, total = _done_and_total(result)
        description = _description(result)
        self._bar.update(self._task, completed=done, total=total, description=description)
        if not self._live and not self._quiet and time.monotonic() - self._printed_at > LINE_EVERY:
            self._printed_at = time.monotonic()
            output.note(f"{done}/{total or '?'} · {description}")


def _done_and_total(result: RunResult) -> tuple[int, float | None]:
    """In episodes where there are several, and otherwise in iterations."""
    budget = result.budget.get("max_iterations") or None
    episodes = result.total_episodes or 0
    if episodes > 1:
        return result.episodes, min(episodes, budget or episodes)
    return result.iterations, budget


def _description(result: RunResult) -> str:
    parts = [f"reward {number(result.rolling_reward, '.2f')}", f"{result.model_calls:,} calls", cost(result.cost_usd)]
    if result.reflector_failures:
        parts.append(f"reflector failed {result.reflector_failures}×")
    return " · ".join(parts)
