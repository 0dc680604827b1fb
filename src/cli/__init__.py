"""The `safla` command. Commands import what they need when they run, so that `--help` is quick."""

import gc
import os
import sys
from typing import Any

import click

from safla.cli import (
    answers,
    candidates,
    evaluating,
    exporting,
    improving,
    inspecting,
    learning,
    lessons,
    output,
    parameters,
    performance,
    queue,
    reembedding,
    reviewing,
    running,
    scaling,
    serving,
    starting,
    travelling,
)
from safla.errors import InputError, SaflaError

COMMANDS = (
    starting.init,
    starting.demo,
    running.run,
    running.resume,
    running.undo,
    inspecting.runs,
    inspecting.show,
    travelling.history,
    travelling.fork,
    travelling.compare,
    exporting.report,
    exporting.export,
    exporting.import_policy,
    learning.ask,
    learning.advise,
    learning.feedback,
    answers.answers,
    reviewing.withdraw,
    queue.queue,
    queue.resolve,
    learning.learn,
    candidates.propose,
    candidates.candidates,
    candidates.promote,
    candidates.discard,
    improving.improve,
    lessons.teach,
    lessons.lessons,
    learning.remember,
    reviewing.relabel,
    learning.forget,
    performance.performance,
    evaluating.evaluate,
    serving.serve,
    serving.mcp,
    serving.studio,
    scaling.worker,
    scaling.copy,
    reembedding.reembed,
    inspecting.prune,
    starting.schema,
)


class MainGroup(click.Group):
    """Lists the commands in our order, and turns an error into one line and an exit code."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with output.showing_alerts():
                return super().invoke(ctx)
        except SaflaError as error:
            output.note(f"Error: {error}")
            ctx.exit(2 if isinstance(error, InputError) else 1)
        except KeyboardInterrupt, click.Abort:
            output.note("Interrupted.")
            ctx.exit(130)


@click.group(
    cls=MainGroup,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(package_name="safla-graph")
def cli() -> None:
    """Make an LLM agent better from feedback, and keep only the lessons that are shown to help.

    Exit codes: 0 finished, 1 error, 2 bad usage or input, 3 stopped short of the goal, 4 waiting for a person,
    130 interrupted.
    """


parameters.check_all(cli)


def main() -> None:
    # Our matrices are small: more threads only spin, and take the cores from a local model.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # LiteLLM and LangGraph load a great many long-lived objects, which the collector would go over again and again.
    gc.set_threshold(50_000)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    cli()
