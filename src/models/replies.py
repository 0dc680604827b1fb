"""Reading replies. A broken one is never repaired: half an answer must not become an action."""

import difflib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NoReturn

from safla import limits
from safla.errors import InputError
from safla.learning import label_sets
from safla.learning.answers import as_text, key, keyed
from safla.models.answer_form import Form
from safla.models.protocol import Reply, Unusable
from safla.models.schemas import violation

THINKING_TAGS = ("think", "thinking", "budget:thinking")
"""LiteLLM takes these out of a whole reply, but not out of a stream."""
OPENING_FENCE = r"```(?:json)?[ \t]*\n"

_CLOSING_TAG = re.compile(f"</({'|'.join(THINKING_TAGS)})>")
_MOST_TAGS = 20
"""Each is judged by all that is before it, so a reply that repeats one without end would take hours."""
_NEGATION = re.compile(r"\b(not|no|never|neither|isn t)\b")
_LONGEST_MISSPELLING = 100
_LEAST_LIKENESS = 0.92


@dataclass(frozen=True)
class Proposal:
    """The action that a policy asks for, before the gate has seen it."""

    action: Any
    rationale: str = ""
    confidence: float | None = None
    expectation: str = ""


@dataclass(frozen=True)
class Reflection:
    critique: str
    lesson: str | None
    only_like: Sequence[int] = ()
    """The numbers of the examples that the lesson is about. None at all means every task."""


def proposal(reply: Reply, form: Form) -> Proposal:
    text = body(reply)
    fields = json_object(text, "answer")
    if fields is None:
        return Proposal(fitted(text, form))
    if "answer" not in fields:
        if not form.schema:
            raise Unusable('the reply has no "answer"')
        # The model gave the structured answer without its wrapping.
        return Proposal(fitted(fields, form))
    if fields["answer"] is None:
        raise Unusable("the answer was null")
    return Proposal(fitted(fields["answer"], form), text_field(fields, "rationale"), share(fields, "confidence"))


def reflection(reply: Reply) -> Reflection:
    fields = json_object(body(reply), "lesson") or {}
    if not {"critique", "lesson"} & set(fields) or not isinstance(fields.get("lesson"), str | None):
        raise Unusable('the reply is not a JSON object with "critique" and "lesson"')
    lesson = " ".join(text_field(fields, "lesson").split())
    numbers = fields["only_like"] if isinstance(fields.get("only_like"), list) else []
    return Reflection(
        text_field(fields, "critique"),
        None if key(lesson).strip(".") in ("", "null", "none", "n/a") else lesson,
        [number for number in numbers if type(number) is int],
    )


def grade(reply: Reply) -> float:
    score = (json_object(body(reply), "score") or {}).get("score")
    if not isinstance(score, int | float) or not 0 <= score <= 1:
        raise Unusable('the reply has no "score" from 0 to 1')
    return float(score)


def fitted(answer: Any, form: Form) -> Any:
    """The answer in the form that the task asks for."""
    if form.schema:
        return _structured(answer, form.schema)
    if not (text := as_text(answer).strip()):
        raise Unusable("the answer was empty")
    if form.multi_label:
        return _label_set(answer, form)
    return _label(text, form)


def _label(text: str, form: Form) -> str:
    return _choice(form.renamed.get(key(text), text), form.choices) if form.choices else text


def _label_set(answer: Any, form: Form) -> list[str]:
    choices = keyed(tuple(form.choices or ()))
    try:
        labels = label_sets.read(answer, choices)
    except InputError:
        raise Unusable("the answer is not a list of labels") from None
    # Models write a word for nothing where an empty list is asked for.
    named = [label for label in labels if key(label) in choices or _words(label) != "none"]
    return label_sets.ordered(_label(label, form) for label in named)


def _structured(answer: Any, schema: Mapping[str, Any]) -> Any:
    if isinstance(answer, str) and violation(schema, answer):
        try:
            answer = _DECODER.decode(answer)
            json.dumps(answer, allow_nan=False)
        except ValueError, RecursionError:
            raise Unusable("the answer is text, and not the JSON value that the schema asks for") from None
        if reason := limits.excess(answer):
            raise Unusable(f"the answer {reason}")
    if error := violation(schema, answer):
        raise Unusable(f"the answer breaks the schema's `{error.validator}` rule at {error.json_path}")
    return answer


def _choice(text: str, choices: Sequence[str]) -> str:
    if exact := keyed(tuple(choices)).get(key(text)):
        return exact
    answer = _words(text)
    spellings = {choice: _words(choice) for choice in choices}
    named = _same_words(answer, spellings) or _mentioned(answer, spellings) or _misspelt(answer, spellings)
    if len(named) != 1:
        raise Unusable("the answer is not one of the choices")
    return named[0]


def _same_words(answer: str, spellings: dict[str, str]) -> list[str]:
    return [choice for choice, words in spellings.items() if words and words == answer]


def _mentioned(answer: str, spellings: dict[str, str]) -> list[str]:
    """The choices that a sentence names. One with a negation may name a choice only to rule it out."""
    if _NEGATION.search(answer):
        return []
    return [choice for choice, words in spellings.items() if len(words) > 2 and f" {words} " in f" {answer} "]


def _misspelt(answer: str, spellings: dict[str, str]) -> list[str]:
    """The choices that are about a letter away. Another digit makes another answer, and is no slip."""
    if len(answer) >= _LONGEST_MISSPELLING or re.search(r"\d", answer):
        return []
    close = difflib.get_close_matches(answer, spellings.values(), n=2, cutoff=_LEAST_LIKENESS)
    return [choice for choice, words in spellings.items() if words in close and abs(len(words) - len(answer)) < 2]


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", key(text)))


def body(reply: Reply) -> str:
    """The reply's text, without a model's thinking or a code fence round it."""
    if reason := limits.excess([reply.text, *reply.tool_calls]):
        raise Unusable(f"the reply {reason}")
    text = without_thinking(reply.text.strip())
    fenced = re.fullmatch(f"{OPENING_FENCE}(.*)```", text, re.DOTALL | re.IGNORECASE)
    return fenced[1].strip() if fenced else text


def without_thinking(text: str) -> str:
    for tag in THINKING_TAGS:
        if text.startswith(f"<{tag}>"):
            return text.partition(f"</{tag}>")[2].strip()
    end = end_of_unannounced_thinking(text)
    return text if end is None else text[end:].strip()


def end_of_unannounced_thinking(text: str) -> int | None:
    """Some chat templates write the opening tag themselves, so the reply has only the closing one.

    A tag that the answer merely speaks of, or holds in a JSON string, ends nothing.
    """
    for closing in islice(_CLOSING_TAG.finditer(text), _MOST_TAGS):
        before, after = text[: closing.start()], text[closing.end() :]
        if f"<{closing[1]}>" in before or _ends_in_json_string(before):
            return None
        is_quoted = before.endswith(("`", '"', "'")) and after.startswith(before[-1])
        is_in_sentence = re.fullmatch(r"\w ", before[-2:]) and re.match(r" [a-z]|[.,;]|$", after)
        is_in_code = before.count("```") % 2 == 1 and "```" in after
        if not (is_quoted or is_in_sentence or is_in_code):
            return closing.end()
    return None


def _ends_in_json_string(text: str) -> bool:
    try:
        _DECODER.raw_decode(re.sub(f"^{OPENING_FENCE}", "", text).lstrip())
    except (ValueError, RecursionError) as error:
        return str(error).startswith("Unterminated string") and "{" in text
    return False


def json_object(text: str, name: str) -> dict[str, Any] | None:
    """The reply's JSON object, or None if it is plain text.

    An object that follows prose counts only if it has a key that matches `name`, which is a pattern.
    """
    opening = re.search(r"""\{\s*(["']|$)""", text)
    if opening is None or (opening.start() and not re.search(rf"""["']({name}|rationale)["']\s*:""", text)):
        return None
    try:
        fields: dict[str, Any] = _DECODER.raw_decode(text, opening.start())[0]
        # A number such as 1e999 is read as infinity, which cannot be recorded.
        json.dumps(fields, allow_nan=False)
    except ValueError, RecursionError:
        raise Unusable("the reply is not valid JSON") from None
    if reason := limits.excess(fields):
        raise Unusable(f"the reply {reason}")
    return fields


def text_field(fields: Mapping[str, Any], name: str) -> str:
    return as_text(fields.get(name) or "")


def share(fields: Mapping[str, Any], name: str) -> float | None:
    """A field as a number from 0 to 1, whether the model wrote it so or as a percentage."""
    try:
        value = float(str(fields.get(name)).rstrip("%"))
    except ValueError:
        return None
    if not 0 <= value <= 100:
        return None
    return value / 100 if value > 1 else value


def _refuse(word: str) -> NoReturn:
    raise ValueError(word)


_DECODER = json.JSONDecoder(strict=False, parse_constant=_refuse)
