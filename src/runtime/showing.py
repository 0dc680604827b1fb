"""Filling in the state's `view` after a node, from the entries as they are stored, and so as they are redacted."""

from collections.abc import Sequence
from typing import Any

from safla.learning import marks
from safla.learning.answers import as_text
from safla.models.passages import excerpt
from safla.projections.tasks import stored_task
from safla.records import pictures
from safla.records.approvals import ApprovalEntry
from safla.records.feedback import FeedbackEntry
from safla.records.iterations import AuditEntry, DecisionEntry, ObservationEntry, ResultEntry
from safla.records.state import State
from safla.records.tasks import Task
from safla.records.words import GateVerdict
from safla.records.work_view import WorkView, empty_view, seal_of
from safla.runtime.context import Context

LONGEST = 2000
"""Characters, for each part of the view. Every checkpoint holds a copy."""
CUT = " […] "
NODES_WITH_A_VERDICT = ("gate", "approve", "execute")


def after_node(name: str, context: Context) -> State:
    """`context` stands where the node left it."""
    return as_update(_of_feedback(context) if context.state.get("recorded") else _of_iteration(name, context))


def as_update(view: WorkView) -> State:
    return {"view": view, "seal": seal_of(view)}


def task_at_hand(context: Context) -> Any:
    """A later step of tool use shows the working memory, so there it is the episode's task."""
    has_tools = bool(context.opened.environment.tool_specs)
    entry_id = context.state["episode"]["task"] if has_tools else context.step.ids["observation"]
    return _task_of(context, context.journal.entry(entry_id, ObservationEntry))


def shown_task(task: Task) -> Any:
    """With a mark in each picture's place."""
    value = pictures.taken_out(task.value)[0]
    return value if len(as_text(value)) <= LONGEST else _bounded(task.readable)


def _of_iteration(name: str, context: Context) -> WorkView:
    ids = context.step.ids
    journal = context.journal
    view = empty_view()
    if "observation" in ids:
        view |= {"id": context.state["episode"]["id"], "task": task_at_hand(context)}
    if "decision" in ids:
        view |= _decided(context, journal.entry(ids["decision"], DecisionEntry))
    if "approval" in ids and (approval := journal.entry(ids["approval"], ApprovalEntry)).approved:
        view["answer"] = _bounded(approval.action)
    if "result" in ids:
        result = journal.entry(ids["result"], ResultEntry)
        view |= {"verdict": _verdict_behind(result), "reward": result.reward}
    elif name in NODES_WITH_A_VERDICT:
        view["verdict"] = context.state.get("verdict")
    if "audit" in ids:
        view["reward"] = journal.entry(ids["audit"], AuditEntry).reward
    return view


def _of_feedback(context: Context) -> WorkView:
    """The answer that it is about, with the reward that the answer has now."""
    journal = context.journal
    feedback = journal.entry(context.state["recorded"] or 0, FeedbackEntry)
    decision = journal.entry(feedback.decision, DecisionEntry)
    [result] = journal.episode(feedback.episode, ResultEntry, last=1)
    view = empty_view() | _decided(context, decision)
    view["id"] = feedback.episode
    # The pass's first node copied these from the receipt.
    previous_view = context.state.get("view") or {}
    view |= {"shared": previous_view.get("shared"), "notice": previous_view.get("notice")}
    view["task"] = _task_of(context, journal.entry(decision.observation, ObservationEntry))
    return view | {"verdict": _verdict_behind(result), "reward": feedback.reward}


def _task_of(context: Context, observation: ObservationEntry) -> Any:
    if observation.text is None:
        return None
    if observation.has_parts and observation.step_number == 0:
        task = stored_task(context.journal, observation.episode, with_pictures=False)
        return shown_task(task) if task else None
    return _bounded(marks.unmarked(observation.text))


def _decided(context: Context, decision: DecisionEntry) -> WorkView:
    return {
        "answer": _bounded(decision.action),
        "rationale": _bounded(decision.rationale or decision.failure),
        "source": decision.model or decision.source,
        "lessons": _lessons(context, decision.lessons),
    }


def _lessons(context: Context, lesson_ids: Sequence[str]) -> list[str]:
    """None is cut, so that `forget` finds each that it erases."""
    if not lesson_ids:
        return []
    with context.reading() as now:
        texts = [now.lesson(lesson_id).text for lesson_id in lesson_ids]
    shown: list[str] = []
    for text in filter(None, texts):
        if sum(map(len, shown)) + len(text) > LONGEST:
            return [*shown, f"(and {len(texts) - len(shown)} more)"]
        shown.append(text)
    return shown


def _verdict_behind(result: ResultEntry) -> GateVerdict:
    return "deny" if result.skipped else "allow"


def _bounded(value: Any) -> Any:
    """One that is too long becomes the start and the end of its text."""
    text = as_text(value)
    return value if len(text) <= LONGEST else excerpt(text, LONGEST - len(CUT))
