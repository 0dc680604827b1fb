"""Whether enough of the answers are scored for their scores to measure anything."""

from typing import Literal

MEASURED_SHARE = 0.95
"""People choose what they report, so scores measure only where this share of the answers has one."""

RestsOn = Literal["all_answers", "reported_scores"]


def rests_on(scored: int, answers: int) -> RestsOn:
    return "all_answers" if answers and scored / answers >= MEASURED_SHARE else "reported_scores"
