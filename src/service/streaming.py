"""An answer's text as it is written. The pass through the graph runs in a thread, one piece at a time."""

import asyncio
import atexit
import contextvars
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Self

from safla import processes
from safla.errors import Halted, InputError
from safla.runtime.reader import Reader
from safla.service.agents import OpenAgent
from safla.service.answering import Answer

Asking = Callable[[Reader], Answer]
"""Makes the pass, and shows its pieces to the reader."""

GRACE_SECONDS = 1.0
"""How long a drop waits for a call that cannot be cut short. Such a call is recorded when it ends."""


class _Pass:
    """It knows nothing of its stream, so that the stream can be collected while the thread lives."""

    def __init__(self, agent: OpenAgent, ask: Asking) -> None:
        self.agent = agent
        self.reader = Reader()
        self.outcome: Future[Answer] = Future()
        self._ask = partial(ask, self.reader)
        self._thread: threading.Thread | None = None

    @property
    def is_running(self) -> bool:
        return self._thread is not None and not self.outcome.done()

    def demand(self) -> Future[str]:
        demand = self.reader.demand()
        if self._thread is None:
            # With the caller's context, which holds its tracers.
            run = contextvars.copy_context().run
            self._thread = threading.Thread(target=run, args=[self._work], name="safla-stream", daemon=True)
            _UNDER_WAY.add(self)
            self._thread.start()
        return demand

    def close(self) -> None:
        self.reader.drop()
        # The garbage collector may end a caller's loop from any thread.
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(GRACE_SECONDS)

    def leave_to_parent(self) -> None:
        self.reader.leave_to_parent()
        self.outcome = Future()
        self.outcome.set_exception(InputError("The stream was begun before this process was forked. Ask again."))

    def _work(self) -> None:
        last_piece = ""
        try:
            self.reader.check()
            answer = self._ask()
            self.reader.answer_id = answer.id
            last_piece = answer.text[len(self.reader.text_seen) :]
            self.outcome.set_result(answer)
        except BaseException as error:
            self.outcome.set_exception(error)
        finally:
            _UNDER_WAY.discard(self)
            self.reader.finish(last_piece)


_UNDER_WAY: set[_Pass] = set()


@processes.in_each_child
def _leave_streams_to_parent() -> None:
    while _UNDER_WAY:
        _UNDER_WAY.pop().leave_to_parent()


@atexit.register
def drop_streams(agent: OpenAgent | None = None) -> None:
    """End the open streams of one agent, or of all, while their calls can still be recorded."""
    passes = [under_way for under_way in _UNDER_WAY.copy() if agent in (None, under_way.agent)]
    for under_way in passes:
        under_way.reader.drop()
    for under_way in passes:
        under_way.close()


class _Stream:
    def __init__(self, agent: OpenAgent, ask: Asking) -> None:
        self._pass = _Pass(agent, ask)
        self._is_closed = False
        # It does not wait for the pass to end, since the garbage collector may run in an event loop.
        weakref.finalize(self, self._pass.reader.drop)

    @property
    def id(self) -> str | None:
        """The answer's id. It is known by the first piece."""
        return self._pass.reader.answer_id

    @property
    def answer(self) -> Answer:
        """The finished answer. Raises `InputError` until the stream has been read to its end."""
        if self._pass.outcome.done() and not self._was_dropped:
            return self._pass.outcome.result()
        self._refuse_if_dropped()
        raise InputError("The answer is not finished. Read the stream to its end first.")

    @property
    def _was_dropped(self) -> bool:
        outcome = self._pass.outcome
        return self._is_closed and (not outcome.done() or isinstance(outcome.exception(), Halted))

    def _refuse_if_dropped(self) -> None:
        if self._was_dropped:
            raise InputError("The stream was dropped before its end, so it has no answer. Ask again.")

    def _raise_any_failure(self) -> None:
        if not self._was_dropped:
            self._pass.outcome.result()


class AnswerStream(_Stream):
    """What `Agent.stream` returns: the pieces of an answer's text, and then its `answer`.

    Example:
        >>> with agent.stream("I was charged twice") as stream:
        ...     "".join(stream) == stream.answer.text
        True
    """

    def __iter__(self) -> Iterator[str]:
        """A generator of its own, so that leaving a `for` loop drops the stream."""
        self._refuse_if_dropped()
        try:
            while piece := next(self, ""):
                yield piece
        finally:
            self.close()

    def __next__(self) -> str:
        if self._is_closed:
            raise StopIteration
        try:
            if piece := self._pass.demand().result():
                return piece
            self._raise_any_failure()
        except BaseException:
            self.close()
            raise
        self.close()
        raise StopIteration

    def close(self) -> None:
        """Stop the model, unless the answer is finished."""
        if not self._is_closed:
            self._is_closed = True
            self._pass.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncAnswerStream(_Stream):
    """What `Agent.astream` returns: an `AnswerStream` for `async for` and `async with`.

    Example:
        >>> async def read(stream):
        ...     return [piece async for piece in stream]
        >>> asyncio.run(read(agent.astream("I was charged twice")))
        ['billing']
    """

    async def __aiter__(self) -> AsyncIterator[str]:
        self._refuse_if_dropped()
        try:
            while piece := await anext(self, ""):
                yield piece
        finally:
            await self.aclose()

    async def __anext__(self) -> str:
        if self._is_closed:
            raise StopAsyncIteration
        try:
            if piece := await asyncio.wrap_future(self._pass.demand()):
                return piece
            self._raise_any_failure()
        except BaseException:
            await self.aclose()
            raise
        await self.aclose()
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """Stop the model, unless the answer is finished."""
        if self._is_closed:
            return
        self._is_closed = True
        self._pass.reader.drop()
        if self._pass.is_running:
            # After a drop, a demand is met only when the pass has ended.
            await asyncio.wait([asyncio.wrap_future(self._pass.demand())], timeout=GRACE_SECONDS)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
