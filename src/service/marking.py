"""An answer beside its corrections: what a correction of some fields builds on, and the score that one implies."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from safla.learning.answers import digest
from safla.projections.journal import Journal
from safla.records.entry import Entry
from safla.records.feedback import FeedbackEntry, ReplyEntry
from safla.records.iterations import ObservationEntry
from safla.runtime.answer_shape import AnswerShape
from safla.runtime.context import Context
from safla.runtime.scoring import label_scorer
from safla.service.answering import PastAnswer
from safla.service.corrections import Base, completed


@dataclass(frozen=True)
class _Known:
    value: Any
    is_masked: bool = False


def base_of(context: Context, past: PastAnswer, feedback: Iterable[FeedbackEntry], reported: Any = None) -> Base:
    """The answer, with the corrections among this feedback in their order. `reported` is the answer after advice."""
    journal = context.journal
    answered = _answered(journal, past) if reported is None else _Known(reported)
    base = Base(answered.value, is_masked=answered.is_masked, answer_is_masked=answered.is_masked)
    shape = AnswerShape.of_answer(context.opened.setup, journal, past.decision.episode)
    for entry in feedback:
        if entry.expected is None:
            continue
        if entry.part is not None and shape and isinstance(base.latest, dict):
            part = _known(journal, entry, "part")
            whole = completed(shape, base.latest, part.value)
            base = replace(base, corrected=whole, is_masked=base.is_masked or part.is_masked)
        else:
            expected = _known(journal, entry, "expected")
            base = replace(base, corrected=expected.value, is_masked=expected.is_masked)
    return base


def implied_score(context: Context, past: PastAnswer, base: Base, expected: Any) -> float | None:
    """For a set or an object, which can be partly right. None for any other answer, and where it is not known."""
    has_parts = context.settings.multi_label or (context.settings.answer_schema and isinstance(expected, dict))
    if not has_parts or expected is None or base.answered is None:
        return None
    score = label_scorer(context.opened, context.form(), may_call=False)
    if score is None:
        return None
    journal = context.journal
    names = journal.revisions.names(context.scope)
    compared = [names.of(base.answered), names.of(expected)]
    if base.is_masked or base.answer_is_masked:
        compared = journal.redact(compared)
    task = journal.entry(past.decision.observation, ObservationEntry).text or ""
    scored = score(task, *compared)
    return None if scored is None else min(max(float(scored), 0), 1)


def remerged(context: Context, past: PastAnswer, kept: Sequence[FeedbackEntry], since: int) -> list[FeedbackEntry]:
    """The feedback that is kept, where each later correction of some fields builds on that feedback alone."""
    context = context.at({"scope": past.decision.scope})
    entries = list(kept)
    for position, entry in enumerate(kept):
        if entry.part is None or entry.id < since:
            continue
        base = base_of(context, past, kept[: position + 1])
        entries[position] = replace(
            entry,
            expected=base.corrected,
            truth=digest(base.corrected),
            score=implied_score(context, past, base, base.corrected) if entry.is_implied else entry.score,
            masked=[*entry.masked, "expected"] if _is_redacted(context, base) else entry.masked,
        )
    return entries


def _is_redacted(context: Context, base: Base) -> bool:
    return base.is_masked or context.journal.redact(base.corrected) != base.corrected


def _answered(journal: Journal, past: PastAnswer) -> _Known:
    if past.decision.source == "advice":
        reports = journal.episode(past.result.episode, ReplyEntry, FeedbackEntry)
        answers = [_known(journal, entry, "answer") for entry in reversed(reports)]
        return next((answer for answer in answers if answer.value is not None), _Known(None))
    if past.result.ending is not None:
        return _known(journal, past.result, "answer")
    if past.result.steps > 1:
        return _Known(None)
    if past.result.edited is not None:
        return _known(journal, past.result, "edited")
    return _known(journal, past.decision, "action")


def _known(journal: Journal, entry: Entry, name: str) -> _Known:
    """One of the entry's texts, as it was before redaction where this process knows that."""
    stored = getattr(entry, name)
    if name not in entry.masked:
        return _Known(stored)
    original = getattr(journal.original(entry.id, Entry), name)
    return _Known(original, is_masked=original == stored)
