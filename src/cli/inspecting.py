"""`runs`, `show` and `prune`."""

from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from safla.cli import options, output, summary
from safla.cli.answers import show_explanation
from safla.cli.moments import show_moment
from safla.cli.opening import open_ledger
from safla.errors import InputError
from safla.report.figures import cost, number

if TYPE_CHECKING:
    from safla.service.results import RunResult


@click.command()
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="How many of the latest.")
@options.common
def runs(limit: int, db: str | None, as_json: bool) -> None:
    """List runs, the latest first."""
    from safla.service import results
    from safla.storage.database import NoDatabase

    try:
        latest = results.latest(open_ledger(db), limit)
    except NoDatabase:
        latest = []
    if as_json:
        output.dump([result.to_dict() for result in latest])
    elif latest:
        _show_runs(latest)
        _show_work_with_tools(latest)
    else:
        output.say("There are no runs yet. Try `safla demo`, or `safla run FILE`.")


@click.command()
@click.argument("run_id", metavar="[RUN|ID]", required=False)
@click.option("--at", type=click.IntRange(1), metavar="N", help="Add the state, policy and prompt of iteration N.")
@options.common
def show(run_id: str | None, at: int | None, db: str | None, as_json: bool) -> None:
    """Show where a run stands, by default the latest. Given an answer's id, show why it was given."""
    # No run's id has a hyphen, and every answer's has.
    if run_id is None or "-" not in run_id:
        _show_run(run_id, at, db, as_json)
    elif at:
        raise InputError(f"--at goes with a run, and {run_id!r} is the id of an answer. Leave it out.")
    else:
        _show_answer(run_id, db, as_json)


def _show_answer(answer_id: str, db: str | None, as_json: bool) -> None:
    from safla.service.explaining import explain_any

    explanation = explain_any(open_ledger(db), answer_id)
    if as_json:
        output.dump(asdict(explanation))
    else:
        show_explanation(explanation)


def _show_run(run_id: str | None, at: int | None, db: str | None, as_json: bool) -> None:
    from safla.service import results

    ledger = open_ledger(db)
    run = ledger.run(run_id)
    result = results.read(ledger, run)
    if at:
        from safla.service import moments

        moment = moments.at(ledger, run, at)
        if as_json:
            output.dump(result.to_dict() | moment.to_dict())
        else:
            show_moment(moment)
    elif as_json:
        output.dump(result.to_dict())
    else:
        from safla.report.facts import gather

        summary.show(result)
        summary.show_learning(gather(ledger, run))
        if run.kind != "eval":
            summary.note_next_step(result, db)


@click.command()
@click.option("--keep", type=click.IntRange(1), default=100, show_default=True, help="Iterations to keep in each run.")
@options.common
def prune(keep: int, db: str | None, as_json: bool) -> None:
    """Delete old checkpoints and texts past retention_days, and shrink the database. Runs can still be resumed."""
    from safla.service import upkeep

    ledger = open_ledger(db)
    expired = upkeep.apply_retention(ledger)
    count = upkeep.prune(ledger, keep)
    text = f"Checkpoints deleted: {count:,}." + (f" Expired texts erased: {expired:,}." if expired else "")
    output.result({"checkpoints": count, "expired": expired}, text, as_json=as_json)


def _show_runs(results: list[RunResult]) -> None:
    rows = [
        (
            result.run_id,
            result.agent,
            result.started_at[:16].replace("T", " "),
            result.stop_reason or result.status,
            result.iterations,
            number(result.mean_reward),
            number(result.success_rate, ".0%"),
            result.model_calls,
            cost(result.cost_usd),
        )
        for result in results
    ]
    output.table(["Run", "Agent", "Started (UTC)", "Outcome", "Iterations", "Reward", "Success", "Calls", "Cost"], rows)


def _show_work_with_tools(results: list[RunResult]) -> None:
    """Totals over the runs, if any of them had a task with tools."""
    tasks = 0
    successes = 0.0
    iterations_to_finish = 0.0
    tool_calls: Counter[str] = Counter()
    for result in results:
        ended = sum(result.endings.values())
        succeeded = ended * (result.success_rate or 0)
        tasks += ended
        successes += succeeded
        iterations_to_finish += succeeded * (result.iterations_to_finish or 0)
        tool_calls.update(result.tools)
    if not tasks:
        return
    mean_iterations = iterations_to_finish / successes if successes else None
    output.say(f"\nTasks with tools: {tasks}. Success rate: {successes / tasks:.0%}.")
    output.say(f"Mean iterations to finish: {number(mean_iterations, '.1f')}.")
    output.say(f"Most used tools: {summary.counted(tool_calls, 5) or 'none'}.")
