"""`init`, `demo` and `schema`."""

import json
import os
import shutil
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import click

from safla.cli import driving, options, output, served_demo
from safla.errors import InputError
from safla.server.options import ServerOptions

LOOP_FILE = """\
name = "triage"
instructions = "Route each customer's message to the team that handles it."

[environment]
kind = "dataset"
path = "tickets.csv"    # model-written samples: put your own rows here
input = "text"
expected = "label"

[models]
# With no model, answers come from memory. Lessons need one: any LiteLLM name.
# policy = "openai/gpt-6-luna"

[budget]
max_model_calls = 1000
"""
STRETCH = 40
"""Tickets in each bar of the demo's curve."""
BAR_WIDTH = 40


@click.command()
@click.argument("folder", type=click.Path(path_type=Path), default=".")
@options.common
def init(folder: Path, db: str | None, as_json: bool) -> None:
    """Write a loop file, sample data and a langgraph.json to start from. Nothing is overwritten."""
    loop = folder / "safla.toml"
    if loop.exists():
        raise InputError(f"{loop} exists already, and is unchanged. Name another folder.")
    try:
        written = [str(path) for path in _write_project(loop)]
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    output.result({"written": written}, f"Wrote {', '.join(written)}. Next: safla run {loop}", as_json=as_json)


@click.command()
@click.option("--serve", is_flag=True, help="Open the review pages on a scripted agent, with work waiting.")
@click.option("--port", type=click.IntRange(1, 65535), help=f"For --serve. [default: {ServerOptions.port}]")
@options.settings
@options.common
def demo(serve: bool, port: int | None, changes: dict[str, Any], db: str | None, as_json: bool) -> None:
    """Learn to route a stream of model-written tickets. It needs no key, and keeps nothing unless --db is given."""
    if serve and as_json:
        raise InputError("--serve has no result to print, so leave out --json.")
    if serve:
        served_demo.serve(ServerOptions(port=port or ServerOptions.port), changes, db)
    elif port:
        raise InputError("--port is for the pages. Add --serve, or leave it out.")
    else:
        _run_demo(changes, db, as_json)


@click.command()
@options.db
def schema(db: str | None) -> None:
    """Print the JSON Schema of a loop file."""
    from safla.config import loopfile

    click.echo(json.dumps(loopfile.schema(), indent=2))


def _write_project(loop: Path) -> list[Path]:
    """Write the loop file, and beside it the other files that are missing. Returns those that were written."""
    from safla.demo import TICKETS
    from safla.integrations.studio import project

    loop.parent.mkdir(parents=True, exist_ok=True)
    loop.write_text(LOOP_FILE, encoding="utf-8")
    written = [loop]
    data = loop.with_name("tickets.csv")
    if not data.exists():
        shutil.copyfile(TICKETS, data)
        written.append(data)
    server = loop.with_name("langgraph.json")
    if not server.exists():
        server.write_text(json.dumps(project(loop.name), indent=2) + "\n", encoding="utf-8")
        written.append(server)
    return written


def _run_demo(changes: dict[str, Any], db: str | None, as_json: bool) -> None:
    from safla.config import loopfile
    from safla.demo import settings
    from safla.service import agents, iterations, runs

    kept_in = db or os.environ.get("SAFLA_DB")
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        closing(
            agents.from_arguments(loopfile.merged(settings(), changes), kept_in or Path(folder, "demo.db"))
        ) as agent,
    ):
        driving.note_missing_model(agent)
        result = driving.drive(agent, partial(runs.start, agent), runs.RunOptions(), quiet=as_json)
        if not as_json and result.iterations:
            tickets = iterations.of_run(agent.ledger, agent.find_run(result.run_id))
            _show_curve([ticket.score or 0 for ticket in tickets[: result.iterations]])
        driving.finish(result, db, as_json, resumable=bool(kept_in))


def _show_curve(scores: list[float]) -> None:
    output.say("Tickets go to twelve teams whose names give nothing away. Each is answered before its label is seen.\n")
    for start in range(0, len(scores), STRETCH):
        stretch = scores[start : start + STRETCH]
        share = sum(stretch) / len(stretch)
        bar = "#" * round(share * BAR_WIDTH)
        output.say(f"  tickets {start + 1:>3}-{start + len(stretch):<3}  {bar:<{BAR_WIDTH}} {share:>4.0%} right")
    output.say()
