"""The commands that list the queue, work through it, and record what a person decided."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from safla.cli import options, output, queue_session
from safla.errors import InputError

if TYPE_CHECKING:
    from safla.service.agents import OpenAgent

KINDS = ("action", "duel", "feedback", "lesson", "label")
LISTED = 20
waiting = click.option("--wait/--no-wait", default=True, help="Reflect now, or leave that for `safla learn`.")


@click.command()
@click.option(
    "--limit", type=click.IntRange(min=0), help=f"How many items. [default: {LISTED}, or no end at a terminal]"
)
@click.option("--kind", type=click.Choice(KINDS), help="Only the items of this kind.")
@click.option("--list", "only_list", is_flag=True, help="List the items, and do not ask about them.")
@click.option("-o", "--output", "path", type=click.Path(path_type=Path), help="Write them to an .xlsx or .csv file.")
@click.option("--reviewer", metavar="NAME", help="Keep the items for this person, and leave out those kept for others.")
@click.option(
    "--share/--no-share", default=None, help="At a terminal: share every correction, or none, and do not ask."
)
@waiting
@options.agent
def queue(
    agent: OpenAgent,
    scope: str | None,
    as_json: bool,
    limit: int | None,
    kind: str | None,
    only_list: bool,
    path: Path | None,
    reviewer: str | None,
    share: bool | None,
    wait: bool,
) -> None:
    """Work through what a person should look at next, with one key for each item. With no terminal, list it."""
    from safla.service import queue_files
    from safla.service.queue import items

    count = LISTED if limit is None else limit
    is_interactive = not (path or as_json or only_list) and _has_terminal()
    if share is not None and not is_interactive:
        raise InputError("`safla queue` takes --share or --no-share only at a terminal. Pass it to `safla resolve`.")
    if path:
        rows = queue_files.export(agent, path, count, kind=kind, scope=scope, reviewer=reviewer)
        text = f"Items written to {path}: {rows}. Fill it in, then run: safla resolve --file {path}"
        output.result({"path": str(path), "rows": rows}, text, as_json=as_json)
    elif not is_interactive:
        listed = items(agent, count, kind=kind, scope=scope, reviewer=reviewer)
        text = "\n\n".join(map(queue_session.described, listed)) or "Nothing is waiting."
        output.result([asdict(item) for item in listed], text, as_json=as_json)
    else:
        queue_session.work_through(agent, limit, kind=kind, scope=scope, reviewer=reviewer, wait=wait, share=share)


@click.command()
@click.argument("item_id", metavar="[ITEM]", required=False)
@click.option("--approve/--reject", default=None, help="Let it through, or not. For a label: right, or wrong.")
@click.option("--expected", help="Your own right answer; JSON where answers are structured.")
@click.option("--best", type=click.Choice(["0", "1", "tie"]), help="For a duel: the better of its two options.")
@click.option("--unsure", is_flag=True, help="For a label: you cannot tell whether the answer was right.")
@click.option("--share/--no-share", default=None, help="Let every user's requests use the task and your correction.")
@click.option("--file", "path", type=click.Path(path_type=Path), help="A filled-in file from `safla queue -o`.")
@waiting
@options.agent
def resolve(
    agent: OpenAgent,
    scope: str | None,
    as_json: bool,
    item_id: str | None,
    approve: bool | None,
    expected: str | None,
    best: str | None,
    unsure: bool,
    share: bool | None,
    path: Path | None,
    wait: bool,
) -> None:
    """Decide on an item of the queue, or on each that was filled in in a file."""
    from safla.service.queue import resolve as resolve_item
    from safla.service.queue_files import typed_answer
    from safla.service.queue_items import BEST, Ruling

    answer = typed_answer(agent, expected) if expected else None
    ruling = Ruling(approve, answer, BEST.get(best or ""), True if unsure else None, share)
    if path and item_id is None and ruling == Ruling(share=share):
        _import(agent, path, scope=scope, share=share, wait=wait, as_json=as_json)
        return
    if path or item_id is None:
        raise InputError("Give either an item with your decision, or --file alone.")
    resolved = resolve_item(agent, item_id, ruling, scope=scope, wait=wait)
    sharing = {"shared": resolved.shared, "notice": resolved.notice} if resolved else {"shared": False, "notice": None}
    text = queue_session.confirmation(item_id, resolved)
    output.result({"id": item_id, "resolved": resolved is not None, **sharing}, text, as_json=as_json)


def _import(agent: OpenAgent, path: Path, *, scope: str | None, share: bool | None, wait: bool, as_json: bool) -> None:
    from safla.service.queue_files import import_rulings

    imported = import_rulings(agent, path, scope=scope, wait=wait, share=share)
    text = (
        f"Resolved: {imported.resolved}. Already resolved: {imported.already_resolved}. Blank: {imported.left_blank}."
    )
    output.result(asdict(imported), text, as_json=as_json)
    for message in [*imported.notices, *imported.problems]:
        output.note(message)
    if imported.problems:
        raise InputError(
            f"Rows that could not be used: {len(imported.problems)}. Mend them, and import the file again."
        )


def _has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()
