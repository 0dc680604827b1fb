"""Runs, and the entries that say how a run is set up, who drives it and why it stopped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from safla.records.entry import Entry, TextRole, erasable, stored
from safla.records.words import RunKind

MAIN = ""
"""The branch of every run that is not a fork."""


@dataclass(frozen=True)
class Run:
    id: str
    agent: str
    kind: RunKind
    seed: int
    branch: str
    parent_id: str | None
    forked_at: int | None
    """The last entry that a fork shares with its parent."""
    created_at: str

    @property
    def is_fork(self) -> bool:
        return self.forked_at is not None

    @property
    def lead_id(self) -> str | None:
        """For a sub-agent's run: the run of its lead."""
        return self.parent_id if self.kind == "child" else None


@dataclass(frozen=True)
class StoredSettings:
    """An agent's settings, as any process can load them."""

    loop: dict[str, Any]
    """The values of a loop file."""
    folder: str
    """Where the user's own modules are looked for."""


@dataclass(frozen=True)
class EnvironmentSummary:
    """What an environment adds to a prompt. With it, a prompt can be rebuilt where the environment is not at hand."""

    instructions: str
    choices: Sequence[str] | None
    answer_schema: Mapping[str, Any] | None
    tool_specs: list[dict[str, Any]] | None
    default_strategies: Mapping[str, str]


class SettingsEntry(Entry, kind="settings", charged=False, bounds_fork=True):
    """What a run is driven with, from here on."""

    loop: dict[str, Any]
    folder: str
    size: int | None
    fingerprint: str | None
    """Of the run's data, so that a resumed run notices a change."""
    lanes: int
    budget: dict[str, float]
    reward_range: Sequence[float] = stored(name="range")
    environment: EnvironmentSummary = stored(part=EnvironmentSummary)
    task: str | None = erasable(TextRole.ECHOED)
    """The task of a `tools` environment. It is a user's text, so it is kept apart from `loop`."""

    @property
    def settings(self) -> StoredSettings:
        """With the task back in its place."""
        if self.task is None:
            return StoredSettings(self.loop, self.folder)
        environment = self.loop["environment"] | {"task": self.task}
        return StoredSettings(self.loop | {"environment": environment}, self.folder)


class GoalEntry(Entry, kind="goal", charged=False, bounds_fork=True):
    """A goal or a constraint of the run."""

    name: str = stored(name="id")
    type: Literal["goal", "constraint"]
    description: str
    check: str | None


@dataclass(frozen=True)
class LaneInput:
    """What the graph's input named for a lane."""

    scope: str | None = None
    strategy: str | None = None


class LeaseEntry(Entry, kind="lease", charged=False, bounds_fork=True):
    """Someone took over a lane. Only the holder of a lane's latest lease may write to it."""

    locked: bool
    """The holder also has the run's lock."""
    thread: str | None
    """The LangGraph thread that the lane runs in."""
    given: LaneInput = stored(part=LaneInput)
    turn: Sequence[int] = ()
    """For a worker: orders the tries at the lane, so that one which was given up on cannot take it back."""


class StopEntry(Entry, kind="stop", charged=False, bounds_fork=False):
    """A lane stopped."""

    reason: str
    message: str | None = erasable(TextRole.ECHOED)


class DelegationEntry(Entry, kind="delegation", charged=False, bounds_fork=False):
    """The lead gave a part of its task to a sub-agent."""

    child: str
    """The sub-agent's run."""
    agent: str


class DispatchEntry(Entry, kind="dispatch", charged=False, bounds_fork=False):
    """The run was handed to the workers."""

    lanes: int
    queue: str


class WithdrawalEntry(Entry, kind="withdrawal", charged=False, bounds_fork=False):
    """The run was taken back from the workers."""

    reason: str


class RowEntry(Entry, kind="row", charged=False, bounds_fork=False):
    """One row of a dataset, stored for workers that cannot see its file."""

    task: str | None = erasable(TextRole.GIVEN, name="text")
    expected: Any = erasable(TextRole.GIVEN)
    value: Any = erasable(TextRole.GIVEN)
    """This and the next two are the task's own, where it is more than its text."""
    context: Any = erasable(TextRole.ATTACHED)
    metadata: Any = erasable(TextRole.ATTACHED)
    user: str | None = erasable(TextRole.ATTACHED)
    """For display only: redaction may have changed it."""
    user_key: int | None = erasable(TextRole.ATTACHED)
    is_private: bool | None = None
    """None for a row that is shared and names no user, and for every row of formats 1 and 2."""

    @property
    def opening_task(self) -> str | None:
        return self.task

    def stored_even_if_empty(self) -> tuple[str, ...]:
        return () if self.task is None else ("expected",)


class RowsEntry(Entry, kind="rows", charged=False, bounds_fork=False):
    """All the rows of a dataset have been stored."""

    size: int | None
    choices: Sequence[str] | None
    fingerprint: str | None
    scoring: Any
    """The name of the scorer."""
    expected_column: str | None = stored(name="expected")


class ExportEntry(Entry, kind="export", charged=False, bounds_fork=False):
    """A file of answers was written. The entry's key is the file's hash, so a file that a person marked is noticed."""
