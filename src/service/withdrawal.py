"""Taking feedback back. It stays in the ledger, and an entry says that it no longer counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from safla.errors import InputError
from safla.policy.feedback import totals_after
from safla.projections.journal import Journal
from safla.records.feedback import FeedbackEntry
from safla.records.revisions import Remerged, RetractionEntry
from safla.runtime.context import Context
from safla.service import holding, marking
from safla.service.agents import OpenAgent
from safla.service.answering import PastAnswer, find_answer
from safla.service.feedback_keys import Identity


@dataclass(frozen=True)
class Withdrawn:
    """What `Agent.withdraw` took back."""

    count: int
    """How many pieces of feedback."""
    flagged_lessons: list[str]
    """They were written with that feedback in view."""


def withdraw(agent: OpenAgent, answer_id: str, key: str | None = None, *, scope: str | None = None) -> Withdrawn:
    """Take back all that was said of an answer from outside its run, or only what was said under a key."""
    if key == "":
        raise InputError("The key is empty. Leave it out to withdraw all of the answer's feedback.")
    context = agent.context(scope)
    journal = context.journal
    with context.writing():
        past = find_answer(journal, answer_id, agent.bound_scope(scope))
        identity = None if key is None else Identity.of_key(key)
        entries = _given_under(journal, past.decision.episode, identity)
        still_held = holding.withdraw(journal, past, identity)
        return Withdrawn(len(entries) + still_held, retract(context, entries))


def retract(context: Context, entries: Sequence[FeedbackEntry]) -> list[str]:
    """A comparison goes from both of its answers. Returns the lessons that this flags."""
    other_sides = [other for entry in entries if (other := other_side(context.journal, entry))]
    by_episode: dict[str, set[int]] = {}
    for entry in [*entries, *other_sides]:
        by_episode.setdefault(entry.episode, set()).add(entry.id)
    flagged: list[str] = []
    with context.writing() as now:
        for episode, feedback_ids in by_episode.items():
            retraction = _record_retraction(context, episode, feedback_ids)
            flagged += [lesson.id for lesson in now.branch.policies[retraction.scope].book.drawn_from(retraction)]
    return list(dict.fromkeys(flagged))


def other_side(journal: Journal, entry: FeedbackEntry) -> FeedbackEntry | None:
    """A comparison is written as the better answer's entry, and then the worse one's, with a score of 0."""
    if entry.compared is None:
        return None
    mirrored = [other for other in journal.episode(entry.compared, FeedbackEntry) if other.compared == entry.episode]
    if entry.score == 0:
        return next((other for other in reversed(mirrored) if other.id < entry.id), None)
    return next((other for other in mirrored if other.id > entry.id), None)


def reward_range_of(context: Context, past: PastAnswer) -> Sequence[float]:
    """That of the run which gave the answer."""
    with context.reading() as now:
        run_settings = now.branch.runs[past.decision.run_id].settings
    return run_settings.reward_range if run_settings else context.settings.score_range


def _given_under(journal: Journal, answer_id: str, identity: Identity | None) -> list[FeedbackEntry]:
    if identity is None:
        return [entry for entry in journal.episode(answer_id, FeedbackEntry) if entry.late]
    stored = [identity.stored(journal, answer_id, frozen=frozen) for frozen in (True, False)]
    return [entry for entry in stored if entry]


def _record_retraction(context: Context, episode: str, feedback_ids: set[int]) -> RetractionEntry:
    journal = context.journal
    # The other answer of a comparison may have been forgotten, and its score still counts.
    past = find_answer(journal, episode, None, even_forgotten=True)
    reward_range = reward_range_of(context, past)
    feedback = journal.episode(episode, FeedbackEntry)
    since = min(feedback_ids)
    kept = marking.remerged(context, past, [entry for entry in feedback if entry.id not in feedback_ids], since)
    parts = {str(entry.id): entry for entry in kept if entry.part is not None and entry.id > since}
    totals = {
        str(entry.id): totals_after(kept[:position], entry, reward_range)
        for position, entry in enumerate(kept)
        if entry.late and entry.id > since
    }
    corrections = [entry.id for entry in feedback if entry.id in feedback_ids and entry.truth is not None]
    draft = RetractionEntry(
        feedback=sorted(feedback_ids), totals=totals, first_correction=min(corrections, default=None)
    )
    if parts:
        remerged = {
            name: Remerged(truth=part.truth, score=part.score, masked=part.masked) for name, part in parts.items()
        }
        draft = replace(draft, remerged=remerged, corrections={name: part.expected for name, part in parts.items()})
    return journal.append(draft, past.place)
