"""`worker` and `copy`, and the options that hand a run to workers."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from safla.cli import options, output
from safla.cli.opening import open_ledger
from safla.errors import InputError

if TYPE_CHECKING:
    from safla.records.runs import Run
    from safla.service.driving import Driver
    from safla.storage.ledger import Ledger

QUEUE = "safla"
address = partial(click.option, "--temporal", metavar="ADDRESS")
on_workers = options.together(
    address(help="Hand the episodes to the workers of this Temporal server."),
    click.option("--queue", help=f"Temporal's task queue. [default: the one that the run was on, or {QUEUE}]"),
)


@dataclass(frozen=True)
class ChosenDriver:
    driver: Driver
    flags: str
    """The options with which a later command chooses the same."""


@click.command()
@address(required=True, help="The Temporal server, as HOST:PORT.")
@click.option("--queue", default=QUEUE, show_default=True, help="Temporal's task queue: one for each database.")
@click.option("--concurrency", type=click.IntRange(1, 256), default=4, show_default=True, help="Episodes at once.")
@options.db
def worker(temporal: str, queue: str, concurrency: int, db: str | None) -> None:
    """Work on the runs that were started with --temporal, until Ctrl-C or SIGTERM."""
    import asyncio

    with _needing_extra():
        from safla.integrations.temporal import check_shared
        from safla.integrations.temporal.worker import serve

    check_shared(db)
    ledger = open_ledger(db, create=True)
    # A run's own modules are looked for beside its loop file, which may be on another machine.
    sys.path.append(str(Path.cwd()))
    ready = partial(output.note, f"Working for {ledger.database.name} on queue {queue}, {concurrency} at once.")
    asyncio.run(serve(ledger, temporal, queue, concurrency, ready))


@click.command()
@click.argument("target", metavar="URL|PATH")
@options.agent_name
@options.common
def copy(target: str, name: str | None, db: str | None, as_json: bool) -> None:
    """Copy an agent to another database, with all that it has learned and its runs, paused ones included."""
    from safla.service import upkeep

    ledger = open_ledger(db)
    copied, target_name = upkeep.copy_agent(ledger, name, target)
    if others := [other for other in ledger.agents() if other != copied.agent]:
        output.note(f"Not copied: {', '.join(others)}. Name each with --agent.")
    counts = f"Runs: {copied.runs:,}. Entries: {copied.entries:,}. Checkpoints: {copied.checkpoints:,}."
    output.result(asdict(copied), f"Copied {copied.agent} to {target_name}. {counts}", as_json=as_json)


def choose_driver(
    ledger: Ledger, temporal: str | None, queue: str | None, db: str | None, run: Run | None = None
) -> ChosenDriver:
    """Workers if a Temporal server is named, and otherwise this process."""
    from safla.service.driving import Driver

    if temporal is None:
        return ChosenDriver(Driver(), "")
    with _needing_extra():
        from safla.integrations.temporal import check_shared
        from safla.integrations.temporal.dispatch import Dispatcher, last_queue

    check_shared(db)
    if run and not queue:
        queue = last_queue(ledger, run)
    dispatcher = Dispatcher(temporal, queue or QUEUE)
    dispatcher.check()
    flags = ["--temporal", temporal]
    if queue and queue != QUEUE:
        flags += ["--queue", queue]
    return ChosenDriver(dispatcher, shlex.join(flags))


@contextmanager
def _needing_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise InputError("Workers need the extra `temporal`: pip install 'safla-graph[temporal]'.") from None
