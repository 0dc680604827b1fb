"""The smallest loop: add to a number until it reaches a target. It needs no model."""

import json
from collections.abc import Mapping
from typing import Any

from safla.config import CounterSettings
from safla.environments.protocol import Environment, Observation, Outcome

LESSON = "Avoid overshooting: once the value is past half of the target, add only a tenth of the target at a time."


class Counter(Environment):
    size = 1
    repeatable = True
    rewindable = True
    max_steps = 30
    action_name = "add"
    instructions = "You change a counter. Your answer is the whole number to add to its value."

    def __init__(self, settings: CounterSettings) -> None:
        self.settings = settings
        self.reward_range = (0, settings.target)
        self.answer_schema = {"type": "integer"}
        self.rules = CounterRules(settings.target)

    def start(self, episode: int) -> Observation:
        return self._observation(self.settings.start)

    def step(self, observation: Observation, action: Any) -> Outcome:
        target = self.settings.target
        attempted = observation.state + int(action)
        value = min(attempted, self.settings.limit)
        overshot = attempted > self.settings.limit
        return Outcome(
            reward=0 if overshot else max(target - abs(target - value), 0),
            text=json.dumps({"value": value, "overshot": overshot}),
            done=value >= target and not overshot,
            next=self._observation(value),
            # Checks see the value before the cap, or a constraint at the cap could never be broken.
            facts={"value": attempted, "overshot": overshot},
        )

    def _observation(self, value: int) -> Observation:
        progress = min(max(value / self.settings.target, 0), 1)
        return Observation(json.dumps({"value": value}), value, [progress, 1 - progress])


class CounterRules:
    """Stands in for the models. It overshoots until it is given a lesson about that."""

    def __init__(self, target: int) -> None:
        self.target = target

    def act(self, observation: Observation, lessons: list[str]) -> tuple[Any, str]:
        if observation.state >= self.target:
            return 0, "The target is reached."
        if observation.state > self.target / 2 and any("overshoot" in lesson.lower() for lesson in lessons):
            return max(self.target // 10, 1), "Close to the target, so a small step."
        return max(self.target * 7 // 10, 1), "Short of the target, so a large step."

    def reflect(self, facts: Mapping[str, Any]) -> tuple[str, str | None]:
        if facts.get("overshot"):
            return f"The step to {facts['value']} went past the limit.", LESSON
        return "No limit was broken.", None
