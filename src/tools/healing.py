"""What to do about a failed call. A rule only proposes: the toolbox repeats nothing that is unsafe to repeat."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from safla.tools.definition import Tool, ToolError

RETRY = "retry"
REFRESH = "refresh"
STOP = "stop"

_TRANSIENT_ERRORS = re.compile("Timeout|Connect|RateLimit|NetworkError|ServiceUnavailable")
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_UNAUTHORISED = re.compile(
    r"unauthori[sz]ed|unauthenticated|authenticationerror"
    r"|(token|credentials?|session).{0,12}expired|expired.?(token|cred)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Failure:
    """A failed call, as a healing rule sees it.

    Args:
        tool: The tool's name.
        args: The arguments that it was given.
        error: What it raised.
        attempt: Which try this was, counted from 1 for each tool.

    Example:
        >>> failure = Failure("stock", {"item": "nails"}, TimeoutError(), attempt=1)
        >>> failure.transient, failure.unauthorised
        (True, False)
    """

    tool: str
    args: dict[str, Any]
    error: Exception
    attempt: int

    @property
    def status(self) -> int | None:
        """The HTTP status, wherever the common clients put it."""
        holders = (self.error, getattr(self.error, "response", None))
        values = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status"))
        return next((value for value in values if isinstance(value, int)), None)

    @property
    def transient(self) -> bool:
        """Whether it may pass by itself, as a time-out or a rate limit does."""
        named = any(_TRANSIENT_ERRORS.search(kind.__name__) for kind in type(self.error).__mro__)
        return named or self.status in _TRANSIENT_STATUSES

    @property
    def unauthorised(self) -> bool:
        """Whether new credentials may mend it."""
        if self.status == 401:
            return True
        # A message of several lines is a tool's output, which may only quote such words.
        if isinstance(self.error, ToolError) and "\n" in str(self.error):
            return False
        return _UNAUTHORISED.search(repr(self.error)) is not None


Rule = Callable[[Failure], str | None]
"""Returns "retry", "refresh", "stop", the name of another tool, or None to leave it to the next rule."""


def remedy(failure: Failure, tool: Tool, own: Iterable[Rule], *, retries: int, can_refresh: bool) -> str:
    """What to do next, in the words of `Rule`. The user's own rules come first."""
    for rule in own:
        try:
            if chosen := rule(failure):
                return str(chosen)
        except Exception:
            return STOP
    if failure.unauthorised and can_refresh:
        return REFRESH
    if failure.transient and failure.attempt <= retries:
        return RETRY
    return tool.fallback or STOP
