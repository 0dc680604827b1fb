"""The commands for a person who looks after an agent's feedback and labels."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from safla.cli import options, output

if TYPE_CHECKING:
    from safla.service.agents import OpenAgent


@click.command()
@click.argument("answer_id", metavar="ID")
@click.option("--key", help="Only the feedback that was given under this key.")
@options.agent
def withdraw(agent: OpenAgent, scope: str | None, as_json: bool, answer_id: str, key: str | None) -> None:
    """Take back an answer's feedback, with all that it taught."""
    from safla.service import withdrawal

    withdrawn = withdrawal.withdraw(agent, answer_id, key, scope=scope)
    text = f"Pieces of feedback withdrawn: {withdrawn.count}."
    if withdrawn.flagged_lessons:
        text += f" Check the lessons drawn from them: {', '.join(withdrawn.flagged_lessons)}."
    output.result(asdict(withdrawn), text, as_json=as_json)


@click.command()
@click.argument("old")
@click.argument("new")
@options.agent
def relabel(agent: OpenAgent, scope: str | None, as_json: bool, old: str, new: str) -> None:
    """Rename a label in all that was learned, or merge it into one that exists."""
    from safla.service import relabelling

    relabelled = relabelling.relabel(agent, old, new, scope=scope)
    text = f"Merged {old} into {new}." if relabelled.merged else f"{old} is now {new}."
    if relabelled.flagged_lessons:
        text += f" Check the lessons that name it: {', '.join(relabelled.flagged_lessons)}."
    output.result(asdict(relabelled), text, as_json=as_json)
