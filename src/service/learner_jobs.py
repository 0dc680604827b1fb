"""A piece of the background learner's work, and how long one that failed is left alone."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from safla.environments.single import Idle
from safla.errors import SaflaError
from safla.runtime.context import Context

FIRST_PAUSE = 15.0
LONGEST_PAUSE = 3600.0
"""Seconds. The pause doubles with each failure in a row."""


@dataclass(frozen=True)
class Job:
    name: str
    """It begins a sentence of the log. A job with the same name is the same job, tried again."""
    work: Callable[[], None]
    """It raises if it gets nowhere."""
    calls_models: bool = False
    not_before: float = 0.0
    """On the monotonic clock."""


@dataclass(frozen=True)
class _Pause:
    seconds: float
    until: float


class Setbacks:
    def __init__(self) -> None:
        self._pauses: dict[str, _Pause] = {}

    def not_before(self, name: str) -> float:
        return self._pauses[name].until if name in self._pauses else 0.0

    def note_success(self, name: str) -> None:
        self._pauses.pop(name, None)

    def note_failure(self, name: str, error: Exception) -> None:
        now = time.monotonic()
        earlier = self._pauses.get(name)
        seconds = min(2 * earlier.seconds, LONGEST_PAUSE) if earlier else FIRST_PAUSE
        # One that is long overdue was done by another process, or is no longer wanted.
        self._pauses = {other: pause for other, pause in self._pauses.items() if now < pause.until + LONGEST_PAUSE}
        self._pauses[name] = _Pause(seconds, now + seconds)
        message = "%s failed, and will be tried again in %.0f s. %s"
        is_a_bug = not isinstance(error, SaflaError)
        logging.getLogger("safla").warning(message, name, seconds, error, exc_info=error if is_a_bug else None)


def as_learning(context: Context) -> Context:
    """The standing run, with the rules of a `learn` run. So the learner can ask what one would do, and start none."""
    run = replace(context.opened.run, kind="learn")
    opened = replace(context.opened, run=run, environment=Idle(), is_background=True)
    return Context(opened, {"scope": context.scope, "lane": 0})
