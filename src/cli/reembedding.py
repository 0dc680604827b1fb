"""`reembed`."""

from pathlib import Path
from typing import Any

import click

from safla.cli import options, output
from safla.cli.opening import open_agent


@click.command()
@click.argument("embeddings", metavar="[MODEL]", required=False)
@click.option("--loop", type=click.Path(path_type=Path), help="The agent's loop file.")
@options.agent_name
@options.common
@options.settings
def reembed(
    embeddings: str | None, loop: Path | None, name: str | None, db: str | None, as_json: bool, changes: dict[str, Any]
) -> None:
    """Move an agent to another embedding model, with all that it has learned in every scope.

    MODEL is a value for `models.embeddings`. Without it, the agent's settings name the model.
    """
    from safla.config import loopfile
    from safla.service import reembedding

    if embeddings:
        changes = loopfile.merged(changes, {"models": {"embeddings": embeddings}})
    agent = open_agent(db, loop, name, changes)
    count = reembedding.reembed(agent)
    model = agent.setup.models.embeddings_name
    moved = {"agent": agent.settings.name, "embeddings": model, "vectors": count}
    output.result(moved, f"Moved {agent.settings.name} to {model}. Vectors: {count:,}.", as_json=as_json)
