"""The projections of one branch of an agent's ledger: each run's progress, and each scope's policy."""

from collections import defaultdict
from typing import Any

from safla.projections import dispatch
from safla.projections.days import Days
from safla.projections.in_flight import CallsInFlight
from safla.projections.learning_usage import LearningUsage
from safla.projections.policies import Policies, Scopes, Sources
from safla.projections.progress import Progress
from safla.projections.revisions import Revisions
from safla.projections.versions import Versions
from safla.records.calls import CallEntry, UsageEntry
from safla.records.candidates import CandidateEntry, CandidateVerdictEntry
from safla.records.expiry import ExpiryEntry, SweepEntry
from safla.records.feedback import AlertEntry, ErasureEntry, FeedbackEntry
from safla.records.held import HeldFeedbackEntry, ResolutionEntry
from safla.records.iterations import AuditEntry, DecisionEntry
from safla.records.kinds import AnyEntry
from safla.records.lessons import LessonEntry, VerdictEntry
from safla.records.runs import LeaseEntry, StopEntry
from safla.records.versions import VersionEntry
from safla.storage.queries import Line


class Projections:
    policies: Policies
    """By scope. Each has a snapshot of its own, and all else here is in the branch's."""

    def __init__(self, line: Line) -> None:
        self._carried_on_by = dict.fromkeys(line.forked_from, line.branch)
        """A fork carries on the progress of the runs that it was forked from."""
        self.revisions = Revisions()
        """Entries come here already revised."""
        self.cursor = 0
        """The latest entry that was taken in."""
        self.runs: dict[str, Progress] = defaultdict(Progress)
        self.in_flight = CallsInFlight()
        self.learning_usage = LearningUsage()
        self.days = Days()
        """On the main branch, these three take in the calls of every fork too."""
        self.scopes = Scopes()
        self.last_erasure = 0
        self.last_sweep = ""
        """When a round of retention last ended."""
        self.versions = Versions()
        self.policy_version = 0
        self.amendment_count = 0
        self.lesson_count = 0
        """Versions and candidates are numbered across all scopes."""
        self.lesson_scopes: dict[str, str] = {}
        """By each lesson's id."""
        self.trial_scopes: dict[str, str] = {}
        """By the id of each candidate that is on trial or waits for promotion, so that no policy need be read."""
        self.waiting_feedback: dict[int, None] = {}
        """Feedback that has not been through the graph yet, in order."""
        self.held_feedback: dict[str, dict[int, None]] = defaultdict(dict)
        """Feedback that waits for a person, by scope and in order."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "policies"}

    def read_policies_from(self, sources: Sources) -> None:
        self.policies = Policies(sources, self.scopes, self.revisions)

    def apply(self, entry: AnyEntry) -> None:
        self.cursor = entry.id
        dispatch.update_progress(self._progress_of(entry.run_id), entry)
        if entry.team:
            dispatch.charge_lead(self._progress_of(entry.team), entry)
        self._follow_calls(entry)
        self._follow_trials(entry)
        self.scopes.note(entry)
        self.policies.apply(entry)
        match entry:
            case FeedbackEntry(late=True, frozen=False):
                self.waiting_feedback[entry.id] = None
            case AuditEntry(feedback=int(audited)):
                self.waiting_feedback.pop(audited, None)
            case HeldFeedbackEntry(is_forgotten=False):
                self.held_feedback[entry.scope][entry.id] = None
            case ResolutionEntry():
                self.held_feedback[entry.scope].pop(entry.held, None)
            case ErasureEntry():
                self.last_erasure = entry.id
            case ExpiryEntry():
                self._expire(entry)
            case SweepEntry():
                self.last_sweep = entry.at
            case LessonEntry():
                self.lesson_count += 1
                self.lesson_scopes[entry.lesson] = entry.scope
            case VerdictEntry(version=int(version)):
                self.policy_version = version
            case CandidateEntry():
                self.amendment_count += 1
            case VersionEntry():
                self.policy_version = entry.version
                self.versions.add(entry)

    def _follow_trials(self, entry: AnyEntry) -> None:
        match entry:
            case LessonEntry() | VerdictEntry(status="trial" | "provisional"):
                self.trial_scopes[entry.lesson] = entry.scope
            case CandidateEntry():
                self.trial_scopes[entry.candidate] = entry.scope
            case VerdictEntry():
                self.trial_scopes.pop(entry.lesson, None)
            case CandidateVerdictEntry(status="retired", candidate=name) | VersionEntry(candidate=str(name)):
                self.trial_scopes.pop(name, None)

    def _follow_calls(self, entry: AnyEntry) -> None:
        match entry:
            case CallEntry():
                self.in_flight.begin(entry)
                self.learning_usage.begin_call(entry)
            case DecisionEntry():
                self.learning_usage.serving_tokens += entry.caller_tokens
            case UsageEntry():
                self._end_call(entry)
            case LeaseEntry() | StopEntry():
                self.in_flight.abandon(entry)
            case AlertEntry(limit="daily_cost_usd"):
                self.days.of(entry).was_warned_of = True
            case AlertEntry(limit="learning_share"):
                self.days.of(entry).has_learning_share_alert = True

    def _end_call(self, usage: UsageEntry) -> None:
        call = self.in_flight.end(usage)
        if call:
            self.learning_usage.end_call(call, usage)
        if usage.cost is not None:
            self.days.of(usage).cost += usage.cost
        elif call and usage.tokens is not None:
            self.days.of(usage).charge_estimate(call.model, self.in_flight.most_for(call).cost)

    def _expire(self, entry: ExpiryEntry) -> None:
        expired = set(entry.entries)
        for progress in self.runs.values():
            progress.expire(expired)

    def _progress_of(self, run_id: str) -> Progress:
        return self.runs[self._carried_on_by.get(run_id, run_id)]
