"""An action of the `tools` environment as a typed value, and what makes one invalid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from safla.errors import InputError
from safla.models.tool_prompts import GIVE_UP, PLAN
from safla.safety.rules import Call
from safla.tools import check, documents
from safla.tools.definition import Tool
from safla.tools.retries import DELEGATE

MAX_CALLS = 20
BOOKKEEPING = {
    spec["name"]: Tool(spec["name"], spec["description"], spec["parameters"], run=dict) for spec in (PLAN, GIVE_UP)
}
"""The tools that only change the working memory. They are validated like any other, but never run or gated."""


@dataclass(frozen=True)
class WrittenCall:
    """A call as the policy wrote it."""

    name: str
    args: dict[str, Any]

    @property
    def is_bookkeeping(self) -> bool:
        return self.name in BOOKKEEPING


@dataclass(frozen=True)
class ToolAction:
    """In JSON it is `{"calls": [...]}`, or `{"answer": ...}` with optional `sources`, `missing` and `findings`.

    An answer may also come with calls that update the plan.
    """

    calls: Sequence[WrittenCall] = ()
    has_answer: bool = False
    answer: Any = None
    sources: Sequence[str] = ()
    missing: str | None = None
    """What the policy says it still needs to know."""
    findings: Sequence[Mapping[str, str]] = ()

    @classmethod
    def from_json(cls, action: Mapping[str, Any]) -> ToolAction:
        return cls(
            calls=[WrittenCall(call["name"], call["args"]) for call in action.get("calls", ())],
            has_answer="answer" in action,
            answer=action.get("answer"),
            sources=action.get("sources", ()),
            missing=action.get("missing"),
            findings=action.get("findings", ()),
        )

    @property
    def real_calls(self) -> list[WrittenCall]:
        return [call for call in self.calls if not call.is_bookkeeping]

    @property
    def answer_or_blank(self) -> Any:
        return self.answer if self.has_answer else ""

    @property
    def gives_up(self) -> bool:
        return any(call.name == GIVE_UP["name"] for call in self.calls)

    @property
    def plan(self) -> list[dict[str, Any]]:
        """The steps of the last plan that it sets, or none."""
        planning = BOOKKEEPING[PLAN["name"]]
        plans = [planning.as_meant(call.args).get("steps") for call in self.calls if call.name == planning.name]
        return next((plan for plan in reversed(plans) if plan is not None), [])

    @property
    def claims_to_be_done(self) -> bool:
        return self.has_answer or (bool(self.plan) and _count_open(self.plan) == 0)


def why_calls_are_invalid(action: ToolAction, tools: Mapping[str, Tool], offered: Sequence[str]) -> str | None:
    """`offered` names the tools that the policy was told of. A call to one of the others is for the gate to deny."""
    if len(action.calls) > MAX_CALLS:
        return f"a step may have at most {MAX_CALLS} calls"
    names = {call.name for call in action.real_calls}
    if DELEGATE in names and len(names) > 1:
        return f"{DELEGATE} cannot share a step with other tools"
    known = {**tools, **BOOKKEEPING}
    for call in action.calls:
        if call.name not in known:
            return f"there is no tool {call.name[:80]!r}; the tools are {', '.join(offered)}"
        if reason := known[call.name].problem(known[call.name].as_meant(call.args)):
            return reason
    return None


def why_plan_is_infeasible(plan: Sequence[Mapping[str, Any]], offered: Sequence[str], steps_left: int) -> str | None:
    for step in plan:
        tool = step.get("tool")
        if tool and tool not in offered and tool not in BOOKKEEPING:
            return f"The plan is infeasible, since {tool!r} is not an available tool. Revise it."
    if _count_open(plan) > steps_left:
        return f"The plan is infeasible, since only {steps_left} steps are left. Shorten it."
    return None


def _count_open(plan: Sequence[Mapping[str, Any]]) -> int:
    return len([step for step in plan if step.get("required", True) and not step.get("done")])


def edited_calls(action: ToolAction, edits: Sequence[Call], tools: Mapping[str, Tool]) -> list[WrittenCall]:
    """The action's calls after a person's edit. The person was shown its real calls, and then the implied ones."""
    implied = edits[len(action.real_calls) :]
    if any(call.name not in (check.NAME, documents.NAME) for call in implied):
        raise InputError("The check that follows an answer cannot be edited. Approve or reject it.")
    replacements = (WrittenCall(call.name, call.args) for call in edits)
    calls = [call if call.is_bookkeeping else next(replacements) for call in action.calls]
    known = {**tools, **BOOKKEEPING}
    for call in calls:
        reason = known[call.name].problem(call.args) if call.name in known else f"there is no tool {call.name!r}"
        if reason:
            raise InputError(f"The edit cannot be used: {reason}.")
    return calls
