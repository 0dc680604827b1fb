"""Taking a whole run through the graph, and telling its caller how it goes."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

from safla.errors import SaflaError
from safla.policy.review import shown_key
from safla.records.approvals import ShownEntry
from safla.records.entry import Place
from safla.runtime.observers import Observer
from safla.runtime.open_run import OpenRun
from safla.service import passes, results
from safla.service.results import RunResult
from safla.storage.database import Database

ProgressListener = Callable[[RunResult], None]
REPORT_EVERY = 0.1
"""Seconds."""


class Driver:
    """Takes a run's lanes through the graph in this process. Its one subclass hands them to workers."""

    def holding(self, database: Database, run_id: str) -> AbstractContextManager[None]:
        """The run's lock."""
        return database.holding(run_id)

    def drive(self, opened: OpenRun, lanes: int) -> None:
        from safla.service import local_lanes

        local_lanes.drive(opened, lanes)


class ProgressReporter(Observer):
    def __init__(self, opened: OpenRun, listener: ProgressListener) -> None:
        self._opened = opened
        self._listener = listener
        self._reported_at = 0.0

    def iteration_ended(self, *, episode_done: bool) -> None:
        self.report()

    def report(self) -> None:
        if time.monotonic() - self._reported_at > REPORT_EVERY:
            self._reported_at = time.monotonic()
            self._listener(results.of_open_run(self._opened, live=True))


def drive(driver: Driver, opened: OpenRun, lanes: int, on_progress: ProgressListener | None) -> RunResult:
    """The caller holds the run's lock."""
    if on_progress:
        reporter = ProgressReporter(opened, on_progress)
        reporter.report()
        opened = replace(opened, extra_observers=(reporter,))
    try:
        if opened.run.kind == "learn":
            passes.reflect_on(opened, passes.left_for_learn(opened))
        driver.drive(opened, lanes)
    except SaflaError as error:
        error.run_id = opened.run.id
        raise
    result = results.of_open_run(opened, live=False)
    if result.pending:
        opened.journal.append(ShownEntry(), Place(run_id=opened.run.id), shown_key(result.pending["id"]))
    return result
