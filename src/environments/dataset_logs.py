"""A log of answers that were given: its scores, notes and corrections say which of them were right."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from safla.errors import InputError
from safla.files.nested import value_at
from safla.files.tables import Table, blank
from safla.learning.answers import as_text, key
from safla.learning.fields import structure_in
from safla.records.words import BAD, GOOD

SCORES = (
    *("score", "rating", "reward", "thumbs", "vote", "correct", "is_correct", "helpful"),
    *("feedback_score", "user_score", "user_rating", "thumbs_up", "is_helpful", "passed"),
)
CRITIQUES = ("note", "critique", "feedback", "user_feedback", "feedback_comment")
NOTES = (*CRITIQUES, "notes", "comment", "comments")
CORRECTIONS = ("correction", "corrected_output", "corrected_answer")
WRITTEN_BY_A_MODEL = ("output", "response", "completion", "reply", "prediction", "model_output", "model_answer")
GIVEN_ANSWERS = (*WRITTEN_BY_A_MODEL, "answer")
"""A column with any other name, such as `label`, holds the truth whatever stands beside it."""
_PRAISE = ("true", "yes", "up", "thumbs up", "positive", "good", "like", "pass", "correct", "right", "👍")
_BLAME = ("false", "no", "down", "thumbs down", "negative", "bad", "dislike", "fail", "incorrect", "wrong", "👎")
_NOT_SCORED = ("nan", "na", "n/a", "null", "none", "-")
_WORDS = dict.fromkeys(_PRAISE, 1.0) | dict.fromkeys(_BLAME, 0.0)

ScoreRange = tuple[float, float]


@dataclass(frozen=True)
class Verdict:
    """What a row says of its task."""

    expected: Any
    wrong: Any = None
    note: str | None = None


@dataclass(frozen=True)
class Log:
    """The columns that judge each row's answer."""

    score: str | None = None
    note: str | None = None
    corrections: Sequence[str] = ()
    """The first of these that is filled is the right answer."""
    trusts_silence: bool = True
    """An answer of which nothing is said counts as right."""
    score_range: ScoreRange = (0.0, 1.0)
    judged: str | None = None
    """In an export beside its data's right answers, the column of the agent's answers, which this log is about."""
    of_data: Log | None = None
    """In such an export, what judged the data's answers."""

    @property
    def columns(self) -> list[str]:
        own = [name for name in (self.score, self.score and self.judged, self.note, *self.corrections) if name]
        return [*own, *(self.of_data.columns if self.of_data else ())]

    def renamed(self, heading: Callable[[str], str]) -> Log:
        return replace(
            self,
            score=self.score and heading(self.score),
            note=self.note and heading(self.note),
            corrections=list(map(heading, self.corrections)),
            judged=self.judged and heading(self.judged),
            of_data=self.of_data and self.of_data.renamed(heading),
        )

    def verdict(self, answer: Any, cells: Mapping[str, Any]) -> Verdict:
        if self.judged is None:
            return self._verdict(answer, cells)
        earlier = self._earlier()
        before = earlier.verdict(answer, cells) if earlier else Verdict(answer)
        given = cells.get(self.judged)
        now = self._verdict(None if blank(given) else structure_in(given, "{"), cells)
        is_corrected = any(not blank(cells.get(name)) for name in self.corrections)
        expected = now.expected if is_corrected or before.expected is None else before.expected
        wrongs = (wrong for wrong in (now.wrong, before.wrong) if wrong is not None and key(wrong) != key(expected))
        return Verdict(expected, next(wrongs, None), now.note or before.note)

    def _earlier(self) -> Log | None:
        return self.of_data and replace(self.of_data, score_range=self.score_range)

    def _verdict(self, answer: Any, cells: Mapping[str, Any]) -> Verdict:
        score = unit_score(value_at(cells, self.score), self.score_range) if self.score else None
        remark = value_at(cells, self.note) if self.note else None
        note = None if blank(remark) else as_text(remark).strip()
        wrong = answer if score is not None and score < BAD else None
        corrections = (value_at(cells, name) for name in self.corrections)
        correction = next((structure_in(cell, "{") for cell in corrections if not blank(cell)), None)
        if correction is not None:
            return Verdict(correction, None if key(wrong) == key(correction) else wrong, note)
        is_right = self.trusts_silence and note is None if score is None else score >= GOOD
        return Verdict(answer if is_right else None, wrong, note)

    def first_bad_score(self, table: Table) -> str | None:
        """Where it is and what to do, if there is one."""
        for row in table if self.score else ():
            try:
                unit_score(value_at(row.values, self.score or ""), self.score_range)
            except InputError as error:
                return (
                    f"{table.where(row.line)}: `{self.score}` {error} Set `score_range`, or if that column does not "
                    "judge the answers, use --no-score or `score = false`."
                )
        earlier = self._earlier()
        return earlier.first_bad_score(table) if earlier else None


def is_verdict_word(cell: Any) -> bool:
    return key(cell).replace("_", " ") in _WORDS


def unit_score(cell: Any, score_range: ScoreRange) -> float | None:
    """From 0 to 1, for a number within the range or a word such as `up`. None for a blank."""
    if blank(cell) or key(cell) in _NOT_SCORED:
        return None
    if is_verdict_word(cell):
        return _WORDS[key(cell).replace("_", " ")]
    lowest, highest = score_range
    text = key(cell).replace(",", ".").replace("−", "-")
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    score = number / 100 if text.endswith("%") else (number - lowest) / (highest - lowest)
    if not 0 <= score <= 1:
        raise InputError(f"holds {as_text(cell)[:30]!r}, which is no score from {lowest:g} to {highest:g}.")
    return score
