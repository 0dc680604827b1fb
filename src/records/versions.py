"""The entry that gives the policy other instructions or another model."""

from typing import Any

from safla.learning.amendments import Part
from safla.records.entry import Entry


class VersionEntry(Entry, kind="version", charged=False, bounds_fork=False):
    """It holds for all the agent's scopes."""

    version: int
    part: Part
    before: Any
    value: Any
    reason: str
    overrides: bool = False
    """It is used wherever settings name `before` or `configured`. Otherwise it only tells of a change."""
    configured: Any = None
    candidate: str | None = None
    """The one that was promoted."""
