"""What retention spares, however old it is."""

from dataclasses import dataclass, field

from safla.projections.branch import Projections
from safla.projections.journal import Journal
from safla.projections.policy import Policy
from safla.records.candidates import CandidateEntry
from safla.records.entry import Entry
from safla.records.iterations import ClaimEntry
from safla.records.lessons import LessonEntry, ReflectionEntry
from safla.records.revisions import RelabelEntry
from safla.records.runs import RowEntry, Run, SettingsEntry
from safla.service import results
from safla.storage.ledger import Ledger, TextHolder

_POLICY = {kind.kind for kind in (LessonEntry, CandidateEntry, RelabelEntry)}
"""A rollback may need any of these. What a model wrote in them was checked for copied text."""
_TO_RESUME = {kind.kind for kind in (SettingsEntry, RowEntry)}


@dataclass
class OpenRuns:
    """What it takes to carry on the runs that are under way or paused."""

    ids: set[str] = field(default_factory=set)
    at_hand: set[str] = field(default_factory=set)
    """The latest episode of each lane."""
    cases: set[str] = field(default_factory=set)
    """Those in the memories of forks."""

    def add(self, ledger: Ledger, run: Run) -> None:
        """Unless it is over. A sub-agent's run is over with its lead's."""
        lead = ledger.run(run.lead_id) if run.lead_id else run
        if run.kind == "serve" or results.is_over(results.read(ledger, lead)):
            return
        self.ids.update(ledger.lineage(run))
        latest = {claim.lane: claim for claim in ledger.of_run(run, ClaimEntry)}
        self.at_hand.update(claim.episode for claim in latest.values())
        if run.is_fork:
            with Journal(ledger, ledger.line(run)).reading() as branch:
                for scope in {claim.scope for claim in latest.values()}:
                    self.cases |= _remembered(branch.policies[scope])


@dataclass(frozen=True)
class InUse:
    episodes: set[str]
    runs: OpenRuns

    @classmethod
    def of(cls, journal: Journal, branch: Projections, scope: str, runs: OpenRuns) -> InUse:
        policy = branch.policies[scope]
        waiting = [*branch.held_feedback.get(scope, ()), *_open_duels(policy)]
        episodes = {journal.entry(entry_id, Entry).episode for entry_id in waiting}
        episodes.update(source for lesson in policy.book.live.values() for source in lesson.sources)
        return cls(episodes | _remembered(policy) | runs.cases, runs)

    def spares(self, holder: TextHolder) -> bool:
        if holder.kind in _POLICY or holder.episode in self.runs.at_hand:
            return True
        if holder.kind in _TO_RESUME:
            return holder.run_id in self.runs.ids
        # A reflection is about more than the episode that it is stamped with.
        return holder.kind != ReflectionEntry.kind and holder.episode in self.episodes


def _remembered(policy: Policy) -> set[str]:
    """Weak cases are left out, since nearly every answer is one."""
    return policy.memory.cases.sources()


def _open_duels(policy: Policy) -> list[int]:
    return [duel for contender in policy.candidates.contenders(even_passed=True) for duel in contender.trial.duels.open]
