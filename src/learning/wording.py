"""What can be told from a text's letters alone, whatever the embedding model makes of them."""

import re
import unicodedata

import numpy as np
from numpy.typing import NDArray

from safla.learning import characters

Signature = NDArray[np.uint64]
"""Packed bits: one for each hashed run of 3 to 5 characters within a word."""

BITS = 4096
SIGNATURE_WIDTH = BITS // 64
SIGNED_CHARACTERS = 2000
"""A longer text would set nearly every bit."""
SHORTEST_RUN = 3
LONGEST_RUN = 5

_NEGATING_WORDS = """
    not no never without cannot nor neither none nothing nobody dont doesnt didnt cant wont isnt arent wasnt werent
    hasnt havent couldnt wouldnt shouldnt unable
    nicht kein keine keinen keinem keiner nie niemals ohne  ne pas jamais sans aucun aucune  nunca sin tampoco
    não nao sem  non mai senza  niet geen nooit zonder  inte ikke  değil  tidak bukan jangan  không
    не нет ни без никогда  لا لم لن ليس بدون  לא אין  नहीं मत
"""
NEGATING_WORDS = frozenset(_NEGATING_WORDS.split())
# These are written against their neighbours, with no space to mark them as words.
_NEGATING_MARK = re.compile(r"n['\u2019]t\b|[不没沒别別勿않]|ない|ません|ไม่|อย่า|नहीं")


def words(text: str) -> list[str]:
    return re.findall(r"\w+", characters.normalised(text).casefold())


def is_negated(text: str) -> bool:
    return not NEGATING_WORDS.isdisjoint(words(text)) or bool(_NEGATING_MARK.search(text.casefold()))


def negated_alike(first: str, second: str) -> bool:
    return is_negated(first) == is_negated(second)


def script(text: str) -> str:
    """The writing systems of its letters, such as `LATIN` or `ARABIC LATIN`."""
    letters = filter(str.isalpha, set(characters.normalised(text)))
    return " ".join(sorted({unicodedata.name(letter, "OTHER").split()[0] for letter in letters}))


def signature(text: str) -> Signature:
    spaced = f" {' '.join(words(text[:SIGNED_CHARACTERS]))} "
    codes = np.frombuffer(spaced.encode("utf-32-le"), np.uint32).astype(np.uint64)
    is_letter = codes != ord(" ")
    bits = np.zeros(BITS, dtype=bool)
    hashes = codes[:-1] * np.uint64(1_000_003) + codes[1:]
    within_word = np.ones(len(hashes), dtype=bool)
    for length in range(SHORTEST_RUN, min(LONGEST_RUN, len(codes)) + 1):
        # Each run grows by one character. Only its two ends may be spaces.
        hashes = hashes[:-1] * np.uint64(1_000_003) + codes[length - 1 :]
        within_word = within_word[:-1] & is_letter[length - 2 : -1]
        scrambled = hashes[within_word] * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)
        bits[scrambled % np.uint64(BITS)] = True
    return np.packbits(bits).view(np.uint64)


def shared_bits(signatures: Signature, other: Signature) -> NDArray[np.float32]:
    counts: NDArray[np.float32] = np.bitwise_count(signatures & other).sum(axis=-1, dtype=np.uint16).astype(np.float32)
    return counts


def shared_with_columns(columns: NDArray[np.uint8], other: Signature) -> NDArray[np.float32]:
    """Like `shared_bits`, where each column holds the bytes of one signature."""
    its_bytes = other.view(np.uint8)
    rows = np.flatnonzero(its_bytes)
    shared = columns[rows]
    shared &= its_bytes[rows, None]
    counts: NDArray[np.float32] = np.bitwise_count(shared, out=shared).sum(axis=0, dtype=np.uint16).astype(np.float32)
    return counts


def likeness(
    shared: NDArray[np.float32], first: NDArray[np.float32], second: NDArray[np.float32]
) -> NDArray[np.float32]:
    """The correlation of two signatures, from the bits that they share and that each has.

    Unlike a cosine, it takes off what long texts share by chance.
    """
    spread = np.sqrt(first * (1 - first / BITS) * second * (1 - second / BITS))
    return np.asarray((shared - first * second / BITS) / np.maximum(spread, 1), dtype=np.float32)
