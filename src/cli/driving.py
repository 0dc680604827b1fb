"""What every command that drives a run does: show its progress, ask about approvals, and say how it ended."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from safla.cli import approving, output, summary
from safla.errors import InputError, SaflaError

if TYPE_CHECKING:
    from safla.service.agents import OpenAgent
    from safla.service.results import RunResult
    from safla.service.runs import RunOptions

Operation = Callable[["RunOptions"], "RunResult"]
"""Starts, resumes or forks a run."""

EXIT_CODES = {"failed": 1, "stopped": 3, "waiting": 4, "interrupted": 130}
NO_MODEL = "No model is set, so answers come from memory. Lessons need a model: add --model NAME (any LiteLLM name)."


def works_on_dataset(agent: OpenAgent) -> bool:
    from safla.config import DatasetSettings

    return isinstance(agent.settings.environment, DatasetSettings)


def note_missing_model(agent: OpenAgent) -> None:
    models = agent.settings.models
    if not models.policy and not models.tiers and works_on_dataset(agent):
        output.note(NO_MODEL)


def check_keeps_environment(changes: dict[str, Any]) -> None:
    """A resumed run or a fork goes on from entries that were written in the run's own environment."""
    if "environment" in changes:
        raise InputError("--set cannot change the environment of a run that has begun. Start a new run.")


def drive(agent: OpenAgent, operation: Operation, options: RunOptions, *, quiet: bool) -> RunResult:
    """Show progress, and at a terminal ask about each action that needs a person."""
    from safla.service import runs

    result = _with_progress(agent, operation, options, quiet=quiet)
    while result.status == "waiting" and result.pending and not quiet and sys.stdin.isatty():
        answer = approving.ask_about(result.pending)
        if answer is None:
            break
        resume = partial(runs.resume, agent, result.run_id, answer=answer)
        try:
            result = _with_progress(agent, resume, runs.RunOptions(driver=options.driver), quiet=quiet)
        except InputError as error:
            if error.run_id is not None:
                raise
            # The answer could not be used, so the question stands.
            output.note(str(error))
    return result


def finish(result: RunResult, db: str | None, as_json: bool, *, resumable: bool = True, resume_flags: str = "") -> None:
    """Print the result, and exit with the code that goes with it."""
    if as_json:
        output.dump(result.to_dict())
    elif result.status != "failed" or result.iterations:
        summary.show(result)
    if result.status == "failed":
        output.note(f"Error: {result.message}")
    if resumable:
        summary.note_next_step(result, db, resume_flags)
    code = 2 if result.stop_reason == "input_error" else EXIT_CODES.get(result.status, 0)
    click.get_current_context().exit(code)


def _with_progress(agent: OpenAgent, operation: Operation, options: RunOptions, *, quiet: bool) -> RunResult:
    """A run that was interrupted, or that recorded its failure, still has a result."""
    from safla.cli.progress import Display
    from safla.service import runs

    display = Display(quiet=quiet)
    try:
        with display:
            return operation(replace(options, on_progress=display))
    except KeyboardInterrupt:
        if display.run_id is None:
            raise
        return runs.result(agent, display.run_id)
    except SaflaError as error:
        if error.run_id is None:
            raise
        result = runs.result(agent, error.run_id)
        if result.status != "failed":
            raise
        return result
