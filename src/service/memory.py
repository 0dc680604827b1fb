"""Seeding an agent's memory from labelled history."""

import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from safla.environments.conventions import answer_to_learn
from safla.environments.dataset import Dataset
from safla.environments.dataset_account import announce
from safla.errors import InputError
from safla.learning import label_sets
from safla.learning.answers import as_text, key
from safla.learning.cases import ANONYMOUS, SHARED, Case
from safla.projections import tasks
from safla.records.feedback import CaseEntry
from safla.records.tasks import Task
from safla.runtime.answer_shape import AnswerShape, described
from safla.runtime.context import Context
from safla.runtime.environments import as_agent_reads
from safla.service.agents import OpenAgent

BATCH = 500


@dataclass(frozen=True)
class Known:
    """What a row says of its task."""

    task: Task
    expected: Any
    wrong: Any = None
    note: str | None = None

    @property
    def subject(self) -> tuple[Any, ...]:
        """Of rows with the same, the last stands. A user's task has one right answer, but may have many wrong ones."""
        owned_task = (self.task.text, self.task.is_private, self.task.user_key)
        if self.expected is not None:
            return owned_task
        return (*owned_task, as_text(self.wrong), self.note or "")


def remember(agent: OpenAgent, source: Any, columns: Mapping[str, Any], *, scope: str | None = None) -> int:
    """Returns how many cases were new or changed."""
    context = agent.context(scope)
    dataset = as_agent_reads(Dataset(source, **columns), agent.settings)
    dataset.check_has_answers()
    with context.reading() as now:
        names = now.names
    announce(dataset, context.journal.redact, names.of_choices(agent.settings.choices or ()), names.of)
    if dataset.scoring == "assert" and not any(dataset.to_learn()):
        raise InputError(
            f"{dataset.rows.name} has assertions, and no answers to remember. If they are, use --scorer exact."
        )
    rows = _known(dataset)
    if shape := AnswerShape.of(agent.setup):
        _check_answers(dataset, shape)
        rows = (row if row.expected is None else replace(row, expected=shape.as_json(row.expected)) for row in rows)
    return remember_tasks(context, rows)


def remember_tasks(context: Context, rows: Iterator[Known]) -> int:
    count = 0
    while batch := list(islice(rows, BATCH)):
        last_of_each = {row.subject: row for row in batch}
        # A wrong answer undoes an earlier right one, so the rows that stand keep their order.
        count += _remember_batch(context, [row for row in batch if last_of_each[row.subject] is row])
    return count


def _known(dataset: Dataset) -> Iterator[Known]:
    for example in dataset.examples():
        expected = answer_to_learn(example.expected, dataset.scoring)
        wrong = label_sets.read(example.wrong) if dataset.multi_label and example.wrong is not None else example.wrong
        if expected is not None or wrong is not None or example.note:
            yield Known(example.task, expected, wrong, example.note)


def _check_answers(dataset: Dataset, shape: AnswerShape) -> None:
    for example in dataset.examples():
        if example.expected is not None and (flaws := shape.flaws(shape.as_json(example.expected))):
            raise InputError(f"{dataset.rows.where(example.line)}: {described(shape, flaws)} No row was remembered.")


def _remember_batch(context: Context, batch: list[Known]) -> int:
    redact = context.journal.redact
    capacity = context.settings.learning.max_cases
    vectors = context.models.embed.many(redact([row.task.text for row in batch]))
    count = 0
    with context.writing() as now:
        for row, vector in zip(batch, vectors, strict=True):
            case = now.policy.memory.cases.with_task(redact(row.task.text), _get_owner(row.task))
            expected, wrong = map(now.names.of, redact([row.expected, row.wrong]))
            if case is not None and _holds(case, Known(row.task, expected, wrong, redact(row.note))):
                continue
            recorder = context.recorder.in_episode(f"case-{secrets.token_hex(6)}")
            opening = CaseEntry(
                capacity=capacity,
                lacks_pictures=tasks.loses_pictures(row.task, redact),
                origin="end_user" if row.task.is_private else "environment",
                user_key=row.task.user_key,
                task=row.task.text,
                expected=row.expected,
                wrong=row.wrong,
                note=row.note,
                vector=vector,
            )
            for entry in (opening, *tasks.entries_of(row.task, redact)):
                recorder.append(entry)
            count += 1
    return count


def _get_owner(task: Task) -> int:
    return (task.user_key or ANONYMOUS) if task.is_private else SHARED


def _holds(case: Case, row: Known) -> bool:
    """Whether the case has all that the row says. It keeps only its latest note, so any will do for a known mistake."""
    has_answer = row.expected is None or case.answer == row.expected
    has_mistake = row.wrong is None or key(row.wrong) in map(key, case.wrong)
    has_note = row.note is None or row.note == case.note or (row.wrong is not None and case.note is not None)
    return has_answer and has_mistake and has_note
