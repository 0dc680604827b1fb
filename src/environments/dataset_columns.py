"""Works out which columns of a table hold the task, which holds the answer, and which judge that answer."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from safla.environments import dataset_logs as logs
from safla.environments.dataset_answers import AnswerTally, is_promptfoo_answer
from safla.environments.dataset_chats import conversation_in, without_reply
from safla.environments.dataset_exports import (
    EXPORTED_ANSWER,
    PRIVATE_COLUMN,
    USER_COLUMN,
    WHOLE_TASK,
    DataOfExport,
    holds_exported_answers,
)
from safla.environments.dataset_logs import Log
from safla.environments.dataset_names import ANSWERS, INPUTS, Named, existing, inner_paths, listing
from safla.environments.dataset_privacy import Privacy, find_trace_evidence, find_user_paths, is_user_id_name
from safla.errors import InputError
from safla.files.columns import loose
from safla.files.nested import value_at
from safla.files.tables import Table, blank
from safla.learning.answers import key
from safla.learning.fields import structure_in

CONVERSATIONS = ("messages", "conversations", "conversation", "contents")
_SYSTEM_PROMPTS = ("system", "system_instruction")
_OTHER_ANSWERS = ("labels", "answers", "gold", "gold_label", "ground_truth", "reference", "ideal", "solution")
_SAMPLE_ROWS = 300


class UnclearColumn(InputError):
    """It takes the user to say which of these columns is the input, or the answer."""

    def __init__(self, message: str, setting: str = "input", columns: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.setting = setting
        self.columns = columns


@dataclass(frozen=True)
class Columns:
    inputs: Sequence[str]
    expected: str | None
    context: Sequence[str] = ()
    metadata: Sequence[str] = ()
    log: Log | None = None
    variables: Sequence[str] = ()
    """All the columns that make up the task, as promptfoo or Alpaca write it. The fingerprint has only `inputs`."""
    is_export: bool = False
    """SAFLA wrote the table as CSV or as a sheet, so a cell may hold JSON, or a guard against formulas."""
    reference: str | None = None
    """The column of answers that may follow a convention of evaluation sets, as those that someone gave do not."""
    assertions: Sequence[str] = ()
    """In promptfoo's tests, `__expected1`, `__expected2` and so on. The fingerprint has only `expected`."""
    system: str | None = None
    """The system prompt, where it stands beside a conversation."""
    privacy: Privacy = field(default_factory=Privacy)

    @property
    def task(self) -> Sequence[str]:
        return self.variables or self.inputs

    def ignored(self, table: Table) -> list[str]:
        shown = [*self.task, self.system, *self.context]
        names = [*shown, self.expected, *self.assertions, *self.metadata, *(self.log.columns if self.log else ())]
        names += [PRIVATE_COLUMN, *(path[0] for path in self.privacy.user_paths)]
        used = {name if name in table.columns else name.partition(".")[0] for name in names if name}
        return [name for name in table.columns if name not in used]


def choose_columns(table: Table, named: Named) -> Columns:
    """A column is the one that the user named, or else the one with a usual name, or else the only one left."""
    columns = _choose_roles(table, named)
    return replace(columns, privacy=_choose_privacy(table, named, columns))


def _choose_privacy(table: Table, named: Named, columns: Columns) -> Privacy:
    if named.user or USER_COLUMN in table.columns:
        user_paths: list[tuple[str, ...]] = [(existing(table, named.user or USER_COLUMN),)]
    else:
        user_paths = find_user_paths(table, shown=[*columns.task, *columns.context], answer=columns.expected)
    # In an export of answers, a reviewer's verdicts do not turn the developer's dataset into traffic.
    log = columns.log.of_data if columns.log and holds_exported_answers(table) else columns.log
    evidence = find_trace_evidence(table, is_log=log is not None)
    return Privacy(user_paths, evidence, PRIVATE_COLUMN in table.columns, named.share)


def _choose_roles(table: Table, named: Named) -> Columns:
    if holds_exported_answers(table) and (columns := _of_data_in_export(table, named)):
        return columns
    named = _as_the_table_spells(table, _with_whole_task(table, named))
    columns = _task_and_answer(table, _with_usual_context(table, named))
    _refuse_answer_in_sight(table, columns.expected, [*columns.inputs, *columns.context])
    is_export = holds_whole_tasks(table) or holds_exported_answers(table)
    columns = replace(columns, is_export=table.is_grid and is_export, system=_system_prompt(table, columns))
    log = _log(table, named, columns)
    return replace(columns, log=log, reference=None if log else _reference(table, columns.expected))


def _task_and_answer(table: Table, named: Named) -> Columns:
    assertions = [] if named.expected else _numbered_assertions(table)
    expected = named.expected or ("answer" if holds_exported_answers(table) else next(iter(assertions), None))
    inputs = list(named.inputs) or _usual_inputs(table, taken=[expected, *named.all])
    expected = expected or _usual(table, ANSWERS, "expected", taken=[*inputs, *named.all])
    # With no other column to be the input, `user` may hold the user's message.
    taken = [*inputs, expected, *named.all, *_find_attribution_columns(table, include_ambiguous=bool(inputs))]
    unused = [name for name in table.columns if name not in taken and key(name) != "id"]
    variables = _variables(table, named, expected, inputs) or _with_instruction(named, inputs, expected, unused)
    if not inputs:
        inputs = variables or [_only_input(table, unused)]
    elif unused and not expected and not named.inputs:
        inputs, expected = _with_only_answer(table, inputs, [name for name in unused if name not in variables])
    return Columns(inputs, expected, named.context, named.metadata, variables=variables, assertions=assertions)


def _find_attribution_columns(table: Table, *, include_ambiguous: bool) -> list[str]:
    """Return the columns that say whose row it is. Such a column is the task or the answer only if it is named."""
    user_columns = [name for name in table.columns if is_user_id_name(name, include_ambiguous=include_ambiguous)]
    return [*user_columns, *_named_as(table.columns, ["metadata"]), USER_COLUMN, PRIVATE_COLUMN]


def _of_data_in_export(table: Table, named: Named) -> Columns | None:
    """Where the run's data had right answers, it is read as it was, and a person's verdicts count besides."""
    data = DataOfExport(table)
    if named.expected or any(table.column(name) and not data.column(name) for name in named.all):
        return None
    has_replies = _has_replies(data)
    # A column with no usual name may be anything, since the run may have been told to ignore it.
    usual = _named_as(data.columns, [*ANSWERS, *_OTHER_ANSWERS, *logs.WRITTEN_BY_A_MODEL])
    if not has_replies and not _filled(data, [*usual, *_numbered_assertions(data)]):
        return None
    own = _choose_roles(data, named)
    if not has_replies and not own.expected:
        return None
    log = replace(_persons_verdicts(table, named), of_data=own.log and own.log.renamed(data.heading))
    return replace(
        own,
        inputs=list(map(data.heading, own.inputs)),
        variables=list(map(data.heading, own.variables)),
        metadata=list(map(data.heading, own.metadata)),
        assertions=list(map(data.heading, own.assertions)),
        expected=own.expected and data.heading(own.expected),
        log=log,
        is_export=table.is_grid,
    )


def _persons_verdicts(export: Table, named: Named) -> Log:
    filled = _filled(export, ["score", "note", "correction"] if named.score is not False else [])
    return Log(
        score="score" if "score" in filled else None,
        note="note" if "note" in filled else None,
        corrections=["correction"] if "correction" in filled else [],
        trusts_silence=False,
        judged="answer",
    )


def _has_replies(data: Table) -> bool:
    """Whether a conversation ends in its own answer."""
    cells = (row.values[name] for name in _conversations(data, data.columns) for row in data)
    return any(without_reply(messages)[1] is not None for messages in map(conversation_in, cells) if messages)


def rival_answers(table: Table, named: Named, columns: Columns) -> list[str]:
    """Ignored columns that could be the answer, in place of one that was chosen by its name alone."""
    if named.expected or not columns.expected or columns.log:
        return []
    if holds_exported_answers(table) or is_promptfoo_answer(columns.expected):
        return []
    # In a helpdesk's export, `answer` is the reply that was sent, and the label has a name of the firm's own.
    may_be_a_reply = _is_among(columns.expected, logs.GIVEN_ANSWERS)
    ignored = [name for name in columns.ignored(table) if not _is_among(name, [*logs.SCORES, "id"])]
    with_labels = _holding_labels(table, ignored) if may_be_a_reply and ignored else []
    # In a set of questions and answers, `category` only sorts them.
    replies = [name for name in ignored if _is_among(columns.expected, ["category"]) and _is_named_as_a_reply(name)]
    return [name for name in ignored if name in [*with_labels, *replies] or _is_among(name, _OTHER_ANSWERS)]


def _is_named_as_a_reply(column: str) -> bool:
    return loose(column).endswith("answer") or _is_among(column, logs.WRITTEN_BY_A_MODEL)


def holds_whole_tasks(table: Table) -> bool:
    return set(WHOLE_TASK) <= set(table.columns)


def _with_whole_task(table: Table, named: Named) -> Named:
    if named.inputs or not holds_whole_tasks(table):
        return named
    return replace(
        named, inputs=["task"], context=named.context or ["context"], metadata=named.metadata or ["metadata"]
    )


def _with_usual_context(table: Table, named: Named) -> Named:
    """A column called `context` is the task only where no other could be."""
    spare = [name for name in table.columns if name not in named.all]
    context = _named_as(spare, ["context"])
    tasks = {*_named_as(spare, INPUTS), *_conversations(table, spare)}.difference(context)
    return replace(named, context=context) if context and tasks and not named.inputs and not named.context else named


def _conversations(table: Table, columns: Sequence[str]) -> list[str]:
    """Gemini calls one `contents`, as other tables call a plain text."""
    cells = next(iter(table)).values
    found = _named_as(columns, CONVERSATIONS)
    return [name for name in found if name != "contents" or isinstance(structure_in(cells.get(name)), list)]


def _numbered_assertions(table: Table) -> list[str]:
    columns = sorted(filter(is_promptfoo_answer, table.columns))
    return columns if any(name[-1].isdigit() for name in columns) else []


def _system_prompt(table: Table, columns: Columns) -> str | None:
    is_chat = len(columns.task) == 1 and _is_among(columns.task[0], CONVERSATIONS)
    cell = value_at(next(iter(table)).values, columns.task[0])
    prompts = _named_as(columns.ignored(table), _SYSTEM_PROMPTS) if is_chat and conversation_in(cell) else []
    return next(iter(prompts), None)


def _as_the_table_spells(table: Table, named: Named) -> Named:
    return replace(
        named,
        inputs=[existing(table, name) for name in named.inputs],
        expected=named.expected and existing(table, named.expected),
        context=[existing(table, name) for name in named.context],
        metadata=[existing(table, name) for name in named.metadata],
        score=named.score and existing(table, named.score),
        note=named.note and existing(table, named.note),
        user=named.user and existing(table, named.user),
    )


def _usual(table: Table, names: Sequence[str], setting: str, taken: Sequence[str | None]) -> str | None:
    columns = [column for column in map(table.column, names) if column and column not in taken]
    if len(columns) > 1:
        message = f"{table.name}: `{columns[0]}` and `{columns[1]}` could each be the {setting} column."
        raise UnclearColumn(f"{message} {how_to_choose(setting)}", setting, columns)
    return columns[0] if columns else None


def _usual_inputs(table: Table, taken: Sequence[str | None]) -> list[str]:
    usual = _usual(table, INPUTS, "input", taken)
    return [usual] if usual else []


def how_to_choose(setting: str) -> str:
    return f"Choose with --{setting} NAME, or with `{setting}` in the loop file's [environment] or in Python."


def _only_input(table: Table, unused: list[str]) -> str:
    if holds_exported_answers(table):
        unused = [name for name in unused if name not in EXPORTED_ANSWER]
    likely = _conversations(table, unused) or unused
    if len(likely) != 1:
        message = f"{table.name}: which column is the input? {listing(table)} {how_to_choose('input')}"
        raise UnclearColumn(message, "input", [*unused, *inner_paths(table)])
    return likely[0]


def _with_only_answer(table: Table, inputs: list[str], unused: list[str]) -> tuple[list[str], str | None]:
    """The inputs and the answer. A conversation beside its own first prompt is the task, and holds the answer."""
    if len(unused) == 1:
        return inputs, unused[0]
    if conversations := _conversations(table, unused):
        return conversations[:1], None
    likely = _named_as(unused, [*_OTHER_ANSWERS, *logs.WRITTEN_BY_A_MODEL])
    if len(likely) != 1:
        message = f"{table.name}: which column is the answer? {listing(table)} {how_to_choose('expected')}"
        raise UnclearColumn(f"{message} If there is none, name the input.", "expected", unused)
    return inputs, likely[0]


def _variables(table: Table, named: Named, expected: str | None, inputs: Sequence[str]) -> list[str]:
    if not is_promptfoo_answer(expected or "") or named.inputs:
        return []
    taken = [*named.all, *_find_attribution_columns(table, include_ambiguous=bool(inputs))]
    return [name for name in table.columns if not name.startswith("__") and name not in taken and key(name) != "id"]


def _with_instruction(named: Named, inputs: list[str], expected: str | None, unused: list[str]) -> list[str]:
    """As Alpaca and Dolly write a task, `input` or `context` is what the `instruction` is about, and is often empty."""
    instruction = _named_as(unused, ["instruction"])
    is_the_answer = not expected and unused == instruction
    if not instruction or is_the_answer or named.inputs:
        return []
    return [*instruction, *inputs] if _named_as(inputs, ["input", "context"]) else []


def _refuse_answer_in_sight(table: Table, expected: str | None, shown: Sequence[str]) -> None:
    if expected in shown:
        raise InputError(f"{table.name}: `{expected}` is both an input and the answer, so the policy would see it.")
    for name in shown:
        if expected and expected not in table.columns and expected.startswith(f"{name}."):
            raise InputError(
                f"{table.name}: the answer `{expected}` is inside `{name}`, so the policy would see it. "
                f"Name only the parts that it may see. {listing(table)}"
            )


def _log(table: Table, named: Named, columns: Columns) -> Log | None:
    """Its columns are found by their names only beside an answer that someone gave, such as an `output`."""
    spare = columns.ignored(table) if _holds_replies(columns) and named.score is not False else []
    is_exported = bool(spare) and holds_exported_answers(table)
    spare = _with_feedback_opened(table, spare)
    score = named.score or _usual_score(table, spare)
    corrections = _filled(table, _named_as(spare, logs.CORRECTIONS))
    note_names = logs.NOTES if score or corrections or is_exported else _lone_notes(columns)
    notes = _filled(table, [name for name in _named_as(spare, note_names) if name != score])
    log = Log(score, named.note or next(iter(notes), None), corrections, trusts_silence=not score)
    return log if log.columns else None


def _with_feedback_opened(table: Table, spare: list[str]) -> list[str]:
    """A column of objects such as `{"score": 0, "comment": "..."}` gives way to the paths of their fields."""
    for column in _named_as(spare, ["feedback", "user_feedback"]):
        cells = (structure_in(row.values.get(column), "{") for row in table)
        fields = dict.fromkeys(name for cell in cells if isinstance(cell, dict) for name in cell)
        if _named_as(fields, logs.SCORES):
            return [*(name for name in spare if name != column), *(f"{column}.{name}" for name in fields)]
    return spare


def _lone_notes(columns: Columns) -> Sequence[str]:
    """The names of those that judge with no score beside them. Others may only say where the answer comes from."""
    return () if _is_among(columns.expected or "", ["answer"]) else logs.CRITIQUES


def _reference(table: Table, expected: str | None) -> str | None:
    is_the_agents_own = expected == "answer" and holds_exported_answers(table)
    return None if is_the_agents_own or holds_whole_tasks(table) else expected


def _holds_replies(columns: Columns) -> bool:
    if columns.expected is None:
        return _is_among(columns.inputs[0], CONVERSATIONS)
    return _is_among(columns.expected.rpartition(".")[2], logs.GIVEN_ANSWERS)


def _usual_score(table: Table, spare: Sequence[str]) -> str | None:
    verdicts = [name for name in _named_as(spare, logs.NOTES) if _holds_verdicts(table, name)]
    return next(iter(_filled(table, [*_named_as(spare, logs.SCORES), *verdicts])), None)


def _named_as(columns: Iterable[str], names: Sequence[str]) -> list[str]:
    """In the order of the names. A field of `feedback` goes by its own name."""
    by_name = {re.sub(r"^(user)?feedback\.", "", loose(column)): column for column in columns}
    return [by_name[name] for name in map(loose, names) if name in by_name]


def _is_among(column: str, names: Sequence[str]) -> bool:
    return bool(_named_as([column], names))


def _filled(table: Table, columns: Sequence[str]) -> list[str]:
    return [name for name in columns if any(not blank(value_at(row.values, name)) for row in table)]


def _holds_verdicts(table: Table, column: str) -> bool:
    """A column called `feedback` may hold words such as `up` and `down`, or numbers, in place of notes."""
    cells = (value_at(row.values, column) for row in table)
    return all(blank(cell) or logs.is_verdict_word(cell) or key(cell).lstrip("-").isdecimal() for cell in cells)


def _holding_labels(table: Table, columns: Sequence[str]) -> list[str]:
    tallies = {name: AnswerTally() for name in columns}
    for row in islice(table, _SAMPLE_ROWS):
        for name, tally in tallies.items():
            if not blank(cell := row.values.get(name)):
                tally.add(cell)
    return [name for name, tally in tallies.items() if tally.are_choices()]
