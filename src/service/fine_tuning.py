"""A case as a chat for fine-tuning."""

from typing import Any

from safla.learning import marks
from safla.learning.answers import as_text
from safla.models import task_turns
from safla.models.passages import joined
from safla.records import pictures
from safla.records.chat import Message
from safla.records.tasks import Task


def as_chat(task: Task, answer: Any, charter: str) -> list[Message] | None:
    """None where the answer may rest on a context, which nothing learns from, or on a picture that was not stored."""
    parts = marks.parts(task.text)
    lacks_picture = "picture" in parts and not pictures.taken_out(task.value)[1]
    if "context" in parts or lacks_picture:
        return None
    system = {"role": "system", "content": joined([charter, task_turns.system_prompt(task)])}
    return [system, *task_turns.turns(task, before=""), {"role": "assistant", "content": as_text(answer)}]
