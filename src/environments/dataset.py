"""Rows of tasks with their right answers. The policy sees a row's input, and its answer only after acting."""

import copy
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from safla import processes
from safla.environments import conventions
from safla.environments.dataset_answers import AnswerTally
from safla.environments.dataset_columns import choose_columns
from safla.environments.dataset_logs import ScoreRange
from safla.environments.dataset_names import Named, noticing_no_header, open_table
from safla.environments.dataset_privacy import find_trace_evidence
from safla.environments.dataset_rows import Example, example_from
from safla.environments.protocol import Environment, Observation, Outcome
from safla.environments.scorers import SCORERS, any_accepted
from safla.errors import InputError
from safla.learning import label_sets, marks
from safla.learning.answers import as_text, key
from safla.records.tasks import Task
from safla.signatures import checked

WINDOW = 1024
WINDOW_WITH_PICTURES = 32
ASSERTION_OBJECTS = (
    "`assert` holds promptfoo's assertions as objects, which SAFLA does not read. "
    'Write each as a text, such as "icontains:danke", or set `scorer`.'
)

Column = str | int


class Dataset(Environment):
    """An environment that asks the task in each row, and scores the answer against the row's own.

    Every row is checked at once, so a bad one is reported before any model is called. A column is named by its name,
    by a path into it such as `data.text`, or by its number, counted from 1.

    Args:
        source: The path of a data file, a list of dicts or a data frame.
        input: The column or columns that the policy sees. By default it is found by a usual name, such as `text`.
        expected: The column with the right answer. By default it is found by a usual name, such as `label`.
        scorer: `exact`, `number`, `f1`, `json`, `set`, `any`, `assert`, `result`, `judge`,
            `"package.module:function"`, or a function of the answer and the expected answer that returns 0 to 1.
            The default suits the answers.
        reveal: What the agent learns after it answers: the right `answer`, or only its `score`.
        context: The column or columns that the model is shown, and that nothing is learned from.
        metadata: The column or columns that are kept with each answer, and that no model sees.
        score: In a log, the column with each answer's score. By default it is found by a usual name. With False,
            every answer is taken as right.
        note: In a log, the column that says what was wrong.
        header: Whether the first row names the columns. By default it does, unless they are named by number.
        user: The column with each row's end user. By default it is found by a usual name, such as `user_id`.
        share: Whether any user's requests may use the rows. By default they may, unless the rows have user ids or
            the file is a log or a trace of served traffic.

    Example:
        >>> rows = [{"ticket": "My card is lost", "team": "cards"}, {"ticket": "Charged twice", "team": "billing"}]
        >>> dataset = Dataset(rows, input="ticket", expected="team")
        >>> dataset.size
        2
        >>> dataset.start(0).text
        'My card is lost'
    """

    repeatable = True
    rewindable = True
    action_name = "answer"
    effect = "read_only"
    multi_label = False
    has_schema = False
    charter = ""
    score_range: ScoreRange = (0.0, 1.0)

    @checked
    def __init__(
        self,
        source: str | os.PathLike[str] | Any,
        *,
        input: Column | Sequence[Column] | None = None,
        expected: Column | None = None,
        scorer: str | Callable[[Any, Any], float] | None = None,
        reveal: Literal["answer", "score"] = "answer",
        context: Column | Sequence[Column] | None = None,
        metadata: Column | Sequence[Column] | None = None,
        score: Column | Literal[False] | None = None,
        note: Column | None = None,
        header: bool | None = None,
        user: Column | None = None,
        share: bool | None = None,
    ) -> None:
        columns = {"input": input, "expected": expected, "context": context, "metadata": metadata}
        self.named = Named.of(columns | {"score": score, "note": note, "header": header, "user": user, "share": share})
        with noticing_no_header(source, self.named):
            self.rows = open_table(source, self.named)
            self._chosen = choose_columns(self.rows, self.named)
        self.inputs = list(self._chosen.task)
        self.expected = self._chosen.expected
        self.reveal = reveal
        self.dataset = self
        self._lock = processes.new_lock()
        self._window: dict[int, tuple[Task, Any]] = {}
        self._window_size = WINDOW
        self._reader: Iterator[Example] | None = None
        self._position = 0
        self.named_scorer = scorer
        self._survey()

    def for_agent(self, *, multi_label: bool, has_schema: bool, score_range: ScoreRange, charter: str) -> Dataset:
        """The same rows, as an agent with these settings reads them."""
        reads_alike = (
            (self.multi_label or not multi_label)
            and (has_schema == self.has_schema or self.named_scorer or self.scoring == self.answers.plain_scorer())
            and (score_range == self.score_range or not self._chosen.log)
            and (charter == self.charter or not self._has_conversations)
        )
        if reads_alike:
            return self
        dataset = copy.copy(self)
        dataset.dataset = dataset
        dataset.multi_label = multi_label or self.multi_label
        dataset.has_schema = has_schema
        dataset.score_range = score_range
        dataset.charter = charter
        dataset._reader = None
        dataset._survey()
        return dataset

    def start(self, episode: int) -> Observation:
        task = self.task(episode)
        return Observation(task.text, state=episode, task=task)

    def task(self, number: int) -> Task:
        """That of one row, counted from 0."""
        task, _ = self._row(number)
        return task

    def step(self, observation: Observation, action: Any) -> Outcome:
        task, expected = self._row(observation.state)
        if expected is None or self.scorer is None:
            return Outcome()
        score = self.scorer(task.with_context, action, expected)
        if self.scoring != "any":
            return self._outcome(score, expected)
        if conventions.accepted_answers(action) is not None:
            # The model was asked for a list, so the whole list is the answer.
            return self._outcome(score, expected, as_written=True)
        # An accepted answer must not be corrected to another.
        accepted = conventions.accepted_answers(expected) or ()
        return self._outcome(score, next((one for one in accepted if any_accepted(action, one)), expected))

    def skip(self, observation: Observation) -> Outcome:
        _, expected = self._row(observation.state)
        return Outcome() if expected is None else self._outcome(0.0, expected)

    def labelled(self) -> Iterator[tuple[str, Any]]:
        """The task, as text, and the answer of each row that has an answer."""
        self.check_has_answers()
        return ((task.text, answer) for task, answer in self.to_learn())

    def check_has_answers(self) -> None:
        if self.expected is None:
            raise InputError(f"{self.rows.name} has no column of answers. Name it with `expected`.")

    def to_learn(self) -> Iterator[tuple[Task, Any]]:
        """Each task whose right answer is known, with that answer as memory would keep it."""
        answers = ((task, conventions.answer_to_learn(expected, self.scoring)) for task, expected in self.tasks())
        return ((task, answer) for task, answer in answers if answer is not None)

    def is_masked(self, number: int) -> bool:
        """Whether redaction has changed the row's task."""
        return False

    def pairs(self) -> Iterator[tuple[str, Any]]:
        """Each row's task, as text, and its answer."""
        return ((task.text, expected) for task, expected in self.tasks())

    def tasks(self) -> Iterator[tuple[Task, Any]]:
        """As `pairs`, with each task whole."""
        return ((example.task, example.expected) for example in self.examples())

    def examples(self) -> Iterator[Example]:
        """As `tasks`, with what a log says besides."""
        return (replace(example, expected=self._spelled(example.expected)) for example in self._read())

    def _outcome(self, score: float | None, expected: Any, *, as_written: bool = False) -> Outcome:
        if self.reveal == "score":
            return Outcome(score, "" if score is None else f"scored {score:g}")
        answer = expected if as_written else conventions.answer_to_learn(expected, self.scoring)
        return Outcome(score, f"expected {as_text(expected if answer is None else answer)}", expected=answer)

    def _spelled(self, expected: Any) -> Any:
        """A label as it is spelled among the choices."""
        if self.multi_label and expected is not None:
            return label_sets.read(expected, self._labels)
        return self._labels.get(key(expected), expected) if self._labels and expected is not None else expected

    def _read(self) -> Iterator[Example]:
        for row in self.rows:
            try:
                example = example_from(row.line, row.values, self.roles, self.charter)
                if self.multi_label and example.expected is not None:
                    example = replace(example, expected=label_sets.read(example.expected))
            except InputError as error:
                raise InputError(f"{self.rows.where(row.line)}: {error}") from None
            yield example

    def _row(self, number: int) -> tuple[Task, Any]:
        """A row's task and answer. Rows are streamed, and lanes ask almost in order, so a short window serves."""
        with self._lock:
            is_behind_window = number < self._position and number not in self._window
            if self._reader is None or is_behind_window:
                self._reader = self._read()
                self._position = 0
                self._window = {}
            while number not in self._window:
                example = next(self._reader, None)
                if example is None:
                    raise InputError(f"{self.rows.name} lost rows during the run. Restore it, then resume.")
                self._window[self._position] = (example.task, self._spelled(example.expected))
                self._window.pop(self._position - self._window_size, None)
                self._position += 1
            return self._window[number]

    def _survey(self) -> None:
        """Read every row, to set the size, the fingerprint, the scorer and the choices."""
        self.objection: str | None = None
        """Why no new work may start on these rows. A paused run still goes on with them."""
        self.bad_score: str | None = None
        """Where a log's score cannot be read. Its answers are then all taken as right."""
        self.roles = self._chosen
        if self._chosen.log:
            log = replace(self._chosen.log, score_range=self.score_range)
            self.bad_score = log.first_bad_score(self.rows)
            self.roles = replace(self._chosen, log=None if self.bad_score else log)
        if self.bad_score:
            evidence = find_trace_evidence(self.rows, is_log=False)
            self.roles = replace(self.roles, privacy=replace(self.roles.privacy, trace_evidence=evidence))
        self._tally()
        self.answers.warn_of_blanks(self.rows.name)
        self.scoring = self.named_scorer or self._default_scorer()
        has_choices = (self.scoring == "exact" or self.multi_label) and self.answers.are_choices()
        self._labels = self.answers.spellings if has_choices else {}
        self.choices = sorted(self._labels.values()) or None

    def _tally(self) -> None:
        digest = hashlib.sha256()
        self.answers = AnswerTally(multi_label=self.multi_label)
        self.size = 0
        self.wrong_answers = 0
        self.private_row_count = 0
        self._has_conversations = False
        for example in self._read():
            self.size += 1
            self.wrong_answers += example.wrong is not None
            self.private_row_count += example.task.is_private
            self._has_conversations |= isinstance(example.task.value, list)
            digest.update(json.dumps(example.identity, sort_keys=True, default=str).encode())
            if "picture" in marks.parts(example.task.text):
                self._window_size = WINDOW_WITH_PICTURES
            if example.expected is not None or example.wrong is not None:
                # A conversation can hold its own answer.
                self.expected = self.expected or self.inputs[0]
            if example.expected is None:
                self.answers.blanks += 1
                continue
            if self.named_scorer in ("number", "json", "set", "assert"):
                self._refuse_unscorable(example, str(self.named_scorer))
            self.answers.add(example.expected)
        self.fingerprint = digest.hexdigest()[:16]

    def _default_scorer(self) -> str:
        """Under a schema, an answer is to be given as it is written."""
        column = None if self.has_schema else self.roles.reference
        scorer = self.answers.scorer_by_convention(column) if column else None
        if column == "assert" and self.answers.structured and scorer != "assert":
            self.objection = f"{self.rows.name}: {ASSERTION_OBJECTS}"
        try:
            for example in self._read() if scorer == "assert" else ():
                self._refuse_unscorable(example, "assert")
        except InputError as error:
            self.objection = str(error)
            scorer = None
        return scorer or self.answers.plain_scorer()

    def _refuse_unscorable(self, example: Example, scorer: str) -> None:
        try:
            SCORERS[scorer](example.expected, example.expected)
        except InputError as error:
            raise InputError(f"{self.rows.where(example.line)}: {error}") from None
