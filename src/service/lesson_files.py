"""The file that lessons are exported to: JSON that a person can read and edit."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safla import limits
from safla.errors import InputError
from safla.files.text import read_text
from safla.files.writing import replacing
from safla.learning.lessons import STATUSES, Status
from safla.learning.measured import Measured
from safla.service.evidence import measured_in
from safla.service.lesson_views import Lesson

FORMAT = 1
DEFAULT_RADIUS = 0.5


@dataclass(frozen=True)
class GivenLesson:
    """A lesson that a person brings, by hand or in a file."""

    text: str
    status: Status
    only_like: Sequence[str] = ()
    """The tasks that it is about. With none, it goes with every task."""
    radius: float = DEFAULT_RADIUS
    measured: Measured | None = None
    """What a trial found where it comes from."""
    taught_elsewhere: bool = False
    """Its file says that a person wrote it. Any other in a file may have been learned from users' tasks."""
    is_public: bool = True
    """Its text may reach any end user. Otherwise it needs a person's approval here, as it did where it was written."""


@dataclass(frozen=True)
class ExportedLesson:
    lesson: Lesson
    only_like: Sequence[str]
    radius: float | None
    taught: bool
    is_public: bool


def is_public_in_file(values: Mapping[str, Any]) -> bool:
    """Whether the lesson with these keys may reach any end user.

    Earlier releases wrote no `shared` key. Such a lesson's sources are unknown, unless a person taught it, pinned it,
    or wrote it into the file: every exported lesson has `samples`.
    """
    if values.get("shared") is not None:
        return values["shared"] is True
    return values.get("taught") is True or values.get("status", "pinned") == "pinned" or "samples" not in values


def write(path: Path, exported: list[ExportedLesson]) -> None:
    content = {"safla_lessons": FORMAT, "lessons": [_row(lesson) for lesson in exported]}
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read(path: Path) -> list[GivenLesson]:
    """An export, or a bare list of lessons or of their texts."""
    text = read_text(path)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    is_export = isinstance(content, dict) and content.get("safla_lessons", FORMAT) == FORMAT
    rows = content.get("lessons") if is_export else content
    if not isinstance(rows, list):
        raise InputError(f'{path} must be an export of format {FORMAT}: an object with a list of "lessons".')
    return [_given(row, f"{path}, lesson {number}") for number, row in enumerate(rows, 1)]


def _row(exported: ExportedLesson) -> dict[str, Any]:
    lesson = exported.lesson
    row = {
        "text": lesson.text,
        "status": lesson.status,
        "effect": lesson.effect,
        "interval": lesson.interval,
        "samples": lesson.samples,
        "pairs": lesson.pairs,
        "shared": exported.is_public,
    }
    if exported.taught:
        row["taught"] = True
    return row if exported.radius is None else row | {"only_like": exported.only_like, "radius": exported.radius}


def _given(row: Any, where: str) -> GivenLesson:
    limits.check(row, where)
    values: dict[str, Any] = row if isinstance(row, dict) else {"text": row, "taught": True}
    text = values.get("text")
    status = values.get("status", "pinned")
    only_like = values.get("only_like", [])
    radius = values.get("radius", DEFAULT_RADIUS)
    has_tasks = isinstance(only_like, list) and all(isinstance(task, str) for task in only_like)
    if not isinstance(text, str) or status not in STATUSES or not has_tasks:
        raise InputError(f"{where}: it needs a text, and a status among {', '.join(STATUSES)}.")
    if not isinstance(radius, int | float) or not -sys.float_info.max <= radius <= sys.float_info.max:
        raise InputError(f"{where}: its `radius` must be a number.")
    if not isinstance(values.get("shared"), bool | None):
        raise InputError(f"{where}: its `shared` must be true or false.")
    is_taught = values.get("taught") is True
    return GivenLesson(text, status, only_like, radius, measured_in(values), is_taught, is_public_in_file(values))
