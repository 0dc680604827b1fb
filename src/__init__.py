"""SAFLA: make an LLM agent better from feedback, and keep only the lessons that are shown to help."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from safla.agent import Agent
    from safla.environments.dataset import Dataset
    from safla.environments.protocol import Environment, Observation, Outcome
    from safla.errors import InputError, ModelError, SaflaError, StorageError
    from safla.service.answering import Answer
    from safla.service.arguments import Tools
    from safla.service.candidate_views import Candidate
    from safla.service.feedback import Feedback
    from safla.service.lesson_views import Lesson
    from safla.service.results import RunResult
    from safla.service.streaming import AnswerStream, AsyncAnswerStream
    from safla.tools.definition import tool

__all__ = [
    "Agent",
    "Answer",
    "AnswerStream",
    "AsyncAnswerStream",
    "Candidate",
    "Dataset",
    "Environment",
    "Feedback",
    "InputError",
    "Lesson",
    "ModelError",
    "Observation",
    "Outcome",
    "RunResult",
    "SaflaError",
    "StorageError",
    "Tools",
    "tool",
]

# Loaded on first use, so that `import safla` and `safla --help` stay quick.
_MODULES = {
    "errors": ("InputError", "ModelError", "SaflaError", "StorageError"),
    "environments.protocol": ("Environment", "Observation", "Outcome"),
    "environments.dataset": ("Dataset",),
    "agent": ("Agent",),
    "service.answering": ("Answer",),
    "service.arguments": ("Tools",),
    "tools.definition": ("tool",),
    "service.lesson_views": ("Lesson",),
    "service.candidate_views": ("Candidate",),
    "service.results": ("RunResult",),
    "service.streaming": ("AnswerStream", "AsyncAnswerStream"),
    "service.feedback": ("Feedback",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"safla.{module}"), name)
    raise AttributeError(f"module 'safla' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
