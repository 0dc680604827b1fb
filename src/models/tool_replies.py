"""Reading the reply of a policy with tools: native calls, calls written as JSON, or an answer."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from safla.learning.answers import as_text
from safla.models import replies
from safla.models.answer_form import Form
from safla.models.protocol import Reply, Unusable, legal_tool_name
from safla.models.replies import Proposal, share, text_field
from safla.models.tool_prompts import NOTES, PLAN

_NOTHING = re.compile(r"\W*($|(none|null|nothing|n/a|no)\b)", re.IGNORECASE)
_TAGGED_CALL = re.compile(r"<tool_call>(.*?)</tool_call>\s*", re.DOTALL)
_CLOSING_OBJECT = re.compile(r'(^|\n)\{\s*"(rationale|calls)".*\}\s*(```)?$', re.DOTALL)
_OPENING_CALL = re.compile(r'\{\s*"name":\s*"[\w.-]+",\s*"arguments":')
_CLOSING_EDIT = re.compile(r'\n(\{\s*"name":\s*"(edit|write)_file",\s*"arguments":[^\n]*\})$')
_SURE = 0.95
"""The confidence at which an answer stands, whatever the model says is missing."""


def proposal(reply: Reply, form: Form) -> Proposal:
    text = replies.body(reply)
    if reply.tool_calls and _OPENING_CALL.match(text):
        # The server missed the first call, which had no tag. The later ones may rest on a guess at its result.
        reply = replace(reply, tool_calls=[])
    if reply.tool_calls:
        return _native(reply, text, form)
    fields, calls = _closing_edit(text, form) or _read_text(text)
    if not isinstance(calls, list) or (text.startswith("<tool_call>") and not calls):
        raise Unusable("the reply's calls cannot be read")
    action = _with_answer(list(map(_call, calls)), fields, reply, form)
    return Proposal(action, text_field(fields, "rationale"), share(fields, "confidence"), text_field(fields, "expect"))


def _closing_edit(text: str, form: Form) -> tuple[dict[str, Any], Any] | None:
    """Small models end their prose with a call that has no tag.

    It could be a mere quotation, so it counts only if it can be undone, and a check will judge it.
    """
    has_check = any(tool["name"] == "run_check" for tool in form.tools or ())
    closing = _CLOSING_EDIT.search(text) if has_check and not text.startswith("{") else None
    if closing is None:
        return None
    return {"rationale": text[: closing.start()].strip()}, [replies.json_object(closing[1], "arguments")]


def _read_text(text: str) -> tuple[dict[str, Any], Any]:
    """The fields of the reply's JSON object, and its calls as they were written.

    Calls count only where they open or end the reply: one that prose merely quotes, from a log say, must not be run.
    """
    if text.endswith("</tool_call>") and (tagged := _TAGGED_CALL.findall(text)):
        return {}, [replies.json_object(call.strip(), "arguments") for call in tagged]
    if not text.startswith("{") and not _CLOSING_OBJECT.search(text):
        return replies.json_object(text, "answer") or {}, []
    fields = replies.json_object(text, "calls|answer") or {}
    if calls := fields.get("calls") or fields.get("tool_calls"):
        return fields, calls
    is_lone_call = "arguments" in fields
    return fields, [fields] if is_lone_call else []


def _native(reply: Reply, text: str, form: Form) -> Proposal:
    calls = list(map(_call, reply.tool_calls))
    arguments = [call["args"] for call in reply.tool_calls]
    fields: dict[str, Any] = {}
    with suppress(Unusable):
        fields = replies.json_object(text, "answer") or {}
    confidences = [share(fields, "confidence"), *(share(args, "_confidence") for args in arguments)]
    return Proposal(
        _with_answer(calls, fields, reply, form),
        rationale=_notes(arguments, "_reason") or text,
        confidence=min((confidence for confidence in confidences if confidence is not None), default=None),
        expectation=_notes(arguments, "_expect"),
    )


def _notes(arguments: list[dict[str, Any]], name: str) -> str:
    """What all the calls say under one of `NOTES`."""
    return "; ".join(as_text(args[name]) for args in arguments if args.get(name))


def _with_answer(calls: list[dict[str, Any]], fields: dict[str, Any], reply: Reply, form: Form) -> dict[str, Any]:
    action: dict[str, Any] = {"calls": calls} if calls else {}
    # An answer given beside a real call was written before the call's result.
    only_plans = all(call["name"] == PLAN["name"] for call in calls)
    if not calls or (only_plans and fields.get("answer") is not None):
        action["answer"] = replies.proposal(reply, form).action
        extras = {"sources": _sources(fields), "missing": _missing(fields), "findings": _findings(fields)}
        action |= {name: value for name, value in extras.items() if value}
    return action


def _call(written: Any) -> dict[str, Any]:
    args = written.get("args", written.get("arguments", {})) if isinstance(written, dict) else None
    if not isinstance(args, dict) or not isinstance(written.get("name"), str):
        raise Unusable('a call needs a "name" and an object of "args"')
    kept = {name: value for name, value in args.items() if name not in NOTES}
    if written["name"] == PLAN["name"]:
        kept = {name: value for name, value in kept.items() if value is not None}
        if isinstance(kept.get("steps"), list):
            kept["steps"] = list(map(_plan_step, kept["steps"]))
        if isinstance(kept.get("findings"), list):
            kept["findings"] = _findings(kept)
    return {"name": legal_tool_name(_unprefixed(written["name"])) or "_", "args": kept}


def _plan_step(step: Any) -> Any:
    if not isinstance(step, dict):
        return {"step": step}
    tool = _unprefixed(text_field(step, "tool"))
    step = step | {"tool": None if _NOTHING.match(tool) else tool}
    return {name: value for name, value in step.items() if value is not None}


def _unprefixed(name: str) -> str:
    return name.strip().removeprefix("functions.")


def _sources(fields: dict[str, Any]) -> list[str]:
    return _texts(fields.get("sources") or [])


def _missing(fields: dict[str, Any]) -> str | None:
    """What the model says it still needs to know."""
    missing = "; ".join(_texts(fields.get("missing") or []))
    sure = (share(fields, "confidence") or 0) >= _SURE
    return None if sure or _NOTHING.match(missing) else missing


def _findings(fields: dict[str, Any]) -> list[dict[str, str]]:
    findings = fields.get("findings")
    if not isinstance(findings, list):
        return []
    return [
        {"subject": as_text(finding["subject"]), "value": as_text(finding["value"])}
        for finding in findings
        if isinstance(finding, dict) and {"subject", "value"} <= set(finding)
    ]


def _texts(value: Any) -> list[str]:
    """Models write a lone item where a list is asked for."""
    items = value if isinstance(value, list) else [value]
    return [as_text(item) for item in items]
