"""`history`, `fork` and `compare`."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from safla.cli import driving, options, output
from safla.cli.opening import open_ledger
from safla.cli.output import one_line
from safla.report.figures import cost, number

if TYPE_CHECKING:
    from safla.service.comparison import Comparison, Difference
    from safla.service.iterations import Checkpoint, Iteration
    from safla.service.results import RunResult

COMPARED: dict[str, Callable[[RunResult], object]] = {
    "Outcome": lambda result: result.stop_reason or result.status,
    "Iterations": lambda result: f"{result.iterations:,}",
    "Mean reward": lambda result: number(result.mean_reward),
    "Lessons accepted": lambda result: result.lessons["accepted"],
    "Model calls": lambda result: f"{result.model_calls:,}",
    "Tokens": lambda result: f"{result.tokens:,}",
    "Cost": lambda result: cost(result.cost_usd),
}
DIFFERENCES_SHOWN = 10


@click.command()
@options.run_id
@click.option(
    "--limit", type=click.IntRange(0), default=50, show_default=True, help="How many of the latest; 0 is all."
)
@click.option("--checkpoints", "every", is_flag=True, help="List each node's checkpoint, and not only the last.")
@options.common
def history(run_id: str | None, limit: int, every: bool, db: str | None, as_json: bool) -> None:
    """List a run's iterations and their checkpoints."""
    from safla.service import iterations, results

    ledger = open_ledger(db)
    run = ledger.run(run_id)
    finished = iterations.of_run(ledger, run)
    shown = finished[-limit:]
    checkpoints = []
    if shown:
        checkpoints = iterations.checkpoints(ledger, run, results.read(ledger, run).threads, shown[0].iteration)
    if len(shown) < len(finished):
        output.note(f"The last {len(shown)} of {len(finished):,} iterations. --limit 0 lists all.")
    if as_json:
        _dump_history(shown, checkpoints)
    elif every:
        rows = [(saved.iteration, saved.after, saved.thread_id, saved.checkpoint_id) for saved in checkpoints]
        output.table(["Iteration", "After", "Thread", "Checkpoint"], rows)
    else:
        _show_history(shown, checkpoints)


@click.command()
@options.run_id
@click.option("--at", type=click.IntRange(0), required=True, metavar="N", help="Go on with iteration N + 1.")
@click.option("--action", help="Take this action there, in place of the policy's: text, or JSON.")
@click.option("--seed", type=click.IntRange(0), help="[default: the original's]")
@options.settings
@options.common
def fork(
    run_id: str | None,
    at: int,
    action: str | None,
    seed: int | None,
    changes: dict[str, Any],
    db: str | None,
    as_json: bool,
) -> None:
    """Go on from an earlier iteration with another model, setting or action. The original is left as it is."""
    from safla.service import agents, comparison, runs

    ledger = open_ledger(db)
    agent, run = agents.of_run(ledger, run_id)
    driving.check_keeps_environment(changes)
    start_fork = partial(runs.fork, agent, run.id, at=at, action=_structure_or_text(action), seed=seed)
    result = driving.drive(agent, start_fork, runs.RunOptions(settings=changes), quiet=as_json)
    if not as_json and result.status in ("finished", "stopped"):
        _show_comparison(comparison.compare(ledger, run, ledger.run(result.run_id)))
        output.say()
    driving.finish(result, db, as_json)


@click.command()
@click.argument("first", metavar="RUN")
@click.argument("second", metavar="[OTHER]", required=False)
@options.common
def compare(first: str, second: str | None, db: str | None, as_json: bool) -> None:
    """Show two runs side by side. OTHER is by default the latest."""
    from safla.service import comparison

    ledger = open_ledger(db)
    compared = comparison.compare(ledger, ledger.run(first), ledger.run(second))
    if as_json:
        output.dump(asdict(compared))
    else:
        _show_comparison(compared)


def _dump_history(iterations: list[Iteration], checkpoints: list[Checkpoint]) -> None:
    by_iteration = defaultdict(list)
    for saved in checkpoints:
        by_iteration[saved.iteration].append(
            {"after": saved.after, "thread_id": saved.thread_id, "checkpoint_id": saved.checkpoint_id}
        )
    output.dump([asdict(iteration) | {"checkpoints": by_iteration[iteration.iteration]} for iteration in iterations])


def _show_history(iterations: list[Iteration], checkpoints: list[Checkpoint]) -> None:
    last_checkpoints = {saved.iteration: saved.checkpoint_id for saved in checkpoints}
    rows = [
        (
            iteration.iteration,
            one_line(iteration.gist),
            one_line(iteration.action),
            iteration.source,
            number(iteration.reward, "g"),
            f"v{iteration.version}",
            last_checkpoints.get(iteration.iteration),
        )
        for iteration in iterations
    ]
    output.table(["Iteration", "Saw", "Did", "By", "Reward", "Policy", "Checkpoint"], rows)


def _show_comparison(compared: Comparison) -> None:
    run_ids = [result.run_id for result in compared.runs]
    output.table(["", *run_ids], [(name, *map(cell, compared.runs)) for name, cell in COMPARED.items()])
    output.say(f"\n{compared.shared_iterations:,} iterations are shared. Then {compared.differing:,} actions differ.")
    if compared.interval:
        low, high = compared.interval
        gain = f"{compared.difference:+.3f} (95% interval {low:+.3f} to {high:+.3f})"
        output.say(f"On the same {compared.paired:,} tasks, the second's reward differs by {gain}.")
    if compared.differences:
        output.table(["Iteration", "Saw", *run_ids], map(_difference_row, compared.differences[:DIFFERENCES_SHOWN]))


def _difference_row(difference: Difference) -> list[object]:
    sides = zip(difference.actions, difference.rewards, strict=True)
    actions = [f"{one_line(action)} ({number(reward, 'g')})" for action, reward in sides]
    return [difference.iteration, one_line(difference.task), *actions]


def _structure_or_text(action: str | None) -> Any:
    """Only an object or a list is read as JSON, so that the action `7` stays text."""
    try:
        parsed = json.loads(action or "")
    except ValueError, RecursionError:
        return action
    return parsed if isinstance(parsed, dict | list) else action
