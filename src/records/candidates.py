"""The entries of a trial by duels, and of the candidates that are not lessons."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from safla.learning.amendments import Part
from safla.learning.duels import Arbiter
from safla.learning.lessons import Status
from safla.records.entry import Entry, TextRole, erasable, stored


class CandidateEntry(Entry, kind="candidate", charged=False, bounds_fork=False):
    """Other instructions, or another model, went on trial."""

    candidate: str
    part: Part
    value: Any
    margin: float
    basis: str | None
    sources: Sequence[str] = ()
    written: str | None = erasable(TextRole.ECHOED)
    """In place of `value`: instructions that a model wrote from those episodes."""


class CandidateVerdictEntry(Entry, kind="candidate_verdict", charged=False, bounds_fork=False):
    """Such a candidate got a new status. With `trial`, its trial starts afresh."""

    candidate: str
    status: Status
    reason: str
    basis: str | None


@dataclass(frozen=True)
class SideCost:
    """What one of a duel's two answers took."""

    calls: int
    """0 where a stored answer served."""
    tokens: int
    usd: float | None


class DuelEntry(Entry, kind="duel", charged=False, bounds_fork=False):
    """The task of this episode was answered with a candidate and without it. Equal answers are not kept."""

    candidate: str
    revision: int
    task: int
    """The observation or the case that holds the task."""
    present_cost: SideCost = stored(part=SideCost)
    candidate_cost: SideCost = stored(part=SideCost)
    is_from_learn: bool = False
    """A `learn` run answered it, so it does not count against `learning.replay_budget`."""
    tied: bool = False
    void: bool = False
    """A fallback model gave one of the answers, or neither side gave any, so the duel counts for nothing."""
    unanswered: Literal["present", "candidate", "both"] | None = None
    """The side that gave no usable reply."""
    candidate_first: bool = False
    """The order in which a person is shown the answers."""
    present_answer: Any = erasable()
    candidate_answer: Any = erasable()
    failure: str | None = erasable()
    """Why a reply was unusable."""

    @property
    def is_erased(self) -> bool:
        lost_present = self.present_answer is None and self.unanswered != "present"
        lost_candidate = self.candidate_answer is None and self.unanswered != "candidate"
        return lost_present or lost_candidate


class DuelResultEntry(Entry, kind="duel_result", charged=False, bounds_fork=False):
    """A duel whose answers differ was settled."""

    candidate: str
    revision: int
    duel: int
    difference: float
    """The candidate's score minus the present policy's."""
    arbiter: Arbiter
    labelled: str | None = None
    """The episode whose label settled it, which may be another asking of the task."""
    ruled_after: int | None = None
    """Where a person decided: their ruling wrote all that lies between that entry and this one."""

    @property
    def is_ruling(self) -> bool:
        """A person settled it in the queue, by naming the better answer or the right one."""
        return self.arbiter != "judge" and self.labelled is None
