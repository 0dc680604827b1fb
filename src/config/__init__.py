"""The settings of a loop file. Their descriptions are its JSON Schema and its reference."""

from safla.config.environments import (
    CounterSettings,
    DatasetSettings,
    HttpSettings,
    McpServer,
    Member,
    OwnSettings,
    ToolsSettings,
)
from safla.config.fields import IMPORT, PYTHON, Effect
from safla.config.loop import Budget, Endpoint, Goal, Learning, Loop, Models, Monitor, Safety

__all__ = [
    "IMPORT",
    "PYTHON",
    "Budget",
    "CounterSettings",
    "DatasetSettings",
    "Effect",
    "Endpoint",
    "Goal",
    "HttpSettings",
    "Learning",
    "Loop",
    "McpServer",
    "Member",
    "Models",
    "Monitor",
    "OwnSettings",
    "Safety",
    "ToolsSettings",
]
