"""Records what the tests compare against. Run it in tests/: `uv run python -m recording --help`."""

import os
from pathlib import Path

import click

from recording import ledgers, scenarios, surface
from recording.reading import STORED, save, transcript


@click.group()
def record():
    os.environ.pop("SAFLA_DB", None)


@record.command()
def seeded():
    """After a change of behaviour that is meant: the seeded runs, and the prompts of the stored ledgers."""
    for name, scenario in scenarios.ALL.items():
        with ledgers.empty_folder():
            save(STORED / "seeded" / f"{name}.json.gz", transcript(scenario))
    for name in ledgers.names():
        ledgers.record_prompts(name)


@record.command()
@click.argument("folder", type=click.Path(path_type=Path, resolve_path=True))
@click.argument("names", nargs=-1)
def stored(folder, names):
    """Once for each released format: its ledgers. Those in FOLDER are kept. It needs `postgres` and `temporal`."""
    ledgers.record_format(folder, names)


@record.command("surface")
def add_to_surface():
    """At a release: add what is new to the public surface. No line is taken out."""
    path = STORED / "surface.txt"
    with ledgers.empty_folder():
        facts = surface.facts(documented_only=True)
    released = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    path.write_text("".join(f"{line}\n" for line in dict.fromkeys([*released, *facts])), encoding="utf-8")


record()
