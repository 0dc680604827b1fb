"""The environments of work outside a run: one question from a caller, or no task at all."""

from typing import Any

from safla.environments.protocol import Environment, Observation, Outcome
from safla.records.tasks import Task
from safla.safety.rules import Call


class Question(Environment):
    """The answer goes back to the caller, and its reward comes later or never."""

    repeatable = True

    def __init__(self, task: Task) -> None:
        self.task = task

    def start(self, episode: int) -> Observation:
        return Observation(self.task.text, task=self.task)

    def step(self, observation: Observation, action: Any) -> Outcome:
        return Outcome()

    def skip(self, observation: Observation) -> Outcome:
        return Outcome()

    def calls(self, action: Any) -> list[Call]:
        return []


class Idle(Environment):
    """It has no tasks, which leaves a run with only its duels."""

    size = 0
