"""What went on around a run's iterations: its spending, the changes to its policy, approvals and denials."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

from safla.records.approvals import ApprovalEntry, DenialEntry, RequestEntry
from safla.records.calls import CallEntry, UsageEntry
from safla.records.entry import Entry
from safla.records.lessons import VerdictEntry
from safla.records.runs import Run
from safla.storage.ledger import Ledger

READ = (CallEntry, UsageEntry, VerdictEntry, RequestEntry, ApprovalEntry, DenialEntry)


@dataclass
class Spend:
    calls: int = 0
    tokens: int = 0
    cost: float | None = 0.0
    """None when any reply's price is unknown."""

    def add_reply(self, tokens: int, cost: float | None) -> None:
        self.tokens += tokens
        self.cost = None if self.cost is None or cost is None else self.cost + cost


@dataclass(frozen=True)
class PolicyChange:
    iteration: int
    change: str
    """`added` or `removed`."""
    lesson: str
    reason: str


@dataclass
class Approval:
    """An action that a person was asked about."""

    iteration: int
    reason: str | None
    calls: list[dict[str, Any]]
    answer: Literal["waiting", "approved", "edited", "rejected"] = "waiting"
    note: str | None = None

    def settle(self, entry: ApprovalEntry) -> None:
        self.note = entry.note
        if entry.edited:
            self.answer = "edited"
        elif entry.approved:
            self.answer = "approved"
        else:
            self.answer = "rejected"


class Activity:
    def __init__(self, children: list[str]) -> None:
        """`children` are the runs of its sub-agents."""
        self.spend: dict[str, Spend] = {}
        """By purpose: a model's role, `replay` or `sub-agents`."""
        self.changes: list[PolicyChange] = []
        self.approvals: list[Approval] = []
        self.denials: Counter[str] = Counter()
        """By reason."""
        self._children = children
        self._iteration = 0
        """The latest of the run's own. What a replay or a sub-agent writes is placed there."""
        self._calls_in_flight: dict[int, Spend] = {}
        self._asked_by_lane: dict[tuple[str, int | None], Approval] = {}

    def take(self, entry: Entry) -> None:
        is_own = entry.run_id not in self._children
        lane = (entry.run_id, entry.lane)
        if is_own and entry.iteration:
            self._iteration = entry.iteration
        match entry:
            case CallEntry():
                spend = self.spend.setdefault(_purpose(entry, is_own=is_own), Spend())
                spend.calls += 1
                self._calls_in_flight[entry.id] = spend
            case UsageEntry(tokens=int(tokens)):
                self._calls_in_flight.pop(entry.call).add_reply(tokens, entry.cost)
            case VerdictEntry(change=str(change)):
                self.changes.append(PolicyChange(self._iteration, change, entry.lesson, entry.reason))
            case DenialEntry():
                self.denials["(erased)" if entry.reason is None else entry.reason] += 1
            case RequestEntry() if is_own:
                approval = Approval(self._iteration, entry.reason, entry.calls or [])
                self.approvals.append(approval)
                self._asked_by_lane[lane] = approval
            case ApprovalEntry() if lane in self._asked_by_lane:
                self._asked_by_lane[lane].settle(entry)


def activity_of(ledger: Ledger, run: Run, children: list[str]) -> Activity:
    activity = Activity(children)
    for entry in ledger.search(ledger.line(run), *READ, run_ids=[*ledger.lineage(run), *children]):
        activity.take(entry)
    return activity


def _purpose(call: CallEntry, *, is_own: bool) -> str:
    if call.role == "policy" and call.episode.startswith(("duel-", "replay-")):
        return "replay"
    return call.role if is_own else "sub-agents"
