"""What a dataset's right answers are like, which decides its default scorer and whether it has choices."""

import logging
import re
from collections import Counter
from typing import Any

from safla.environments import conventions
from safla.files.columns import loose
from safla.learning import label_sets
from safla.learning.answers import as_text, key

MAX_CHOICES = 250
BLANK_CELLS = (
    "%s: rows with a blank answer count as not yet labelled, and there are %d. Write %s where no label applies."
)
_LISTS_THAT_ARE_ONE_ANSWER = ("label", "intent", "categor", "class", "team", "tag", "topic", "entit", "token", "output")
"""A list under a name that holds one of these is the whole answer, and no choice of accepted ones."""


def is_promptfoo_answer(column: str) -> bool:
    return re.fullmatch(r"__expected\d*", column, re.IGNORECASE) is not None


class AnswerTally:
    def __init__(self, *, multi_label: bool = False) -> None:
        self.multi_label = multi_label
        self.total = 0
        self.structured = 0
        self.blanks = 0
        self.empty_sets = 0
        self.spellings: dict[str, str] = {}
        """The first spelling of each label, by its key."""
        self.lists = 0
        """The answers that are lists of texts."""
        self._solutions = 0
        self._assertions = 0
        self._has_assertion = False
        self._has_unmistakable_assertion = False
        self._counts = Counter[str]()

    def add(self, expected: Any) -> None:
        if self.multi_label:
            self.empty_sets += not expected
            for label in expected:
                self._count(label)
        else:
            self._count(expected)
            self._note_convention(expected)

    def warn_of_blanks(self, source: str) -> None:
        """In a file that never writes the empty set, a blank cell may be meant as it."""
        if self.multi_label and self.total and self.blanks and not self.empty_sets:
            logging.getLogger("safla").warning(BLANK_CELLS, source, self.blanks, label_sets.NO_LABEL)

    def plain_scorer(self) -> str:
        """For answers that are to be given as they are written."""
        if self.multi_label:
            return "set"
        return "json" if self.structured and self.structured == self.total else "exact"

    def scorer_by_convention(self, column: str) -> str | None:
        if self._has_assertion and (is_promptfoo_answer(column) or self._has_unmistakable_assertion):
            return "assert"
        if self._assertions > self.total / 2:
            return "assert"
        if self.lists and not any(word in loose(column) for word in _LISTS_THAT_ARE_ONE_ANSWER):
            return "any"
        return "result" if self._solutions > self.total / 2 else None

    def are_choices(self) -> bool:
        """Whether the answers are a closed set of labels."""
        labels = len(self.spellings)
        # Labels seen only once estimate the chance that the next row has a new one (Good–Turing).
        seen_once = list(self._counts.values()).count(1)
        is_closed = seen_once <= self.total / 5 and labels <= self.total / 2
        return is_closed and not self.structured and 1 < labels <= MAX_CHOICES

    def _count(self, expected: Any) -> None:
        self.total += 1
        if isinstance(expected, dict | list):
            self.structured += 1
        if len(self.spellings) <= MAX_CHOICES:
            self.spellings.setdefault(key(expected), as_text(expected).strip())
            self._counts[key(expected)] += 1

    def _note_convention(self, expected: Any) -> None:
        if assertions := conventions.assertions_in(expected):
            self._has_assertion = True
            self._assertions += not all(assertion.may_be_an_answer for assertion in assertions)
            self._has_unmistakable_assertion |= any(assertion.is_unmistakable for assertion in assertions)
        elif accepted := conventions.accepted_answers(expected):
            # A list of numbers is more often one answer, such as a sorted list or a pair of coordinates.
            self.lists += any(isinstance(answer, str) for answer in accepted)
        elif conventions.result_of(expected):
            self._solutions += 1
