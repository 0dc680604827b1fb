"""A person's review of an action, in the shape of LangChain's human-in-the-loop interrupts."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel, model_validator

from safla.environments.protocol import Environment
from safla.errors import InputError
from safla.learning.answers import as_text
from safla.models import replies
from safla.models.answer_form import Form
from safla.models.protocol import Unusable
from safla.records.approvals import ApprovalEntry, RequestEntry
from safla.safety.rules import Call

REDACTED = "Part of the action was redacted, and only the process that proposed it knew that part."


def answer_key(run_id: str, request: int) -> str:
    """Where a person's answer is left in the ledger. It names the run, so that a fork asks again."""
    return f"{run_id}/answer/{request}"


def shown_key(request: int) -> str:
    return f"shown/{request}"


class EditedAction(BaseModel):
    name: str
    args: dict[str, Any]


class Decision(BaseModel):
    type: Literal["approve", "edit", "reject"]
    edited_action: EditedAction | None = None
    message: str | None = None


class Decisions(BaseModel):
    decisions: list[Decision]


@dataclass(frozen=True)
class Review:
    request: RequestEntry
    environment: Environment
    form: Form

    @property
    def calls(self) -> list[Call]:
        return [Call(**call) for call in self.request.calls or ()]

    def question(self, task: Any) -> dict[str, Any]:
        """The description is what chat interfaces show beside an action."""
        allowed = ["approve", "edit", "reject"]
        about = f"{self.request.reason}\n\nTask: {as_text(task)}" if task else self.request.reason
        return {
            "action_requests": [{"name": call.name, "args": call.args, "description": about} for call in self.calls],
            "review_configs": [{"action_name": call.name, "allowed_decisions": allowed} for call in self.calls],
        }

    def decisions(self, *, reject: str | None, edit: Any) -> Decisions:
        """From the short forms of `resume`. With neither argument, every call is approved."""
        if reject is not None:
            return Decisions(decisions=[Decision(type="reject", message=reject)])
        if edit is None:
            return Decisions(decisions=[Decision(type="approve") for _ in self.calls])
        edits = edit if isinstance(edit, list) and len(self.calls) > 1 else [edit]
        if len(edits) != len(self.calls):
            raise InputError(f"Give a list with one edit for each action: there are {len(self.calls)}.")
        edited = map(_edited_call, self.calls, edits, strict=False)
        return Decisions(decisions=[Decision(type="edit", edited_action=action) for action in edited])

    def answer_model(self) -> type[Decisions]:
        """LangGraph keeps any answer that its schema lets through, so all that can fail must fail here."""
        review = self

        class Answer(Decisions):
            @model_validator(mode="after")
            def _can_be_applied(self) -> Self:
                review.settle(self)
                return self

        return Answer

    def settle(self, answer: Decisions) -> ApprovalEntry:
        decisions = answer.decisions
        rejections = [decision for decision in decisions if decision.type == "reject"]
        if rejections:
            reasons = [rejection.message for rejection in rejections if rejection.message]
            return ApprovalEntry(approved=False, note="; ".join(reasons))
        if self.request.action is None:
            raise InputError("The action was erased while it waited, so it can only be rejected.")
        if len(decisions) != len(self.calls):
            raise InputError(f"Give one decision for each action: there are {len(self.calls)}.")
        if any(decision.type == "edit" for decision in decisions):
            return ApprovalEntry(approved=True, edited=True, action=self._edited_action(decisions))
        if self.request.action_is_masked:
            raise InputError(f"{REDACTED} Edit the action to fill it in, or reject it.")
        return ApprovalEntry(approved=True, action=self.request.action)

    def _edited_action(self, decisions: list[Decision]) -> Any:
        calls = list(map(_decided_call, self.calls, decisions, strict=False))
        action = self.environment.from_calls(self.request.action, calls)
        if self.form.tools or not self.form.is_constrained:
            return action
        try:
            return replies.fitted(action, self.form)
        except Unusable as error:
            raise InputError(f"The edit cannot be used: {error}.") from None


def _edited_call(call: Call, edit: Any) -> EditedAction:
    """An edit is a whole call, the call's new arguments, or for a plain environment the new action itself."""
    keys = set(edit) if isinstance(edit, dict) else None
    if keys == {"name", "args"} and isinstance(edit["args"], dict):
        return EditedAction(**edit)
    if set(call.args) == {"action"} and keys != {"action"}:
        return EditedAction(name=call.name, args={"action": edit})
    if keys is None:
        raise InputError("An edit is a JSON object: the action's new arguments.")
    return EditedAction(name=call.name, args=edit)


def _decided_call(call: Call, decision: Decision) -> Call:
    if decision.type != "edit":
        return call
    if decision.edited_action is None:
        raise InputError("An edit needs `edited_action`, with `name` and `args`.")
    return Call(decision.edited_action.name, decision.edited_action.args)
