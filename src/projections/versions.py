"""The history of an agent's instructions and model, and which of them are in force."""

import json
from collections import defaultdict
from typing import Any

from safla.learning.amendments import Part
from safla.records.versions import VersionEntry


class Versions:
    def __init__(self) -> None:
        self.history: list[VersionEntry] = []
        self._overrides: dict[Part, dict[str, Any]] = defaultdict(dict)
        """For each part, what is used in place of a value that settings name, by that value as JSON."""

    def add(self, entry: VersionEntry) -> None:
        latest = self.latest(entry.part)
        self.history.append(entry)
        if not entry.overrides:
            return
        overrides = self._overrides[entry.part]
        displaced = [named for named, used in overrides.items() if used == entry.before]
        displaced.append(_as_key(entry.configured))
        if latest is None or not latest.overrides:
            # Somebody's settings name it.
            displaced.append(_as_key(entry.before))
        overrides.update(dict.fromkeys(displaced, entry.value))
        overrides.pop(_as_key(entry.value), None)

    def in_force(self, part: Part, configured: Any) -> Any:
        return self._overrides[part].get(_as_key(configured), configured)

    def latest(self, part: Part) -> VersionEntry | None:
        return next((entry for entry in reversed(self.history) if entry.part == part), None)

    def was_promoted(self, candidate: str) -> bool:
        return any(entry.candidate == candidate for entry in self.history)

    def value_in(self, part: Part, version: int, present: Any) -> Any:
        """What the part was in that version. `present` is what it is now."""
        later = (entry.before for entry in self.history if entry.part == part and entry.version > version)
        return next(later, present)


def _as_key(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
