"""The entry that keeps what another database measured of a lesson or of instructions."""

from safla.learning.measured import Measured
from safla.records.entry import Entry, stored


class EvidenceEntry(Entry, kind="evidence", charged=False, bounds_fork=False):
    """It came with an import. It is shown, and counts in no trial."""

    measured: Measured = stored(part=Measured)
    lesson: str | None = None
    version: int | None = None
    """In place of a lesson: the policy version that brought the instructions."""
