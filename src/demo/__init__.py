"""A stream of model-written support tickets, each for one of twelve teams whose names say nothing."""

from pathlib import Path
from typing import Any

TICKETS = Path(__file__).with_name("tickets.csv")


def settings() -> dict[str, Any]:
    return {
        "name": "demo",
        "instructions": "Route each customer's message to the team that handles it.",
        "environment": {"kind": "dataset", "path": str(TICKETS)},
    }
