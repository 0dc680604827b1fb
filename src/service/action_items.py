"""The queue's items for actions that wait for approval."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from safla.errors import InputError
from safla.records.approvals import RequestEntry
from safla.runtime.context import Context
from safla.service import sheet_tasks
from safla.service.approvals import PersonsAnswer, leave_answer
from safla.service.queue_items import QueueItem, Resolved, Ruling, asked, no_such_item

TAKES = ("approve",)
ITEM_ID = re.compile(r"action-(?P<run>\w+)-(?P<request>[0-9]{1,18})")


def items(context: Context) -> Iterator[QueueItem]:
    """The oldest first."""
    for stored in _waiting(context):
        request = context.journal.original(stored.id, RequestEntry)
        task = asked(context, request.episode)
        yield QueueItem(
            id=f"action-{request.run_id}-{request.id}",
            kind="action",
            task=task.value,
            context=task.context,
            user=task.user,
            answer_id=request.episode or None,
            answer=request.calls,
            reason=request.reason,
        )


def count(context: Context) -> int:
    return len(_waiting(context))


def resolve(context: Context, item_id: str, ruling: Ruling, bound_scope: str | None) -> Resolved | None:
    """The answer is left for the run, which takes it up when it is resumed."""
    request = _find(context, item_id, bound_scope)
    opened = replace(context.opened, run=context.journal.ledger.run(request.run_id))
    if opened.run.lead_id:
        raise no_such_item(context, item_id)
    with opened.reading() as now:
        if request.id not in [waiting.id for waiting in now.progress.lanes.requests()]:
            return None
    reason_to_reject = None if ruling.approve else ""
    leave_answer(opened, PersonsAnswer(bool(ruling.approve), reason_to_reject, request=request.id))
    return Resolved()


def reopen(context: Context, item_id: str, bound_scope: str | None) -> bool:
    request = _find(context, item_id, bound_scope)
    raise InputError(
        f"A decision on an action cannot be taken back, since run {request.run_id} may have acted on it. "
        "If it has not been resumed, leave it paused and start a new run."
    )


def check_task(context: Context, item_id: str, cell: Any, bound_scope: str | None) -> None:
    sheet_tasks.check(context.journal, _find(context, item_id, bound_scope).episode, cell)


def run_of(item_id: str) -> str | None:
    """The run that waits for this item, if it is an action."""
    parts = ITEM_ID.fullmatch(item_id)
    return parts["run"] if parts else None


def _waiting(context: Context) -> list[RequestEntry]:
    """A sub-agent's request is passed on by its lead, and is answered there."""
    with context.reading() as now:
        requests = [request for progress in now.branch.runs.values() for request in progress.lanes.requests()]
    in_scope = [request for request in requests if request.scope == context.scope]
    of_leads = [request for request in in_scope if not context.journal.ledger.run(request.run_id).lead_id]
    return sorted(of_leads, key=lambda request: request.id)


def _find(context: Context, item_id: str, bound_scope: str | None) -> RequestEntry:
    journal = context.journal
    if parts := ITEM_ID.fullmatch(item_id):
        for request in journal.ledger.search(journal.line, RequestEntry, run_ids=[parts["run"]]):
            if str(request.id) == parts["request"] and bound_scope in (None, request.scope):
                return request
    raise no_such_item(context, item_id)
