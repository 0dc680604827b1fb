"""Keeping an end user's feedback aside, as it was given, until a person decides on it."""

from dataclasses import replace
from datetime import datetime

from safla.projections.journal import Journal
from safla.records.held import HeldFeedbackEntry, Resolution, ResolutionEntry
from safla.runtime.context import Context
from safla.service.answering import PastAnswer
from safla.service.feedback_keys import Identity
from safla.service.pieces import Piece, checked
from safla.service.remarks import Remark


def is_repeat(journal: Journal, piece: Piece) -> bool:
    """Whether the same feedback was held before. What a person has rejected does not come back by being sent again."""
    return any(_says_the_same(journal, piece, entry) for entry in _held(journal, piece.past, piece.identity))


def hold(journal: Journal, piece: Piece) -> None:
    remark = piece.remark
    withdraw(journal, piece.past, piece.identity)
    entry = HeldFeedbackEntry(
        score=remark.score,
        signal=remark.signal,
        implicit=remark.implicit,
        better_than=remark.better_than,
        type=remark.type,
        share=remark.share,
        is_keyed=piece.identity.is_keyed,
        fingerprint=piece.identity.as_number,
        expected=piece.opinion.given_expected,
        note=remark.note,
        answer=remark.answer,
        metadata=piece.opinion.metadata,
    )
    journal.append(entry, piece.past.place)


def withdraw(journal: Journal, past: PastAnswer, identity: Identity | None) -> int:
    """Withdraw the answer's held feedback with this identity, or all of it. Returns how much was still waiting."""
    with journal.writing() as branch:
        entries = _held(journal, past, identity)
        waiting = [entry for entry in entries if entry.id in branch.held_feedback[entry.scope]]
        for entry in entries:
            close(journal, past, entry, "withdrawn")
    return len(waiting)


def close(
    journal: Journal, past: PastAnswer, entry: HeldFeedbackEntry, resolution: Resolution, ruled_after: int | None = None
) -> None:
    journal.append(ResolutionEntry(held=entry.id, resolution=resolution, ruled_after=ruled_after), past.place)


def remark_of(entry: HeldFeedbackEntry) -> Remark:
    return Remark(
        id=entry.episode,
        score=entry.score,
        expected=entry.expected,
        note=entry.note,
        signal=entry.signal,
        implicit=entry.implicit,
        better_than=entry.better_than,
        answer=entry.answer,
        type=entry.type,
        share=entry.share,
        metadata=None if entry.metadata is None else dict(entry.metadata),
    )


def released(context: Context, entry: HeldFeedbackEntry, remark: Remark, bound_scope: str | None) -> Piece:
    """The remark, which is the held one or a person's correction of it, as if it had been given in its place."""
    held_remark = remark_of(entry)
    masked = [name for name in entry.masked if getattr(remark, name) == getattr(held_remark, name)]
    identity = Identity.of_number(entry.fingerprint or 0, is_keyed=entry.is_keyed)
    piece = checked(context, remark, bound_scope, masked=masked, replaces=identity if entry.is_keyed else None)
    piece = replace(piece, given_at=datetime.fromisoformat(entry.at))
    if entry.is_keyed or replace(remark, share=entry.share) == held_remark:
        return replace(piece, identity=identity)
    return piece


def _held(journal: Journal, past: PastAnswer, identity: Identity | None) -> list[HeldFeedbackEntry]:
    """Whether or not a person has decided on it, but without what was withdrawn."""
    entries = journal.episode(past.decision.episode, HeldFeedbackEntry)
    if not entries:
        return []
    resolutions = journal.episode(past.decision.episode, ResolutionEntry)
    withdrawn = {entry.held for entry in resolutions if entry.resolution == "withdrawn"}
    standing = [entry for entry in entries if entry.id not in withdrawn]
    return [entry for entry in standing if identity is None or entry.fingerprint == identity.as_number]


def _says_the_same(journal: Journal, piece: Piece, entry: HeldFeedbackEntry) -> bool:
    remark = piece.remark
    scoring = (remark.score, remark.signal, remark.implicit, remark.better_than)
    has_same_scoring = scoring == (entry.score, entry.signal, entry.implicit, entry.better_than)
    return has_same_scoring and remark.share in (None, entry.share) and piece.has_words_of(entry, journal.redact)
