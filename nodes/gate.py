"""Nothing is done to the environment until it has passed here."""

from safla.records.approvals import DenialEntry, RequestEntry
from safla.records.state import State
from safla.runtime.clearing import clear
from safla.runtime.context import Context


def gate(state: State, context: Context) -> State:
    """Allow the action, deny it, or ask a person. No model has a say here."""
    if context.step.decision.skipped:
        return {"verdict": "deny"}
    environment = context.opened.environment
    action = context.step.action
    # Nobody is asked to approve what could not run.
    if reason := environment.why_invalid(action):
        return deny(context, reason)
    approval = state["step"].get("approval")
    calls = environment.calls(action)
    clearance = clear(context, calls, str(approval), approved=approval is not None, may_stop_run=True)
    if clearance.verdict == "deny":
        return deny(context, clearance.reason)
    if clearance.verdict == "ask":
        return ask(context, clearance.reason)
    return {"verdict": "allow"}


def deny(context: Context, reason: str) -> State:
    denial = context.recorder.once(DenialEntry(reason=reason))
    return {"verdict": "deny", "step": {**context.step.ids, "denial": denial.id}}


def ask(context: Context, reason: str) -> State:
    action = context.step.action
    calls = [{"name": call.name, "args": call.args} for call in context.opened.environment.calls(action)]
    masked = ["action"] if context.step.action_is_masked else []
    return wait_for(context, RequestEntry(reason=reason, action=action, calls=calls, masked=masked))


def wait_for(context: Context, request: RequestEntry) -> State:
    return {"verdict": "ask", "step": {**context.step.ids, "request": context.recorder.once(request).id}}
