"""From settings to a toolbox: the built-in tools that apply, the user's own, and those of MCP servers."""

import glob
import hashlib
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from safla.config import ToolsSettings
from safla.errors import InputError
from safla.runtime.plugins import Plugins
from safla.runtime.setup import Setup
from safla.tools import calculator, check, documents, healing
from safla.tools.definition import Tool, as_tool
from safla.tools.retries import DELEGATE, Remedies
from safla.tools.toolbox import Toolbox
from safla.tools.workspace import Workspace

RESERVED = ("update_plan", "give_up", DELEGATE, check.NAME, healing.RETRY, healing.REFRESH, healing.STOP)
FIRST_SEARCH_SECONDS = 600
"""The first search embeds every passage."""
LONGEST_FILE_NAME = 255


def toolbox(settings: ToolsSettings, setup: Setup, stack: ExitStack) -> Toolbox:
    """`stack` closes the MCP servers."""
    own = _own_tools(settings, setup.plugins)
    remedies = Remedies(
        rules=[setup.plugins.load(name) for name in settings.healing],
        refresh=setup.plugins.load(settings.refresh) if settings.refresh else None,
    )
    workspace = _workspace(settings, setup)
    tools = _chosen_built_ins(settings, setup, workspace)
    built_in = tools.keys() - {tool.name for tool in own}
    _check_own_names(own)
    tools |= {tool.name: tool for tool in own}
    for label, tool in _served_tools(settings, setup.folder, stack):
        is_taken = tool.name in tools or tool.name in RESERVED
        name = f"{label}_{tool.name}" if is_taken else tool.name
        tools[name] = replace(tool, name=name)
    _check_mentioned_names(settings, tools)
    for name, effect in settings.effects.items():
        tools[name] = replace(tools[name], effect=effect)
    return Toolbox(tools, settings, remedies, workspace, built_in)


def _workspace(settings: ToolsSettings, setup: Setup) -> Workspace | None:
    if not settings.workspace:
        return None
    # Changing one of these files would change what the next run may do.
    protected = [*settings.protect, *_plugin_files(settings, setup), *_server_and_task_files(settings, setup)]
    return Workspace(settings.workspace, protected, setup.ledger.database.name)


def _is_plugin(name: str) -> bool:
    """Whether it names the user's own code, as "package.module:function" does."""
    return ":" in name


def _own_tools(settings: ToolsSettings, plugins: Plugins) -> list[Tool]:
    """A name stands for one tool, or for a list of them."""
    tools: list[Tool] = []
    for name in filter(_is_plugin, settings.tools or ()):
        loaded = plugins.load(name)
        targets = loaded if isinstance(loaded, list | tuple) else [loaded]
        tools += [as_tool(target) for target in targets]
    return tools


def _check_own_names(own: list[Tool]) -> None:
    uses = Counter(tool.name for tool in own)
    for name, count in uses.items():
        if name in RESERVED or count > 1:
            raise InputError(f"The tool name {name!r} is taken. Give it another with @tool(name=...).")
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name):
            raise InputError(f"The tool name {name!r} must be up to 64 letters, digits, - and _.")


def _check_mentioned_names(settings: ToolsSettings, tools: dict[str, Tool]) -> None:
    lent = [name for member in settings.team.values() for name in member.tools or ()]
    fallbacks = [tool.fallback for tool in tools.values() if tool.fallback]
    for name in (*settings.effects, *lent, *fallbacks):
        if name not in tools:
            raise InputError(f"There is no tool {name!r}. The tools are {', '.join(tools)}.")


def _served_tools(settings: ToolsSettings, folder: Path, stack: ExitStack) -> Iterator[tuple[str, Tool]]:
    """Start each MCP server, and yield its label with each of its tools."""
    for label, server in settings.mcp_servers.items():
        from safla.tools.mcp import Server

        connection = Server(label, server, folder, settings.timeout)
        stack.callback(connection.close)
        for tool in connection.tools():
            yield label, tool


def _chosen_built_ins(settings: ToolsSettings, setup: Setup, workspace: Workspace | None) -> dict[str, Tool]:
    """All that apply, unless `tools` names some of them or is empty. The check is always among them."""
    available = {tool.name: tool for tool in _built_ins(settings, setup, workspace)}
    wanted = [name for name in settings.tools or () if not _is_plugin(name)]
    if unknown := [name for name in wanted if name not in available]:
        raise InputError(
            f"environment.tools: {unknown[0]!r} is not among the built-in tools that apply here "
            f'({", ".join(available)}). File tools need a workspace; name your own as "package.module:function".'
        )
    if not wanted and settings.tools != []:
        return available
    return {name: tool for name, tool in available.items() if name in wanted or name == check.NAME}


def _built_ins(settings: ToolsSettings, setup: Setup, workspace: Workspace | None) -> Iterator[Tool]:
    if workspace:
        yield from workspace.tools()
    if settings.check:
        yield check.check_tool(
            settings.check,
            Path(settings.workspace or setup.folder),
            timeout=settings.check_timeout,
            variables=settings.check_env,
            max_output=settings.max_output,
        )
    yield as_tool(calculator.calculator, effect="read_only", inert=True)
    if search := _search_tool(settings, setup):
        yield search


def passages_cache(setup: Setup) -> Path:
    """The file that keeps the vectors of documents, for the agent's embedding model."""
    model_hash = hashlib.sha256(setup.models.embeddings_name.encode()).hexdigest()[:12]
    return setup.ledger.database.backend.folder("cache") / f"passages-{model_hash}.db"


def _search_tool(settings: ToolsSettings, setup: Setup) -> Tool | None:
    """None unless it was asked for, or the workspace holds documents."""
    root = settings.documents or settings.workspace
    if not root:
        return None
    database = setup.ledger.database
    cache = passages_cache(setup)
    library = documents.Library(Workspace(root, database=database.name), setup.models.embed.many, cache)
    is_asked_for = settings.documents or documents.NAME in (settings.tools or ())
    if not is_asked_for and not next(library.files(), None):
        return None
    timeout = max(settings.timeout, FIRST_SEARCH_SECONDS)
    return as_tool(library.search_documents, effect="read_only", inert=True, timeout=timeout)


def _plugin_files(settings: ToolsSettings, setup: Setup) -> Iterator[str]:
    """Patterns for the modules of the user's rules and tools: where each is named, and where it is defined."""
    names = [*setup.settings.safety.rules, *(settings.tools or ()), *settings.healing, settings.refresh or ""]
    for name in filter(_is_plugin, names):
        defining_module = getattr(setup.plugins.load(name), "__module__", "")
        for module in (name.partition(":")[0], defining_module):
            if file := getattr(sys.modules.get(module), "__file__", None):
                # A package or a compiled file of the same name would be imported in its place.
                stem = glob.escape(Path(file).resolve().with_suffix("").as_posix())
                yield from (stem, f"{stem}.*", "__pycache__")


def _server_and_task_files(settings: ToolsSettings, setup: Setup) -> Iterator[str]:
    """Patterns for the files that MCP servers' command lines name, and for those of the tasks and the instructions."""
    words: list[str] = []
    for server in settings.mcp_servers.values():
        words += [*(server.command or "").split(), *server.args]
    for word in (*words, settings.path or "", setup.settings.instructions_file or ""):
        path = setup.folder / word
        if len(word) < LONGEST_FILE_NAME and path.is_file():
            yield glob.escape(path.resolve().as_posix())
