"""Whether a step with tools ends its episode, and whether an answer is accepted or sent back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from safla.environments.assignment import Assignment
from safla.environments.citations import retrieved_source
from safla.environments.tool_steps import TakenStep
from safla.environments.worklog import Worklog

NOTHING_CHANGED = (
    "Nothing has changed, and the check passed before you began. Make the change, or call give_up. "
    "If the task needs no change, give your answer again."
)


@dataclass(frozen=True)
class Ruling:
    ending: str | None = None
    """None if the episode goes on."""
    remarks: Sequence[str] = ()
    """What the policy is told, if it goes on."""


@dataclass(frozen=True)
class _Objection:
    """A reason to send an answer back."""

    name: str
    message: str
    times: int = 1
    """How often in an episode it may do so."""


def rule_on(step: TakenStep, log: Worklog, assignment: Assignment) -> Ruling:
    """It also updates the working memory with what it sends back."""
    if _meets_the_goal(step, log, assignment):
        if _did_nothing(log, assignment) and log.send_back("unchanged", 1):
            return Ruling(remarks=[NOTHING_CHANGED])
        return Ruling("goal_met")
    if step.action.gives_up:
        return Ruling("gave_up")
    if step.action.has_answer:
        return _rule_on_answer(step, log, assignment)
    if log.plan and not log.open_steps:
        return _rule_on_finished_plan(step, log, assignment)
    return Ruling()


def _meets_the_goal(step: TakenStep, log: Worklog, assignment: Assignment) -> bool:
    if not assignment.has_check or not step.passed_the_check:
        return False
    # A check that passes before any change says nothing yet, and a row's answer is still to come.
    pass_is_enough = log.changed and not log.check_passed_at_first and not assignment.has_expected_answers
    return step.action.has_answer or pass_is_enough


def _did_nothing(log: Worklog, assignment: Assignment) -> bool:
    """With a step left to do something."""
    is_unchanged = log.check_passed_at_first and not log.changed
    return is_unchanged and not assignment.has_expected_answers and log.steps < assignment.max_steps


def _rule_on_finished_plan(step: TakenStep, log: Worklog, assignment: Assignment) -> Ruling:
    if assignment.has_check and step.failed_the_check:
        log.plan[-1] |= {"done": False, "required": True}
        return Ruling(remarks=["The plan is not done, since the check fails."])
    has_nothing_to_add = step.plan_was_complete and not step.calls and not log.sent_back
    if has_nothing_to_add:
        return Ruling("unresolved_failure" if log.unmended else "steps_done")
    return Ruling(remarks=["All required steps are done. Give your answer, or add to the plan."])


def _rule_on_answer(step: TakenStep, log: Worklog, assignment: Assignment) -> Ruling:
    if assignment.has_check:
        return Ruling(remarks=[f"The task is not done, since the check fails. {_what_to_do_next(log, assignment)}"])
    # On the last step there is no room to send it back.
    if log.steps < assignment.max_steps:
        objections = _objections(step, log, assignment)
        if messages := [
            objection.message for objection in objections if log.send_back(objection.name, objection.times)
        ]:
            return Ruling(remarks=["The answer is not accepted yet.", *messages])
    return Ruling(_ending_with_answer(step, log, assignment))


def _what_to_do_next(log: Worklog, assignment: Assignment) -> str:
    writers = [name for name in ("edit_file", "write_file") if name in assignment.tools]
    if not writers:
        return "Remove the cause with the tools, or call give_up."
    change = f"call {' or '.join(writers)}"
    if not log.changed:
        return f"No file has changed, since a reply changes none. Now {change} to make the change."
    if "read_file" in assignment.tools:
        return f"See what the file holds now with read_file, and then {change} to mend it."
    return f"Now {change} to mend it."


def _objections(step: TakenStep, log: Worklog, assignment: Assignment) -> Iterator[_Objection]:
    if step.refused_claims:
        yield _Objection("claims", " ".join(step.refused_claims))
    if step.action.missing:
        yield _Objection("missing", "Find what is missing, then answer again.", times=2)
    if log.failing or log.stumbled:
        yield _Objection("failure", "A call failed or was refused. Make it good, or say so.")
    if log.open_steps:
        yield _Objection("plan", f"These steps are open: {'; '.join(log.open_steps)}. Do or drop them.")
    unknown = [source for source in step.action.sources if not retrieved_source(source, log.sources)]
    if log.sources and unknown:
        yield _Objection("sources", f"No search returned {', '.join(unknown)}. Cite only what you were shown.")
    if _is_unsure(step, assignment):
        least = assignment.least_confidence
        yield _Objection("unsure", f"Your confidence is under {least:g}. Verify the answer, then give it again.")


def _ending_with_answer(step: TakenStep, log: Worklog, assignment: Assignment) -> str:
    if log.unmended:
        return "unresolved_failure"
    if step.refused_claims:
        return "contradicted"
    if _is_unsure(step, assignment):
        return "low_confidence"
    return "steps_done" if log.plan and not log.open_steps else "answered"


def _is_unsure(step: TakenStep, assignment: Assignment) -> bool:
    return step.confidence is not None and step.confidence < assignment.least_confidence
