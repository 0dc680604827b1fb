"""`run`, `resume` and `undo`."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from safla.cli import approving, data_files, driving, options, output, scaling
from safla.cli.opening import open_ledger

if TYPE_CHECKING:
    from safla.service.agents import OpenAgent
    from safla.service.results import RunResult

WORKER_LANES = 16
concurrency = partial(click.option, "--concurrency", type=click.IntRange(1, 256), help="Episodes at once.")
answers_file = click.option(
    "--output", "-o", "path", type=click.Path(path_type=Path), help="Write each row with its answer, confidence and id."
)


@click.command()
@click.argument("file", metavar="LOOP_FILE|DATA_FILE", type=click.Path(path_type=Path))
@click.option("--seed", type=click.IntRange(0), default=0, help="One lane with one seed is exactly repeatable.")
@concurrency(help=f"Episodes at once. [default: 1, or {WORKER_LANES} for a dataset on workers]")
@click.option("--multi-label", is_flag=True, help="Each answer is a set of labels. Commas separate them in a cell.")
@data_files.reading
@scaling.on_workers
@answers_file
@options.settings
@options.common
def run(
    file: Path,
    multi_label: bool,
    reading: data_files.Reading,
    seed: int,
    concurrency: int | None,
    temporal: str | None,
    queue: str | None,
    path: Path | None,
    changes: dict[str, Any],
    db: str | None,
    as_json: bool,
) -> None:
    """Work through a loop file or a data file."""
    from safla.service import agents, runs

    if multi_label:
        changes = changes | {"multi_label": True}
    changes = _with_reading(file, changes, reading, quiet=as_json)
    with closing(agents.from_file(file, changes, db, seed)) as agent:
        if path:
            _check_answers_file(agent, path, loop=file)
        driving.note_missing_model(agent)
        chosen = scaling.choose_driver(agent.ledger, temporal, queue, db)
        # The episodes of any other environment may share a workspace or a state.
        default_lanes = WORKER_LANES if temporal and driving.works_on_dataset(agent) else 1
        start = partial(runs.start, agent, concurrency=concurrency or default_lanes)
        result = driving.drive(agent, start, runs.RunOptions(driver=chosen.driver), quiet=as_json)
        if path:
            _write_answers(agent, result, path)
        driving.finish(result, db, as_json, resume_flags=chosen.flags)


@click.command()
@options.run_id
@click.option("--approve", is_flag=True, help="Let the waiting action run.")
@click.option("--reject", metavar="WHY", help="Refuse it. The reason is feedback.")
@click.option("--edit", metavar="JSON", help="Run it with these arguments instead.")
@click.option("--request", type=int, help="Answer only this request, and fail if another one is waiting.")
@concurrency()
@scaling.on_workers
@answers_file
@options.settings
@options.common
def resume(
    run_id: str | None,
    approve: bool,
    reject: str | None,
    edit: str | None,
    request: int | None,
    concurrency: int | None,
    temporal: str | None,
    queue: str | None,
    path: Path | None,
    changes: dict[str, Any],
    db: str | None,
    as_json: bool,
) -> None:
    """Carry on a run that stopped, failed, was killed or waits for a person."""
    from safla.service import agents, runs
    from safla.service.approvals import PersonsAnswer

    agent, run = agents.of_run(open_ledger(db), run_id)
    driving.check_keeps_environment(changes)
    edited = None if edit is None else approving.parse_edit(edit)
    answer = PersonsAnswer(approve=approve, reject=reject, edit=edited, request=request)
    if path:
        _check_answers_file(agent, path)
    chosen = scaling.choose_driver(agent.ledger, temporal, queue, db, run)
    carry_on = partial(runs.resume, agent, run.id, answer=answer, concurrency=concurrency)
    result = driving.drive(agent, carry_on, runs.RunOptions(settings=changes, driver=chosen.driver), quiet=as_json)
    if path:
        _write_answers(agent, result, path)
    driving.finish(result, db, as_json, resume_flags=chosen.flags)


@click.command()
@options.run_id
@options.common
def undo(run_id: str | None, db: str | None, as_json: bool) -> None:
    """Put back the files that a run wrote, unless one has been changed since."""
    from safla.service import agents, runs

    agent, run = agents.of_run(open_ledger(db), run_id)
    paths = runs.undo(agent, run.id)
    restored = "\n".join(f"Restored {path}" for path in paths)
    output.result({"restored": paths}, restored or f"Run {run.id} has no writes to undo.", as_json=as_json)


def _with_reading(file: Path, changes: dict[str, Any], reading: data_files.Reading, *, quiet: bool) -> dict[str, Any]:
    """What the options and the person say of the columns becomes settings, so that the run can be resumed."""
    from safla.config import loopfile
    from safla.runtime.environments import way_of_reading

    if reading:
        changes = loopfile.merged(changes, {"environment": reading})
    if quiet or not data_files.at_terminal():
        return changes
    environment = loopfile.validate(loopfile.merged(loopfile.read_any(file), changes), str(file)).environment
    settled = way_of_reading(environment)
    path = getattr(environment, "path", None)
    answers = data_files.ask_about_columns(path, settled, quiet=quiet) if settled and path else {}
    return loopfile.merged(changes, {"environment": answers}) if answers else changes


def _check_answers_file(agent: OpenAgent, path: Path, loop: Path | None = None) -> None:
    from safla.service import exports

    exports.check_target(path, agent.ledger, agent.setup.stored, loop=loop)
    exports.check_unmarked(agent.ledger, path)


def _write_answers(agent: OpenAgent, result: RunResult, path: Path) -> None:
    from safla.service import exports

    if result.iterations:
        count = exports.answers(agent.ledger, agent.ledger.run(result.run_id), path)
        output.note(f"Rows written to {path}: {count:,}.")
