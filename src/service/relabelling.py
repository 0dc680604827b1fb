"""Renaming a label, or merging it into another, in all that one scope has learned."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from safla import limits
from safla.errors import InputError
from safla.learning.answers import key
from safla.learning.label_sets import is_label_set, keys_in
from safla.records.feedback import CaseEntry, FeedbackEntry, ReplyEntry
from safla.records.iterations import DecisionEntry
from safla.records.revisions import RelabelEntry
from safla.runtime.context import Context
from safla.service.agents import OpenAgent


@dataclass(frozen=True)
class Relabelled:
    """What `Agent.relabel` did."""

    merged: bool
    """The new name was a label already."""
    flagged_lessons: list[str]
    """They name the old label."""


def relabel(agent: OpenAgent, old: str, new: str, *, scope: str | None = None) -> Relabelled:
    context = agent.context(scope)
    old = _checked(context, old)
    new = _checked(context, new)
    with context.writing() as now:
        if context.journal.revisions.names(context.scope).of(old) == new:
            return Relabelled(merged=False, flagged_lessons=[])
        labels = set(_keys_of_labels(context))
        if key(old) not in labels:
            tenant = f" in the scope {context.scope!r}" if context.scope else ""
            raise InputError(f"Agent {context.settings.name!r} has no label {old!r}{tenant}. Nothing was renamed.")
        context.recorder.append(RelabelEntry(old=old, new=new, in_sets=context.settings.multi_label))
        merged = key(new) in labels and key(new) != key(old)
        return Relabelled(merged, [lesson.id for lesson in now.policy.book.naming(old)])


def _checked(context: Context, label: Any) -> str:
    if not isinstance(label, str) or not label.strip():
        raise InputError(f"A label must be some text; got {label!r}.")
    limits.check(label, "The label")
    if context.journal.redact(label) != label:
        raise InputError(f"Redaction changes {label!r} before it is stored, so it cannot be used to relabel.")
    return label.strip()


def _keys_of_labels(context: Context) -> Iterator[str]:
    for answer in _answers(context):
        if isinstance(answer, str) or (context.settings.multi_label and is_label_set(answer)):
            yield from keys_in(answer)


def _answers(context: Context) -> Iterator[Any]:
    """The scope's choices, and all that was answered or expected in it, under today's names."""
    journal = context.journal
    yield from context.form().choices or ()
    stored = journal.ledger.search(journal.line, CaseEntry, FeedbackEntry, DecisionEntry, ReplyEntry)
    for entry in journal.revisions.standing(entry for entry in stored if entry.scope == context.scope):
        match entry:
            case CaseEntry():
                yield from (entry.expected, entry.wrong)
            case FeedbackEntry():
                yield from (entry.expected, entry.answer)
            case DecisionEntry():
                yield entry.action
            case ReplyEntry():
                yield entry.answer
