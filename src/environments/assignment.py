"""What an agent with tools is set to do, and by what its work is judged."""

from collections.abc import Sequence
from dataclasses import dataclass

from safla.environments.dataset import Dataset
from safla.records.tasks import Task


@dataclass(frozen=True)
class Assignment:
    tasks: Dataset | str
    """A row for each episode, or one task."""
    max_steps: int
    plan_after: int
    context_tokens: int
    tools: Sequence[str]
    """Those that the policy is told of."""
    least_confidence: float
    """What an answer needs."""
    has_check: bool
    """The work is done only when the check command passes."""
    is_delegated: bool
    """It is a sub-agent's part of a task, so it has no reward of its own."""

    @property
    def has_expected_answers(self) -> bool:
        return isinstance(self.tasks, Dataset) and self.tasks.expected is not None

    def task(self, episode: int) -> Task:
        return Task.plain(self.tasks) if isinstance(self.tasks, str) else self.tasks.task(episode)
