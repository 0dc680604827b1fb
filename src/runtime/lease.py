"""Leases keep two processes from working on one lane: whoever took it last may write, and the other stops."""

from dataclasses import dataclass, field

from safla.errors import Fenced
from safla.projections.journal import Journal


@dataclass
class HeldLanes:
    """The lanes of one run that this process has taken."""

    leases: dict[int, int] = field(default_factory=dict)
    """The id of our lease entry, by lane."""
    next_ticks: dict[int, int] = field(default_factory=dict)
    """The tick that each lane is expected at. Any other means that the lane was resumed or forked."""
    taken_by_worker: bool = False
    """A worker took the lease before it read the checkpoint, and no node may take it again."""


@dataclass(frozen=True)
class Lease:
    journal: Journal
    run_id: str
    lane: int | None
    """None for work outside any lane, which needs no lease."""
    held: HeldLanes
    lead: Lease | None
    """A sub-agent also stops when its lead is taken over."""

    def check(self) -> None:
        """Raise unless the lane is still ours. It is the last thing before a write or an action."""
        if self.lead:
            self.lead.check()
        if self.lane is None:
            return
        with self.journal.reading() as branch:
            if branch.runs[self.run_id].lanes[self.lane].lease != self.held.leases.get(self.lane):
                raise Fenced(f"Run {self.run_id} was taken over by another process, so this one stops.")
