"""The policy's versions, as people see them."""

from typing import Any

from safla.config import PYTHON
from safla.learning.amendments import Part
from safla.projections.view import View
from safla.records.words import ERASED


def version_rows(now: View) -> list[dict[str, Any]]:
    """Those of the scope's lessons, and those of the whole agent's instructions and model, oldest first."""
    book = now.policy.book
    of_lessons = [
        {
            "at": verdict.at,
            "text": book.lessons[verdict.lesson].text,
            "version": verdict.version,
            "change": verdict.change,
            "lesson": verdict.lesson,
            "reason": verdict.reason,
        }
        for verdict in book.history
    ]
    of_agent = [
        {
            "at": entry.at,
            "text": part_as_text(entry.part, entry.value),
            "version": entry.version,
            "change": entry.part,
            "lesson": None,
            "reason": entry.reason,
        }
        for entry in now.branch.versions.history
    ]
    rows: list[dict[str, Any]] = [*of_lessons, *of_agent]
    return sorted(rows, key=lambda row: row["version"])


def part_as_text(part: Part, value: Any) -> str:
    if value is None:
        return ERASED
    return str(value) if part == "instructions" else _model_names(value.get("policy") or value.get("tiers") or [])


def _model_names(choice: Any) -> str:
    if isinstance(choice, list):
        return ", ".join(map(_model_names, choice))
    return str(choice["name"] if isinstance(choice, dict) else choice).removeprefix(PYTHON)
