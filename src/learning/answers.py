"""When two answers are the same."""

import json
import zlib
from collections.abc import Container, Mapping
from functools import lru_cache
from typing import Any

from safla.learning import characters


def as_text(answer: Any) -> str:
    return answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False, sort_keys=True)


def key(answer: Any) -> str:
    """The form in which answers that differ only in case or spacing are one."""
    text = as_text(answer)
    if text.isascii():
        return " ".join(text.lower().split())
    return " ".join(characters.folded(text).split())


def same_answer(first: Any, second: Any, labels: Container[str] = ()) -> bool:
    """Whether two answers read exactly the same. Among `labels`, which holds keys, case and spacing do not count."""
    named = first if isinstance(first, list) and first else [first]
    if all(key(label) in labels for label in named):
        return key(first) == key(second)
    return as_text(first).strip() == as_text(second).strip()


def same_action(first: Any, second: Any) -> bool:
    """Whether two actions are the very same JSON value."""
    return json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)


def digest(answer: Any) -> int:
    """A checksum that lets statistics count answers after their text is erased. At 16 bits, it gives no text away.

    Answers with different digests differ. Answers with the same one may differ too, so it is never equality: compare
    the texts when an entry is written, and let the entry say where they differ.
    """
    return zlib.crc32(key(answer).encode(errors="replace")) & 0xFFFF


def is_lookalike(first: Any, second: Any, labels: Container[str] = ()) -> bool:
    """Whether two answers differ although their digests are equal."""
    return digest(first) == digest(second) and not same_answer(first, second, labels)


@lru_cache(maxsize=16)
def keyed(choices: tuple[str, ...]) -> Mapping[str, str]:
    """Each choice by its key. Of two that are the same, the first stands."""
    return {key(choice): choice for choice in reversed(choices)}
