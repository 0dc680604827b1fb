"""Answering an action that waits for a person."""

from dataclasses import dataclass
from typing import Any

from safla.errors import InputError
from safla.policy.review import Review, answer_key, shown_key
from safla.records.approvals import AnswerEntry, RequestEntry, ShownEntry
from safla.runtime.context import Context
from safla.runtime.open_run import OpenRun


@dataclass(frozen=True)
class PersonsAnswer:
    approve: bool = False
    reject: str | None = None
    """The reason."""
    edit: Any = None
    request: int | None = None
    """The answer is for this request, or for none."""

    @property
    def is_given(self) -> bool:
        return bool(self.approve) or self.reject is not None or self.edit is not None


def leave_answer(opened: OpenRun, answer: PersonsAnswer) -> None:
    """Leave the answer in the ledger, for the one request that it is about."""
    given = [way for way in (answer.approve or None, answer.reject, answer.edit) if way is not None]
    if len(given) > 1:
        raise InputError("Give only one of approve, reject and edit.")
    if not answer.is_given:
        return
    request = _request_to_answer(opened, answer)
    review = Review(request, opened.environment, Context(opened, {}).form())
    approval = review.settle(review.decisions(reject=answer.reject, edit=answer.edit))
    entry = AnswerEntry(
        request=request.id,
        approved=approval.approved,
        edited=approval.edited,
        action=approval.action,
        note=approval.note,
    )
    recorder = Context(opened, {"scope": request.scope}).recorder.in_episode(request.episode)
    recorder.append(entry, key=answer_key(opened.run.id, request.id))


def _request_to_answer(opened: OpenRun, answer: PersonsAnswer) -> RequestEntry:
    with opened.reading() as now:
        waiting = [request for request in now.progress.lanes.requests() if answer.request in (None, request.id)]
    if not waiting:
        which = "anything" if answer.request is None else f"request {answer.request}"
        raise InputError(f"Run {opened.run.id} is not waiting on {which}. `safla show` says where it stands.")
    request = opened.journal.original(waiting[0].id, RequestEntry)
    lets_unnamed_action_run = answer.request is None and answer.reject is None
    # A command that is sent again after a crash must not approve what came next.
    if lets_unnamed_action_run and not opened.journal.find(shown_key(request.id), ShownEntry):
        raise InputError(
            f"Request {request.id} has not been shown here yet. Read it with `safla resume`, then answer it."
        )
    return request
