"""Feedback as a caller gives it: its kinds, and how each becomes a score."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any

from safla.errors import InputError
from safla.policy.feedback import to_score
from safla.records.words import BAD, GOOD
from safla.signatures import JsonValue, Text, checked_value

SIGNALS = {"positive": 1.0, "negative": 0.0, "neutral": 0.5, "mixed": 0.5}
IMPLICIT = {"retried": 0.25, "edited": 0.4, "abandoned": 0.25}
TIMINGS = ("immediate", "delayed")
TYPES = (*TIMINGS, "explicit", "implicit", "comparative")
DELAYED_AFTER = 60
"""Seconds."""


@dataclass(frozen=True, kw_only=True)
class Remark:
    """One piece of feedback. `Agent.feedback` has the meaning of each field."""

    id: str
    score: float | None = None
    expected: JsonValue = None
    note: Text | None = None
    signal: str | None = None
    implicit: str | None = None
    better_than: str | None = None
    worse_than: str | None = None
    """The other side of `better_than`, which callers do not give."""
    answer: JsonValue = None
    type: str | None = None
    metadata: dict[str, Any] | None = None
    key: JsonValue = None
    trusted: bool = True
    share: bool | None = None

    def __post_init__(self) -> None:
        """Every door makes one, so this is where its values are checked."""
        for field in fields(self):
            object.__setattr__(self, field.name, checked_value(getattr(self, field.name), field.type, field.name))

    def check(self) -> None:
        _check_among("signal", self.signal, SIGNALS)
        _check_among("implicit", self.implicit, IMPLICIT)
        _check_among("type", self.type, TYPES)

    def unit_score(self, score_range: tuple[float, float]) -> float | None:
        """From 0 to 1. None for a correction or a note alone."""
        if self.score is not None:
            return to_score(_checked_score(self.score, score_range), score_range)
        if self.better_than:
            return 1.0
        if self.worse_than:
            return 0.0
        if self.signal:
            return SIGNALS[self.signal]
        if self.implicit:
            return IMPLICIT[self.implicit]
        if self.expected is None and not self.note:
            raise InputError("The feedback is empty. Give a score, a signal, the expected answer or a note.")
        return None

    def signal_for(self, score: float | None) -> str | None:
        if self.signal or score is None:
            return self.signal
        if score >= GOOD:
            return "positive"
        return "negative" if score < BAD else "neutral"

    def types(self, seconds_since_answer: float) -> list[str]:
        """Its timing and its manner. The caller may name either one."""
        timing = "delayed" if seconds_since_answer > DELAYED_AFTER else "immediate"
        manner = "implicit" if self.implicit else "explicit"
        if self.better_than or self.worse_than:
            manner = "comparative"
        if self.type in TIMINGS:
            return [self.type, manner]
        return [timing, self.type or manner]


def _check_among(name: str, value: str | None, known: Collection[str]) -> None:
    if value is not None and value not in known:
        raise InputError(f"`{name}` must be one of {', '.join(known)}; got {value!r}.")


def _checked_score(score: float, score_range: tuple[float, float]) -> float:
    lowest, highest = score_range
    if not lowest <= score <= highest:
        raise InputError(f"A score must be a number from {lowest:g} to {highest:g}; got {score!r}.")
    return float(score)
