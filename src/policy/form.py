"""What an answer must look like, from the settings, the environment and the labels that memory knows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from safla.config import Loop
from safla.environments.protocol import Environment
from safla.learning import marks
from safla.learning.answers import as_text, keyed
from safla.learning.labels import KnownLabels, read_schema_labels
from safla.models import task_turns
from safla.models.answer_form import Form
from safla.models.schemas import violation
from safla.models.usage import estimated_tokens
from safla.projections.policy import Policy
from safla.projections.view import View
from safla.records.tasks import Task
from safla.records.terms import Terms


def answer_form(settings: Loop, environment: Environment, now: View) -> Form:
    schema = settings.answer_schema if isinstance(settings.answer_schema, dict) else environment.answer_schema
    if schema:
        return Form(schema=schema, tools=environment.tool_specs, private_fields=settings.learning.private_fields)
    free = Form(tools=environment.tool_specs, multi_label=settings.multi_label)
    if settings.choices is False:
        return free
    choices = settings.choices or environment.choices
    if now.run.kind in ("serve", "learn", "eval"):
        # These runs have no dataset, so they keep to the labels of the datasets that came before, under today's names.
        choices = now.names.of_choices(choices) if choices else sorted(now.policy.memory.choices.values())
        return replace(free, choices=choices or None, renamed=now.names.by_key)
    return replace(free, choices=choices or None)


def under_terms(form: Form, task: Task, *, rationale: bool, watched: bool = False) -> Form:
    """The agent's form, as the caller of a chat completion changes it."""
    terms = task.terms
    if terms is None:
        return form
    if terms.tool_names:
        return Form(verbatim=True)
    must_be_verbatim = watched or terms.bind_the_wording
    if form.is_constrained:
        return replace(form, verbatim=must_be_verbatim)
    # Our own demand for JSON would contradict such a prompt's.
    describes_own_json = terms.schema is None and "json" in task_turns.system_prompt(task).lower()
    return replace(form, schema=terms.schema, verbatim=must_be_verbatim or describes_own_json or not rationale)


def get_known_labels(
    policy: Policy, form: Form, text: str, user_key: int | None, instructions: str
) -> KnownLabels | None:
    """Return the labels that a reply in `form` to the task `text` consists of, or None if it can be anything else."""
    if form.tools:
        return None
    if form.schema:
        return read_schema_labels(form.schema)
    if form.choices:
        return KnownLabels(labels_of(form))
    return policy.replies.infer_labels(marks.get_prompt_hash(text), user_key, instructions)


def join_instructions(charter: str, task: Task | None) -> str:
    """Return the agent's instructions with the task's own system prompt."""
    return f"{charter}\n{task_turns.system_prompt(task)}" if task else charter


def keeps_to(terms: Terms, answer: Any) -> bool:
    """Whether memory may give this answer. It never may where the caller has tools, whose results it cannot know."""
    text = as_text(answer)
    is_too_long = terms.most_tokens is not None and estimated_tokens(text) > terms.most_tokens
    breaks_schema = terms.schema is not None and violation(terms.schema, answer) is not None
    return not (terms.tool_names or is_too_long or breaks_schema or any(stop in text for stop in terms.stops))


def labels_of(form: Form) -> Mapping[str, str]:
    """Each choice by its key."""
    return keyed(tuple(form.choices or ()))
