"""How async code waits for SAFLA's one implementation, which blocks: in threads that are not the event loop's.

The loop's own pool has only a few threads, and its host needs them, even to look up an address.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from safla import processes

MAX_IN_FLIGHT = 256
"""In one process. Further calls wait their turn."""

CANCELLED: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("safla_cancelled", default=None)
"""In a call that is awaited: set once its task is cancelled. No thread can be stopped from outside."""

_pool = ThreadPoolExecutor(MAX_IN_FLIGHT, "safla-async")
_cancelled_calls: set[Future[Any]] = set()
"""Those that have not ended yet."""


async def in_own_thread[**P, T](work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, it takes the caller's context variables along."""
    cancelled = threading.Event()
    variables = contextvars.copy_context()
    variables.run(CANCELLED.set, cancelled)
    call = _pool.submit(lambda: variables.run(work, *args, **kwargs))
    try:
        return await asyncio.wrap_future(call)
    except asyncio.CancelledError:
        cancelled.set()
        if not call.cancel():
            _cancelled_calls.add(call)
            call.add_done_callback(_cancelled_calls.discard)
        raise


def wait_for_cancelled_calls(seconds: float) -> None:
    """So that they can record what they spent."""
    wait(_cancelled_calls.copy(), seconds)


@processes.in_each_child
def _renew_pool() -> None:
    """The parent's would count on threads that the child does not have."""
    global _pool
    _pool = ThreadPoolExecutor(MAX_IN_FLIGHT, "safla-async")
    _cancelled_calls.clear()
