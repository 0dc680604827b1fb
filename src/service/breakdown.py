"""How right the answers were in each field, and for each label of a set. The report and evaluations both show it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from safla.environments.scorers import json_fields
from safla.learning import fields, label_sets
from safla.learning.answers import key


@dataclass(frozen=True)
class Marked:
    """An answer with the right one."""

    answer: Any
    """None where there was no answer."""
    expected: Any


@dataclass(frozen=True)
class FieldAccuracy:
    field: str
    """With dots where it is nested."""
    answers: int
    """Those that have the field, or should have had it."""
    right: int
    accuracy: float


@dataclass(frozen=True)
class LabelAccuracy:
    label: str
    right: int
    """Answers that have the label, and should."""
    missed: int
    extra: int
    f1: float


def by_field(answers: Iterable[Marked]) -> list[FieldAccuracy]:
    """The least accurate first. It is empty where the right answers are not objects."""
    counts = Counter[fields.Path]()
    right = Counter[fields.Path]()
    for marked in answers:
        if not isinstance(marked.expected, dict):
            continue
        answer = fields.structure_in(marked.answer)
        given = fields.values_of(answer) if isinstance(answer, dict) else {}
        wanted = fields.values_of(marked.expected)
        counts.update(given.keys() | wanted.keys())
        right.update(path for path in given.keys() & wanted.keys() if json_fields([given[path]], [wanted[path]]) == 1)
    rows = [FieldAccuracy(".".join(path), count, right[path], right[path] / count) for path, count in counts.items()]
    return sorted(rows, key=lambda row: (row.accuracy, row.field))


def by_label(answers: Iterable[Marked]) -> list[LabelAccuracy]:
    """The label with the most mistakes first."""
    spellings: dict[str, str] = {}
    right = Counter[str]()
    missed = Counter[str]()
    extra = Counter[str]()
    for marked in answers:
        given = [] if marked.answer is None else label_sets.labels_in(marked.answer)
        wanted = label_sets.labels_in(marked.expected)
        spellings |= {key(label): label for label in [*given, *wanted]}
        given_keys = label_sets.keys_in(given)
        wanted_keys = label_sets.keys_in(wanted)
        right.update(given_keys & wanted_keys)
        missed.update(wanted_keys - given_keys)
        extra.update(given_keys - wanted_keys)
    rows = [
        LabelAccuracy(label, right[name], missed[name], extra[name], _f1(right[name], missed[name] + extra[name]))
        for name, label in spellings.items()
    ]
    return sorted(rows, key=lambda row: (-row.missed - row.extra, row.label))


def micro_f1(labels: list[LabelAccuracy]) -> float | None:
    """The F1 of all the labels' counts together."""
    if not labels:
        return None
    return _f1(sum(row.right for row in labels), sum(row.missed + row.extra for row in labels))


def _f1(right: int, mistakes: int) -> float:
    return 2 * right / (2 * right + mistakes)
