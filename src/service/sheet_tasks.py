"""Whether the task that a row of a sheet shows is the task of the row's id.

They part when one column is sorted alone, or an id is pasted into the wrong row. A cell has been through an export and
a spreadsheet, so only what those leave alone is compared.
"""

import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

from safla import limits
from safla.errors import InputError
from safla.files.tables import blank
from safla.files.writing import LONGEST_CELL, unguarded
from safla.learning import fields, marks
from safla.learning.answers import as_text, key
from safla.projections.journal import Journal
from safla.projections.tasks import redacted_fields, stored_task
from safla.records import pictures, task_display
from safla.records.feedback import CaseEntry
from safla.records.iterations import ObservationEntry
from safla.records.tasks import Task

SHOWN_IN_ERROR = 60
LONGEST_DATE = 32
LEAST_PASSAGE = 12
_CUT_AT = (255, 32_759, LONGEST_CELL)
"""Characters that spreadsheets and their drivers keep of a long cell."""
_LOST_ON_THE_WAY = re.compile(r"""_x00[01][0-9a-f]_|[\s'"`‘’‚“”„«»\\?\ufffd]""")  # noqa: RUF001
_CELL_ERROR = re.compile(r"#[A-Z/0]+[!?]?|Err:\d+")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*+"
_DATE = re.compile(rf"(?=.*\d)({_MONTH}|[ap]m|[\d\s/:.,%$€£tz-])+")
"""Or a time, a share or an amount of money."""
_PLAIN_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?(e\+\d+)?")


def check(journal: Journal, episode: str, cell: Any, *, others: Iterable[Any] = ()) -> None:
    """`others` are a data file's cells, any of which may have gone into the task."""
    task = None if blank(cell) else stored_task(journal, episode, with_pictures=False)
    if task is None:
        return
    forms = [task.value, task_display.without_marks(task.value), task.readable, task_display.latest_turn(task.value)]
    openings: list[ObservationEntry | CaseEntry] = journal.episode(episode, ObservationEntry, CaseEntry)
    readings = _readings(journal, cell, is_masked=openings[0].text_is_masked)
    if readings is None or any(_shows(reading, form) for reading in readings for form in forms if form is not None):
        return
    data = [reading for other in others if not blank(other) for reading in _readings(journal, other) or ()]
    if not any(_is_part_of(part, task) for part in _parts(data)):
        raise _mismatch(cell, task.readable)


def check_text(cell: Any, text: str) -> None:
    """For an item whose task is only a text, as a lesson's is."""
    if not blank(cell) and not _shows(_value_in(cell), text):
        raise _mismatch(cell, text)


def is_same_number(new: str, old: str) -> bool:
    """What a spreadsheet does to a number in a CSV file by itself: 007 to 7, 2.5 to 2,5, a long one to 1.23E+15."""
    try:
        new_number = Decimal(new.replace(",", "."))
        old_number = Decimal(old)
        was_rounded = "e+" in new and math.isclose(new_number, old_number, rel_tol=0.005)
        return was_rounded or (new_number == old_number and len(new) <= len(old))
    except ArithmeticError, ValueError:
        return False


def _mismatch(cell: Any, task: str) -> InputError:
    return InputError(
        f"Its task is {as_text(cell)[:SHOWN_IN_ERROR]!r}, but its id is that of {task[:SHOWN_IN_ERROR]!r}. "
        "Was a column sorted alone, or is the sheet from another database? If the ids are right, empty the tasks."
    )


def _readings(journal: Journal, cell: Any, *, is_masked: bool = False) -> list[Any] | None:
    """Our export shows a task redacted, and the user's own log as it was asked. None where there is no telling."""
    value = _value_in(cell)
    if is_masked and journal.redact.hook is None:
        return None
    try:
        return [value, redacted_fields(value, journal.redact)]
    except InputError:
        # A hook that was given as a Python object is not to be had in another process.
        return None if is_masked else [value]


def _parse_task_text(task: Any) -> Any:
    """JSON over the limits stays text: the parser accepts more nesting than a recursive comparison can follow."""
    parsed = fields.structure_in(task)
    return task if limits.excess(parsed, pictures=True) else parsed


def _value_in(cell: Any) -> Any:
    value = _parse_task_text(unguarded(cell)) if isinstance(cell, str) else cell
    if isinstance(value, dict) and list(value) == ["messages"]:
        value = value["messages"]
    return value


def _shows(cell: Any, task: Any) -> bool:
    shown = _as_words(cell)
    stored = _as_words(_parse_task_text(task))
    if _CELL_ERROR.fullmatch(shown.strip()) or _is_converted(key(shown), key(stored)):
        return True
    whole = [_essence(text) for text in _recoded(stored)]
    if _essence(shown) in whole:
        return True
    # What was cut is no longer JSON, so it has its fields in the order of the export.
    return _was_cut(shown) and any(
        _essence(text).startswith(_essence(shown.rstrip(".… ")))
        for written in (stored, as_text(task), json.dumps(task, ensure_ascii=False))
        for text in _recoded(written)
    )


def _is_part_of(part: Any, task: Task) -> bool:
    """Whether it is the task, one of its fields or messages, or a passage of it."""
    passage = _essence(_as_words(part))
    is_passage = len(passage) >= LEAST_PASSAGE and passage in _essence(task.readable)
    return is_passage or any(_shows(part, piece) for piece in _parts(task.value))


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        yield from _parts([field for name, field in value.items() if name not in ("role", "type")])
    elif isinstance(value, list):
        yield from (part for item in value for part in _parts(item))
    elif isinstance(value, str):
        yield from dict.fromkeys(filter(str.strip, [value, *value.split("\n\n")]))
    elif value is not None:
        yield value


def _as_words(value: Any) -> str:
    """With `[picture]` for each picture, and fields in one order."""
    if not isinstance(value, dict | list):
        return marks.unmarked(value) if isinstance(value, str) else str(value)
    shown = task_display.field_without_marks(pictures.abridged(value))
    return json.dumps(shown, ensure_ascii=False, sort_keys=True, default=str)


def _recoded(text: str) -> list[str]:
    """As it is, as a save in a Western code page leaves it, and as UTF-8 reads when it is taken for that."""
    saved = [text.encode(encoding, "replace").decode(encoding) for encoding in ("cp1252", "ascii")]
    return [text, *saved, text.encode(errors="replace").decode("cp1252", "replace")]


def _essence(text: str) -> str:
    """Without case, spaces, quotes, escapes, control characters and what stands for a lost character."""
    kept = _LOST_ON_THE_WAY.sub("", key(text))
    return "".join(character for character in kept if not unicodedata.category(character).startswith("C"))


def _was_cut(shown: str) -> bool:
    # A line end or a guarding apostrophe may have gone since.
    is_at_limit = any(0.98 * limit <= len(shown) <= limit for limit in _CUT_AT)
    return is_at_limit or shown.rstrip().endswith(("…", "..."))


def _is_converted(shown: str, stored: str) -> bool:
    """A spreadsheet takes a task such as `007`, `3/4` or `=1+1` for a number, a date or a formula."""
    if _PLAIN_NUMBER.fullmatch(stored):
        return is_same_number(shown, stored)
    is_date = all(len(text) <= LONGEST_DATE and _DATE.fullmatch(text) for text in (shown, stored))
    return is_date or (stored.startswith(("=", "+", "-")) and _PLAIN_NUMBER.fullmatch(shown) is not None)
