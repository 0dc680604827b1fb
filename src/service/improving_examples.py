"""What new instructions are written from, and what is kept from their writer so that it can judge them."""

import hashlib
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from safla.environments.conventions import answer_to_learn
from safla.errors import InputError
from safla.learning import marks
from safla.learning.answers import as_text, key
from safla.learning.cases import Case
from safla.models.critic_prompts import Mistake
from safla.policy import history
from safla.projections import tasks
from safla.projections.view import View
from safla.records.feedback import CaseEntry
from safla.records.iterations import ObservationEntry
from safla.records.tasks import Task
from safla.runtime.context import Context
from safla.runtime.duelling import SYSTEM_PROMPT_REASON
from safla.service.evaluation_rows import Exam, LabelledRow

MOST_EXAMPLES = 200
MOST_HELD_OUT = 2000
FEWEST_ROWS = 4
HALF_OF_THE_LOTS = b"\x80"


@dataclass(frozen=True, eq=False)
class Example:
    task: Task
    """As it is stored, after redaction."""
    expected: Any = None
    """None where no right answer is known."""
    note: str | None = None
    wrong: str | None = None
    """An answer that was given, and found wrong."""
    episode: str | None = None
    """Where the task's pictures are stored, if `task` has only their marks."""

    @property
    def has_failed(self) -> bool:
        return self.wrong is not None or self.note is not None

    def mistake(self, answer: str | None, score: float | None = None) -> Mistake:
        notes = [self.note] if self.note else []
        return Mistake(history.to_learn_from(self.task), answer or "(not recorded)", score, self.expected, notes)


@dataclass(frozen=True)
class Material:
    examples: Sequence[Example]
    """In an order that knows nothing of how they were answered."""
    held_out: Sequence[LabelledRow] = field(default_factory=list)
    """The rows of a file that are kept for duels."""


def from_file(context: Context, exam: Exam) -> Material:
    """Half of the rows are held out. The same rows always split alike, so a second try is judged on unseen ones too."""
    if exam.scoring == "assert":
        raise InputError("Assertions give no right answers to write instructions from. Name a column that does.")
    eligible_rows = [row for row in exam.rows if not row.task.has_system_prompt]
    if not eligible_rows:
        raise InputError(f"The instructions cannot be tried by duels: all the rows {SYSTEM_PROMPT_REASON}.")
    redact = context.journal.redact
    # A task that is there twice must not be on both sides. An answer that redaction changes could not be scored.
    by_task: dict[str, dict[int | None, LabelledRow]] = {}
    for row in eligible_rows:
        if redact(row.expected) == row.expected:
            by_task.setdefault(key(redact(row.task.text)), {})[row.task.user_key] = row
    if len(by_task) < FEWEST_ROWS:
        raise InputError(
            f"To write instructions and judge them takes at least {FEWEST_ROWS} different tasks with right answers "
            f"that redaction leaves as they are, and with no system prompt; the data has {len(by_task)}. Add rows."
        )
    groups = [list(by_task[task].values()) for task in sorted(by_task, key=_lot)]
    count = min(len(groups) // 2, MOST_EXAMPLES)
    example_rows = [group[-1] for group in groups[:count]]
    held_out_rows = [row for group in groups[count:] for row in group]
    with context.reading() as now:
        examples = [Example(tasks.redacted(row.task, redact), now.names.of(row.expected)) for row in example_rows]
    held_out = [replace(row, expected=answer_to_learn(row.expected, exam.scoring)) for row in held_out_rows]
    return Material([*examples, *_complaints(context, exam, by_task)], held_out[-MOST_HELD_OUT:])


def _complaints(context: Context, exam: Exam, labelled_tasks: Container[str]) -> list[Example]:
    """Those of a log. One whose task has a right answer in another row may be held out, and so is not shown."""
    redact = context.journal.redact
    rows = [row for row in exam.complaints if key(redact(row.task.text)) not in labelled_tasks]
    rows = [row for row in rows if not row.task.has_system_prompt]
    return [
        Example(tasks.redacted(row.task, redact), None, redact(row.note), row.wrong and redact(as_text(row.wrong)))
        for row in rows[: MOST_EXAMPLES // 2]
    ]


def from_ledger(context: Context) -> Material:
    """From memory's cases, which leave out whatever was withdrawn, forgotten or is still held for review."""
    with context.reading() as now:
        cases = [case for case in now.policy.memory.cases if not case.label and not case.held]
        cases = [case for case in cases if _can_test_instructions(now, case)]
        examples = [_example_of(case) for case in sorted(cases, key=lambda case: _lot(key(case.task)))]
        task_count = sum(task.can_test("instructions") for task in now.policy.candidates.traffic.get_tasks())
        has_other_tasks = task_count >= 2 * len(cases)
    failed = sorted((example for example in examples if example.has_failed), key=lambda example: not example.note)
    if not failed:
        raise InputError(
            "There are no failures or notes to write instructions from. Give feedback on some wrong answers, "
            "or name a data file. Advice, and tasks that have their own system prompt, do not count."
        )
    others = [example for example in examples if not example.has_failed and example.expected is not None]
    others = [example for example in others if _lot(key(example.task.text)) < HALF_OF_THE_LOTS]
    if not has_other_tasks:
        # With every failure used up, the duels would have nothing left to mend.
        failed = failed[::2]
    taken = {*failed[: MOST_EXAMPLES // 2], *others[: MOST_EXAMPLES // 2]}
    return Material([_made_whole(context, example) for example in examples if example in taken])


def sources_of(context: Context, seen: Collection[Example], material: Material) -> list[str]:
    """Every stored answer and case with one of these tasks, however often it was asked.

    Tasks that are known to be right are those that a candidate could spoil, so to leave out only them would flatter
    it. Every task whose lot is as low as theirs is left out with them.
    """
    seen_tasks = {key(example.task.text) for example in seen}
    known_right = [] if material.held_out else [example for example in seen if not example.has_failed]
    last_lot = max((_lot(key(example.task.text)) for example in known_right), default=b"")
    entries = context.journal.ledger.search(context.journal.line, ObservationEntry, CaseEntry)
    in_scope = (entry for entry in entries if entry.scope == context.scope and not entry.repeats_other_cases)
    episodes = {entry.episode: key(entry.opening_task) for entry in in_scope if entry.opening_task}
    return [episode for episode, task in episodes.items() if task in seen_tasks or _lot(task) <= last_lot]


def _can_test_instructions(now: View, case: Case) -> bool:
    task = now.policy.candidates.traffic.get_task(case.id)
    return task.can_test("instructions") if task else "system prompt" not in marks.parts(case.task)


def _example_of(case: Case) -> Example:
    wrong = as_text(case.wrong[-1]) if case.wrong else case.mistake
    expected = case.present_answer if case.is_reusable else None
    return Example(Task.known_by(case.task), expected, case.note, wrong, case.id)


def _made_whole(context: Context, example: Example) -> Example:
    whole = tasks.stored_task(context.journal, example.episode, with_pictures=False) if example.episode else None
    if whole is None or whole.is_plain:
        return replace(example, episode=None)
    # Without its pictures it cannot be answered again.
    expected = None if tasks.loses_pictures(whole, context.journal.redact) else example.expected
    return replace(example, task=whole, expected=expected)


def _lot(task: str) -> bytes:
    return hashlib.sha256(task.encode(errors="replace")).digest()
