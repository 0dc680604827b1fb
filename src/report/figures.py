"""Numbers and texts as people read them, in the terminal and in the report."""

from collections.abc import Sequence
from typing import Any

from safla.learning.answers import as_text
from safla.projections.coverage import MEASURED_SHARE, rests_on


def number(value: float | None, spec: str = ".3f") -> str:
    return "–" if value is None else format(value, spec)


def cost(usd: float | None, unknown: str = "cost unknown") -> str:
    if usd is None:
        return unknown
    if usd < 0:
        return f"-{cost(-usd)}"
    return f"${usd:,.4f}" if 0 < usd < 1 else f"${usd:,.2f}"


def what_scores_rest_on(scored: int, answers: int) -> str:
    counts = f"{scored:,} of {answers:,} answers are scored"
    if rests_on(scored, answers) == "all_answers":
        return f"{counts}, so the scores measure how the agent did."
    return (
        f"{counts}. These are reported scores, which do not say how often the agent is right: "
        f"that takes scores for {MEASURED_SHARE:.0%} of the answers, or labels from `safla queue`."
    )


def what_breakdown_rests_on(known: int, answers: int) -> str:
    counts = f"The right answer is known for {known:,} of {answers:,} answers"
    if rests_on(known, answers) == "all_answers":
        return f"{counts}, so these figures measure how the agent did."
    return f"{counts}. These figures say where those went wrong, and not how often the agent is right."


def share_within(share: float, interval: Sequence[float]) -> str:
    low, high = interval
    return f"{share:.1%} ({low:.1%} to {high:.1%})"


def what_sample_rests_on(labels: int, skipped: int, drawn_from: int) -> str:
    sentence = f"The accuracy rests on labels for {labels:,} of {drawn_from:,} answers, drawn at random."
    if not skipped:
        return sentence
    return f"{sentence} Its interval allows for {skipped:,} more that were drawn and have no label."


def text(value: Any) -> str:
    return "" if value is None else as_text(value)


def short(value: Any, most: int = 200) -> str:
    """The value's text, cut to this many characters."""
    whole = text(value)
    return whole if len(whole) <= most else f"{whole[: most - 1]}…"
