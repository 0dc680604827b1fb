"""A person's say on an action."""

from langgraph.types import interrupt

from safla.policy.review import Review, answer_key
from safla.records.approvals import AnswerEntry, ApprovalEntry, RequestEntry
from safla.records.state import State
from safla.runtime import showing
from safla.runtime.context import Context


def approve(state: State, context: Context) -> State:
    """Wait for a person. All before `interrupt` runs again on resume, so nothing there has an effect.

    Studio answers the interrupt itself. `resume` leaves its answer in the ledger, as a lead does for a sub-agent.
    """
    request = context.journal.entry(state["step"]["request"], RequestEntry)
    approval = _left_in_ledger(context, request) or _ask_person(context, request)
    if request.relays:
        # It is the sub-agent's to take up, when `execute` drives it again.
        context.recorder.append(approval, key=answer_key(*request.relays))
        return {"verdict": "allow"}
    entry = context.recorder.once(approval)
    return {"verdict": "allow" if entry.approved else "deny", "step": {**state["step"], "approval": entry.id}}


def _left_in_ledger(context: Context, request: RequestEntry) -> ApprovalEntry | None:
    match context.journal.ledger.find(answer_key(context.opened.run.id, request.id)):
        case AnswerEntry(id=entry_id):
            return context.journal.original(entry_id, AnswerEntry).as_approval()
        case ApprovalEntry(id=entry_id):
            return context.journal.original(entry_id, ApprovalEntry)
    return None


def _ask_person(context: Context, request: RequestEntry) -> ApprovalEntry:
    review = Review(request, context.opened.environment, context.form())
    question = review.question(showing.task_at_hand(context))
    return review.settle(interrupt(question, response_schema=review.answer_model()))
