"""A stretch of time that a user chooses."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from safla.errors import InputError
from safla.records.entry import Entry

PointInTime = str | date | timedelta
"""A date or a time, in ISO form or as an object, or how long ago: `"7d"` or a `timedelta`."""

UNITS = {"m": timedelta(minutes=1), "h": timedelta(hours=1), "d": timedelta(days=1), "w": timedelta(weeks=1)}


@dataclass(frozen=True)
class Period:
    since: datetime | None = None
    until: datetime | None = None
    """The first instant that is left out."""

    def holds(self, entry: Entry) -> bool:
        at = datetime.fromisoformat(entry.at)
        return (self.since is None or self.since <= at) and (self.until is None or at < self.until)


def period_between(since: PointInTime | None, until: PointInTime | None) -> Period:
    period = Period(_checked_instant("since", since), _checked_instant("until", until))
    if period.since and period.until and period.since >= period.until:
        raise InputError(f"`since` ({since}) must be earlier than `until` ({until}).")
    return period


def _checked_instant(name: str, point: PointInTime | None) -> datetime | None:
    if point is None:
        return None
    try:
        return _instant(point)
    except ValueError, TypeError, OverflowError, OSError:
        raise InputError(
            f"`{name}` must be a date such as 2026-03-01, a time such as 2026-03-01T09:00, or how long ago, "
            f"such as 30m, 12h, 7d or 4w; got {point!r}."
        ) from None


def _instant(point: PointInTime) -> datetime:
    """A date or a time with no zone is local."""
    if isinstance(point, timedelta):
        return datetime.now(UTC) - point
    text = point.isoformat() if isinstance(point, date) else point
    if ago := re.fullmatch(r"(\d+(?:\.\d+)?)([mhdw])", text):
        return datetime.now(UTC) - float(ago[1]) * UNITS[ago[2]]
    return datetime.fromisoformat(text).astimezone(UTC)
