"""The copies of users' texts that format 1 keeps outside the erasable fields: a file's labels, and an alert's error."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from safla.records.entry import Entry
from safla.records.feedback import AlertEntry
from safla.records.runs import RowsEntry, SettingsEntry
from safla.records.words import ERASED

HOLDERS = (SettingsEntry, RowsEntry, AlertEntry)
REFLECTOR_FAILED = "No lesson was written: {error}"


def without[R: Entry](entry: R, goes: Callable[[Any], bool]) -> R:
    """The entry without those of its copies that go."""
    match entry:
        case SettingsEntry():
            choices = _kept(entry.environment.choices, goes)
            return replace(entry, environment=replace(entry.environment, choices=choices))
        case RowsEntry():
            return replace(entry, choices=_kept(entry.choices, goes))
        case AlertEntry(name="reflector_failed") if goes(entry.message):
            return replace(entry, message=REFLECTOR_FAILED.format(error=ERASED))
    return entry


def _kept(choices: Sequence[str] | None, goes: Callable[[Any], bool]) -> Sequence[str] | None:
    return [choice for choice in choices or () if not goes(choice)] or None
