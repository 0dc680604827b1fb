"""One try at a tool: its conditions, its time-out, and its value or its error as text."""

import asyncio
import inspect
import json
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from typing import Any

from safla.tools.definition import Tool, ToolError
from safla.tools.running import running_step
from safla.tools.threads import in_thread


class NotBegun(ToolError):
    """A precondition failed, so the call had no effect."""


def attempt(tool: Tool, args: dict[str, Any], timeout: float | None) -> Any:
    """What the tool returns. After a time-out its thread goes on, so the call may still take effect."""
    future = in_thread(partial(_run_between_conditions, tool, args, timeout))
    if not wait([future], timeout).done:
        raise TimeoutError(f"{tool.name} gave no result in {timeout:g} s")
    return future.result()


def value_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or "Done."
    try:
        plain = value.model_dump() if hasattr(value, "model_dump") else value
        return json.dumps(plain, ensure_ascii=False, default=str)
    except TypeError, ValueError:
        return str(value)


def error_text(error: Exception) -> str:
    return str(error) if isinstance(error, ToolError) else _with_type(error)


def _run_between_conditions(tool: Tool, args: dict[str, Any], timeout: float | None) -> Any:
    if tool.pre and (reason := _why_unmet(tool.pre, args)):
        raise NotBegun(f"its precondition failed: {reason}")
    running_step().check_lease()
    value = tool.run(**args)
    if inspect.isawaitable(value):
        value = asyncio.run(asyncio.wait_for(value, timeout))
    if tool.post and (reason := _why_unmet(tool.post, args, value)):
        raise ToolError(f"its postcondition failed: {reason}")
    return value


def _why_unmet(condition: Callable[..., Any], *arguments: Any) -> str | None:
    """A condition fails by raising, by returning a reason, or by returning something false other than None."""
    try:
        verdict = condition(*arguments)
    except Exception as error:
        return _with_type(error)
    if isinstance(verdict, str):
        return verdict or None
    if verdict is None or verdict:
        return None
    return getattr(condition, "__name__", "the condition").strip("<>")


def _with_type(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".rstrip(": ")
