"""The options and arguments that commands share."""

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from safla.cli.opening import open_agent
from safla.errors import InputError

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

AGENT_OPTIONS = ("loop", "name", "scope", "db", "as_json", "changes")


def together(*decorators: Decorator) -> Decorator:
    """One decorator that does what these do when they are stacked in this order."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


run_id = click.argument("run_id", metavar="[RUN]", required=False)
file = click.argument("file", type=click.Path(path_type=Path))
agent_name = click.option("--agent", "name", help="The agent's name. [default: the one used last]")
db = click.option("--db", metavar="PATH|URL", help="The database. [default: SAFLA_DB, or .safla/safla.db]")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, and no progress.")
common = together(db, as_json)


def parsed_json(flag: str, text: str | None) -> Any:
    if not text:
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{flag} is not valid JSON: {error}.") from None


def settings(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds --model, --api-base and --set, and passes them on as one dict of `changes`."""
    return click.option("--model", help="The policy's model: any LiteLLM name.")(_settings_but_model(command))


def _settings_but_model(command: Callable[..., Any]) -> Callable[..., Any]:
    @click.option("--api-base", metavar="URL", help="The address of an OpenAI-compatible server.")
    @click.option("--set", "pairs", multiple=True, metavar="KEY=VALUE", help="Override a key of the loop file.")
    @functools.wraps(command)
    def with_changes(*, api_base: str | None, pairs: Sequence[str], model: str | None = None, **rest: Any) -> Any:
        from safla.config import loopfile

        changes = loopfile.overrides(pairs)
        if model:
            changes = loopfile.merged(changes, {"models": {"policy": model}})
        if api_base:
            changes = loopfile.merged(changes, {"models": {"api_base": api_base}})
        return command(changes=changes, **rest)

    return with_changes


def agent(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options that choose an agent, and passes on `agent`, `scope` and `as_json`.

    A subcommand also takes the options that were given to its group.
    """
    return _agent(command, settings)


def agent_with_its_model(command: Callable[..., Any]) -> Callable[..., Any]:
    """Like `agent`, for a command that has another use for --model."""
    return _agent(command, _settings_but_model)


def _agent(command: Callable[..., Any], with_settings: Decorator) -> Callable[..., Any]:
    @click.option("--loop", type=click.Path(path_type=Path), help="The agent's loop file.")
    @agent_name
    @click.option("--scope", help="The tenant.")
    @common
    @with_settings
    @functools.wraps(command)
    def with_agent(**given: Any) -> None:
        context = click.get_current_context()
        chosen = {name: given.pop(name) or context.meta.get(name) for name in AGENT_OPTIONS}
        if context.invoked_subcommand:
            context.meta.update(chosen)
            return
        opened = open_agent(chosen["db"], chosen["loop"], chosen["name"], chosen["changes"] or {})
        command(opened, chosen["scope"], bool(chosen["as_json"]), **given)

    return with_agent
