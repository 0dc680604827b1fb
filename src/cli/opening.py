"""Opening the database and the agent that a command names. Both are closed when the command ends."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from safla.service.agents import OpenAgent
    from safla.storage.ledger import Ledger

COMMANDS_THAT_CREATE = ("ask", "advise", "teach", "remember", "import", "mcp", "eval", "improve")
"""These start an agent, and a database, where there is none yet."""


def open_ledger(db: str | None, *, create: bool = False) -> Ledger:
    from safla.storage.database import Database
    from safla.storage.ledger import Ledger

    database = Database(db, create=create)
    click.get_current_context().call_on_close(database.close)
    return Ledger(database)


def open_agent(db: str | None, loop: Path | None, name: str | None, changes: dict[str, Any]) -> OpenAgent:
    """From its loop file if one is named, and otherwise from the database."""
    from safla.service import agents

    context = click.get_current_context()
    if not loop:
        may_create = context.command.name in COMMANDS_THAT_CREATE
        return agents.from_ledger(open_ledger(db, create=may_create), name, changes, may_create=may_create)
    if name:
        changes = changes | {"name": name}
    agent = agents.from_file(loop, changes, db)
    context.call_on_close(agent.close)
    return agent
