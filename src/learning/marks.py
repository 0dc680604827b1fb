"""Marks in a task's text, such as `[picture qhzb…]`. Each stands for a part that memory knows only by its hash.

So two tasks have the same text only if all their parts are the same, and the rest of memory can go by text alone.
"""

import hashlib
import json
import re
import string
from collections.abc import Callable
from typing import Literal

Part = Literal["system prompt", "context", "picture", "link", "conversation"]
"""`link` is a picture's address, or any other attachment whose content we have not seen."""

HASH_LETTERS = 16
CHECK_LETTERS = 4
"""They follow from the hash, so that no ordinary words in brackets pass for a mark."""
_LIKE_A_MARK = re.compile(
    rf"\[(system prompt|context|picture|link|conversation) ([a-z]{{{HASH_LETTERS + CHECK_LETTERS}}})\]\n?"
)


def content_hash(content: bytes) -> str:
    hashed = _letters(content, HASH_LETTERS)
    return hashed + _letters(hashed.encode(), CHECK_LETTERS)


def json_hash(value: object) -> str:
    return content_hash(json.dumps(value, sort_keys=True).encode())


def mark(part: Part, hashed: str) -> str:
    return f"[{part} {hashed}]"


def parts(text: str) -> set[str]:
    return {found[1] for found in _marks_in(text)}


def unmarked(text: str) -> str:
    """As a person, a chat model or an embedding model should read it."""
    if not _marks_in(text):
        return text
    return _LIKE_A_MARK.sub(_in_words, text).strip()


def with_words_changed(text: str, change: Callable[[str], str]) -> str:
    """Each stretch between its marks is changed, and the marks are not."""
    pieces = []
    start = 0
    for found in _marks_in(text):
        words = text[start : found.start()]
        pieces += [words and change(words), found[0]]
        start = found.end()
    rest = text[start:]
    return "".join(pieces) + (change(rest) if rest or not pieces else "")


def setting(text: str) -> int:
    """Equal for tasks with the same system prompt, context and pictures. Only such tasks are cases for each other."""
    hashes = [found[2] for found in _marks_in(text) if found[1] != "conversation"]
    return int.from_bytes(hashlib.sha256("".join(hashes).encode()).digest()[:7]) if hashes else 0


def get_prompt_hash(text: str) -> str:
    """The hash of the task's system prompt, reply format and tools, or "" if it has none."""
    return next((found[2] for found in _marks_in(text) if found[1] == "system prompt"), "")


def has_attachment(text: str) -> bool:
    return not parts(text).isdisjoint(("picture", "link"))


def is_told_by_its_words(text: str) -> bool:
    """The answer rests on nothing that a comparison of wording would miss."""
    return parts(text) <= {"system prompt"}


def _letters(content: bytes, count: int) -> str:
    return "".join(string.ascii_lowercase[byte % 26] for byte in hashlib.sha256(content).digest()[:count])


def _marks_in(text: str) -> list[re.Match[str]]:
    return list(filter(_is_mark, _LIKE_A_MARK.finditer(text)))


def _is_mark(found: re.Match[str]) -> bool:
    return found[2][HASH_LETTERS:] == _letters(found[2][:HASH_LETTERS].encode(), CHECK_LETTERS)


def _in_words(found: re.Match[str]) -> str:
    if not _is_mark(found):
        return found[0]
    if found[1] not in ("picture", "link"):
        return ""
    return "[picture]\n" if found[0].endswith("\n") else "[picture]"
