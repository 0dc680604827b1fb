"""Which projection takes in which kind of entry.

Both `match` statements end in `assert_never`, so a new kind fails mypy until each says what it does with it.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, assert_never

from safla.projections.judged import JudgedEpisode
from safla.projections.lanes import Stop
from safla.projections.lesson_sources import EpisodeReader, classify_sources
from safla.projections.progress import Progress
from safla.projections.provenance import get_provenance
from safla.records import (
    approvals,
    calls,
    candidates,
    completions,
    evidence,
    expiry,
    feedback,
    held,
    iterations,
    lessons,
    loops,
    pictures,
    queue,
    revisions,
    runs,
    tasks,
    versions,
)
from safla.records.kinds import AnyEntry

# Only for types, so that reading a run's progress does not load the learning code.
if TYPE_CHECKING:
    from safla.projections.policy import Policy


def update_progress(progress: Progress, entry: AnyEntry) -> None:
    """Take in an entry of the run itself."""
    lane = progress.lanes.of(entry)
    if entry.lane is not None:
        progress.spending.count_time(entry)
        progress.lanes.note_tick(entry)
    match entry:
        case iterations.ClaimEntry():
            progress.spending.claim(entry)
            progress.outcomes.claim(entry)
        case calls.CallEntry():
            progress.spending.begin_call()
        case calls.UsageEntry():
            progress.spending.end_call(entry)
        case iterations.ResultEntry():
            lane.intent = None
            if entry.iteration is not None:
                progress.spending.finished_iterations += 1
                progress.outcomes.result(entry)
        case iterations.AuditEntry():
            progress.outcomes.audit(entry)
        case feedback.FeedbackEntry():
            progress.outcomes.feedback(entry)
        case feedback.AlertEntry():
            progress.alerts.add(entry)
        case approvals.ClearanceEntry():
            progress.spending.clear_tools(entry)
        case approvals.RequestEntry():
            lane.request = entry
        case approvals.AnswerEntry():
            progress.lanes.answer(entry)
        case approvals.ApprovalEntry():
            lane.request = None
        case approvals.IntentEntry():
            lane.intent = entry
        case approvals.AbortEntry():
            lane.drop_action()
        case candidates.DuelEntry():
            progress.outcomes.duel(entry)
        case lessons.ReflectionEntry():
            progress.reflections.add(entry)
        case lessons.LessonEntry():
            progress.reflections.lessons_proposed += 1
        case lessons.VerdictEntry():
            progress.reflections.verdict(entry)
        case runs.SettingsEntry():
            progress.change_settings(entry)
        case runs.LeaseEntry():
            progress.lanes.lease(entry)
        case runs.StopEntry():
            lane.stop = Stop(entry.reason, entry.message, entry=entry.id)
        case runs.DelegationEntry():
            progress.children.append(entry.child)
        case runs.DispatchEntry():
            progress.lanes.dispatch(entry)
        case runs.WithdrawalEntry():
            progress.lanes.withdraw(entry)
        case (
            iterations.ObservationEntry()
            | iterations.DecisionEntry()
            | approvals.ConsentEntry()
            | approvals.DenialEntry()
            | approvals.OverrideEntry()
            | approvals.ShownEntry()
            | calls.StandInEntry()
            | calls.ToolEntry()
            | calls.UndoEntry()
            | calls.WriteEntry()
            | candidates.CandidateEntry()
            | candidates.CandidateVerdictEntry()
            | candidates.DuelResultEntry()
            | evidence.EvidenceEntry()
            | expiry.ExpiryEntry()
            | completions.CompletionEntry()
            | completions.ReceiptEntry()
            | expiry.SweepEntry()
            | feedback.CaseEntry()
            | feedback.ErasureEntry()
            | feedback.ReembeddingEntry()
            | feedback.ReplyEntry()
            | held.HeldFeedbackEntry()
            | held.ResolutionEntry()
            | lessons.InquiryEntry()
            | lessons.ReplayEntry()
            | loops.LoopEndEntry()
            | loops.LoopEntry()
            | loops.ResponseEntry()
            | loops.SuggestionEntry()
            | queue.OfferEntry()
            | queue.ReservationEntry()
            | queue.UnsureEntry()
            | revisions.RelabelEntry()
            | revisions.RetractionEntry()
            | runs.ExportEntry()
            | runs.GoalEntry()
            | runs.RowEntry()
            | runs.RowsEntry()
            | pictures.PictureEntry()
            | tasks.TaskEntry()
            | versions.VersionEntry()
        ):
            pass  # These say nothing of how far the run has come.
        case _:
            assert_never(entry)


def charge_lead(lead: Progress, entry: AnyEntry) -> None:
    """Count a sub-agent's entry against its lead's budget. Only the kinds that are declared `charged` get here."""
    match entry:
        case iterations.ClaimEntry():
            lead.spending.delegated_iterations += 1
        case calls.CallEntry():
            lead.spending.begin_call()
        case calls.UsageEntry():
            lead.spending.end_call(entry)
        case approvals.ClearanceEntry():
            lead.spending.clear_tools(entry)
        case _:
            raise NotImplementedError(f"{entry.kind} entries are declared charged, but nothing here charges them.")


def update_policy(
    policy: Policy,
    entry: AnyEntry,
    with_episode: Callable[[feedback.FeedbackEntry], JudgedEpisode],
    reader: EpisodeReader,
) -> None:
    """Take in an entry of the policy's scope."""
    if isinstance(entry, iterations.ObservationEntry | iterations.DecisionEntry | iterations.ResultEntry):
        policy.labelling.pool.note(entry)
    match entry:
        case iterations.ObservationEntry():
            policy.note_observation(entry)
        case iterations.DecisionEntry():
            policy.note_decision(entry)
        case iterations.AuditEntry():
            policy.book.count_replayed_episode(entry)
        case feedback.FeedbackEntry():
            policy.learn(with_episode(entry))
        case feedback.CaseEntry():
            policy.memory.add(entry, get_provenance(entry, reader.read_task))
            policy.candidates.note_case(entry)
        case feedback.AlertEntry():
            policy.note_alert(entry)
        case feedback.ErasureEntry():
            policy.book.flag_forgotten(entry)
        case expiry.ExpiryEntry():
            policy.labelling.note_expiry(entry)
        case feedback.ReembeddingEntry():
            policy.stand_ins.drop_checks()
        case queue.OfferEntry():
            policy.labelling.note_offer(entry)
        case queue.UnsureEntry():
            policy.labelling.note_unsure(entry)
        case queue.ReservationEntry():
            policy.reservations.add(entry)
        case revisions.RelabelEntry():
            policy.book.flag_renamed(entry)
        case revisions.RetractionEntry():
            policy.book.flag_withdrawn(entry)
        case lessons.InquiryEntry():
            policy.backlog.begin_inquiry(entry)
        case lessons.ReflectionEntry():
            policy.book.note_reflection(entry)
            policy.backlog.end_inquiry(entry)
        case evidence.EvidenceEntry():
            policy.book.note_evidence(entry)
        case lessons.LessonEntry():
            source_kind = entry.source_kind or classify_sources(reader, entry.sources or (), policy.memory.choices)
            policy.book.add(entry, source_kind)
            policy.candidates.follow_lesson(entry.lesson)
        case lessons.ReplayEntry():
            policy.book.begin_replay(entry)
            policy.candidates.note_replay(entry.lesson, entry.case)
        case candidates.CandidateEntry():
            policy.candidates.add(entry)
        case candidates.CandidateVerdictEntry():
            policy.candidates.settle(entry)
        case candidates.DuelEntry():
            policy.candidates.note_duel(entry)
        case candidates.DuelResultEntry():
            policy.candidates.note_result(entry)
        case lessons.VerdictEntry():
            policy.settle(entry)
        case versions.VersionEntry():
            policy.candidates.close_pool(entry.candidate or "")
        case (
            iterations.ClaimEntry()
            | iterations.ResultEntry()
            | calls.CallEntry()
            | calls.UsageEntry()
            | calls.StandInEntry()
            | calls.ToolEntry()
            | calls.UndoEntry()
            | calls.WriteEntry()
            | approvals.AbortEntry()
            | approvals.AnswerEntry()
            | approvals.ApprovalEntry()
            | approvals.ClearanceEntry()
            | approvals.ConsentEntry()
            | approvals.DenialEntry()
            | approvals.IntentEntry()
            | approvals.OverrideEntry()
            | approvals.RequestEntry()
            | approvals.ShownEntry()
            | completions.CompletionEntry()
            | completions.ReceiptEntry()
            | expiry.SweepEntry()
            | feedback.ReplyEntry()
            | held.HeldFeedbackEntry()
            | held.ResolutionEntry()
            | loops.LoopEndEntry()
            | loops.LoopEntry()
            | loops.ResponseEntry()
            | loops.SuggestionEntry()
            | runs.DelegationEntry()
            | runs.DispatchEntry()
            | runs.ExportEntry()
            | runs.GoalEntry()
            | runs.LeaseEntry()
            | runs.RowEntry()
            | runs.RowsEntry()
            | runs.SettingsEntry()
            | runs.StopEntry()
            | runs.WithdrawalEntry()
            | pictures.PictureEntry()
            | tasks.TaskEntry()
        ):
            pass  # Nothing is learned from these.
        case _:
            assert_never(entry)
