"""Entering a step in the working memory: what its calls did, and which of its claims their results bear out."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from safla.environments.assignment import Assignment
from safla.environments.tool_actions import BOOKKEEPING, ToolAction, WrittenCall, why_plan_is_infeasible
from safla.environments.worklog import Worklog
from safla.models.passages import excerpt
from safla.records.outset import Outset
from safla.safety.rules import Call
from safla.tools import check
from safla.tools.retries import DELEGATE, Result
from safla.tools.running import running_step

MAX_PROCEDURE = 20
"""How many of an episode's latest successful calls are remembered as the way that it was done."""


@dataclass(frozen=True)
class FinishedCall:
    call: Call
    result: Result

    @property
    def is_check(self) -> bool:
        return self.call.name == check.NAME

    @property
    def worked(self) -> bool:
        """A check that fails has still done its job."""
        return self.result.ok or self.is_check


@dataclass(frozen=True)
class TakenStep:
    action: ToolAction
    calls: Sequence[FinishedCall]
    """The action's real calls, and then the implied ones."""
    outputs: Sequence[str]
    """One for each call that the policy wrote, and then one for each implied call."""
    refused_claims: Sequence[str]
    """Why each tick or finding that the results do not bear out was refused."""
    confidence: float | None
    plan_was_complete: bool
    """Before this step."""

    @property
    def changed_something(self) -> bool:
        return any(finished.result.ok and finished.call.effect != "read_only" for finished in self.calls)

    @property
    def failed_the_check(self) -> bool:
        checks = [finished for finished in self.calls if finished.is_check]
        return bool(checks) and not checks[-1].result.ok

    @property
    def passed_the_check(self) -> bool:
        """A pass counts only if nothing was changed after it."""
        if not any(finished.is_check for finished in self.calls) or self.failed_the_check:
            return False
        changes = [finished for finished in self.calls if finished.call.effect != "read_only"]
        return not changes or changes[-1].is_check


def enter_step(log: Worklog, action: ToolAction, calls: Sequence[FinishedCall], assignment: Assignment) -> TakenStep:
    plan_was_complete = bool(log.plan) and not log.open_steps
    _enter_results(log, calls)
    claims = _Claims(log, calls, assignment)
    real_outputs = (finished.result.output for finished in calls)
    outputs = [claims.enter_call(call) if call.is_bookkeeping else next(real_outputs) for call in action.calls]
    implied_outputs = list(real_outputs)
    claims.enter_answer(action)
    confidence = running_step().facts.decision.confidence
    return TakenStep(action, calls, outputs + implied_outputs, claims.refused, confidence, plan_was_complete)


def enter_refused_calls(log: Worklog, calls: Sequence[Call]) -> None:
    """Count them as failures, so that the policy cannot go on to claim what it was not allowed to do."""
    for call in filter(_is_change, calls):
        log.fail(_target(call), _described(call))


class _Claims:
    """Holds one step's ticks and findings against the results, and collects the refusals."""

    def __init__(self, log: Worklog, calls: Sequence[FinishedCall], assignment: Assignment) -> None:
        self._log = log
        self._calls = calls
        self._assignment = assignment
        self.refused: list[str] = []

    def enter_call(self, call: WrittenCall) -> str:
        """Take in a bookkeeping call, and return its output."""
        args = BOOKKEEPING[call.name].as_meant(call.args)
        steps_left = self._assignment.max_steps - self._log.steps + 1
        infeasible = why_plan_is_infeasible(args.get("steps", ()), self._assignment.tools, steps_left)
        refused = self._log.revise(args["steps"]) if "steps" in args and not infeasible else []
        refused += self._note(args.get("findings", ()))
        self.refused += refused
        return " ".join(filter(None, [infeasible, *refused])) or args.get("reason") or "Noted."

    def enter_answer(self, action: ToolAction) -> None:
        self.refused += self._note(action.findings)

    def _note(self, findings: Sequence[Mapping[str, str]]) -> list[str]:
        if not findings:
            return []
        earlier_steps = running_step().facts.past_steps(self._assignment.max_steps)
        outset = (earlier_steps[0].outset if earlier_steps else self._log.outset) or {}
        evidence = [
            self._assignment.task(self._log.episode).with_context,
            Outset(**outset).text,
            *("\n".join(step.evidence) for step in earlier_steps),
            "\n".join(finished.result.output for finished in self._calls),
        ]
        return self._log.note(findings, evidence)


def _enter_results(log: Worklog, calls: Sequence[FinishedCall]) -> None:
    if any(finished.result.ok and _is_change(finished.call) for finished in calls):
        log.changed = True
        log.unmended = False
    for finished in calls:
        _enter_result(log, finished)
    if written := [finished for finished in calls if not finished.call.implied]:
        log.stumbled = not all(finished.worked for finished in written)


def _enter_result(log: Worklog, finished: FinishedCall) -> None:
    call = finished.call
    result = finished.result
    if result.outage:
        log.outage = True
    if finished.worked:
        log.learn_of(result.output)
        if call.name not in log.worked:
            log.worked.append(call.name)
    if result.ok:
        log.failing = [[target, failed_call] for target, failed_call in log.failing if target != _target(call)]
        log.sources = list(dict.fromkeys([*log.sources, *result.sources]))
        log.procedure = [*log.procedure, _described(call)][-MAX_PROCEDURE:]
    elif _is_change(call):
        log.fail(_target(call), _described(call))


def _is_change(call: Call) -> bool:
    return call.effect != "read_only" and call.name != check.NAME


def _target(call: Call) -> str:
    """Two calls with one target are two tries at one thing."""
    if call.name in ("write_file", "edit_file", DELEGATE):
        return str(call.args.get("path") or call.args.get("task"))[:200]
    return _described(call)


def _described(call: Call) -> str:
    arguments = (excerpt(json.dumps(value, ensure_ascii=False), 90) for value in call.args.values())
    return f"{call.name}({', '.join(arguments)})"
