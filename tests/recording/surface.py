"""The public surface as lines of text, one fact in each, so that an addition changes no line."""

import asyncio
import dataclasses
import inspect
import json
import sys

import click
from click.testing import CliRunner
from mcp import Client, StdioServerParameters

import safla
import safla.graph
import safla.testing
from recording import cast
from recording.ledgers import VIEWS
from recording.reading import query
from safla.cli import cli
from safla.integrations.langchain import SaflaMiddleware

PARTLY_PUBLIC = {
    "Environment": "start step size reward_range instructions choices answer_schema max_steps repeatable rewindable "
    "effect action_name",
    "Outcome": "reward text done next expected facts outage",
    "Dataset": "",
    "Tools": "",
    "SaflaMiddleware": "",
    "ScriptedModel": "requests",
    "policy": "pin retire approve origin version versions diff rollback export load",
    "request": "role task prompt messages",
    "call": "name args effect affects blast_radius cost_usd",
    "failure": "tool args error attempt status transient",
    "state": "run_id scope strategy node progress stop_reason",
}
"""The members that the docs give, where there are others."""
FORWARDED = {
    "aask": "scope strategy",
    "aadvise": "scope strategy",
    "afeedback": "expected note signal implicit better_than answer type metadata key scope wait",
    "remember": "input expected",
}
"""Keywords of `Agent`'s methods that may be spelled out or taken as `**keywords`."""
PROTOCOLS = ("__enter__", "__exit__")


def facts(*, documented_only=False):
    """It needs an empty working folder."""

    def members(subject, names):
        public = [name for name in names if not name.startswith("_") or name in PROTOCOLS]
        if documented_only and subject in PARTLY_PUBLIC:
            return [name for name in public if name in PARTLY_PUBLIC[subject].split()]
        return public

    schema = json.loads(CliRunner().invoke(cli, ["schema"]).stdout)
    lines = [
        *_names(members),
        *_handed_objects(members),
        *_graph(members),
        *_views(),
        *_commands(cli, "safla"),
        *_settings(schema, "", schema["$defs"]),
        *asyncio.run(_mcp_tools()),
    ]
    return list(dict.fromkeys(lines))


def _names(members):
    exported = {"SaflaMiddleware": SaflaMiddleware}
    for module in (safla, safla.graph, safla.testing):
        yield from (f"import {module.__name__}.{name}" for name in module.__all__)
        exported |= {name: getattr(module, name) for name in module.__all__}
    for name, value in exported.items():
        if inspect.isclass(value):
            yield from _class(name, value, members)
        elif inspect.isfunction(value):
            yield from _arguments(name, value)


def _class(subject, kind, members):
    if issubclass(kind, Exception):
        bases = (safla.SaflaError, ValueError, Exception)
        yield from (f"python {subject} is caught by {base.__name__}" for base in bases if issubclass(kind, base))
        yield from (f"python {subject}.{name}" for name in dir(kind) if name not in dir(Exception) and name[0] != "_")
        return
    if dataclasses.is_dataclass(kind):
        parameters = inspect.signature(kind).parameters
        for name in members(subject, parameters):
            yield f"python {subject}.{name} field {_parameter(name, parameters)}"
    elif subject not in ("Stage", "Environment"):
        yield from _arguments(subject, kind)
    yield from _members(subject, kind, members(subject, [name for name in dir(kind) if name not in _fields(kind)]))


def _fields(kind):
    return getattr(kind, "__dataclass_fields__", ())


def _members(subject, owner, names):
    for name in names:
        value = getattr(owner, name)
        if inspect.isfunction(value) or inspect.ismethod(value):
            yield f"python {subject}.{name} {'async method' if inspect.iscoroutinefunction(value) else 'method'}"
            yield from _arguments(f"{subject}.{name}", value)
        elif subject == "Environment":
            yield f"python {subject}.{name} default {value!r}"
        else:
            yield f"python {subject}.{name}"


def _arguments(subject, function):
    parameters = {name: one for name, one in inspect.signature(function).parameters.items() if name != "self"}
    takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    forwarded = FORWARDED.get(subject.removeprefix("Agent."), "").split()
    yield from (f"python {subject}({name}) keyword" for name in forwarded if takes_any or name in parameters)
    if takes_any and not forwarded:
        yield f"python {subject}(**) any keyword"
    for name, one in parameters.items():
        if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL):
            yield f"python {subject}({name}) {_parameter(name, parameters)}"


def _parameter(name, parameters):
    one = parameters[name]
    place = "" if one.kind is one.KEYWORD_ONLY else f" {list(parameters).index(name) + 1}"
    default = "required" if one.default is one.empty else f"default {one.default!r}"
    return f"{one.kind.description}{place}, {default}"


def _handed_objects(members):
    """Objects that users are handed, whose classes have no public name."""
    calls = []
    failures = []
    scripted = safla.testing.ScriptedModel([cast.call("fetch", page="shop"), cast.answer("Open.")])
    work = safla.Tools("Is it open?", tools=[cast.fetch, cast.mirror], healing=[failures.append], retries=0)
    with cast.agent("surface", model=scripted, safety={"rules": [calls.append]}) as agent:
        agent.run(work)
        handed = {"policy": agent.policy(), "call": calls[0], "failure": failures[0], "request": scripted.requests[0]}
        for subject, value in (handed | {"ScriptedModel": scripted}).items():
            yield from _members(subject, value, members(subject, dir(value)))


def _graph(members):
    graph = safla.graph.graph
    yield from (f"graph node {name}" for name in graph.nodes if not name.startswith("_"))
    yield from (f"graph state {name}" for name in members("state", graph.output_channels))
    for form, schema in (("input", graph.get_input_jsonschema()), ("context", graph.get_context_jsonschema())):
        yield from _fields_of(f"graph {form}", schema)


def _fields_of(subject, schema):
    for name, field in schema.get("properties", {}).items():
        yield f"{subject} {name} {_default(name, schema)}"
        yield from (f"{subject} {name} takes {one['type']}" for one in field.get("anyOf", [field]) if "type" in one)


def _default(name, schema):
    if name in schema.get("required", ()):
        return "required"
    return f"default {json.dumps(schema['properties'][name].get('default'))}"


def _views():
    for view in VIEWS:
        yield from (f"view {view}.{one['name']} column {one['cid'] + 1}" for one in query(f"PRAGMA table_info({view})"))


def _commands(command, line):
    context = click.Context(command)
    yield f"command {line}"
    arguments = [one for one in command.params if isinstance(one, click.Argument)]
    for position, argument in enumerate(arguments, 1):
        yield f"command {line} argument {position} {'required' if argument.required else 'optional'}"
    for option in (one for one in command.params if isinstance(one, click.Option)):
        yield from _option(f"command {line}", option.to_info_dict())
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from _commands(command.get_command(context, name), f"{line} {name}")


def _option(subject, option):
    kind = "flag" if option["is_flag"] else "value"
    repeats = ", repeatable" if option["multiple"] else ""
    default = "required" if option["required"] else f"default {option['default']}"
    for name in [*option["opts"], *option["secondary_opts"]]:
        yield f"{subject} {name} {kind}{repeats}, {default}"
        yield from (f"{subject} {name} takes {choice}" for choice in option["type"].get("choices", ()))


def _settings(schema, path, definitions):
    """By path, since the names of the schema's definitions are not public."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for alternative in [*schema.get("anyOf", ()), *schema.get("oneOf", ())]:
        yield from _settings(alternative, path, definitions)
    yield from (f"setting {path} takes {json.dumps(value)}" for value in schema.get("enum", ()))
    if path and "type" in schema and "enum" not in schema:
        yield f"setting {path} takes {schema['type']}"
    for part, suffix in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(part), dict):
            yield from _settings(schema[part], path + suffix, definitions)
    yield from _table(schema, path, definitions)


def _table(schema, path, definitions):
    keys = schema.get("properties", {})
    if kind := keys.get("kind", {}).get("const"):
        path = f"{path}[{kind}]"
    for name, key in keys.items():
        inner = f"{path}.{name}".lstrip(".")
        # A table's own default only repeats those of its keys, and would change with each new one.
        if not (isinstance(key.get("default"), dict) and key["default"]):
            yield f"setting {inner} {_default(name, schema)}"
        yield from _settings(key, inner, definitions)


async def _mcp_tools():
    async with Client(StdioServerParameters(command=sys.executable, args=["-m", "safla", "mcp"])) as client:
        tools = (await client.list_tools()).tools
    return [line for tool in tools for line in (f"mcp {tool.name}", *_fields_of(f"mcp {tool.name}", tool.input_schema))]
