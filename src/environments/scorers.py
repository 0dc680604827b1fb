"""Scorers: each compares an answer with the expected value and gives a score from 0 to 1.

A bad answer scores 0. A bad expected value is the user's mistake, and raises `InputError`.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from safla.environments import conventions
from safla.environments.numbers import Number, find_numbers
from safla.errors import InputError
from safla.learning import label_sets
from safla.learning.answers import key

_ARTICLES = frozenset({"a", "an", "the"})
# Thai, Lao, Myanmar, Khmer, kana and Han put no spaces between words, so each character is a token.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_TOKEN = re.compile(rf"[{_UNSPACED}]|(?:[^\s.{_UNSPACED}]|(?<=\d)\.(?=\d))+")
_PLAIN_NUMBER = re.compile(r"[-−]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+|/[1-9]\d*)?%?")
_NO_ANSWER = ("", "none", "no answer", "unanswerable")
_FENCE = re.compile(r"```(?:json)?(.*?)```", re.DOTALL | re.IGNORECASE)


def exact(answer: Any, expected: Any) -> float:
    """1 if both are the same text apart from case and spacing. Other values are compared as canonical JSON."""
    if isinstance(answer, str) and isinstance(expected, Mapping | list | tuple):
        try:
            answer = _find_json(answer)
        except ValueError, RecursionError:
            return 0.0
    return float(key(_text(answer)) == key(_text(expected)))


def number(answer: Any, expected: Any) -> float:
    """1 if the answer's last number rounds to the expected one. A whole number must be matched exactly.

    1,234 is read as 1234 and 1.234 as a little over one. 50% matches both 50 and 0.5.
    """
    targets = _numbers(conventions.result_of(expected) or expected)
    if len({target.value for target in targets}) != 1:
        raise InputError(f"The expected value {_show(expected)} is not one number. Correct it, or use another scorer.")
    numbers = _numbers(answer)
    if not numbers:
        return 0.0
    given = numbers[-1]
    target = targets[0]
    readings = [given.value]
    if given.percent != target.percent:
        readings.append(given.value / 100 if given.percent else given.value * 100)
    return float(any(abs(reading - target.value) <= target.slack for reading in readings))


def f1(answer: Any, expected: Any) -> float:
    """The F1 of the two texts' words, without case, punctuation and English articles. Of a list, the best counts."""
    if accepted := conventions.accepted_answers(expected):
        return max(_f1_of_texts(answer, one) for one in [*accepted, expected])
    return _f1_of_texts(answer, expected)


def _f1_of_texts(answer: Any, expected: Any) -> float:
    given = _tokens(answer)
    target = _tokens(expected)
    if not given or not target:
        return exact(answer, expected)
    return 2 * (given & target).total() / (given.total() + target.total())


def json_fields(answer: Any, expected: Any) -> float:
    """The share of leaf fields that agree, out of all that either side has. Null is the same as absent."""
    try:
        target = dict(_leaves(json.loads(expected) if isinstance(expected, str) else expected))
    except ValueError, RecursionError:
        raise InputError(
            f"The expected value {_show(expected)} is not JSON. Correct it, or use another scorer."
        ) from None
    try:
        given = dict(_leaves(_find_json(answer) if isinstance(answer, str) else answer))
    except ValueError, RecursionError:
        return 0.0
    fields = given.keys() | target.keys()
    agreeing = [field for field in fields if given.get(field) == target.get(field)]
    return len(agreeing) / len(fields) if fields else 1.0


def label_set(answer: Any, expected: Any) -> float:
    """The share of labels that both sides have, out of all that either has, in any order. Two empty sets agree."""
    target = label_sets.keys_in(label_sets.read(expected))
    try:
        given = label_sets.keys_in(label_sets.read(answer))
    except InputError:
        return 0.0
    either = given | target
    return len(given & target) / len(either) if either else 1.0


def any_accepted(answer: Any, expected: Any) -> float:
    """1 if the answer is one of a list, apart from case, a closing full stop and an opening English article."""
    accepted = conventions.accepted_answers(expected)
    if accepted is not None and (given := conventions.accepted_answers(answer)) is not None:
        return json_fields(given, accepted)
    if accepted == []:
        # This is how SQuAD 2.0 says that a question has no answer.
        return float(_bare(answer) in _NO_ANSWER)
    return float(_bare(answer) in map(_bare, accepted or [expected]))


def assertion(answer: Any, expected: Any) -> float:
    """1 if the answer passes an assertion such as `icontains:danke`, or all of a list. Other values go by `exact`."""
    if isinstance(expected, list) and conventions.assertions_in(expected):
        return min(assertion(answer, one) for one in expected)
    asserted = conventions.assertion_in(expected)
    if asserted is None:
        return exact(answer, expected)
    if not asserted.can_be_checked:
        raise InputError(
            f"The assertion {_show(expected)} is of a kind that SAFLA cannot check. "
            "Set `scorer` to judge or to a function of your own, or to exact if it is the answer itself."
        )
    return float(_passes(_text(answer).strip(), asserted.check, asserted.value) != asserted.is_negated)


def final_result(answer: Any, expected: Any) -> float:
    """1 if the answer comes to the result of a worked solution: as by `number` if that is one, or else as text."""
    target = _without_typesetting(conventions.result_of(expected) or _text(expected))
    given = conventions.result_of(answer) or _text(answer)
    is_formula = "\\" in _without_typesetting(given) or "^" in given
    if _PLAIN_NUMBER.fullmatch(target) and len(_numbers(target)) == 1 and not is_formula:
        return number(_without_typesetting(given), target)
    return exact(_without_typesetting(given).replace(" ", ""), target.replace(" ", ""))


SCORERS: dict[str, Callable[[Any, Any], float]] = {
    "exact": exact,
    "number": number,
    "f1": f1,
    "json": json_fields,
    "set": label_set,
    "any": any_accepted,
    "assert": assertion,
    "result": final_result,
}


def _bare(value: Any) -> str:
    text = key(_text(value)).strip("\"'“”").rstrip(".!。")
    return re.sub(r"^(?:a|an|the) (?=\w\w)", "", text)


def _passes(text: str, check: str, value: str) -> bool:
    if check.startswith("icontains"):
        return _passes(text.casefold(), check.removeprefix("i"), value.casefold())
    match check:
        case "equals":
            return text == value
        case "starts-with":
            return text.startswith(value)
        case "regex":
            return _matches(text, value)
        case "is-json" | "contains-json":
            return _has_json(text, json.loads if check == "is-json" else _find_json)
        case "contains-any" | "contains-all":
            found = [part.strip() in text for part in value.split(",") if part.strip()]
            return any(found) if check == "contains-any" else all(found)
    return value in text


def _matches(text: str, pattern: str) -> bool:
    try:
        return re.search(pattern, text) is not None
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"{_show(pattern)} is not a regular expression: {error}. Correct it.") from None


def _has_json(text: str, read: Callable[[str], Any]) -> bool:
    try:
        read(text)
    except ValueError, RecursionError:
        return False
    return True


def _without_typesetting(text: str) -> str:
    """LaTeX that changes only how a result looks is left out, and a fraction of whole numbers is written 1/2."""
    text = re.sub(r"\\(?:text|textbf|mathrm|mbox)\{([^{}]*)\}", r"\1", text)
    text = re.sub(r"\\(?:left|right)\b|\\[!,;()\[\]$]|\$|\^\{?\\circ\}?|\\(?=%)", "", text).replace("{,}", ",")
    text = re.sub(r"\\[dt]frac", r"\\frac", text)
    text = re.sub(r"(?<!\d)\\frac(?:\{(\d+)\}|(\d))(?:\{(\d+)\}|(\d))", r"\1\2/\3\4", text)
    return text.strip().removesuffix(".")


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(_canonical(value), sort_keys=True, ensure_ascii=False, separators=(",", ":"), default=str)


def _canonical(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(name): _canonical(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _show(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def _numbers(value: Any) -> list[Number]:
    if isinstance(value, Mapping | list | tuple):
        return []
    # Fifteen digits drop a float's noise: 0.1 + 0.2 is written 0.3.
    noisy = isinstance(value, float) and not value.is_integer()
    return find_numbers(f"{value:.15g}" if noisy else _text(value))


def _tokens(value: Any) -> Counter[str]:
    text = key(_text(value))
    text = re.sub(r"['’]|(?<=\d),(?=\d{3}\b)", "", text)
    text = re.sub(r"\b(?:[a-z]\.){2,}", lambda initials: initials[0].replace(".", "") + " ", text)
    words = _TOKEN.findall("".join(" " if _is_punctuation(character) else character for character in text))
    # An article alone is an answer, as in option A.
    return Counter([word for word in words if word not in _ARTICLES] or words)


def _is_punctuation(character: str) -> bool:
    """A full stop is left to `_TOKEN`, which keeps one between digits."""
    # By category, since \w would cut Hindi and Arabic words at their vowel marks.
    return character != "." and unicodedata.category(character).startswith("P")


def _find_json(text: str) -> Any:
    """The JSON in a model's reply, which may have a code fence or a sentence around it."""
    try:
        return json.loads(text)
    except ValueError:
        if fence := _FENCE.search(text):
            return json.loads(fence[1])
        if start := re.search(r"[{\[]", text):
            return json.JSONDecoder().raw_decode(text, start.start())[0]
        raise


def _leaves(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], str]]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _leaves(item, (*path, str(name)))
    elif isinstance(value, list | tuple) and value:
        for position, item in enumerate(value):
            yield from _leaves(item, (*path, position))
    elif value is not None:
        yield path, key(_text(value))
