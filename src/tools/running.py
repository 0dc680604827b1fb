"""What tools, judges and environments may ask of the node that is running them.

They are called through signatures that users write too, such as `step(observation, action)`. So the running step is
not an argument: the runtime sets it for the length of a node, and `running_step()` returns it.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from safla.config import Member
from safla.models.prompts import PastStep
from safla.models.protocol import Reply, Request
from safla.records.calls import ToolEntry, WriteEntry
from safla.records.iterations import DecisionEntry, ResultEntry
from safla.safety.clearance import Clearance
from safla.safety.rules import Call


@dataclass(frozen=True)
class SubAgentEnding:
    ending: str
    succeeded: bool
    result: ResultEntry


class StepFacts(Protocol):
    """What the step is about."""

    @property
    def action_key(self) -> str:
        """The same for every try at one action."""

    @property
    def number(self) -> int:
        """Counted from 1 within the episode."""

    @property
    def decision(self) -> DecisionEntry: ...

    @property
    def was_denied(self) -> bool: ...

    def past_steps(self, count: int) -> list[PastStep]: ...


class CallJournal(Protocol):
    """Keeps the results of tool calls, so that none that changes something runs twice."""

    def key(self, index: int, call: Call) -> str:
        """The same for every try at this very call."""

    def earlier(self, key: str) -> ToolEntry | None: ...

    def record(self, entry: ToolEntry | WriteEntry, key: str | None = None) -> None: ...

    @property
    def undo_folder(self) -> Path: ...


class RunningStep(Protocol):
    @property
    def facts(self) -> StepFacts: ...

    @property
    def calls(self) -> CallJournal: ...

    def sleep(self, seconds: float) -> None:
        """Raises `Halted` if the run is told to stop."""

    def check_lease(self) -> None:
        """Raises `Fenced` if another process has taken over."""

    def clear(self, calls: Sequence[Call], name: str, *, approved: bool) -> Clearance:
        """Take a retry or a fallback through the gate."""

    def allows_unasked(self, call: Call) -> bool:
        """Whether the environment may make this call by itself, with nobody asked and nothing counted."""

    def ask_judge[T](self, request: Request, parse: Callable[[Reply], T]) -> T: ...

    def delegate(self, agent: str, member: Member, environment: Any, key: str) -> SubAgentEnding:
        """Work through the environment as a sub-agent, or carry on where the try under this key left off."""


RUNNING: ContextVar[RunningStep] = ContextVar("safla_running_step")


def running_step() -> RunningStep:
    return RUNNING.get()
