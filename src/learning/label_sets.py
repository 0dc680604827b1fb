"""Answers that are sets of labels. Each is kept as a list in one order, so that equal sets are equal answers."""

import json
import re
from collections.abc import Container, Iterable, Mapping
from typing import Any, TypeGuard

from safla.errors import InputError
from safla.learning.answers import as_text, key

NO_LABEL = "[]"
"""How a cell says that no label applies. A blank one says that nobody has labelled the row."""
_COMMA = re.compile(r"[,\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}\N{ARABIC COMMA}]")


def is_label_set(answer: Any) -> TypeGuard[list[str]]:
    return isinstance(answer, list) and all(isinstance(label, str) for label in answer)


def ordered(labels: Iterable[str]) -> list[str]:
    """In alphabetical order, and each once. Of two that differ only in case or spacing, the first stands."""
    by_key: dict[str, str] = {}
    for label in labels:
        by_key.setdefault(key(label), label)
    return [by_key[label_key] for label_key in sorted(by_key)]


def read(written: Any, choices: Mapping[str, str] | None = None) -> list[str]:
    """The set in a list, or in text with commas or JSON. `choices` gives the spelling of each label by its key."""
    choices = choices or {}
    items = _items_in(written, choices) if isinstance(written, str) else written
    if not isinstance(items, list | tuple | set | frozenset):
        items = [items]
    if not all(isinstance(item, str | int | float) for item in items):
        raise InputError("A set of labels must be a list of texts, or one text with commas between the labels.")
    labels = [as_text(item).strip() for item in items]
    return ordered(choices.get(key(label), label) for label in labels if label)


def labels_in(answer: Any) -> list[str]:
    """Those of a stored answer. A choice's name, or a label from before answers were sets, is a set of one."""
    return answer if is_label_set(answer) else [as_text(answer)]


def keys_in(answer: Any) -> set[str]:
    return set(map(key, labels_in(answer)))


def is_among(answer: Any, choices: Container[str], *, multi_label: bool) -> bool:
    """Whether the answer is one of the choices or, with `multi_label`, a set of them. `choices` holds keys."""
    if multi_label:
        return all(label in choices for label in keys_in(answer))
    return key(answer) in choices


def as_cell(answer: Any) -> Any:
    """A set as text that `read` reads back. Anything else stays as it is."""
    if not is_label_set(answer):
        return answer
    if not answer or any("[" in label or _COMMA.search(label) for label in answer):
        return as_text(answer)
    return ", ".join(answer)


def _items_in(text: str, choices: Mapping[str, str]) -> Any:
    if key(text) in choices:
        return [text]
    text = text.strip()
    if not (text.startswith("[") and text.endswith("]")):
        return _COMMA.split(text)
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        # This is how a data frame writes a list into a cell.
        return [item.strip().strip("'\"") for item in text[1:-1].split(",")]
