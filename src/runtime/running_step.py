"""A node's context, narrowed to the protocols of `tools/running.py` for the code that the node calls."""

import contextvars
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safla.config import Member
from safla.environments.protocol import Environment
from safla.errors import InputError
from safla.learning.answers import digest, same_action
from safla.models.prompts import PastStep
from safla.models.protocol import Reply, Request
from safla.policy import history
from safla.records.approvals import RequestEntry
from safla.records.calls import ToolEntry, WriteEntry
from safla.records.iterations import DecisionEntry
from safla.runtime import clearing, team
from safla.runtime.context import Context
from safla.safety.clearance import Clearance
from safla.safety.rules import Call
from safla.tools.running import RUNNING, SubAgentEnding


@contextmanager
def running(context: Context) -> Iterator[None]:
    token = RUNNING.set(_RunningNode(context, contextvars.copy_context()))
    try:
        yield
    finally:
        RUNNING.reset(token)


@dataclass(frozen=True)
class _Facts:
    context: Context

    @property
    def action_key(self) -> str:
        return self.context.action_key

    @property
    def number(self) -> int:
        return self.context.state["episode"]["steps"]

    @property
    def decision(self) -> DecisionEntry:
        return self.context.step.decision

    @property
    def was_denied(self) -> bool:
        return "denial" in self.context.step.ids

    def past_steps(self, count: int) -> list[PastStep]:
        return history.past_steps(self.context.journal, self.context.state["episode"]["id"], count)


@dataclass(frozen=True)
class _Calls:
    context: Context

    def key(self, index: int, call: Call) -> str:
        """A key outlives erasure, so it holds only a digest of the call. A lookalike is told apart by a number."""
        # As stored, because a resumed run has only the redacted call.
        stored = [call.name, self.context.journal.redact(call.args)]
        key = f"{self.context.action_key}/call/{index}/{digest(stored)}"
        versions = [*self._versions_shown(index, digest(stored)), stored]
        number = next(number for number, version in enumerate(versions) if same_action(version, stored))
        return f"{key}/{number}" if number else key

    def earlier(self, key: str) -> ToolEntry | None:
        return self.context.journal.find(key, ToolEntry)

    def record(self, entry: ToolEntry | WriteEntry, key: str | None = None) -> None:
        self.context.recorder.append(entry, key=key)

    @property
    def undo_folder(self) -> Path:
        return self.context.journal.ledger.database.backend.folder("undo")

    def _versions_shown(self, index: int, wanted_digest: int) -> list[Any]:
        """What stood at this index, with this digest, each time that a person was asked in this step.

        Only a person's edit can change a call between two tries, so any version that ran before is among these.
        """
        step = self.context.step.ids
        if "approval" not in step:
            return []
        requests = self.context.journal.episode(self.context.state["episode"]["id"], RequestEntry)
        own = [request.calls or [] for request in requests if request.claim_id == step["claim"] and not request.relays]
        calls = [Call(**shown[index]) for shown in own if index < len(shown)]
        return [[call.name, call.args] for call in calls if digest([call.name, call.args]) == wanted_digest]


@dataclass(frozen=True)
class _RunningNode:
    context: Context
    variables: contextvars.Context
    """Those of the node's thread. They hold its tracers, which a tool's own thread lacks."""

    @property
    def facts(self) -> _Facts:
        return _Facts(self.context)

    @property
    def calls(self) -> _Calls:
        return _Calls(self.context)

    def sleep(self, seconds: float) -> None:
        self.context.opened.sleep(seconds)

    def check_lease(self) -> None:
        self.context.lease.check()

    def clear(self, calls: Sequence[Call], name: str, *, approved: bool) -> Clearance:
        return clearing.clear(self.context, calls, name, approved=approved, may_stop_run=False)

    def allows_unasked(self, call: Call) -> bool:
        return clearing.allows_unasked(self.context, call)

    def ask_judge[T](self, request: Request, parse: Callable[[Reply], T]) -> T:
        reflector = self.context.models.reflector
        if reflector is None:
            raise InputError("The judge scorer needs a model. Set models.reflector.")
        return self.context.metered_calls().ask(reflector, request, parse)[0]

    def delegate(self, agent: str, member: Member, environment: Environment, key: str) -> SubAgentEnding:
        return self.variables.copy().run(team.delegate, self.context, agent, member, environment, key)
