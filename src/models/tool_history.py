"""An episode with tools as chat messages, cut down to a budget of tokens."""

import json
from dataclasses import replace
from itertools import groupby
from typing import Any

from safla.learning.answers import as_text
from safla.models.passages import excerpt, joined, listed
from safla.models.prompts import Briefing, PastStep
from safla.records.calls import Thinking
from safla.records.outset import CHECK_EXCERPT

CHARACTERS_PER_TOKEN = 3
TOKENS_PER_SUMMARY_LINE = 250
"""The summary of older steps may have one line for each so many tokens of the budget."""
SUMMARY_EXCERPT = 120
SHORTEST_OUTPUT = 100
CHECK_AS_BEFORE = "The check gives the same output as before your work."

Message = dict[str, Any]


def history(briefing: Briefing, tokens: int, *, native: bool) -> list[Message]:
    """The latest steps whole, and the older ones in a line each. Findings are in the working memory, so they stay."""
    steps = [_without_repeated_check(step, briefing.outset.check_output) for step in briefing.steps]
    if not steps:
        return [_user(briefing.task)]
    allowances = _allowances(steps, tokens)
    first_shown = len(steps) - len(allowances)
    messages = [_user(joined([steps[0].seen, _summary(steps[:first_shown], tokens)]))]
    for number, allowance in enumerate(allowances, first_shown):
        if native and number and "blocks" in (steps[number].thinking or {}):
            # Claude takes its thinking back only after the very turns that it followed.
            messages.append(_user(steps[number].seen))
        messages += _exchange(
            steps[number], number, allowance, native=native, in_prose=native and answers_in_prose(briefing)
        )
    messages.append(_user(briefing.task))
    return _with_user_turns_merged(messages)


def answers_in_prose(briefing: Briefing) -> bool:
    """Where the check judges the work, the answer's confidence decides nothing, and needs no JSON round it."""
    return briefing.is_short and briefing.outset.has_check and not briefing.form.is_constrained


def thinking_by_call(briefing: Briefing) -> dict[str, Thinking]:
    """Claude's blocks hold only under the system prompt and the tools that they were written under."""
    return {
        _call_id(number, 0): step.thinking
        for number, step in enumerate(briefing.steps)
        if step.thinking and ("blocks" not in step.thinking or step.was_short == briefing.is_short)
    }


def _without_repeated_check(step: PastStep, check_output: str) -> PastStep:
    """The prompt already has what the check said at the outset."""
    is_repeated = any(output.removeprefix("Error: ") == check_output for output in step.outputs)
    if not is_repeated or not len(CHECK_AS_BEFORE) < len(check_output) <= CHECK_EXCERPT:
        return step
    outputs = [output.replace(check_output, CHECK_AS_BEFORE) for output in step.outputs]
    return replace(step, result=step.result.replace(check_output, CHECK_AS_BEFORE), outputs=outputs)


def _call_id(step_number: int, index: int) -> str:
    return f"call{step_number:03}{index:02}"


def _allowances(steps: list[PastStep], tokens: int) -> list[int]:
    """The characters that each of the latest steps may take, for as many steps as fit."""
    room = CHARACTERS_PER_TOKEN * tokens
    allowances: list[int] = []
    for step in reversed(steps):
        # The step that does not fit is cut down rather than dropped, if a fair part of it can stay.
        if allowances and room < min(_size(step), tokens // 2):
            break
        allowance = min(_size(step), room)
        allowances.insert(0, allowance)
        room -= allowance
    return allowances


def _size(step: PastStep) -> int:
    return len(step.result) + len(as_text(step.action)) + len(step.rationale)


def _summary(steps: list[PastStep], tokens: int) -> str:
    kept = steps[-max(tokens // TOKENS_PER_SUMMARY_LINE, 1) :]
    left_out = len(steps) - len(kept)
    heading = f"Earlier steps, in short ({left_out} left out):" if left_out else "Earlier steps, in short:"
    return listed(heading, [_summary_line(step) for step in kept])


def _summary_line(step: PastStep) -> str:
    calls = [f"{call['name']} {as_text(call['args'])}" for call in _calls(step)]
    action = "; ".join(calls) or f"answer {as_text((step.action or {}).get('answer'))}"
    result = " ".join(step.result.split())
    return f"{excerpt(action, SUMMARY_EXCERPT)} → {excerpt(result, SUMMARY_EXCERPT)}"


def _exchange(step: PastStep, number: int, allowance: int, *, native: bool, in_prose: bool) -> list[Message]:
    """What tools returned is in tool messages, where there are any. What the loop or a person says is the user's."""
    calls = _calls(step)
    outputs, remark = _outputs_and_remark(step, allowance)
    if native and calls:
        made = [_native_call(_call_id(number, index), call) for index, call in enumerate(calls)]
        results = [
            {"role": "tool", "tool_call_id": call["id"], "content": output}
            for call, output in zip(made, outputs, strict=True)
        ]
        return [{"role": "assistant", "content": step.rationale, "tool_calls": made}, *results, _user(remark)]
    reports = [f"Result of {call['name']}: {output}" for call, output in zip(calls, outputs, strict=True)]
    response = _user(joined([*reports, remark]))
    if not step.action:
        return [response]
    reply = json.dumps({"rationale": step.rationale, **step.action}, ensure_ascii=False)
    if in_prose:
        reply = as_text(step.action.get("answer"))
    return [{"role": "assistant", "content": reply}, response]


def _outputs_and_remark(step: PastStep, allowance: int) -> tuple[list[str], str]:
    """The output of each call, and the rest of the step's result. They share the allowance equally."""
    calls = _calls(step)
    outputs = step.outputs[: len(calls)] or ["Not run." for _ in calls]
    remark = step.result
    if step.outputs:
        remark = remark.removeprefix("\n\n".join(outputs).strip()).strip()
    if allowance >= _size(step):
        return outputs, remark
    texts = [*outputs, remark] if remark else outputs
    limit = max(allowance // max(len(texts), 1), SHORTEST_OUTPUT)
    return [excerpt(output, limit) for output in outputs], excerpt(remark, limit)


def _with_user_turns_merged(messages: list[Message]) -> list[Message]:
    """Some servers refuse two user's turns in a row, or an empty one."""
    merged: list[Message] = []
    for role, turns in groupby(messages, lambda message: message["role"]):
        if role != "user":
            merged += turns
        elif content := joined([turn["content"] for turn in turns]):
            merged.append(_user(content))
    return merged


def _calls(step: PastStep) -> list[dict[str, Any]]:
    calls: list[dict[str, Any]] = (step.action or {}).get("calls", [])
    return calls


def _native_call(call_id: str, call: dict[str, Any]) -> dict[str, Any]:
    function = {"name": call["name"], "arguments": json.dumps(call["args"], ensure_ascii=False)}
    return {"id": call_id, "type": "function", "function": function}


def _user(content: str) -> Message:
    return {"role": "user", "content": content}
