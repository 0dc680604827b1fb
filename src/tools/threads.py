"""Running a tool's code in a thread of its own, so that it can be timed out or run beside others."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar

from safla.tools.definition import ToolError
from safla.tools.running import RUNNING, running_step

CALL_KEY: ContextVar[str] = ContextVar("safla_call")
"""The same for every try at the running call."""


def in_thread[T](work: Callable[[], T]) -> Future[T]:
    """The thread is given the running step and call, but none of LangGraph's own context."""
    future: Future[T] = Future()
    step = running_step()
    call_key = CALL_KEY.get("")

    def run() -> None:
        RUNNING.set(step)
        CALL_KEY.set(call_key)
        try:
            future.set_result(work())
        except SystemExit as error:
            future.set_exception(ToolError(f"it tried to exit with {error.code!r}"))
        except BaseException as error:
            future.set_exception(error)

    # A daemon, since a thread that hangs cannot be killed.
    threading.Thread(target=run, daemon=True).start()
    return future
