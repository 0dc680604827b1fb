"""The differences between two tasks that embeddings barely register, although they often decide the answer."""

import re
from functools import cached_property

from safla.learning import characters, wording

MAX_FUNCTION_WORD_LENGTH = 3

# "one" is left out, since it is usually a pronoun.
_NUMBER_WORDS = """
    zero two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen
    nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand million billion dozen half
    once twice thrice first second third fourth fifth sixth seventh eighth ninth tenth
"""
NUMBER_WORDS = frozenset(_NUMBER_WORDS.split())
_NUMBER = re.compile(r"(?:(?<!\w)[-\u2212])?\d+(?:[.,:/]\d+)*(?:[kKmM]\b)?|[二三四五六七八九十百千万億亿]+")
_CLAUSE_BREAK = re.compile(r"[.,;:!?\n]|\b(?:and|but|because|so)\b")
_NEGATING_PREFIX = re.compile(r"(?:un|in|im|dis|non|de)(\w{4,})")
_INNER_WORD = re.compile(r"(?<=[\w,:] )\w{2,}")


class Statement:
    """A task's text. Each of its features is computed at its first use, since one task is compared with many."""

    def __init__(self, text: str) -> None:
        self._text = characters.normalised(text)
        self._word_list = wording.words(text)
        self._words = set(self._word_list)

    def matches(self, other: Statement) -> bool:
        """Whether both have the same numbers and negation, and neither replaces a name in the other."""
        if self._numbers != other._numbers or (self._names - other._words and other._names - self._words):
            return False
        return not self._differs_in_negation(other)

    def replaces_words(self, other: Statement) -> bool:
        """Whether each has a word that the other lacks."""
        return bool(self._words - other._words and other._words - self._words)

    @cached_property
    def _numbers(self) -> list[str]:
        return [*_NUMBER.findall(self._text), *filter(NUMBER_WORDS.__contains__, self._word_list)]

    @cached_property
    def _names(self) -> set[str]:
        """Capitalised words that do not begin a sentence."""
        return {word.casefold() for word in _INNER_WORD.findall(self._text) if word[0].isupper()}

    @cached_property
    def _negated_clauses(self) -> list[str]:
        return list(filter(wording.is_negated, _CLAUSE_BREAK.split(self._text.casefold())))

    def _differs_in_negation(self, other: Statement) -> bool:
        """Whether they negate another number of clauses, swap what they negate, or have opposites like "unlock"."""
        if len(self._negated_clauses) != len(other._negated_clauses):
            return True
        if self._has_opposite_of(other) or other._has_opposite_of(self):
            return True
        own, others = (set(wording.words(" ".join(side._negated_clauses))) for side in (self, other))
        common = {word for word in self._words & other._words if len(word) > MAX_FUNCTION_WORD_LENGTH}
        return bool(common & (own - others) and common & (others - own))

    def _has_opposite_of(self, other: Statement) -> bool:
        """Whether a word is a negating prefix and a stem that only `other` has, as is or after "en"."""
        stems = (match[1] for match in map(_NEGATING_PREFIX.fullmatch, self._words - other._words) if match)
        return any(not (other._words - self._words).isdisjoint((stem, f"en{stem}")) for stem in stems)
