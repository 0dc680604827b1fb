"""Driving a run's lanes in the threads of this process, until each has ended or waits."""

import contextvars
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl

from safla.errors import Halted, SaflaError
from safla.records.entry import Place
from safla.records.runs import StopEntry
from safla.runtime.open_run import OpenRun
from safla.safety.budgets import BudgetSpent
from safla.service.checkpointed import drive_lane
from safla.service.compiling import compile_graph

GRACE_SECONDS = 2.0


def drive(opened: OpenRun, lanes: int) -> None:
    """The caller holds the run's lock."""
    threads = _LaneThreads(opened)
    try:
        with _stopping_on_signals(opened, threads.stop) as signals:
            threads.run(lanes)
    finally:
        threads.stop()
        with suppress(SaflaError):
            _close_lanes(opened, lanes)
    if signals:
        raise KeyboardInterrupt
    if threads.errors:
        with opened.setup.ledger.database.explained(files=False):
            raise threads.errors[0]


class _LaneThreads:
    """A lane that fails stops the others."""

    def __init__(self, opened: OpenRun) -> None:
        self._opened = opened
        self._graph = compile_graph(opened.setup.ledger.database.saver)
        self._control = RunControl()
        self.errors: list[BaseException] = []

    def run(self, lanes: int) -> None:
        # Each has a copy of the caller's context, which holds its tracers.
        others = [
            threading.Thread(target=contextvars.copy_context().run, args=[self._work, lane], daemon=True)
            for lane in range(1, lanes)
        ]
        for thread in others:
            thread.start()
        # The first lane runs in the caller's thread, where an environment tied to that thread works.
        self._work(0)
        for thread in others:
            if not any(isinstance(error, KeyboardInterrupt) for error in self.errors):
                thread.join()

    def stop(self) -> None:
        self._control.request_drain()
        self._opened.halt.set()

    def _work(self, lane: int) -> None:
        try:
            drive_lane(self._graph, self._opened, lane, self._control)
        except GraphDrained, Halted, BudgetSpent:
            pass
        except BaseException as error:
            self.errors.append(error)
            self.stop()


def _close_lanes(opened: OpenRun, lanes: int) -> None:
    """Give each lane that did not end its reason, and fence off any thread that is still in a call."""
    with opened.writing() as now:
        for lane in range(lanes):
            if now.progress.lanes[lane].is_unfinished:
                opened.journal.append(StopEntry(reason="interrupted"), Place(run_id=opened.run.id, lane=lane))
        opened.held.leases.clear()


@contextmanager
def _stopping_on_signals(opened: OpenRun, stop: Callable[[], None]) -> Iterator[list[int]]:
    """The first signal lets the running nodes finish. A second one, or a slow model call, breaks off."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    timer = threading.Timer(GRACE_SECONDS, _break_off_unless_acting, [opened])
    timer.daemon = True

    def handle(number: int, frame: Any) -> None:
        received.append(number)
        if len(received) > 1:
            raise KeyboardInterrupt
        stop()
        timer.start()

    # A host program's own handlers stay in charge.
    defaults: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    taken = [number for number, default in defaults.items() if signal.getsignal(number) == default]
    for number in taken:
        signal.signal(number, handle)
    try:
        yield received
    finally:
        timer.cancel()
        for number in taken:
            signal.signal(number, defaults[number])


def _break_off_unless_acting(opened: OpenRun) -> None:
    """Breaking off an action would leave it unknown whether it ran, so that takes the person's second signal."""
    if not opened.journal.is_acting(opened.run.id) and hasattr(signal, "pthread_kill"):
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
