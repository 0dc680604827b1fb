"""Seeing one call through its failures: trying again, refreshing credentials, and falling back on another tool."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from safla.config import ToolsSettings
from safla.errors import Halted, SaflaError, StorageError
from safla.models.failures import retry_after
from safla.models.passages import excerpt
from safla.safety.rules import Call
from safla.tools import healing
from safla.tools.attempt import NotBegun, attempt, error_text, value_text
from safla.tools.definition import Tool
from safla.tools.healing import Failure
from safla.tools.running import running_step
from safla.tools.threads import CALL_KEY, in_thread

DELEGATE = "delegate"
MAX_ATTEMPTS = 10
LONGEST_BACKOFF = 60


@dataclass(frozen=True)
class Result:
    ok: bool
    output: str
    sources: list[str] = field(default_factory=list)
    outage: bool = False
    """It failed for a reason that may pass by itself."""


@dataclass(frozen=True)
class Remedies:
    """The user's own ways of healing a failed call."""

    rules: Sequence[healing.Rule] = ()
    refresh: Callable[[str], Any] | None = None
    """Renews the credentials of the tool that it is given the name of."""


class Tries:
    """The tries at one call. What was done between them is told to the policy with the result."""

    def __init__(self, call: Call, tools: Mapping[str, Tool], settings: ToolsSettings, remedies: Remedies) -> None:
        self._call = call
        self._tools = tools
        self._settings = settings
        self._rules = remedies.rules
        self._unused_refresh = remedies.refresh
        self._tried: list[str] = []
        self._notes: list[str] = []

    def run(self) -> Result:
        tool = self._tools[self._call.name]
        while isinstance(outcome := self._try(tool), Failure):
            next_tool = self._prepare_next_try(tool, outcome)
            if next_tool is None:
                return self._failed(tool, outcome)
            tool = next_tool
        return outcome

    def _try(self, tool: Tool) -> Result | Failure:
        self._tried.append(tool.name)
        # A sub-agent is bound by the budget in place of a time-out.
        timeout = None if tool.name == DELEGATE else tool.timeout or self._settings.timeout
        try:
            value = attempt(tool, self._call.args, timeout)
            return Result(ok=True, output=self._output(value_text(value)), sources=getattr(value, "sources", []))
        except Exception as error:
            if _stops_the_step(tool, error):
                raise
            return Failure(tool.name, self._call.args, error, attempt=self._tried.count(tool.name))

    def _prepare_next_try(self, tool: Tool, failure: Failure) -> Tool | None:
        """Apply the remedy for a failure. Returns the tool to try next, if another try is safe and allowed."""
        can_refresh = self._unused_refresh is not None
        remedy = healing.remedy(failure, tool, self._rules, retries=self._settings.retries, can_refresh=can_refresh)
        if remedy == healing.REFRESH and self._unused_refresh is not None:
            self._notes.append(_refresh_credentials(self._unused_refresh, tool, self._settings.timeout))
            self._unused_refresh = None
            next_tool = tool
        elif remedy == healing.RETRY:
            next_tool = tool
        elif self._can_stand_in(remedy):
            next_tool = self._tools[remedy]
        else:
            return None

        if not _is_safe_to_go_on(tool, failure) or len(self._tried) == MAX_ATTEMPTS:
            return None
        if next_tool.problem(self._call.args):
            return None
        if remedy == healing.RETRY:
            running_step().sleep(_wait_after(failure, self._settings.backoff))
        if reason := self._why_not_cleared(next_tool):
            self._notes.append(f"({next_tool.name} was not tried next: {reason}.)")
            return None
        if next_tool is not tool:
            self._notes.append(f"({tool.name} failed, so {next_tool.name} was used.)")
        return next_tool

    def _can_stand_in(self, name: str) -> bool:
        return name in self._tools and name not in self._tried and name != DELEGATE

    def _why_not_cleared(self, tool: Tool) -> str | None:
        """An approval was for one tool. A stand-in runs only if it needs none, and could itself be repeated."""
        approved = tool.name == self._call.name
        name = f"{CALL_KEY.get()}/{len(self._tried)}"
        clearance = running_step().clear([tool.call(self._call.args)], name, approved=approved)
        if clearance.verdict == "allow" and (approved or tool.safe_to_repeat):
            return None
        return clearance.reason or "it is not safe to repeat"

    def _failed(self, tool: Tool, failure: Failure) -> Result:
        if failure.transient and not _is_safe_to_go_on(tool, failure):
            self._notes.append("(It may have taken effect. Find out before you try it again.)")
        return Result(ok=False, output=self._output(f"Error: {error_text(failure.error)}"), outage=failure.transient)

    def _output(self, text: str) -> str:
        """The notes and then the text, cut to the length that the policy may be shown."""
        whole = "\n".join([*self._notes, text])
        shown = excerpt(whole, self._settings.max_output)
        if len(whole) > self._settings.max_output:
            shown += f"\n(Cut from {len(whole):,} characters.)"
        return shown


def _stops_the_step(tool: Tool, error: Exception) -> bool:
    """Whether the error is the run's own, and so no failure to show to the policy."""
    if tool.name == DELEGATE:
        return isinstance(error, SaflaError)
    return isinstance(error, Halted | StorageError)


def _is_safe_to_go_on(tool: Tool, failure: Failure) -> bool:
    """Otherwise the failed try may have taken effect, and another would double it."""
    return tool.safe_to_repeat or isinstance(failure.error, NotBegun)


def _wait_after(failure: Failure, backoff: float) -> float:
    """In seconds. It doubles with each try, and is at least what the server asked for."""
    headers = getattr(getattr(failure.error, "response", None), "headers", None)
    asked = retry_after(headers) if isinstance(headers, Mapping) else None
    return min(max(backoff * 2.0 ** (failure.attempt - 1), asked or 0), LONGEST_BACKOFF)


def _refresh_credentials(refresh: Callable[[str], Any], tool: Tool, timeout: float) -> str:
    """Returns a note of how it went."""
    try:
        in_thread(partial(refresh, tool.name)).result(timeout)
    except Exception as error:
        return f"(Refreshing the credentials failed with {type(error).__name__}.)"
    return "(The credentials were refreshed.)"
