"""Checking a right answer against the agent's JSON Schema and its pydantic model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from safla.config import PYTHON
from safla.learning import fields
from safla.learning.fields import Path
from safla.models.passages import SHORT_EXCERPT, excerpt
from safla.models.schemas import violations
from safla.projections.journal import Journal
from safla.records import codec
from safla.records.tasks import TaskEntry
from safla.records.terms import ANY_OBJECT, Terms
from safla.runtime.setup import Setup

FLAWS_NAMED = 5


@dataclass(frozen=True)
class Flaw:
    path: Path
    """Empty where it is the answer as a whole that is wrong."""
    reason: str

    def __str__(self) -> str:
        reason = excerpt(self.reason, SHORT_EXCERPT)
        return f"`{'.'.join(self.path)}`: {reason}" if self.path else reason


@dataclass(frozen=True)
class AnswerShape:
    schema: Mapping[str, Any]
    model: type[BaseModel] | None
    called: str = "the agent's `answer_schema`"

    @classmethod
    def of(cls, setup: Setup) -> Self | None:
        """None where answers are not structured."""
        schema = setup.settings.answer_schema
        if not schema or not isinstance(schema, dict):
            return None
        return cls(schema, setup.objects.get(PYTHON + "answer_schema"))

    @classmethod
    def of_answer(cls, setup: Setup, journal: Journal, episode: str) -> Self | None:
        """The agent's own, or else the one that the answer's caller asked for."""
        if own := cls.of(setup):
            return own
        tasks = journal.episode(episode, TaskEntry)
        if not tasks:
            return None
        terms = Terms(tasks[0].parameters or {})
        if terms.schema is None or terms.tool_names or setup.settings.choices:
            return None
        # A schema that redaction changed may refuse the right answer.
        schema = ANY_OBJECT if "parameters" in tasks[0].masked else terms.schema
        return cls(schema, None, "the request's `response_format`")

    def as_json(self, given: Any) -> Any:
        """From a pydantic object, JSON text or a JSON value."""
        if isinstance(given, BaseModel):
            return given.model_dump(mode="json", by_alias=True)
        if isinstance(given, str) and self.flaws(given):
            return fields.structure_in(given)
        return codec.as_stored(given)

    def flaws(self, answer: Any) -> list[Flaw]:
        from jsonschema.exceptions import best_match

        # Where a field may take several forms, such as an object or null, this finds the flaw within the nearest.
        errors = [best_match([error]) for error in violations(self.schema, answer)]
        flaws = [Flaw(tuple(map(str, error.absolute_path)), error.message) for error in errors]
        return flaws or list(self._models_flaws(answer))

    def unknown_fields(self, part: Mapping[str, Any]) -> list[Flaw]:
        """A pydantic model passes over a field that it does not have, so a misspelt one would correct nothing."""
        if self.model is None:
            return []
        unknown = self._unknown_paths(part, self.schema, ())
        return [Flaw(path, f"{self.model.__name__} has no such field") for path in unknown]

    def _unknown_paths(self, part: Mapping[str, Any], schema: Mapping[str, Any], outer: Path) -> Iterator[Path]:
        forms = [form for form in self._forms_of(schema) if form.get("type") == "object"]
        if not forms or any("additionalProperties" in form or "properties" not in form for form in forms):
            return
        known = {name: field for form in forms for name, field in form["properties"].items()}
        for name, value in part.items():
            if name not in known:
                yield (*outer, name)
            elif isinstance(value, dict):
                yield from self._unknown_paths(value, known[name], (*outer, name))

    def _forms_of(self, schema: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
        """Pydantic writes a nested model as a reference, and an optional one as a choice of forms."""
        for form in schema.get("anyOf", [schema]):
            yield self.schema["$defs"][form["$ref"].rpartition("/")[2]] if "$ref" in form else form

    def _models_flaws(self, answer: Any) -> Iterator[Flaw]:
        if self.model is None:
            return
        try:
            self.model.model_validate(answer)
        except ValidationError as invalid:
            yield from (Flaw(tuple(map(str, error["loc"])), error["msg"]) for error in invalid.errors())


def described(shape: AnswerShape, flaws: Sequence[Flaw]) -> str:
    named = "; ".join(map(str, flaws[:FLAWS_NAMED]))
    return f"The expected answer does not fit {shape.called}: {named}."
