"""The hand-over of an answer's pieces, from the thread that runs the graph to the caller who reads them."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from safla.errors import Halted


class Reader:
    """The graph goes on only while a piece is wanted. So an answer that is dropped half-way is never recorded."""

    def __init__(self) -> None:
        self.answer_id: str | None = None
        self.dropped = threading.Event()
        self._pieces: list[str] = []
        self._demands: deque[Future[str]] = deque()
        self._is_finished = False
        self._changed = threading.Condition()
        self._abort: Callable[[], None] | None = None

    # The caller's side

    def demand(self) -> Future[str]:
        """The next piece, or the empty text if none is left."""
        demand = Future[str]()
        # A running future cannot be cancelled under the thread that is about to fill it.
        demand.set_running_or_notify_cancel()
        with self._changed:
            if self._is_finished:
                demand.set_result("")
            else:
                self._demands.append(demand)
                self._changed.notify()
        return demand

    def drop(self) -> None:
        with self._changed:
            if self.dropped.is_set():
                return
            self.dropped.set()
            self._changed.notify()
        if abort := self._abort:
            abort()

    def leave_to_parent(self) -> None:
        """In the child of a fork, where a drop would hang up on the parent's connection."""
        self.dropped = threading.Event()
        self._changed = threading.Condition()
        self._abort = None
        self._is_finished = True

    # The graph's side

    @property
    def text_seen(self) -> str:
        return "".join(self._pieces)

    def show(self, piece: str) -> None:
        """Returns once the next piece is wanted."""
        with self._changed:
            self.check()
            self._pieces.append(piece)
            self._demands.popleft().set_result(piece)
            self._changed.wait_for(lambda: self._demands or self.dropped.is_set())
        self.check()

    def finish(self, last_piece: str) -> None:
        with self._changed:
            self._is_finished = True
            if self._demands:
                self._demands.popleft().set_result(last_piece)
            while self._demands:
                self._demands.popleft().set_result("")

    def check(self) -> None:
        if self.dropped.is_set():
            raise Halted("The stream was dropped before its end, so it has no answer.")

    @contextmanager
    def aborting_with(self, abort: Callable[[], None]) -> Iterator[None]:
        """Within the block, a drop calls `abort` to wake the graph's thread."""
        self._abort = abort
        try:
            self.check()
            yield
        finally:
            self._abort = None
