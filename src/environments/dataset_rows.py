"""One row of a table as a task and its right answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from safla.environments import dataset_chats as chats
from safla.environments.dataset_columns import Columns
from safla.environments.dataset_logs import Verdict
from safla.errors import InputError
from safla.files.nested import value_at
from safla.files.tables import blank
from safla.files.writing import unguarded
from safla.learning.answers import as_text, key
from safla.learning.fields import structure_in
from safla.records import chat
from safla.records.tasks import Task

Cells = Mapping[str, Any]


@dataclass(frozen=True)
class Example:
    line: int
    task: Task
    expected: Any
    identity: list[Any]
    """What the row adds to its file's fingerprint. Paused runs hold that, so its form must not change."""
    wrong: Any = None
    """In a log, an answer that was scored as wrong."""
    note: str | None = None


def example_from(line: int, cells: Cells, columns: Columns, charter: str) -> Example:
    """`charter` is the agent's own system prompt, which its chats for fine-tuning begin with."""
    identity = _identity(cells, columns)
    if columns.is_export:
        cells = {name: _as_before_export(name, cell) for name, cell in cells.items()}
    inputs = _filled(cells, columns.task)
    has_fields = len(columns.task) > 1
    value = inputs if has_fields else _value_of_input(cells, columns)
    answer = _assertions(cells, columns) if columns.assertions else _answer(cells, columns.expected)
    if isinstance(value, list):
        answer = chats.reply_in(answer)
        earlier, reply = chats.without_reply(value)
        if columns.expected is None or (reply is not None and key(reply) == key(answer)):
            value = earlier
            answer = reply
    task = Task.of(value, _context(_filled(cells, columns.context)), _metadata(_filled(cells, columns.metadata)))
    if has_fields:
        task = replace(task, text=task.text_as_written)
    elif charter and isinstance(value, list):
        task = _without_charter(task, charter)
    task = columns.privacy.attribute_task(task, cells)
    verdict = columns.log.verdict(answer, cells) if columns.log else Verdict(answer)
    return Example(line, task, verdict.expected, identity, verdict.wrong, verdict.note)


def _identity(cells: Cells, columns: Columns) -> list[Any]:
    inputs = _filled(cells, columns.inputs)
    if not inputs and not _filled(cells, columns.variables):
        raise InputError(f"`{columns.inputs[0]}` is empty. Fill it in, delete the row, or name other input columns.")
    has_fields = len(columns.inputs) > 1
    text = "\n".join(f"{name}: {as_text(cell)}" if has_fields else as_text(cell) for name, cell in inputs.items())
    context = _context(_filled(cells, columns.context))
    answer = _answer(cells, (columns.log and columns.log.judged) or columns.expected)
    return [text.strip(), answer, *([] if context is None else [context])]


def _answer(cells: Cells, column: str | None) -> Any:
    answer = value_at(cells, column) if column else None
    return None if blank(answer) else structure_in(answer, "{")


def _assertions(cells: Cells, columns: Columns) -> Any:
    """A list where the row has several."""
    filled = list(_filled(cells, columns.assertions).values())
    return filled if len(filled) > 1 else next((structure_in(cell, "{") for cell in filled), None)


def _filled(cells: Cells, names: Sequence[str]) -> dict[str, Any]:
    return {name: cell for name in names if not blank(cell := value_at(cells, name))}


def _as_before_export(name: str, cell: str) -> Any:
    text = unguarded(cell)
    value = structure_in(text, {"task": "{", "context": "{["}.get(name, ""))
    # JSON that is not spelled as an export spells it was text all along.
    return value if as_text(value) == text else text


def _value_of_input(cells: Cells, columns: Columns) -> Any:
    name = columns.task[0]
    cell = value_at(cells, name)
    if messages := chats.conversation_in(cell):
        system = cells.get(columns.system) if columns.system else None
        return messages if blank(system) else chats.with_system_prompt(messages, system)
    if columns.expected is None:
        chats.refuse_unread_conversation(cell)
    if chat.picture_block(cell):
        return {name: cell}
    return cell if isinstance(cell, dict) and cell else as_text(cell).strip()


def _without_charter(task: Task, charter: str) -> Task:
    """The agent's own instructions are no part of a task. A case that kept them would fit nothing that is asked."""
    first, *others = task.messages
    system = chat.text_of(first) if first["role"] in chat.SYSTEM_ROLES else ""
    if system != charter and not system.startswith(f"{charter}\n\n"):
        return task
    callers_own = system.removeprefix(charter).removeprefix("\n\n")
    messages = [first | {"content": callers_own}, *others] if callers_own else others
    return Task.of(messages, task.context, task.metadata)


def _context(cells: Cells) -> Any:
    return dict(cells) if len(cells) > 1 else next(iter(cells.values()), None)


def _metadata(cells: Cells) -> dict[str, Any]:
    """A cell that holds an object gives its own names. Any other goes by its column's name."""
    metadata: dict[str, Any] = {}
    for name, cell in cells.items():
        value = structure_in(cell, "{")
        metadata |= value if isinstance(value, dict) else {name: value}
    return metadata
