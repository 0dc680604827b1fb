"""The labelled rows of a test file, and the environment that asks them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from safla.config import DatasetSettings
from safla.environments.dataset import Dataset
from safla.environments.dataset_account import announce
from safla.environments.dataset_rows import Example
from safla.environments.protocol import Environment, Observation, Outcome, Scorer
from safla.errors import InputError
from safla.records.tasks import Task
from safla.runtime.environments import as_agent_reads, way_of_reading
from safla.runtime.scoring import scorer
from safla.runtime.setup import Setup
from safla.safety.rules import Call


@dataclass(frozen=True)
class LabelledRow:
    number: int
    """Counted from 1, without the header."""
    task: Task
    expected: Any


@dataclass(frozen=True)
class Exam:
    """What every agent of one evaluation is asked, and how its answers are scored."""

    rows: list[LabelledRow]
    unlabelled: int
    """Rows with no right answer, which are not asked."""
    labels: Sequence[str] | None
    """The right answers, where they are a closed set."""
    scoring: Any
    """The scorer's name, or the user's function."""
    scorer: Scorer
    multi_label: bool
    complaints: Sequence[Example]
    """The rows of a log that have a wrong answer or a note, and no right answer."""


def read_exam(setup: Setup, source: Any, reading: Mapping[str, Any]) -> Exam:
    """`reading` holds arguments of `Dataset`, which go before the agent's own. It says what was understood."""
    dataset = source if isinstance(source, Dataset) else Dataset(source, **{**agents_reading(setup), **reading})
    dataset = as_agent_reads(dataset, setup.settings)
    _announce(setup, dataset)
    rows = []
    complaints = []
    for number, example in enumerate(dataset.examples(), 1):
        if example.expected is not None:
            rows.append(LabelledRow(number, example.task, example.expected))
        elif example.wrong is not None or example.note:
            complaints.append(example)
    if not rows:
        raise InputError(
            f"{dataset.rows.name} has no right answers to score against. "
            "Fill them in, or name their column with --expected NAME or environment.expected."
        )
    unlabelled = (dataset.size or 0) - len(rows)
    score = scorer(dataset.scoring, setup.plugins)
    return Exam(rows, unlabelled, dataset.choices, dataset.scoring, score, dataset.multi_label, complaints)


def agents_reading(setup: Setup) -> dict[str, Any]:
    """The arguments of `Dataset` with which the agent reads a test file."""
    environment = setup.settings.environment
    reading = way_of_reading(environment) if isinstance(environment, DatasetSettings) else {}
    return reading | {"scorer": reading.get("scorer") or setup.settings.learning.scorer, "reveal": "answer"}


def _announce(setup: Setup, dataset: Dataset) -> None:
    """An agent with no `choices` setting keeps to the labels that it has learned."""
    settings = setup.settings
    with setup.journal().reading() as branch:
        names = branch.revisions.names(settings.scope)
        learned = list(branch.policies[settings.scope].memory.choices.values())
    keeps_to_learned = settings.choices is None and settings.answer_schema is None
    choices = learned if keeps_to_learned else names.of_choices(settings.choices or ())
    announce(dataset, setup.journal().redact, choices, names.of)


class ExamQuestions(Environment):
    """Asks each row as `ask` would, so no action has to pass the gate. A row with no answer scores 0."""

    repeatable = True

    def __init__(self, rows: Sequence[LabelledRow], scorer: Scorer, choices: Sequence[str] | None) -> None:
        self.rows = rows
        self.size = len(rows)
        self.choices = choices
        self._scorer = scorer

    def start(self, episode: int) -> Observation:
        task = self.rows[episode].task
        return Observation(task.text, state=episode, task=task)

    def step(self, observation: Observation, action: Any) -> Outcome:
        row = self.rows[observation.state]
        return Outcome(self._scorer(row.task.with_context, action, row.expected), expected=row.expected)

    def skip(self, observation: Observation) -> Outcome:
        return Outcome(0.0, expected=self.rows[observation.state].expected)

    def calls(self, action: Any) -> list[Call]:
        return []
