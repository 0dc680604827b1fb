"""From a correction as a person gives it to the whole right answer, in the form that the agent's answers have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from safla import limits
from safla.errors import InputError
from safla.learning import fields, label_sets
from safla.learning.answers import key, same_action
from safla.learning.fields import Path
from safla.policy.form import labels_of
from safla.runtime.answer_shape import AnswerShape, Flaw, described
from safla.runtime.context import Context


@dataclass(frozen=True)
class Base:
    """What a correction of some fields is merged with."""

    answered: Any = None
    """What was answered, or None where that is not known."""
    corrected: Any = None
    """The latest right answer, if one was given."""
    is_masked: bool = False
    """Redaction changed the later of the two, and this process does not know what it was."""
    answer_is_masked: bool = False

    @property
    def latest(self) -> Any:
        return fields.structure_in(self.answered if self.corrected is None else self.corrected)


@dataclass(frozen=True)
class Correction:
    whole: Any
    part: Mapping[str, Any] | None = None
    """The fields that were given, where they are not the whole answer."""


def read(context: Context, episode: str, expected: Any, base: Base, *, is_masked: bool = False) -> Correction:
    """`context` is in the answer's scope. A correction that `is_masked` was checked before redaction changed it."""
    if expected is None:
        return Correction(None)
    if shape := AnswerShape.of_answer(context.opened.setup, context.journal, episode):
        return _structured(shape, expected, base, is_masked=is_masked)
    if context.settings.multi_label:
        labels = label_sets.read(expected, labels_of(context.form()))
        _check_choices(context, labels)
        return Correction(labels)
    _check_choices(context, [expected])
    return Correction(expected.model_dump(mode="json") if hasattr(expected, "model_dump") else expected)


def completed(shape: AnswerShape, answer: Mapping[str, Any], part: Mapping[str, Any]) -> dict[str, Any]:
    """The answer with the part's fields. A null takes its field out, unless the schema allows null there."""
    whole = fields.merged(answer, part)
    flawed = {flaw.path for flaw in shape.flaws(whole)}
    for path in fields.nulls_in(part):
        if path in flawed:
            whole = fields.removed(whole, path)
    return whole


def _check_choices(context: Context, labels: Sequence[Any]) -> None:
    """A label's former name is as good as its present one."""
    names = context.journal.revisions.names(context.scope)
    choices = {key(names.of(choice)) for choice in context.settings.choices or ()}
    for label in labels:
        if choices and key(names.of(label)) not in choices:
            raise InputError(f"The expected answer {label!r} is not one of the agent's choices.")


def _structured(shape: AnswerShape, expected: Any, base: Base, *, is_masked: bool) -> Correction:
    given = shape.as_json(expected)
    limits.check(given, "The expected answer")
    is_object_of_model = hasattr(expected, "model_dump")
    if is_object_of_model or not _is_part(shape, given, base):
        correction = Correction(given)
        flaws = shape.flaws(given)
    else:
        correction = Correction(completed(shape, base.latest, given), given)
        flaws = [*shape.unknown_fields(given), *shape.flaws(correction.whole)]
        # A placeholder may break the schema, which is no fault of the correction.
        flaws = [flaw for flaw in flaws if not base.is_masked or _is_about(flaw, given)]
    if flaws and not is_masked:
        raise InputError(described(shape, flaws))
    return correction


def _is_part(shape: AnswerShape, given: Any, base: Base) -> bool:
    """Where fields are optional, a part fits the schema too. But only a whole answer repeats a field that was right."""
    if not given or not isinstance(given, dict) or not isinstance(base.latest, dict):
        return False
    if shape.flaws(given):
        return True
    answered = fields.structure_in(base.answered)
    repeated = _unchanged(given, base.latest)
    if isinstance(answered, dict):
        repeated &= _unchanged(given, answered)
    return not repeated


def _unchanged(given: Mapping[str, Any], answer: Mapping[str, Any]) -> set[Path]:
    values = fields.values_of(answer)
    return {path for path, value in fields.values_of(given).items() if same_action(value, values.get(path))}


def _is_about(flaw: Flaw, part: Mapping[str, Any]) -> bool:
    """Whether it lies in a field that the part gives, or in an object that holds one."""
    given = [*fields.values_of(part), *fields.nulls_in(part)]
    return any(path[: len(flaw.path)] == flaw.path[: len(path)] for path in given)
