"""Checking a remark against the agent, and against the answer that it is about."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from safla import limits
from safla.errors import InputError
from safla.learning import label_sets
from safla.policy.feedback import Opinion
from safla.policy.form import labels_of
from safla.projections.redaction import Redactor
from safla.projections.tasks import with_fields_hidden
from safla.records import codec
from safla.records.feedback import FeedbackEntry
from safla.records.held import HeldFeedbackEntry
from safla.runtime.context import Context
from safla.service import corrections, marking
from safla.service.answering import PastAnswer, find_answer
from safla.service.corrections import Base, Correction
from safla.service.feedback_keys import Identity
from safla.service.remarks import Remark


@dataclass(frozen=True)
class Piece:
    """A piece of feedback that is fit to be recorded."""

    remark: Remark
    past: PastAnswer
    opinion: Opinion
    identity: Identity
    given_at: datetime
    masked: Sequence[str] = ()
    """The texts that redaction has already changed."""
    is_label: bool = False

    @property
    def types(self) -> list[str]:
        delay = self.given_at - datetime.fromisoformat(self.past.result.at)
        return self.remark.types(delay.total_seconds())

    def has_words_of(self, entry: FeedbackEntry | HeldFeedbackEntry, redact: Redactor) -> bool:
        """Metadata does not count, since that of a retry may hold a new time."""
        # Where the caller gives no answer, the entry may have the one that was recorded.
        answer = entry.answer if self.opinion.answer is None else redact(self.opinion.answer)
        words = [redact(self.opinion.given_expected), redact(self.opinion.note), answer]
        part = entry.part if isinstance(entry, FeedbackEntry) else None
        return bool(codec.as_stored(words) == [entry.expected if part is None else part, entry.note, entry.answer])


def checked(
    context: Context,
    remark: Remark,
    bound_scope: str | None,
    *,
    masked: Sequence[str] = (),
    replaces: Identity | None = None,
) -> Piece:
    """For feedback that was held, `masked` is as in `Piece`, and `replaces` stands for the key that it came with."""
    if remark.better_than == remark.id:
        raise InputError("An answer cannot be better than itself.")
    remark.check()
    score = remark.unit_score(context.settings.score_range)
    limits.check(vars(remark), "The feedback")
    past = find_answer(context.journal, remark.id, bound_scope)
    if remark.better_than:
        find_answer(context.journal, remark.better_than, bound_scope)
    context = context.at({"scope": past.decision.scope})
    answer = remark.answer
    if context.settings.multi_label and answer is not None:
        answer = label_sets.read(answer, labels_of(context.form()))
    opinion = Opinion(
        score, None, remark.note, answer, metadata=with_fields_hidden(remark.metadata, context.journal.redact)
    )
    if remark.expected is not None:
        replaced = Identity.of_key(remark.key) if remark.key else replaces
        base = marking.base_of(context, past, _standing_feedback(context, past, replaced), answer)
        correction = corrections.read(context, remark.id, remark.expected, base, is_masked="expected" in masked)
        opinion = replace(opinion, expected=correction.whole, part=correction.part)
        if score is None:
            implied = marking.implied_score(context, past, base, correction.whole)
            opinion = replace(opinion, score=implied, is_implied=implied is not None)
        masked = _with_masks_of(correction, base, masked)
    return Piece(remark, past, opinion, Identity.of(remark, opinion), datetime.now(UTC), masked)


def _standing_feedback(context: Context, past: PastAnswer, replaced: Identity | None) -> list[FeedbackEntry]:
    """The answer's feedback, less what is about to be replaced."""
    journal = context.journal
    episode = past.decision.episode
    stored = [replaced.stored(journal, episode, frozen=frozen) for frozen in (True, False)] if replaced else []
    replaced_ids = {entry.id for entry in stored if entry}
    return [entry for entry in journal.episode(episode, FeedbackEntry) if entry.id not in replaced_ids]


def _with_masks_of(correction: Correction, base: Base, masked: Sequence[str]) -> Sequence[str]:
    """A right answer that may hold a placeholder must never be given from memory."""
    if correction.part is None:
        return masked
    if "expected" in masked:
        return [*masked, "part"]
    return [*masked, "expected"] if base.is_masked else masked
