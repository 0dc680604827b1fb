"""Recording feedback that comes from outside a run, once, and taking it through the graph."""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any

from safla.learning.answers import digest, same_answer
from safla.learning.cases import SHARED
from safla.policy import history
from safla.policy.feedback import FeedbackBuilder, FromOutside, to_reward
from safla.policy.form import labels_of
from safla.policy.visibility import Audience
from safla.projections.journal import Journal
from safla.projections.policy import Policy
from safla.projections.provenance import get_provenance, is_shared
from safla.records.feedback import FeedbackEntry, ReplyEntry
from safla.records.iterations import ObservationEntry
from safla.runtime.context import Context
from safla.service import holding, passes, withdrawal
from safla.service.agents import OpenAgent
from safla.service.answering import PastAnswer
from safla.service.feedback_keys import past_withdrawn
from safla.service.pieces import Piece, checked
from safla.service.remarks import Remark

UNREACHABLE = (
    "No later request can use this feedback, because its request named no user and it is not shared. "
    "To apply it to every user, send it again with share=True (--share in the CLI). "
    "To apply feedback to one user, pass `user` with that user's requests."
)


@dataclass(frozen=True)
class Feedback:
    """The receipt that `Agent.feedback` returns.

    Example:
        >>> from safla import Agent
        >>> from safla.testing import word_embeddings
        >>> agent = Agent(embeddings=word_embeddings)
        >>> receipt = agent.feedback(agent.ask("My card is lost").id, signal="negative", expected="cards")
        >>> receipt.score, receipt.types, receipt.duplicate
        (0.0, ['immediate', 'explicit'], False)
    """

    id: str
    """The answer's id."""
    score: float | None
    """The mean of all scores given for the answer, on the agent's range. Those that are held do not count."""
    signal: str | None
    types: list[str]
    duplicate: bool
    """The same feedback was already recorded, so this call changed nothing."""
    shared: bool = False
    """Any user's request may now use it."""
    notice: str | None = None
    """Set when no later request can use it. It says how to share it."""


@dataclass(frozen=True)
class Recorded:
    receipt: Feedback
    waiting: list[int]
    """The entries that have still to go through the graph."""


def give(agent: OpenAgent, remark: Remark, *, scope: str | None = None, wait: bool = True) -> Feedback:
    """Without `wait`, the feedback is recorded and reflection is left for `learn`."""
    context = agent.context(scope)
    recorded = record(context, remark, agent.bound_scope(scope))
    if wait:
        passes.reflect_on(context.opened, recorded.waiting)
    return recorded.receipt


def record(context: Context, remark: Remark, bound_scope: str | None) -> Recorded:
    with context.writing():
        piece = checked(context, remark, bound_scope)
        if not remark.trusted:
            return Recorded(_hold(context, piece), [])
        if piece.identity.is_keyed:
            # Approving what was held under this key would put it in the place of this later feedback.
            holding.withdraw(context.journal, piece.past, piece.identity)
        return record_piece(context, piece)


def record_piece(context: Context, piece: Piece) -> Recorded:
    """A comparison is feedback on both answers."""
    remark = piece.remark
    with context.writing() as now:
        receipt, entry = _record_one(context, piece)
        if remark.better_than and not receipt.duplicate:
            other_key = f"{piece.identity.fingerprint}/{remark.id}" if piece.identity.is_keyed else None
            worse = checked(context, Remark(id=remark.better_than, worse_than=remark.id, key=other_key), None)
            _record_one(context, worse)
        receipt = _add_reach(now.branch.policies[entry.scope], context.journal, piece, receipt)
        sides = [entry, withdrawal.other_side(context.journal, entry)]
        return Recorded(receipt, [side.id for side in sides if side and side.id in now.branch.waiting_feedback])


def _add_reach(policy: Policy, journal: Journal, piece: Piece, receipt: Feedback) -> Feedback:
    """Return `receipt` with which later requests can use the feedback."""
    observation = journal.entry(piece.past.decision.observation, ObservationEntry)
    provenance = get_provenance(observation, journal.read_task)
    case = policy.memory.cases.get(receipt.id)
    if case is None:
        latest = journal.episode(receipt.id, FeedbackEntry)[-1]
        shared = is_shared(latest, observation, provenance, policy.memory.choices)
    else:
        shared = case.is_shared and (case.note_owner == SHARED or not piece.remark.note)
    stranger = Audience(labels_only=observation.labels_only, has_model=observation.basis is not None)
    is_usable = (
        shared or provenance.user_key is not None or (observation.labels_only and piece.remark.share is not False)
    )
    is_usable = is_usable or (case is not None and not case.is_shared and stranger.can_use_case(case))
    return replace(receipt, shared=shared, notice=None if is_usable else UNREACHABLE)


def _hold(context: Context, piece: Piece) -> Feedback:
    journal = context.journal
    is_duplicate = holding.is_repeat(journal, piece)
    if not is_duplicate:
        holding.hold(journal, piece)
    counted = journal.episode(piece.remark.id, FeedbackEntry)
    mean = to_reward(counted[-1].mean, context.settings.score_range) if counted else None
    return Feedback(
        piece.remark.id, mean, piece.remark.signal_for(piece.opinion.given_score), piece.types, is_duplicate
    )


def _record_one(context: Context, piece: Piece) -> tuple[Feedback, FeedbackEntry]:
    settings = context.settings
    journal = context.journal
    past = piece.past
    answer_id = piece.remark.id
    opinion = piece.opinion
    labels = labels_of(context.at({"scope": past.decision.scope}).form())

    if piece.identity.is_keyed or piece.remark.share is not None:
        withdrawal.retract(context, _replaced_by(context, piece))
    entry_key = piece.identity.entry_key(journal, answer_id, frozen=not settings.learning.enabled)
    if newer := _correction_since(journal, piece, entry_key, labels):
        # An earlier correction comes back after another one. It is the newest again, but its score has counted.
        entry_key = past_withdrawn(journal, f"{entry_key}/{newer.id}")
        opinion = opinion if opinion.is_implied else replace(opinion, score=None)
    if opinion.answer is None:
        opinion = replace(opinion, answer=recorded_answer(journal, past))

    origin = _origin(context, piece, opinion.given_score)
    draft = FeedbackBuilder(journal, settings.learning, labels).build(past.decision, past.result.steps, opinion, origin)
    last_known = journal.cursor
    draft = replace(draft, masked=piece.masked, is_label=piece.is_label, share=piece.remark.share)
    if past.decision.source == "advice":
        replies = journal.episode(answer_id, ReplyEntry)
        draft = replace(draft, answer_from_tools=any(reply.from_tools for reply in replies))
    entry = journal.append(draft, past.place, entry_key)
    is_duplicate = entry.id <= last_known
    mean = to_reward(draft.before if is_duplicate else draft.mean, settings.score_range)
    return Feedback(answer_id, mean, origin.signal, list(entry.types), is_duplicate), entry


def _replaced_by(context: Context, piece: Piece) -> list[FeedbackEntry]:
    """The stored feedback with the same identity, if its content or its `share` differs.

    A frozen policy replaces nothing that has taught.
    """
    journal = context.journal
    earlier = [piece.identity.stored(journal, piece.remark.id, frozen=True)]
    if context.settings.learning.enabled:
        earlier.append(piece.identity.stored(journal, piece.remark.id, frozen=False))
    return [entry for entry in earlier if entry and not _says_the_same(journal, piece, entry)]


def _says_the_same(journal: Journal, piece: Piece, entry: FeedbackEntry) -> bool:
    remark = piece.remark
    opinion = piece.opinion
    scoring = (
        opinion.given_score,
        remark.signal_for(opinion.given_score),
        remark.implicit,
        remark.better_than or remark.worse_than,
    )
    given_score = None if entry.is_implied else entry.score
    has_same_scoring = scoring == (given_score, entry.signal, entry.implicit, entry.compared)
    return has_same_scoring and remark.share in (None, entry.share) and piece.has_words_of(entry, journal.redact)


def _correction_since(journal: Journal, piece: Piece, entry_key: str, labels: Container[str]) -> FeedbackEntry | None:
    """The answer's latest correction, if this one was recorded before with no key and that one says something else."""
    expected = journal.revisions.names(piece.past.decision.scope).of(piece.opinion.expected)
    if piece.identity.is_keyed or expected is None or not journal.find(entry_key, FeedbackEntry):
        return None
    latest = [entry for entry in journal.episode(piece.remark.id, FeedbackEntry) if entry.truth is not None][-1]
    says_the_same = latest.truth == digest(expected) and same_answer(journal.redact(expected), latest.expected, labels)
    return None if says_the_same else latest


def recorded_answer(journal: Journal, past: PastAnswer) -> Any:
    """What was answered, where that is not the episode's first action."""
    replies = journal.episode(past.result.episode, ReplyEntry) if past.decision.source == "advice" else []
    if replies:
        return journal.original(replies[-1].id, ReplyEntry).answer
    return history.final_answer(journal, past.result)


def given_answer(journal: Journal, past: PastAnswer) -> Any:
    """What was answered. After advice it is None, unless the user recorded it."""
    answer = recorded_answer(journal, past)
    return past.decision.action if answer is None and past.decision.source != "advice" else answer


def _origin(context: Context, piece: Piece, score: float | None) -> FromOutside:
    remark = piece.remark
    return FromOutside(
        reward_range=withdrawal.reward_range_of(context, piece.past),
        types=piece.types,
        signal=remark.signal_for(score),
        implicit=remark.implicit,
        compared=remark.better_than or remark.worse_than,
    )
