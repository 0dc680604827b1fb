"""A run's lanes on many machines. Temporal queues them, watches heartbeats and retries; the ledger holds all else."""

from pathlib import Path

from temporalio.client import Client
from temporalio.envconfig import ClientConfig

from safla.errors import InputError, SaflaError
from safla.storage.database import locate


def check_shared(db: str | None) -> None:
    if isinstance(locate(db), Path):
        raise InputError(
            "Workers need a database that they can all reach. Add --db postgresql://..., or set SAFLA_DB. "
            "`safla copy` takes an agent there."
        )


async def connect(address: str) -> Client:
    """The namespace, the key and TLS come from Temporal's own variables, such as TEMPORAL_NAMESPACE."""
    if not address.strip() or "://" in address:
        raise InputError("--temporal takes HOST:PORT, such as localhost:7233.")
    settings = ClientConfig.load_client_connect_config(disable_file=True)
    settings["target_host"] = address
    try:
        return await Client.connect(**settings)
    except (RuntimeError, ValueError) as error:
        cause = " ".join(str(error).split())[:200]
        raise SaflaError(f"No Temporal server answered at {address}. Check the address. ({cause})") from None
