"""An episode, read back from the ledger: its steps, its answer, and what went wrong in it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from safla.environments.worklog import Worklog
from safla.learning.answers import as_text
from safla.learning.fields import without
from safla.models import task_turns
from safla.models.critic_prompts import Mistake
from safla.models.passages import excerpt
from safla.models.prompts import PastStep
from safla.policy.private_fields import public_mistake
from safla.projections.journal import Journal
from safla.projections.tasks import stored_task
from safla.records.feedback import FeedbackEntry
from safla.records.iterations import DecisionEntry, ObservationEntry, ResultEntry
from safla.records.tasks import Task

LATEST_STEPS = 12
STEP_EXCERPT = 400
CONTEXT_LEFT_OUT = "(It came with a context, which is not shown. Facts from that hold for this input alone.)"


def past_steps(journal: Journal, episode: str, count: int) -> list[PastStep]:
    """An episode's latest iterations, unredacted where this process knows them."""
    steps = []
    for stored in journal.episode(episode, ResultEntry, last=count):
        result = journal.original(stored.id, ResultEntry)
        decision = journal.original(result.decision, DecisionEntry)
        seen = journal.original(decision.observation, ObservationEntry)
        action = decision.action if result.edited is None else result.edited
        outputs = list(result.outputs or ())
        step = PastStep(
            seen.text or "", action, result.text or "", decision.rationale or "", outputs, decision.thinking
        )
        log = worklog_in(seen)
        steps.append(replace(step, outset=log.outset, was_short=log.is_short))
    return steps


def worklog_in(observation: ObservationEntry) -> Worklog:
    """An empty one where the state is erased, or is another environment's."""
    try:
        return Worklog(**observation.state)
    except TypeError:
        return Worklog(episode=0)


def final_answer(journal: Journal, result: ResultEntry) -> Any:
    """What stands for an episode's answer, where that is not simply its first action."""
    if result.ending is not None:
        return [] if result.summary is None else result.summary
    if result.steps > 1:
        return [step.action for step in past_steps(journal, result.episode, LATEST_STEPS)]
    return result.edited


def mistake(journal: Journal, episode: str, private_fields: Sequence[str] = ()) -> Mistake | None:
    """A failed episode as the reflector sees it: redacted, since its lesson will be stored. None if it is erased."""
    decision = journal.episode(episode, DecisionEntry)[0]
    whole = stored_task(journal, episode, with_pictures=False)
    if whole is None:
        return None
    task = to_learn_from(whole)
    prompt = task_turns.system_prompt(whole)
    steps = journal.redact([(step.action, step.result) for step in past_steps(journal, episode, LATEST_STEPS)])
    steps = [(without(action, private_fields), result) for action, result in steps]
    feedback = journal.episode(episode, FeedbackEntry)
    if not feedback:
        return Mistake(task, _listed(steps), None, None, [], len(steps), prompt)

    expected = _latest([entry.expected for entry in feedback])
    notes = [entry.note for entry in feedback if entry.note]
    answer = _listed(steps) if len(steps) > 1 else _single_answer(decision, feedback)
    if len(steps) == 1 and expected is None:
        # With no right answer to go by, the environment's own words are the next best thing.
        notes += [result for _, result in steps if result]
    return public_mistake(Mistake(task, answer, feedback[-1].mean, expected, notes, len(steps), prompt), private_fields)


def to_learn_from(task: Task) -> str:
    """The task as a writer of lessons or instructions is shown it. They get its system prompt apart."""
    words = replace(task, value=task_turns.after_system_prompt(task)).readable
    return words if task.context is None else f"{words}\n{CONTEXT_LEFT_OUT}"


def mistakes(journal: Journal, episodes: Iterable[str], private_fields: Sequence[str] = ()) -> list[Mistake]:
    """Those that are not erased."""
    return [found for episode in episodes if (found := mistake(journal, episode, private_fields))]


def _single_answer(decision: DecisionEntry, feedback: list[FeedbackEntry]) -> str:
    reported = _latest([entry.answer for entry in feedback])
    if reported is not None:
        return as_text(reported)
    return "(not recorded)" if decision.source == "advice" else as_text(decision.action)


def _listed(steps: list[tuple[Any, str]]) -> str:
    lines = (f"{excerpt(as_text(action), STEP_EXCERPT)} → {excerpt(result, STEP_EXCERPT)}" for action, result in steps)
    return "\n".join(lines)


def _latest(values: list[Any]) -> Any:
    return next((value for value in reversed(values) if value is not None), None)
