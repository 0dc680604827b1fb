"""The entries between a proposed action and its running: the gate, a person's say, and the intent to act."""

from collections.abc import Sequence
from typing import Any

from safla.records.entry import Entry, TextRole, erasable


class DenialEntry(Entry, kind="denial", charged=False, bounds_fork=False):
    """The gate denied the action."""

    reason: str | None = erasable(TextRole.ECHOED)


class ClearanceEntry(Entry, kind="clearance", charged=True, bounds_fork=False):
    """The gate let calls through, and counted them against the run's limits."""

    calls: Sequence[str]
    cost: float


class RequestEntry(Entry, kind="request", charged=False, bounds_fork=False):
    """An action waits for a person."""

    relays: tuple[str, int] | None = None
    """Where a lead passes on a sub-agent's request: that run, and that request."""
    reason: str | None = erasable(TextRole.ECHOED)
    action: Any = erasable(TextRole.ECHOED)
    calls: list[dict[str, Any]] | None = erasable(TextRole.ECHOED)
    """The action as a person sees it. Each call has `name` and `args`."""

    @property
    def action_is_masked(self) -> bool:
        return "action" in self.masked


class ShownEntry(Entry, kind="shown", charged=False, bounds_fork=False):
    """A request was shown to whoever drove the run, so a bare approval may now answer it."""


class AnswerEntry(Entry, kind="answer", charged=False, bounds_fork=False):
    """A person's answer to a request, left in the ledger for the `approve` node to take up."""

    request: int
    approved: bool
    edited: bool = False
    action: Any = erasable(TextRole.ECHOED)
    note: str | None = erasable(TextRole.ECHOED)

    def as_approval(self) -> ApprovalEntry:
        return ApprovalEntry(
            request=self.request,
            approved=self.approved,
            edited=self.edited,
            action=self.action,
            note=self.note,
            masked=self.masked,
        )


class ApprovalEntry(Entry, kind="approval", charged=False, bounds_fork=False):
    """A person's answer, as the lane took it up."""

    approved: bool
    edited: bool = False
    request: int | None = None
    action: Any = erasable()
    """Exactly what the person saw or wrote."""
    note: str | None = erasable()
    """Why they rejected it."""

    @property
    def action_is_masked(self) -> bool:
        return "action" in self.masked


class ConsentEntry(Entry, kind="consent", charged=False, bounds_fork=False):
    """A person agreed that a fork may act on an environment that could not be rewound."""


def consent_key(fork_id: str) -> str:
    return f"{fork_id}/not-rewound"


class OverrideEntry(Entry, kind="override", charged=False, bounds_fork=False):
    """The action that a person gave a fork to start with."""

    action: Any = erasable(TextRole.ECHOED)


def override_key(fork_id: str, iteration: int | None) -> str:
    return f"{fork_id}/override/{iteration}"


class IntentEntry(Entry, kind="intent", charged=False, bounds_fork=False):
    """An action that cannot safely be repeated is about to begin."""

    approval: int | None


class AbortEntry(Entry, kind="abort", charged=False, bounds_fork=False):
    """The action at hand was given up, and it is certain that it had no effect."""
