"""The rows of the report's table of every iteration, as trace.js reads them."""

from typing import Any

from safla.records.words import BAD
from safla.report import figures
from safla.service.iterations import Iteration

MOST_BYTES = 7_000_000
ROW_OVERHEAD = 60
"""Bytes that a row takes besides its texts."""
LONGEST_TEXT = 4000
SHORTEST_CUT = 8


def rows(iterations: list[Iteration]) -> list[list[Any]]:
    """Their texts are cut to the longest that keeps the file small."""
    texts = [_texts(iteration) for iteration in iterations]
    most = _longest_that_fits([text for row in texts for text in row], MOST_BYTES - ROW_OVERHEAD * len(texts))
    return [
        [*_other_cells(iteration), *(figures.short(text, most) for text in row)]
        for iteration, row in zip(iterations, texts, strict=True)
    ]


def _texts(iteration: Iteration) -> list[str]:
    return [figures.text(value) for value in (iteration.task, iteration.action, iteration.result, iteration.rationale)]


def _other_cells(iteration: Iteration) -> list[Any]:
    scored_low = iteration.score is not None and iteration.score < BAD
    return [
        iteration.iteration,
        iteration.id,
        figures.number(iteration.reward, ".3g"),
        int(scored_low),
        iteration.source,
        " ".join(iteration.lessons),
    ]


def _longest_that_fits(texts: list[str], room: int) -> int:
    """A length in characters. With the texts cut to it, they take about `room` bytes at most."""
    sizes = [(len(text), _bytes_in_page(text)) for text in texts if text]
    most = LONGEST_TEXT
    while most > SHORTEST_CUT and sum(size * min(most / length, 1) for length, size in sizes) > room:
        most = most * 4 // 5
    return most


def _bytes_in_page(text: str) -> int:
    """HTML's marks become Unicode escapes of six characters, and JSON's get a backslash."""
    html_marks = sum(map(text.count, "<>&'"))
    json_marks = sum(map(text.count, '"\\\n\t'))
    return len(text.encode()) + 5 * html_marks + json_marks
