"""The `judge` scorer: the reflector's model grades an answer, under the run's budget."""

from typing import Any

from safla.learning.answers import key
from safla.models import critic_prompts, replies
from safla.models.protocol import Unusable
from safla.tools.running import running_step


def judge(task: str, answer: Any, expected: Any) -> float | None:
    if key(answer) == key(expected):
        return 1.0
    try:
        return running_step().ask_judge(critic_prompts.judge(task, answer, expected), replies.grade)
    except Unusable:
        # A grade that cannot be read says nothing about the answer.
        return None
