"""Saying how a dataset was understood, before any call is paid for."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from safla.environments import dataset_logs as logs
from safla.environments.dataset import Dataset
from safla.environments.dataset_chats import shows_its_reply
from safla.environments.dataset_columns import how_to_choose, rival_answers
from safla.environments.dataset_names import inner_paths
from safla.errors import InputError
from safla.files.columns import loose
from safla.files.first_row import is_sentence
from safla.files.nested import value_at
from safla.files.tables import blank
from safla.learning import label_sets
from safla.learning.answers import key, keyed

SAMPLE_ROWS = 300
MOST_NAMED = 12
LONGEST_NAME = 40
ENDINGS_OF_ANSWERS = ("label", "answer", "expected", "output", "groundtruth")
CONVENTIONS = {
    "any": "each list holds the accepted answers",
    "assert": "the answers are assertions",
    "result": "only the result of each worked solution counts",
}


def announce(
    dataset: Dataset,
    redact: Callable[[Any], Any],
    choices: Sequence[str] = (),
    today: Callable[[Any], Any] = lambda name: name,
) -> None:
    """Log what was understood, and warn of what may be wrong. `today` gives a renamed label's present name."""
    if dataset.objection:
        raise InputError(dataset.objection)
    # Beside a plain `answer`, a number may be anything, such as a count of votes.
    is_surely_a_log = dataset.named.score or key(dataset.roles.expected) != "answer"
    if dataset.bad_score and is_surely_a_log:
        raise InputError(dataset.bad_score)
    log = logging.getLogger("safla")
    name = Path(dataset.rows.name).name
    facts = [f"  {heading}: {fact}" for heading, fact in _facts(dataset, redact) if fact]
    log.info("\n".join([f"{name}: {_rows(dataset.size or 0)}", *facts]))
    for doubt in _doubts(dataset):
        log.warning("%s: %s", name, doubt)
    if strays := _stray_labels(dataset, choices, today):
        counted = _listed([f"{_short(redact(label))} ({_rows(count)})" for label, count in strays.most_common()])
        advice = "The agent cannot give them. Add them to `choices`, or correct the rows."
        log.warning("%s: these labels are not among the choices: %s. %s", name, counted, advice)


def _facts(dataset: Dataset, redact: Callable[[Any], Any]) -> Iterator[tuple[str, str | None]]:
    columns = dataset.roles
    answers = dataset.answers
    yield "Header", "none, so the first row is data" if dataset.rows.is_numbered else None
    yield "Rows", dataset.rows.place and f"those under {_short(dataset.rows.place)}"
    yield "Input", _names(columns.task)
    yield "System prompt", columns.system
    yield "Context", _names(columns.context)
    yield "Metadata", _names(columns.metadata)
    yield "User", _names(columns.privacy.user_columns)
    answer = _names(columns.assertions) or columns.expected
    yield "Answer", answer or ("the assistant's last turn" if dataset.expected else "none, so no scores")
    if columns.log:
        yield "Score", _scores(columns.log)
        yield "Note", columns.log.note
        yield "Right answer, where it is filled", _names(columns.log.corrections)
        yield "Wrong answers", _rows(dataset.wrong_answers) if dataset.wrong_answers else None
    yield "Ignored", ", ".join(map(_short, columns.ignored(dataset.rows)))
    if dataset.expected:
        yield "No right answer", _rows(answers.blanks) if answers.blanks else None
        yield "Scorer", _scorer(dataset)
        yield f"Labels ({len(answers.spellings)})", _names(redact(_labels(dataset)))
    yield "Private", _describe_private_rows(dataset)


def _describe_private_rows(dataset: Dataset) -> str | None:
    if not dataset.private_row_count:
        return None
    privacy = dataset.roles.privacy
    rows = _rows(dataset.private_row_count)
    if privacy.share is False:
        return f"{rows}, as `share` is false"
    if privacy.has_private_column:
        reason = "the export marks them so"
    else:
        reason = privacy.trace_evidence or "the file has user ids"
    return f"{rows}, as {reason}. To let every user's requests use them, give --share or `share = true`."


def _scores(log: logs.Log) -> str | None:
    lowest, highest = log.score_range
    names = [one.score for one in (log, log.of_data) if one and one.score]
    return f"{_names(names)}, from {lowest:g} to {highest:g}" if names else None


def _scorer(dataset: Dataset) -> str:
    name = getattr(dataset.scoring, "__name__", str(dataset.scoring))
    if dataset.named_scorer is None and name in CONVENTIONS:
        return f"{name}, as {CONVENTIONS[name]}. The `scorer` setting chooses another."
    if dataset.named_scorer is None and dataset.answers.lists:
        return f'{name}. For sets of labels, set `multi_label`; for lists of accepted answers, `scorer = "any"`.'
    return name


def _labels(dataset: Dataset) -> list[str]:
    """In a short file they need not repeat."""
    spellings = sorted(dataset.answers.spellings.values())
    are_few = len(spellings) <= MOST_NAMED and not dataset.answers.structured and not any(map(is_sentence, spellings))
    return spellings if dataset.choices or (are_few and dataset.scoring in ("exact", "set")) else []


def _doubts(dataset: Dataset) -> Iterator[str]:
    table = dataset.rows
    columns = dataset.roles
    if dataset.bad_score:
        yield f"every answer is taken as right. {dataset.bad_score}"
    if rivals := rival_answers(table, dataset.named, columns):
        yield f"`{columns.expected}` is taken as the answer, but {_names(rivals)} could be. {how_to_choose('expected')}"
    yield from _doubts_of_ignored_columns(dataset)
    if columns.expected is None:
        yield from _doubts_of_answers_in_sight(dataset)
    if columns.ignored(table) and not columns.log and _inputs_tell_too_little(dataset):
        yield "many rows have the same input and different answers. To show more columns, give --input for each."
    if table.is_grid and dataset.named.header is None and not dataset.named.all and is_sentence(columns.inputs[0]):
        yield "the first row is taken as the header. If it is a task, use --no-header or `header = false`."


def _doubts_of_ignored_columns(dataset: Dataset) -> Iterator[str]:
    columns = dataset.roles
    ignored = columns.ignored(dataset.rows)
    if not dataset.named.inputs and (options := [name for name in ignored if key(name) in ("choices", "options")]):
        yield f"the model is not shown `{options[0]}`. To show it, give --input for it and for `{columns.inputs[0]}`."
    if (
        not columns.expected
        or (columns.log and (columns.log.score or columns.log.judged))
        or dataset.named.score is False
    ):
        return
    replies = [name for name in ignored if _is_written_by_a_model(name)]
    if replies and not dataset.named.expected and _may_judge(dataset, columns.expected):
        advice = f"give --expected {replies[0]} --score {columns.expected}"
        yield f"`{columns.expected}` is taken as the answer. If it says whether `{replies[0]}` is right, {advice}."
    judges = [name for name in ignored if _is_written_by_a_model(columns.expected) and _may_judge(dataset, name)]
    if judges:
        yield f"no column is taken as the score. If {_names(judges)} judges the answers, name it with --score."


def _is_written_by_a_model(column: str) -> bool:
    return loose(column) in map(loose, logs.WRITTEN_BY_A_MODEL)


def _may_judge(dataset: Dataset, column: str) -> bool:
    """By its name, or since it holds only words such as `true` and `down`, or 0 and 1."""
    if any(word in loose(column) for word in ("score", "rating", "stars")):
        return True
    cells = (row.values.get(column) for row in islice(dataset.rows, SAMPLE_ROWS))
    values = {key(cell) for cell in cells if not blank(cell)}
    return len(values) > 1 and all(logs.is_verdict_word(value) or value in ("0", "1", "-1") for value in values)


def _doubts_of_answers_in_sight(dataset: Dataset) -> Iterator[str]:
    if not dataset.expected and (path := _answer_inside_input(dataset)):
        yield f"the model is shown `{path}`. If that is the answer, give --expected {path}, and --input for the rest."
    column = dataset.roles.task[0]
    if row := next((row for row in dataset.rows if shows_its_reply(value_at(row.values, column))), None):
        yield (
            f"the model is shown the assistant's last turn, since a role is unknown ({dataset.rows.where(row.line)}). "
            "If that turn is the answer, call the other speaker `user`."
        )


def _answer_inside_input(dataset: Dataset) -> str | None:
    shown = tuple(f"{name}." for name in dataset.roles.task)
    paths = (path for path in inner_paths(dataset.rows) if path.startswith(shown))
    return next((path for path in paths if loose(path).endswith(ENDINGS_OF_ANSWERS)), None)


def _inputs_tell_too_little(dataset: Dataset) -> bool:
    sample = {(task.text, key(answer)) for task, answer in islice(dataset.to_learn(), SAMPLE_ROWS)}
    return len({text for text, _ in sample}) < 0.8 * len(sample)


def _stray_labels(dataset: Dataset, choices: Sequence[str], today: Callable[[Any], Any]) -> Counter[str]:
    if not choices:
        return Counter()
    known = keyed(tuple(choices))
    labels = (label for _, answer in dataset.to_learn() for label in label_sets.labels_in(today(answer)))
    return Counter(label for label in labels if key(label) not in known)


def _names(names: Sequence[str]) -> str:
    return _listed(list(map(_short, names)))


def _listed(items: Sequence[str]) -> str:
    more = len(items) - MOST_NAMED
    named = ", ".join(items[:MOST_NAMED])
    return f"{named} and {more:,} more" if more > 0 else named


def _short(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= LONGEST_NAME else f"{line[: LONGEST_NAME - 1]}…"


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
