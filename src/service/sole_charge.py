"""The lock for background work that only one process at a time does for an agent."""

import hashlib
from contextlib import AbstractContextManager

from safla.runtime.setup import Setup


def sole_charge_of(work: str, setup: Setup) -> AbstractContextManager[None]:
    """Entering it raises `Live` if another process has it."""
    # The lock may be a file, and an agent's name is not always fit for one.
    agent = hashlib.sha256(setup.settings.name.encode(errors="replace")).hexdigest()[:16]
    return setup.ledger.database.holding(f"{work}-{agent}")
