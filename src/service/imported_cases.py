"""An imported policy's choices and corrections. Both become cases in memory."""

import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

from safla.learning import label_sets, marks
from safla.learning.answers import key, keyed
from safla.learning.cases import ANONYMOUS, SHARED, Case
from safla.learning.divergence import Vector
from safla.learning.labels import is_label, read_schema_labels
from safla.policy.form import labels_of
from safla.records.feedback import CaseEntry
from safla.runtime.answer_shape import AnswerShape, Flaw
from safla.runtime.context import Context
from safla.service.policy_files import Correction, PolicyFile

ID_PREFIX = "imported-"
NAMED_CHOICES = 10


class OwnedTask(NamedTuple):
    """What identifies a case: each owner has at most one for a task."""

    text: str
    """As it is stored, after redaction."""
    owner: int


class CaseImport:
    """Making one embeds all that is new. It is then recorded inside the import's transaction."""

    def __init__(self, context: Context, policy: PolicyFile) -> None:
        self._context = context
        self._shape = AnswerShape.of(context.opened.setup)
        multi_label = context.settings.multi_label
        redact = context.journal.redact
        with context.reading() as now:
            self._choices = list({key(choice): choice for choice in now.names.of_choices(policy.choices)}.values())
            self._corrections: dict[OwnedTask, Correction] = {}
            """Redaction can make two tasks the same, and then the later one counts."""
            for correction in policy.corrections:
                expected = label_sets.read(correction.expected) if multi_label else correction.expected
                renamed = correction.model_copy(update={"expected": now.names.of(expected)})
                task = OwnedTask(redact(correction.task).strip(), self._get_owner(renamed))
                self._corrections[task] = renamed
        new_choices = self._new_choices()
        self._labels = {*labels_of(context.form()), *map(key, redact(new_choices))}
        self._choice_vectors = dict(zip(new_choices, context.models.embed_labels(redact(new_choices)), strict=True))
        new_tasks = [task for task in self._corrections if self._is_new(task)]
        vectors = context.models.embed.many([task.text for task in new_tasks])
        self._task_vectors = dict(zip(new_tasks, vectors, strict=True))

    @property
    def adds_choices(self) -> bool:
        return bool(self._choice_vectors)

    def record_choices(self) -> list[str]:
        new_choices = [choice for choice in self._new_choices() if choice in self._choice_vectors]
        for choice in new_choices:
            self._record(choice, choice, self._choice_vectors[choice], label=True)
        return new_choices

    def record_corrections(self) -> int:
        new_tasks = list(filter(self._is_new, self._task_vectors))
        for task in new_tasks:
            correction = self._corrections[task]
            self._record(correction.task, correction.expected, self._task_vectors[task], label=False, owner=task.owner)
        return len(new_tasks)

    def notes(self) -> list[str]:
        """Where the agent differs from the file, once all is recorded."""
        notes = self._notes_on_choices() if self._choices else []
        unlisted = [task for task in self._corrections if not self._is_allowed(task)]
        if unlisted:
            notes.append(f"Corrections left out, as their answers are not among this agent's choices: {len(unlisted)}.")
        flawed = list(filter(None, map(self._flaws, self._corrections)))
        if flawed:
            notes.append(
                f"Corrections left out, as they break `answer_schema`: {len(flawed)}. The first: {flawed[0][0]}."
            )
        disputed = [task for task in self._corrections if self._is_disputed(task)]
        if disputed:
            notes.append(f"Corrections left out, as this agent was told otherwise of the same tasks: {len(disputed)}.")
        return [*notes, *self._describe_private_corrections()]

    def _describe_private_corrections(self) -> list[str]:
        private = [correction for task, correction in self._corrections.items() if task.owner != SHARED]
        unknown_count = sum(correction.shared is None for correction in private)
        counts = {
            "since the file does not say whose they are": unknown_count,
            "as they were where they were exported": len(private) - unknown_count,
        }
        advice = "To let every user's requests use them, import the file with --share or `share=True`."
        return [f"Corrections kept private, {reason}: {count}. {advice}" for reason, count in counts.items() if count]

    def _get_owner(self, correction: Correction) -> int:
        """Return the `Case.owner` that `correction` gets. Where the file does not say, only a label is shared."""
        shared = correction.shared
        if shared is None and correction.user_key is None:
            # A later turn of a conversation is an end user's, whatever its answer is.
            is_conversation = "conversation" in marks.parts(correction.task)
            shared = not is_conversation and self._is_label(correction.expected)
        if shared:
            return SHARED
        return int(correction.user_key or "0", 16) or ANONYMOUS

    def _is_label(self, answer: Any) -> bool:
        schema = self._context.form().schema
        schema_labels = read_schema_labels(schema) if schema else None
        return schema_labels.contains(answer) if schema_labels else is_label(answer, keyed(tuple(self._choices)))

    def _notes_on_choices(self) -> list[str]:
        in_force = self._context.form().choices
        if not in_force:
            return ["The file's choices are not used, as this agent has `choices = false` or an `answer_schema`."]
        notes = []
        if self._context.settings.choices and (missing := _lacking(self._choices, in_force)):
            notes.append(f"This agent's `choices` setting stands. Add these from the file to it: {_listed(missing)}.")
        if extra := _lacking(in_force, self._choices):
            notes.append(f"This agent keeps choices that the file lacks: {_listed(extra)}.")
        return notes

    def _new_choices(self) -> list[str]:
        """An agent whose settings say what an answer may be keeps to that."""
        settings = self._context.settings
        if settings.choices is not None or settings.answer_schema:
            return []
        redact = self._context.journal.redact
        with self._context.reading() as now:
            return [choice for choice in self._choices if key(redact(choice)) not in now.policy.memory.choices]

    def _is_new(self, task: OwnedTask) -> bool:
        if not self._is_allowed(task) or self._flaws(task) or self._is_disputed(task):
            return False
        known = self._case(task)
        return known is None or not known.verified or not self._agrees(known, task)

    def _is_allowed(self, task: OwnedTask) -> bool:
        """Memory takes a case's answer for a choice, so any other answer would reach the system prompt."""
        multi_label = self._context.settings.multi_label
        return not self._labels or label_sets.is_among(self._stored_answer(task), self._labels, multi_label=multi_label)

    def _flaws(self, task: OwnedTask) -> list[Flaw]:
        return self._shape.flaws(self._corrections[task].expected) if self._shape else []

    def _is_disputed(self, task: OwnedTask) -> bool:
        """This database's own feedback gave the task another answer, or called the file's answer wrong."""
        known = self._case(task)
        if known is None:
            return False
        if key(self._stored_answer(task)) in map(key, known.wrong):
            return True
        return known.verified and not known.id.startswith(ID_PREFIX) and not self._agrees(known, task)

    def _agrees(self, known: Case, task: OwnedTask) -> bool:
        return bool(known.answer == self._stored_answer(task))

    def _stored_answer(self, task: OwnedTask) -> Any:
        return self._context.journal.redact(self._corrections[task].expected)

    def _case(self, task: OwnedTask) -> Case | None:
        with self._context.reading() as now:
            return now.policy.memory.cases.with_task(task.text, task.owner)

    def _record(self, task: str, expected: Any, vector: Vector, *, label: bool, owner: int = SHARED) -> None:
        capacity = self._context.settings.learning.max_cases
        entry = CaseEntry(
            label=label,
            imported=True,
            capacity=capacity,
            origin="environment" if owner == SHARED else "end_user",
            user_key=owner if owner > 0 else None,
            task=task,
            expected=expected,
            vector=vector,
        )
        self._context.recorder.in_episode(ID_PREFIX + secrets.token_hex(6)).append(entry)


def _lacking(choices: Sequence[str], others: Sequence[str]) -> list[str]:
    """The choices that are not among the others."""
    return [choice for choice in choices if key(choice) not in keyed(tuple(others))]


def _listed(choices: list[str]) -> str:
    more = len(choices) - NAMED_CHOICES
    named = ", ".join(choices[:NAMED_CHOICES])
    return f"{named} and {more} more" if more > 0 else named
