"""Whether what a model wrote for every prompt copies what it was shown of one user's case.

It goes by the letters alone, so it cannot see a paraphrase.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from safla.learning import characters

Copy = Literal["an identifier", "a name", "a passage"]
"""What was copied. It is stored where nothing can erase it, so it never holds the words themselves."""

SHORT_ANSWER = 5
"""An answer of fewer words may be a label."""
PASSAGE = 6
"""So many words in a row are a copy."""
SHORTEST_TEXT = 4
"""A text that is shorter than a passage is copied if it is there whole, unless it has fewer words than this."""
STATED_RULE = 16
"""The passage of a note. A note is often the very rule, and a rule takes up to a sentence."""
TELLING_WORDS = 3
"""A passage with fewer words that are neither common nor public is a stock phrase."""
DIGITS = 4
"""So many make a number an identifier."""
DIGITS_IN_NOTES = 5
"""Notes name standards and error codes, such as ISO 8601."""
DIGITS_WITH_LETTERS = 3

_PERSONAL = "i me my mine myself he him his she her hers"
_COMMON = """
    a about after again all also always am an and any are as at be because been before being both but by can cannot
    could d did didn do does doesn don each for from get got had has hasn have haven hello help here hi how if in into
    is isn it its just know let like ll m may more much must need never no not now of on one only or other our out
    over please re s should so some still t tell than thank thanks that the their them then there these they this
    those to too up us ve very want was wasn way we were what when where whether which while who why will with without
    won would yet you your
"""
PERSONAL_WORDS = frozenset(_PERSONAL.split())
COMMON_WORDS = PERSONAL_WORDS | frozenset(_COMMON.split())

# Scripts without spaces are compared letter by letter: Chinese and Japanese, then Thai, Lao, Tibetan, Burmese, Khmer.
_SYLLABIC = r"\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003134f"
_ALPHABETIC = r"\u0e00-\u109f\u1780-\u17ff"
_UNSPACED = _SYLLABIC + _ALPHABETIC
_LETTER = rf"[^\W{_UNSPACED}]"
_UNIT = re.compile(rf"(?P<syllable>[{_SYLLABIC}])|(?P<letter>[{_ALPHABETIC}])|(?P<word>{_LETTER}+)")
_WORDS_PER_UNIT = {"syllable": 0.5, "letter": 0.25, "word": 1.0}

_ADDRESS = re.compile(
    rf"""
    (?<![a-z0-9._%+-]) [a-z0-9._%+-]* @ {_LETTER}{{2}} (?:[.-]?{_LETTER})*  # an e-mail address, or a handle
    | (?<=://) [a-z0-9.-]+ / [a-z0-9/._~%?=&-]* [a-z0-9]                    # a link to more than a site
    """,
    re.VERBOSE,
)
_CODE = re.compile(rf"{_LETTER}+(?:-{_LETTER}+)*")
_NUMBER = re.compile(r"\d(?:[ ().,/-]{0,2}\d)*")
_YEAR = re.compile(r"(19|20)\d\d")
_TWO_WORDS = re.compile(r"\b(?=([^\W\d_]+) ([^\W\d_]+)\b)")


@dataclass(frozen=True)
class Shown:
    """What the writer was shown of one case."""

    task: str
    expected: str = ""
    notes: Sequence[str] = ()
    answer: str = ""
    """The agent's own, with what tools returned. Only its identifiers count: the rest is what lessons are about."""


@dataclass(frozen=True)
class _Unit:
    """A word, or one letter of a script that has no spaces."""

    text: str
    words: float


def copied(written: str, cases: Sequence[Shown], public: Iterable[str]) -> Copy | None:
    """What `written` takes from the cases. `public` is what all prompts hold already: instructions and choices."""
    known = "\n".join(public)
    if _has_identifier(written, cases, known):
        return "an identifier"
    known_words = _units("\n".join([known, known.replace("_", " "), *_labels(cases)]))
    if _has_name(written, cases, known_words):
        return "a name"
    return "a passage" if _has_passage(_units(written), cases, known_words) else None


def _labels(cases: Sequence[Shown]) -> list[str]:
    """The short right answers that were not taken from their tasks. They are choices that nobody listed."""
    short = [case for case in cases if _length(_units(case.expected)) < SHORT_ANSWER]
    return [case.expected for case in short if _folded(case.expected) not in _folded(case.task)]


def _has_identifier(written: str, cases: Sequence[Shown], known: str) -> bool:
    private: set[str] = set()
    for case in cases:
        private |= _identifiers("\n".join([case.task, case.expected, case.answer]), DIGITS)
        private |= _identifiers("\n".join(case.notes), DIGITS_IN_NOTES)
    return bool(private & _identifiers(written, DIGITS) - _identifiers(known, DIGITS))


def _identifiers(text: str, least_digits: int) -> set[str]:
    """Addresses, codes and long numbers. The last two lose their separators, which a writer may change."""
    text = _folded(text)
    codes = [code for code in _CODE.findall(text) if _is_code(code)]
    numbers = [re.sub(r"\D", "", number) for number in _NUMBER.findall(text)] + re.findall(r"\d+", text)
    return {
        *_ADDRESS.findall(text),
        *(code.replace("-", "") for code in codes),
        *(number for number in numbers if _is_telling_number(number, least_digits)),
    }


def _is_code(word: str) -> bool:
    """Letters and then digits, as in `AB-123`. A quantity such as `100ml` or `256-bit` has them the other way round."""
    has_digits = len(re.findall(r"\d", word)) >= DIGITS_WITH_LETTERS
    return has_digits and bool(re.search(r"[^\W\d_]-?\d", word))


def _is_telling_number(digits: str, least: int) -> bool:
    """A year or a round number, such as a limit of 25,000, is nobody's own."""
    is_round = len(digits.rstrip("0")) <= 2
    return len(digits) >= least and not is_round and not _YEAR.fullmatch(digits)


def _has_name(written: str, cases: Sequence[Shown], known: Sequence[_Unit]) -> bool:
    private = _names("\n".join(text for case in cases for text in (case.task, case.expected, *case.notes)))
    known_words = {unit.text for unit in known}
    return any(not known_words.issuperset(name) for name in private & _names(written))


def _names(text: str) -> set[tuple[str, str]]:
    """Each two capitalised words in a row."""
    pairs = _TWO_WORDS.findall(characters.normalised(text))
    names = {(_folded(first), _folded(second)) for first, second in pairs if first.istitle() and second.istitle()}
    return {name for name in names if COMMON_WORDS.isdisjoint(name)}


def _has_passage(written: Sequence[_Unit], cases: Sequence[Shown], known: Sequence[_Unit]) -> bool:
    public = {place for run in _shared_runs(written, known, least=1) for place in run}
    telling = {place for place, unit in enumerate(written) if unit.text not in COMMON_WORDS} - public
    for text, least in _passages(cases):
        for run in _shared_runs(written, text, least):
            if _length(written[place] for place in run if place in telling) >= TELLING_WORDS:
                return True
    return False


def _passages(cases: Sequence[Shown]) -> Iterator[tuple[list[_Unit], float]]:
    """Each text of the cases, with how many of its words in a row are a copy."""
    for case in cases:
        for text in map(_units, (case.task, case.expected)):
            yield text, _passage_of(text)
        for note in map(_units, case.notes):
            is_about_someone = any(unit.text in PERSONAL_WORDS for unit in note)
            yield note, _passage_of(note) if is_about_someone else STATED_RULE


def _passage_of(text: Sequence[_Unit]) -> float:
    return min(PASSAGE, max(SHORTEST_TEXT, _length(text)))


def _shared_runs(written: Sequence[_Unit], other: Sequence[_Unit], least: float) -> Iterator[range]:
    """For each place in `written`, the longest run that ends there and is in `other`, if it has `least` words."""
    places = defaultdict(list)
    for place, unit in enumerate(other):
        places[unit.text].append(place)
    run_lengths: dict[int, int] = {}
    for end, unit in enumerate(written, 1):
        run_lengths = {place: run_lengths.get(place - 1, 0) + 1 for place in places[unit.text]}
        start = end - max(run_lengths.values(), default=0)
        if _length(written[start:end]) >= least:
            yield range(start, end)


def _units(text: str) -> list[_Unit]:
    return [_Unit(match[0], _WORDS_PER_UNIT[match.lastgroup or "word"]) for match in _UNIT.finditer(_folded(text))]


def _length(units: Iterable[_Unit]) -> float:
    """In words."""
    return sum(unit.words for unit in units)


def _folded(text: str) -> str:
    """Without case, accents or invisible characters. A vowel sign would otherwise cut a word of Hindi in two."""
    letters = characters.normalised(text, "NFKD").casefold()
    return "".join(letter for letter in letters if unicodedata.category(letter) not in ("Mn", "Mc", "Cf"))
