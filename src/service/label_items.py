"""The queue's items for answers that want a label. Half are drawn at random, and nothing in an item says which."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Literal

from safla.errors import InputError
from safla.learning.answers import same_answer
from safla.learning.sampling import lot_of
from safla.policy.feedback import to_reward
from safla.policy.form import labels_of
from safla.projections.labelling import Wanted
from safla.records.feedback import FeedbackEntry
from safla.records.iterations import DecisionEntry, ObservationEntry
from safla.records.queue import OfferEntry, UnsureEntry
from safla.runtime.context import Context
from safla.runtime.scoring import label_scorer
from safla.service import feedback, reopening, sheet_tasks
from safla.service.answering import PastAnswer, find_answer
from safla.service.pieces import checked
from safla.service.queue_items import QueueItem, Resolved, Ruling, asked, needs_share, no_such_item
from safla.service.remarks import Remark

TAKES = ("approve", "expected", "unsure")
KEY = "queue/label"
"""That of the feedback which a label makes."""


@dataclass(frozen=True)
class _Pick:
    decision: int
    reason: Literal["owed", "drawn", "doubted"]


def items(context: Context) -> Iterator[QueueItem]:
    with context.reading() as now:
        wanted = now.policy.labelling.wanted()
        resolved = len(now.policy.labelling.labels)
    choices = context.form().choices or ()
    for pick in _mixed(wanted, resolved, f"{context.opened.run.id}/{context.scope}"):
        episode = context.journal.entry(pick.decision, DecisionEntry).episode
        past = find_answer(context.journal, episode, None)
        _record_offer(context, past, pick)
        task = asked(context, episode)
        yield QueueItem(
            id=f"label-{episode}",
            kind="label",
            task=task.value,
            context=task.context,
            user=task.user,
            needs_share=needs_share(context, episode),
            options=list(choices),
            answer_id=episode,
            answer=feedback.given_answer(context.journal, past),
        )


def resolve(context: Context, item_id: str, ruling: Ruling, bound_scope: str | None) -> Resolved | None:
    past = _find(context, item_id, bound_scope)
    context = context.at({"scope": past.decision.scope})
    with context.reading() as now:
        if past.decision.id in now.policy.labelling.verdicts or _is_forgotten(context, past):
            return None
    if not ruling.unsure:
        piece = checked(context, _remark(context, past, ruling), bound_scope)
        return Resolved.from_recorded(feedback.record_piece(context, replace(piece, is_label=True)))
    if ruling.approve is not None or ruling.expected is not None:
        raise InputError("`unsure` goes alone, with neither `approve` nor `expected`.")
    context.journal.append(UnsureEntry(decision=past.decision.id), past.place)
    return Resolved()


def reopen(context: Context, item_id: str, bound_scope: str | None) -> bool:
    past = _find(context, item_id, bound_scope)
    episode = past.decision.episode
    labels = [entry for entry in context.journal.episode(episode, FeedbackEntry) if entry.is_label]
    unsure = context.journal.episode(episode, UnsureEntry)
    if not labels and not unsure:
        return False
    if _is_forgotten(context, past):
        raise reopening.erased(item_id)
    reopening.take_back(context, unsure, labels)
    return True


def check_task(context: Context, item_id: str, cell: Any, bound_scope: str | None) -> None:
    sheet_tasks.check(context.journal, _find(context, item_id, bound_scope).decision.episode, cell)


def _find(context: Context, item_id: str, bound_scope: str | None) -> PastAnswer:
    try:
        return find_answer(context.journal, item_id.removeprefix("label-"), bound_scope, even_forgotten=True)
    except InputError:
        raise no_such_item(context, item_id) from None


def _mixed(wanted: Wanted, first_slot: int, salt: str) -> Iterator[_Pick]:
    """One of each two slots is for a random answer, and chance says which.

    Slots are counted from the first label ever, so the share holds for someone who takes one item at a time.
    """
    at_random = _at_random(wanted)
    by_doubt = (_Pick(int(decision), "doubted") for decision in wanted.doubted)
    offered: set[int] = set()
    for slot in count(first_slot):
        pair, place = divmod(slot, 2)
        is_random = place == round(lot_of(f"{salt}/{pair}"))
        sources = [at_random] if is_random else [by_doubt, at_random]
        pick = next((pick for source in sources for pick in source if pick.decision not in offered), None)
        if pick is None:
            return
        offered.add(pick.decision)
        yield pick


def _at_random(wanted: Wanted) -> Iterator[_Pick]:
    yield from (_Pick(int(decision), "owed") for decision in wanted.owed)
    yield from (_Pick(int(decision), "drawn") for decision in wanted.drawn)


def _record_offer(context: Context, past: PastAnswer, pick: _Pick) -> None:
    """Only a label for a drawn answer takes the sample further, so the ledger must know the latest reason."""
    with context.reading() as now:
        was_drawn = pick.decision in now.policy.labelling.offers
    if pick.reason != "owed" and was_drawn != (pick.reason == "drawn"):
        context.journal.append(OfferEntry(decision=pick.decision, reason=pick.reason), past.place)


def _is_forgotten(context: Context, past: PastAnswer) -> bool:
    return context.journal.entry(past.decision.observation, ObservationEntry).text is None


def _remark(context: Context, past: PastAnswer, ruling: Ruling) -> Remark:
    remark = Remark(id=past.decision.episode, expected=ruling.expected, key=KEY, share=ruling.share)
    if ruling.approve is not None:
        score: float | None = float(ruling.approve)
    else:
        opinion = checked(context, remark, None).opinion
        score = opinion.score if opinion.is_implied else _score_against(context, past, opinion.expected)
    return replace(remark, score=to_reward(score, context.settings.score_range))


def _score_against(context: Context, past: PastAnswer, expected: Any) -> float | None:
    """None after advice, where nobody recorded what was answered."""
    answer = feedback.given_answer(context.journal, past)
    if answer is None:
        return None if past.decision.source == "advice" else 0.0
    # What is stored of the answer is redacted, and reads under today's names.
    comparable = context.journal.revisions.names(context.scope).of(context.journal.redact(expected))
    if score := label_scorer(context.opened, context.form(), may_call=False):
        return score(asked(context, past.decision.episode).with_context, answer, comparable)
    return float(same_answer(context.journal.redact(answer), comparable, labels_of(context.form())))
