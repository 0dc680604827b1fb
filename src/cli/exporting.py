"""`export`, `import` and `report`."""

import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from safla.cli import options, output
from safla.cli.opening import open_ledger

if TYPE_CHECKING:
    from safla.service.agents import OpenAgent
    from safla.service.policy_import import ImportedPolicy

target = partial(click.option, "-o", "--output", "path", type=click.Path(path_type=Path), help="The file to write.")


@click.group()
def export() -> None:
    """Write a run's answers or events, or an agent's prompt, policy or fine-tuning data, to a file."""


@export.command()
@options.run_id
@target(required=True)
@options.common
def answers(run_id: str | None, path: Path, db: str | None, as_json: bool) -> None:
    """Each row with its answer, to correct and hand back: .csv, .tsv, .xlsx, .jsonl or .json."""
    from safla.service import exports

    ledger = open_ledger(db)
    _show_written(exports.answers(ledger, ledger.run(run_id), path), path, as_json)


@export.command()
@options.run_id
@target(required=True)
@options.common
def events(run_id: str | None, path: Path, db: str | None, as_json: bool) -> None:
    """The run's rows of the `events` table, in the same formats."""
    from safla.service import exports

    ledger = open_ledger(db)
    _show_written(exports.events(ledger, ledger.run(run_id), path), path, as_json)


@export.command()
@target(required=True)
@click.option("--table", is_flag=True, help="As rows of task, context, metadata and expected, in any table's format.")
@click.option("--share", is_flag=True, help="Write end users' private cases as shared ones.")
@options.agent
def cases(agent: OpenAgent, scope: str | None, as_json: bool, path: Path, table: bool, share: bool) -> None:
    """The good cases, as chat-format fine-tuning data (.jsonl)."""
    from safla.service import exports

    write = exports.table_of_cases if table else exports.cases
    _show_written(write(agent, path, scope=scope, share=share), path, as_json)


@export.command()
@target(required=True)
@click.option("--all", "everything", is_flag=True, help="Also those whose lesson was not accepted.")
@click.option("--share", is_flag=True, help="Also those on end users' private cases.")
@options.agent
def reflections(agent: OpenAgent, scope: str | None, as_json: bool, path: Path, everything: bool, share: bool) -> None:
    """Failures with their critique and accepted lesson, as chat-format fine-tuning data (.jsonl)."""
    from safla.service import exports

    _show_written(exports.reflections(agent, path, scope=scope, everything=everything, share=share), path, as_json)


@export.command()
@target(help="The file to write: .md or .txt. [default: print it]")
@options.agent
def prompt(agent: OpenAgent, scope: str | None, as_json: bool, path: Path | None) -> None:
    """The instructions in force with the proven lessons, as plain text for use without SAFLA."""
    from safla.service.prompt_export import export_prompt

    text = export_prompt(agent, path, scope=scope)
    if path:
        output.result({"prompt": text, "path": str(path)}, f"Wrote {path}.", as_json=as_json)
    elif as_json or sys.stdout.isatty():
        output.result({"prompt": text, "path": None}, text, as_json=as_json)
    else:
        # What is piped to a file must be the very text, in an encoding that holds all of it.
        click.echo(text.encode(errors="replace"))


@export.command()
@target(required=True)
@click.option("--corrections", is_flag=True, help="Also the tasks whose right answers were given.")
@options.agent
def policy(agent: OpenAgent, scope: str | None, as_json: bool, path: Path, corrections: bool) -> None:
    """The instructions, choices and proven lessons with their evidence, for `safla import` (.json)."""
    from safla.service.policy_export import export_policy

    written = export_policy(agent, path, corrections=corrections, scope=scope)
    counts = {
        "choices": len(written.choices),
        "lessons": len([lesson for lesson in written.lessons if lesson.status != "retired"]),
        "corrections": len(written.corrections),
    }
    listed = ", ".join(f"{name}: {count:,}" for name, count in counts.items())
    output.result({"path": str(path), **counts}, f"Wrote {path} ({listed}).", as_json=as_json)


@click.command("import")
@options.file
@click.option("--share", is_flag=True, help="Approve all its lessons, and share all its corrections with every user.")
@options.agent
def import_policy(agent: OpenAgent, scope: str | None, as_json: bool, file: Path, share: bool) -> None:
    """Put in force the policy that `safla export policy` wrote, whole or not at all."""
    from safla.service import policy_import

    imported = policy_import.import_policy(agent, file, scope=scope, share=share)
    output.result(asdict(imported), _what_changed(imported), as_json=as_json)


@click.command()
@options.run_id
@target(default="report.html", show_default=True)
@click.option("--against", metavar="RUN", help="Compare with this run.")
@options.common
def report(run_id: str | None, path: Path, against: str | None, db: str | None, as_json: bool) -> None:
    """Write one HTML file that shows whether a run got better, why, and at what cost."""
    from safla.files.writing import replacing
    from safla.report.page import render
    from safla.service import exports

    ledger = open_ledger(db)
    run = ledger.run(run_id)
    exports.check_target(path, ledger, ledger.settings(run), [".html", ".htm"])
    page = render(ledger, run, ledger.run(against) if against else None)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
    output.result({"run_id": run.id, "path": str(path)}, f"Wrote {path}.", as_json=as_json)


def _what_changed(imported: ImportedPolicy) -> str:
    lines = [f"{lesson.id} ({lesson.status}): {lesson.text}" for lesson in imported.lessons]
    if imported.instructions:
        lines.insert(0, "The file's instructions are in force.")
    if lines:
        lines.append(f"To go back: safla lessons rollback {imported.previous_version}")
    if imported.choices:
        lines.append(f"Choices added: {len(imported.choices):,}.")
    if imported.corrections:
        lines.append(f"Corrections added: {imported.corrections:,}.")
    return "\n".join(lines) or "Nothing changed."


def _show_written(count: int, path: Path, as_json: bool) -> None:
    output.result({"rows": count, "path": str(path)}, f"Rows written to {path}: {count:,}.", as_json=as_json)
