"""What an answer must look like, and how a model is told so: in words, and as a schema."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Form:
    """What an answer must look like."""

    choices: Sequence[str] | None = None
    schema: Mapping[str, Any] | None = None
    excluded: Sequence[str] = ()
    """Choices that were already wrong for this very task."""
    tools: Sequence[dict[str, Any]] | None = None
    """Where there are tools, the rest is about the final answer."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """Today's name for each former one, by its key. The user's instructions may still have the former."""
    multi_label: bool = False
    """The answer is a set of labels."""
    private_fields: Sequence[str] = ()
    """The examples are shown without these."""
    verbatim: bool = False
    """The whole reply is the answer, and goes to the caller as it was written."""

    @property
    def is_constrained(self) -> bool:
        """The answer is anything but free text."""
        return bool(self.choices or self.schema or self.multi_label)

    @property
    def open_choices(self) -> list[str]:
        """The choices that are not excluded, or all of them if every one is."""
        choices = list(self.choices or ())
        return [choice for choice in choices if choice not in self.excluded] or choices


def demands(form: Form) -> list[str]:
    """The form in words, since not every server enforces a schema."""
    sentences = []
    if form.multi_label:
        sentences.append("The answer is a list of all the labels that apply. It is empty if none does.")
    if form.multi_label and form.choices:
        sentences.append(f"Each label must be one of: {json.dumps(list(form.choices), ensure_ascii=False)}")
    elif form.choices:
        sentences.append(f"The answer must be one of: {', '.join(form.choices)}")
    if form.schema:
        sentences.append(f"The answer must fit this JSON Schema: {json.dumps(form.schema, ensure_ascii=False)}")
    if form.schema and form.private_fields:
        sentences.append(f"Any examples leave out these fields, but you must not: {', '.join(form.private_fields)}")
    return sentences


def answer_schema(form: Form) -> dict[str, Any]:
    if form.schema:
        return {name: part for name, part in form.schema.items() if name not in ("$defs", "definitions", "$schema")}
    text: dict[str, Any] = {"type": "string", "enum": form.open_choices} if form.choices else {"type": "string"}
    return {"type": "array", "items": text} if form.multi_label else text


def definitions(form: Form) -> dict[str, Any]:
    """What the answer's schema refers to, which must stand at the top of the reply's schema."""
    return {name: form.schema[name] for name in ("$defs", "definitions") if form.schema and name in form.schema}
