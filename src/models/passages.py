"""Cutting a text to length, and putting texts together."""

from collections.abc import Sequence

from safla.learning import marks

# Lengths in characters, to which texts are cut.
EXCERPT = 1500
SHORT_EXCERPT = 300
NOTE_EXCERPT = 600
LONG_EXCERPT = 4000


def excerpt(text: str, limit: int = EXCERPT) -> str:
    """The start and the end of a text that is over the limit."""
    return text if len(text) <= limit else f"{text[: limit * 2 // 3]} […] {text[-limit // 3 :]}"


def task_excerpt(text: str, limit: int = EXCERPT) -> str:
    return excerpt(marks.unmarked(text), limit)


def listed(heading: str, items: Sequence[str]) -> str:
    """A bulleted list under its heading, or nothing if it is empty."""
    return "\n".join([heading, *(f"- {item}" for item in items)]) if items else ""


def joined(parts: Sequence[str]) -> str:
    """The parts that are not empty, as paragraphs."""
    return "\n\n".join(filter(None, parts))
