"""Writes the pages that come from the code: `python docs/generate.py`. A test fails when they are out of date."""

import json
from pathlib import Path

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from safla import config
from safla.cli import cli
from safla.config import loopfile

HERE = Path(__file__).parent
MARK = "<!-- docs/generate.py writes the rest of this page. -->\n"
SECTIONS: dict[str, type[BaseModel]] = {
    "Top level": config.Loop,
    "Each of `goals` and `constraints`": config.Goal,
    '`[environment]`, `kind = "dataset"`': config.DatasetSettings,
    '`[environment]`, `kind = "tools"`': config.ToolsSettings,
    "Each of `mcp_servers`": config.McpServer,
    "Each of `team`": config.Member,
    '`[environment]`, `kind = "counter"`': config.CounterSettings,
    '`[environment]`, `kind = "http"`': config.HttpSettings,
    "`[models]`": config.Models,
    "A model given as a table": config.Endpoint,
    "`[learning]`": config.Learning,
    "`[safety]`": config.Safety,
    "`[budget]`": config.Budget,
    "`[monitor]`": config.Monitor,
}
SHARED_OPTIONS = {"db", "as_json", "model", "api_base", "pairs", "loop", "name", "scope"}


def pages() -> dict[Path, str]:
    """What each generated file should hold."""
    return {
        HERE / "loop-file.md": _below_introduction("loop-file.md", _key_tables()),
        HERE / "cli.md": _below_introduction("cli.md", _command_sections(cli, "safla")),
        HERE / "loop-file.schema.json": json.dumps(loopfile.schema(), indent=2) + "\n",
    }


def _below_introduction(name: str, lines: list[str]) -> str:
    """The page with its hand-written introduction kept, and all that follows the mark replaced by these lines."""
    introduction, _, _ = (HERE / name).read_text(encoding="utf-8").partition(MARK)
    return introduction + MARK + "\n".join(lines) + "\n"


def _key_tables() -> list[str]:
    lines = []
    for title, section in SECTIONS.items():
        lines += ["", f"### {title}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        for name, field in section.model_fields.items():
            if field.description:
                lines.append(f"| `{name}` | {_default(field)} | {_cell(field.description)} |")
    return lines


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default in (None, "", [], {}):
        return ""
    return f"`{json.dumps(field.default)}`"


def _command_sections(group: click.Group, prefix: str) -> list[str]:
    lines = []
    for name, command in group.commands.items():
        invocation = f"{prefix} {name}"
        lines += ["", _heading(command, invocation), "", _summary(command), *_option_table(command)]
        if isinstance(command, click.Group):
            lines += _command_sections(command, invocation)
    return lines


def _heading(command: click.Command, invocation: str) -> str:
    context = click.Context(command)
    arguments = [param.make_metavar(context) for param in command.params if isinstance(param, click.Argument)]
    return f"### `{' '.join([invocation, *arguments])}`"


def _summary(command: click.Command) -> str:
    """The command's help, and the names of its shared options, which the introduction explains once for all."""
    summary = _cell(command.help or "")
    shared = [f"`{option.opts[0]}`" for option in _options(command) if option.name in SHARED_OPTIONS]
    if shared:
        summary += f" Shared options: {', '.join(shared)}."
    return summary


def _option_table(command: click.Command) -> list[str]:
    context = click.Context(command)
    records = [option.get_help_record(context) for option in _options(command) if option.name not in SHARED_OPTIONS]
    rows = [f"| `{_cell(usage)}` | {_cell(meaning)} |" for usage, meaning in filter(None, records)]
    if not rows:
        return []
    return ["", "| Option | Meaning |", "|---|---|", *rows]


def _options(command: click.Command) -> list[click.Option]:
    return [param for param in command.params if isinstance(param, click.Option)]


def _cell(text: str) -> str:
    """Text that is safe in a Markdown table: on one line, with its pipes escaped."""
    return " ".join(text.split()).replace("|", "\\|")


if __name__ == "__main__":
    for path, content in pages().items():
        path.write_text(content, encoding="utf-8")
