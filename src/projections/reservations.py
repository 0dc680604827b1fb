"""The items of one scope's queue that are kept for a reviewer."""

from datetime import datetime, timedelta

from safla.records.queue import ReservationEntry


class Reservations:
    def __init__(self) -> None:
        self._by_reviewer: dict[int, ReservationEntry] = {}

    def add(self, entry: ReservationEntry) -> None:
        self._by_reviewer = {kept.reviewer: kept for kept in self._in_force(datetime.fromisoformat(entry.at))}
        self._by_reviewer[entry.reviewer] = entry

    def kept_from(self, reviewer: int, now: datetime) -> set[str]:
        """The ids of the items that others have."""
        return {item for entry in self._in_force(now) if entry.reviewer != reviewer for item in entry.items}

    def _in_force(self, now: datetime) -> list[ReservationEntry]:
        entries = self._by_reviewer.values()
        return [entry for entry in entries if now < datetime.fromisoformat(entry.at) + timedelta(seconds=entry.seconds)]
