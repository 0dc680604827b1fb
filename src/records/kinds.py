"""Every kind of entry, as one union that is tagged by `kind`."""

from typing import get_args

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

AnyEntry = (
    approvals.AbortEntry
    | approvals.AnswerEntry
    | approvals.ApprovalEntry
    | approvals.ClearanceEntry
    | approvals.ConsentEntry
    | approvals.DenialEntry
    | approvals.IntentEntry
    | approvals.OverrideEntry
    | approvals.RequestEntry
    | approvals.ShownEntry
    | calls.CallEntry
    | calls.StandInEntry
    | calls.ToolEntry
    | calls.UndoEntry
    | calls.UsageEntry
    | calls.WriteEntry
    | candidates.CandidateEntry
    | candidates.CandidateVerdictEntry
    | candidates.DuelEntry
    | candidates.DuelResultEntry
    | completions.CompletionEntry
    | completions.ReceiptEntry
    | evidence.EvidenceEntry
    | expiry.ExpiryEntry
    | expiry.SweepEntry
    | feedback.AlertEntry
    | feedback.CaseEntry
    | feedback.ErasureEntry
    | feedback.FeedbackEntry
    | feedback.ReembeddingEntry
    | feedback.ReplyEntry
    | held.HeldFeedbackEntry
    | held.ResolutionEntry
    | iterations.AuditEntry
    | iterations.ClaimEntry
    | iterations.DecisionEntry
    | iterations.ObservationEntry
    | iterations.ResultEntry
    | lessons.InquiryEntry
    | lessons.LessonEntry
    | lessons.ReflectionEntry
    | lessons.ReplayEntry
    | lessons.VerdictEntry
    | loops.LoopEndEntry
    | loops.LoopEntry
    | loops.ResponseEntry
    | loops.SuggestionEntry
    | pictures.PictureEntry
    | queue.OfferEntry
    | queue.ReservationEntry
    | queue.UnsureEntry
    | revisions.RelabelEntry
    | revisions.RetractionEntry
    | runs.DelegationEntry
    | runs.DispatchEntry
    | runs.ExportEntry
    | runs.GoalEntry
    | runs.LeaseEntry
    | runs.RowEntry
    | runs.RowsEntry
    | runs.SettingsEntry
    | runs.StopEntry
    | runs.WithdrawalEntry
    | tasks.TaskEntry
    | versions.VersionEntry
)

KINDS: dict[str, type[AnyEntry]] = {entry_type.kind: entry_type for entry_type in get_args(AnyEntry)}

"""Only a member of the union can be written, so a kind that is missing from it fails mypy."""
