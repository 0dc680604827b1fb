"""The ways in which evaluation sets write an expected value that is not itself the answer to give."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from safla.learning import fields

_CHECKS = (
    "equals|contains|icontains|starts-with|regex|contains-any|contains-all|icontains-any|icontains-all"
    "|is-json|contains-json"
)
_CHECKS_NOT_MADE = (
    "javascript|python|ruby|fn|eval|grade|llm-rubric|g-eval|similar|factuality|model-graded-[a-z]+|answer-relevance"
    "|context-[a-z]+|classifier|moderation|levenshtein|rouge-n|bleu|latency|cost|perplexity|webhook|word-count"
    "|(?:is|contains)-(?:sql|xml|html|refusal)|is-valid-[a-z-]+|file(?=://)"
)
_ASSERTION = re.compile(
    rf"(?P<negation>not-)?(?P<check>{_CHECKS}|{_CHECKS_NOT_MADE})(?:\([\d.]+\))?(?::(?P<value>.*))?", re.DOTALL
)
_NEEDS_NO_VALUE = re.compile("is-.*|contains-(json|sql|xml|html)|answer-relevance")
_ENDINGS = (
    re.compile(r"(?:^|\s)####[ \t]*([^\n#]{1,100})\Z"),
    re.compile(r"(?:\n|[.!] )[^\n.]{0,30}\b(?:answer is:?|final answer:) +([^\n]{1,40}?)\.?\Z", re.IGNORECASE),
)
_BOX = "\\boxed{"
_LONGEST_ENDING = 200


@dataclass(frozen=True)
class Assertion:
    """As promptfoo writes one, such as `icontains:danke`."""

    check: str
    value: str
    is_negated: bool

    @property
    def can_be_checked(self) -> bool:
        """A value beside a check of JSON is a schema, and one that starts with file:// is in another file."""
        has_schema = self.check.endswith("-json") and bool(self.value)
        return self.check in _CHECKS.split("|") and not has_schema and not self.value.startswith("file://")

    @property
    def is_unmistakable(self) -> bool:
        """Ordinary text too may start with `contains:`."""
        return bool(self.value) and (self.is_negated or "-" in self.check or self.check == "icontains")

    @property
    def may_be_an_answer(self) -> bool:
        """Every row may say something like `grade: A`."""
        return self.check in ("grade", "cost", "latency")


def assertion_in(expected: Any) -> Assertion | None:
    found = _ASSERTION.fullmatch(expected.strip()) if isinstance(expected, str) else None
    if not found or not (found["value"] or _NEEDS_NO_VALUE.fullmatch(found["check"])):
        return None
    return Assertion(found["check"], (found["value"] or "").strip(), bool(found["negation"]))


def assertions_in(expected: Any) -> list[Assertion]:
    """Those of a value, or of a list of them."""
    values = expected if isinstance(expected, list) else [expected]
    return [assertion for assertion in map(assertion_in, values) if assertion]


def accepted_answers(expected: Any) -> list[Any] | None:
    """Those of a list, or of an object as SQuAD or TriviaQA write it. None for any other value."""
    match _structure_in(expected):
        case {"text": [*answers], "answer_start": _}:
            pass
        case {"value": str(best), "aliases": [*others]}:
            answers = [best, *others]
        case [*items]:
            answers = [item["text"] if _is_span(item) else item for item in items]
        case _:
            return None
    return answers if all(isinstance(answer, str | int | float) for answer in answers) else None


def result_of(solution: Any) -> str | None:
    """That of a worked solution, which ends in `#### 72` or "The answer is 72.", or has `\\boxed{72}`."""
    if not isinstance(solution, str):
        return None
    if boxed := _last_box(solution):
        return boxed
    end = solution.strip()[-_LONGEST_ENDING:]
    return next((found[1].strip() for ending in _ENDINGS if (found := ending.search(end))), None)


def answer_to_learn(expected: Any, scoring: Any) -> Any:
    """What memory keeps as the right answer. None where the expected value gives none away."""
    if scoring in ("any", "f1") and (accepted := accepted_answers(expected)) is not None:
        return accepted[0] if accepted else None
    if scoring in ("result", "number"):
        return result_of(expected) or expected
    if scoring == "assert" and assertions_in(expected):
        return _answer_given_away(expected if isinstance(expected, list) else [expected])
    return expected


def _answer_given_away(checks: list[Any]) -> Any:
    """The value of an `equals:`, or one that is no assertion."""
    for check in checks:
        assertion = assertion_in(check)
        if assertion is None:
            return check
        if assertion.check == "equals" and not assertion.is_negated:
            return assertion.value
    return None


def _is_span(item: Any) -> bool:
    return isinstance(item, Mapping) and item.keys() == {"text", "answer_start"}


def _structure_in(cell: Any) -> Any:
    """A data frame writes a list into a CSV cell as Python would."""
    value = fields.structure_in(cell)
    if not isinstance(value, str) or not value.startswith(("['", '["', "{'")):
        return value
    # NumPy leaves out the commas, and Python would then join the texts into one.
    with_commas = re.sub(r"""(?<=['"])(?<![\[ ]['"])\s+(?=['"][^,\]])""", ", ", value) if "'," not in value else value
    try:
        return ast.literal_eval(with_commas)
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        return value


def _last_box(text: str) -> str | None:
    _, box, rest = text.rpartition(_BOX)
    depth = 1
    for brace in re.finditer(r"(?<!\\)[{}]", rest if box else ""):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return rest[: brace.start()].strip()
    return None
