"""Comparing two tasks without the text that a prompt template puts in both."""

import re
from itertools import takewhile

from safla.learning import marks, wording

MIN_BOILERPLATE_WORDS = 4
MIN_VARIABLE_WORDS = 3
"""With no delimiter to go by, a shorter difference is taken for a rewording."""

_DELIMITER = re.compile(r"""[\n:<>"\u3002\uff1a]|(?<=[.?!])\s""")


def compare_variable_parts(first: str, second: str) -> float | None:
    """Return the spelling similarity of two tasks without their boilerplate, or None if they share none.

    Boilerplate is a line, sentence or field name that both have, or a long common prefix or suffix.
    """
    first_segments, second_segments = _split_segments(first), _split_segments(second)
    common = set(first_segments) & set(second_segments)
    first_words, second_words = (
        [word for segment in segments if segment not in common for word in segment]
        for segments in (first_segments, second_segments)
    )
    first_part, second_part = _strip_common_ends(first_words, second_words)
    if not common and len(first_part) == len(first_words):
        return None
    if not first_part and not second_part:
        return 1.0
    if not first_part or not second_part:
        # One task adds a segment. More than a courtesy may be all that it asks.
        return None if len(first_part or second_part) < MIN_VARIABLE_WORDS else 0.0
    signatures = [wording.signature(" ".join(part)) for part in (first_part, second_part)]
    bit_counts = [wording.shared_bits(signature, signature) for signature in signatures]
    return float(wording.likeness(wording.shared_bits(*signatures), *bit_counts))


def _split_segments(text: str) -> list[tuple[str, ...]]:
    return list(filter(None, (tuple(wording.words(segment)) for segment in _DELIMITER.split(marks.unmarked(text)))))


def _strip_common_ends(first: list[str], second: list[str]) -> tuple[list[str], list[str]]:
    prefix = _count_common_prefix(first, second)
    suffix = _count_common_prefix(first[prefix:][::-1], second[prefix:][::-1])
    if min(len(first), len(second)) - prefix - suffix < MIN_VARIABLE_WORDS:
        return first, second
    start, end = (count if count >= MIN_BOILERPLATE_WORDS else 0 for count in (prefix, suffix))
    return first[start : len(first) - end], second[start : len(second) - end]


def _count_common_prefix(first: list[str], second: list[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))))
