"""Looking after a database: erasing old texts, thinning its checkpoints, and copying an agent out of it."""

from contextlib import closing

from safla.errors import StorageError
from safla.runtime.setup import Setup
from safla.service import results, retention
from safla.service.agents import PathLike, stored_name
from safla.storage import checkpoints, copying
from safla.storage.backend import Live
from safla.storage.copying import Copied
from safla.storage.database import Database
from safla.storage.ledger import Ledger


def apply_retention(ledger: Ledger) -> int:
    """For each agent whose stored settings have `retention_days`. Returns how many entries expired."""
    agents = [stored for stored in ledger.agents().values() if stored.loop.get("retention_days")]
    try:
        return sum(retention.sweep(Setup.from_stored(ledger, stored)) for stored in agents)
    except Live:
        raise StorageError("Another process is erasing old texts just now. Try again when it has finished.") from None


def prune(ledger: Ledger, keep: int) -> int:
    """Keep the checkpoints of each run's last `keep` iterations, and shrink the database. Returns how many went."""
    count = 0
    for run in ledger.runs():
        if run.kind != "serve":
            count += sum(checkpoints.thin(ledger, run, thread, keep) for thread in results.read(ledger, run).threads)
    ledger.database.compact()
    return count


def copy_agent(ledger: Ledger, name: str | None, target: PathLike) -> tuple[Copied, str]:
    """What was copied, and the name of the target database, which holds no password."""
    name = stored_name(ledger, name)
    with closing(Database(target)) as database:
        return copying.copy(ledger.database, database, name), database.name
