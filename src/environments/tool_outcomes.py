"""The outcome of a step with tools: what the policy sees next, or else the episode's answer and its reward."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from safla.environments import citations
from safla.environments.assignment import Assignment
from safla.environments.dataset import Dataset
from safla.environments.protocol import Observation, Outcome, ToolWork
from safla.environments.tool_actions import ToolAction
from safla.environments.worklog import Worklog
from safla.learning.answers import as_text
from safla.models.tool_history import CHARACTERS_PER_TOKEN
from safla.records.words import GOOD, SUCCESSES

NUDGE = "You have repeated this action, with the same result. Do something else, or give up."
UNUSABLE = "Your last reply could not be used. Keep the next one short: one tool call, or your answer."
NOW_LONG = "This task is getting long. From now on, keep a plan and your findings with update_plan."


@dataclass(frozen=True)
class StepReport:
    """How a step went. The defaults are those of a step whose action was not taken."""

    ending: str | None
    needs_nudge: bool
    """The policy has begun to repeat itself."""
    action: ToolAction = field(default_factory=ToolAction)
    text: str = ""
    outputs: Sequence[str] | None = None
    was_unusable: bool = False
    """The reply was cut off or could not be read, so there was no action."""


@dataclass(frozen=True)
class _Grade:
    reward: float | None
    succeeded: bool
    expected: Any = None


def outcome_of(report: StepReport, log: Worklog, assignment: Assignment) -> Outcome:
    steps_left = assignment.max_steps - log.steps
    if report.ending or steps_left == 0:
        return _final_outcome(report, report.ending or "max_steps", log, assignment)
    remarks = [NUDGE] if report.needs_nudge else []
    if report.was_unusable:
        remarks.append(UNUSABLE)
    if log.is_short and _has_grown_long(log, assignment):
        log.is_short = False
        if not log.plan:
            remarks.append(NOW_LONG)
    # Where the check judges a short task, a call that failed need not be made good.
    to_show = replace(log, failing=[]) if log.is_short and assignment.has_check else log
    return Outcome(
        text=report.text,
        done=False,
        next=Observation(to_show.shown(steps_left, *remarks), asdict(replace(log, outset=None))),
        facts=_facts(report, log),
        work=ToolWork(unproven=assignment.has_check, outputs=report.outputs),
    )


def _has_grown_long(log: Worklog, assignment: Assignment) -> bool:
    """Findings must be noted before the steps that hold them are cut, and a policy that plans unasked may go on."""
    is_half_full = log.characters > CHARACTERS_PER_TOKEN * assignment.context_tokens // 2
    return log.steps >= assignment.plan_after or is_half_full or bool(log.plan or log.findings)


def _final_outcome(report: StepReport, ending: str, log: Worklog, assignment: Assignment) -> Outcome:
    findings = "; ".join(f"{subject}: {value}" for subject, value in log.findings) or None
    answer = report.action.answer
    if ending == "steps_done" and answer is None:
        answer = findings
    grade = _grade(ending, answer, log.episode, assignment)
    work = ToolWork(
        unproven=assignment.has_check and ending != "goal_met",
        outputs=report.outputs,
        ending=ending,
        succeeded=grade.succeeded,
        verified=grade.succeeded and grade.reward is not None,
        answer=_unless_blank(answer),
        summary=_unless_blank(answer if log.steps == 1 else log.procedure),
        sources=citations.sources_of(report.action, log.sources, assignment.max_steps) or None,
        missing=report.action.missing or None,
        findings=findings,
    )
    return Outcome(
        reward=None if assignment.is_delegated else grade.reward,
        text=report.text or as_text(answer or ""),
        expected=grade.expected,
        facts=_facts(report, log),
        outage=log.outage and not grade.succeeded,
        work=work,
    )


def _grade(ending: str, answer: Any, episode: int, assignment: Assignment) -> _Grade:
    """By the row's own answer where there is one, and otherwise by how the episode ended."""
    by_ending = _grade_by_ending(ending)
    rows = assignment.tasks
    if not isinstance(rows, Dataset):
        return by_ending
    row = rows.start(episode)
    scored = rows.skip(row) if answer is None else rows.step(row, answer)
    # A right answer does not make up for a check that fails, and a check that passes needs no answer.
    check_decides = assignment.has_check and (answer is None or not by_ending.succeeded)
    if scored.reward is None or check_decides:
        grade = by_ending
    else:
        grade = _Grade(scored.reward, succeeded=scored.reward >= GOOD)
    # Where the agent got there itself, its steps teach more than the answer would.
    return grade if grade.succeeded else _Grade(grade.reward, succeeded=False, expected=scored.expected)


def _grade_by_ending(ending: str) -> _Grade:
    """Only the check proves a success. One that the policy merely claims is not scored."""
    if ending == "goal_met":
        return _Grade(1.0, succeeded=True)
    if ending in SUCCESSES:
        return _Grade(None, succeeded=True)
    return _Grade(0.0, succeeded=False)


def _facts(report: StepReport, log: Worklog) -> dict[str, Any]:
    return {"steps": log.steps, "check_passed": report.ending == "goal_met", "answer": report.action.answer_or_blank}


def _unless_blank(value: Any) -> Any:
    """0 and False are answers, so they stay."""
    return None if value in ("", []) else value
