"""The command that has new instructions written and tried."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from safla.cli import candidates, data_files, driving, options, output
from safla.errors import InputError
from safla.report.figures import cost

if TYPE_CHECKING:
    from safla.service.agents import OpenAgent
    from safla.service.improving import Improvement


@click.command()
@click.argument("file", type=click.Path(path_type=Path), required=False)
@data_files.reading
@options.agent
def improve(agent: OpenAgent, scope: str | None, as_json: bool, file: Path | None, reading: data_files.Reading) -> None:
    """Have new instructions written from failures, or from a data file, and try them on other tasks."""
    from safla.cli.progress import Display
    from safla.service import improving
    from safla.service.evaluation_rows import agents_reading

    if file:
        reading |= data_files.ask_about_columns(file, agents_reading(agent.setup) | reading, quiet=as_json)
    elif reading:
        raise InputError(f"--{next(iter(reading))} is about a data file. Name the file.")
    with Display(quiet=as_json) as display:
        improvement = improving.improve(agent, file, scope=scope, settings={}, on_progress=display, reading=reading)
    candidate = improvement.candidate
    if as_json:
        output.dump(improvement.to_dict())
    else:
        _show(improvement)
    if improvement.run.status == "failed":
        output.note(f"Error: {improvement.run.message}")
        click.get_current_context().exit(driving.EXIT_CODES["failed"])
    if candidate is None or candidate.status != "passed":
        click.get_current_context().exit(driving.EXIT_CODES["stopped"])


def _show(improvement: Improvement) -> None:
    candidate = improvement.candidate
    run = improvement.run
    if candidate is not None:
        candidates.show_whole(candidate)
    elif run.status != "failed":
        output.say(improvement.reason)
    output.note(f"{run.model_calls:,} calls, {run.tokens:,} tokens, {cost(run.cost_usd)}")
    if candidate and candidate.status == "passed":
        output.note(f"Read the instructions. `safla promote {candidate.id}` puts them in force.")
