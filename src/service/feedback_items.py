"""The queue's items for feedback that was held."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from safla.errors import InputError
from safla.records.feedback import FeedbackEntry
from safla.records.held import HeldFeedbackEntry, ResolutionEntry
from safla.records.revisions import RetractionEntry
from safla.runtime.context import Context
from safla.service import feedback, holding, reopening, sheet_tasks
from safla.service.answering import find_answer
from safla.service.queue_items import QueueItem, Resolved, Ruling, asked, needs_share, no_such_item
from safla.service.remarks import Remark

TAKES = ("approve", "expected")
ITEM_ID = re.compile(r"feedback-(?P<answer>.+)-(?P<entry>[0-9]{1,18})")


def items(context: Context) -> Iterator[QueueItem]:
    """The oldest first."""
    with context.reading() as now:
        held_ids = list(now.branch.held_feedback[context.scope])
    for held_id in held_ids:
        yield _item(context, context.journal.entry(held_id, HeldFeedbackEntry))


def count(context: Context) -> int:
    with context.reading() as now:
        return len(now.branch.held_feedback.get(context.scope, ()))


def resolve(context: Context, item_id: str, ruling: Ruling, bound_scope: str | None) -> Resolved | None:
    journal = context.journal
    entry = _find(context, item_id, bound_scope)
    with context.reading() as now:
        if entry.id not in now.branch.held_feedback[entry.scope]:
            return None
    past = find_answer(journal, entry.episode, bound_scope)
    remark = _remark_to_record(entry, ruling)
    ruled_after = journal.cursor
    if remark is None:
        holding.close(journal, past, entry, "rejected", ruled_after)
        return Resolved()
    recorded = feedback.record_piece(context, holding.released(context, entry, remark, bound_scope))
    holding.close(journal, past, entry, "approved" if ruling.expected is None else "corrected", ruled_after)
    return Resolved.from_recorded(recorded)


def reopen(context: Context, item_id: str, bound_scope: str | None) -> bool:
    entry = _find(context, item_id, bound_scope)
    resolutions = [one for one in context.journal.episode(entry.episode, ResolutionEntry) if one.held == entry.id]
    if all(one.resolution == "withdrawn" for one in resolutions):
        return False
    ruling = resolutions[-1]
    if entry.is_forgotten:
        raise reopening.erased(item_id)
    if ruling.resolution == "withdrawn":
        raise InputError(f"The feedback of {item_id} has been withdrawn or replaced since, so it cannot return.")
    if reopening.written_with(context, ruling, RetractionEntry):
        raise InputError(
            f"Approving {item_id} replaced earlier feedback under the same key, which cannot be put back. "
            f"`safla withdraw {entry.episode} --key KEY` withdraws what took its place."
        )
    reopening.take_back(context, [ruling], reopening.written_with(context, ruling, FeedbackEntry))
    return True


def check_task(context: Context, item_id: str, cell: Any, bound_scope: str | None) -> None:
    sheet_tasks.check(context.journal, _find(context, item_id, bound_scope).episode, cell)


def _item(context: Context, entry: HeldFeedbackEntry) -> QueueItem:
    journal = context.journal
    past = find_answer(journal, entry.episode, None)
    arguments = vars(holding.remark_of(entry))
    task = asked(context, entry.episode)
    return QueueItem(
        id=f"feedback-{entry.episode}-{entry.id}",
        kind="feedback",
        task=task.value,
        context=task.context,
        user=task.user,
        needs_share=needs_share(context, entry.episode),
        options=list(context.form().choices or ()),
        answer_id=entry.episode,
        answer=feedback.given_answer(journal, past),
        feedback={
            name: value for name, value in arguments.items() if value is not None and name not in ("id", "trusted")
        },
    )


def _find(context: Context, item_id: str, bound_scope: str | None) -> HeldFeedbackEntry:
    if parts := ITEM_ID.fullmatch(item_id):
        for entry in context.journal.episode(parts["answer"], HeldFeedbackEntry):
            if str(entry.id) == parts["entry"] and bound_scope in (None, entry.scope):
                return entry
    raise no_such_item(context, item_id)


def _remark_to_record(entry: HeldFeedbackEntry, ruling: Ruling) -> Remark | None:
    """The end user's own words count only with approval, and so does their `share`, which the ruling's overrides."""
    if ruling.approve:
        remark = replace(holding.remark_of(entry), share=entry.share if ruling.share is None else ruling.share)
        return remark if ruling.expected is None else replace(remark, expected=ruling.expected)
    return None if ruling.expected is None else Remark(id=entry.episode, expected=ruling.expected, share=ruling.share)
