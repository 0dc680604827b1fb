"""Recognising destructive commands. It catches a model's slips, and is no sandbox: text can always be disguised."""

import re
from collections.abc import Iterator
from typing import Any

from safla.learning import characters

# Up to 20 arguments of one command. Every repeat is bounded, so that no text can make a search slow.
_ARGS = r"(?: [^\s;&|]{1,200}){0,20}? "
_PATTERNS = {
    "a recursive delete": (
        rf"\brm{_ARGS}(?:-[dfirv]{{0,5}}r[dfirv]{{0,5}}\b|--recursive)|\brm-(?:rf|fr)\b",
        rf"\bfind{_ARGS}-(?:delete|exec rm)\b|\b(?:del|rd|rmdir){_ARGS}/s\b|\bremove-item{_ARGS}-r",
        rf"\brmtree ?\(|\baws s3 r[mb]{_ARGS}--(?:recursive|force)",
    ),
    "wiping a disk": (
        rf"\bmkfs\b|\bwipefs\b|\bshred (?:-|/)|\bdd{_ARGS}of ?= ?/dev/(?!null)",
        r"> ?/dev/(?:[shv]d|nvme)|\bformat [a-z]:(?: |$)",
    ),
    "stopping the machine": (
        r"(?:^|[;&|] ?|\bsudo )(?:shutdown|reboot|poweroff)(?: -| now| /| ?;|$)",
        r": ?\( ?\) ?\{ ?: ?\|",
    ),
    "opening up every file": (rf"\bch(?:mod|own){_ARGS}(?:-r|--recursive){_ARGS}/(?: |$)",),
    "running a download": (r"\b(?:curl|wget) [^|;]{1,500}\| ?(?:sudo )?(?:ba|z)?sh\b",),
    "discarding git history or work": (
        rf"\bgit{_ARGS}push{_ARGS}(?:-f\b|--force(?!-)|--mirror)",
        rf"\bgit{_ARGS}(?:reset{_ARGS}--hard|clean{_ARGS}-[a-z]{{0,3}}f)",
    ),
    "dropping data": (
        r"\bdrop (?:table|database|schema)\b|\btruncate table\b|\bflush(?:all|db)\b|\bdropdatabase ?\(",
        r"(?:^|; ?)truncate [\w.]+ ?(?:;|$)|\bdelete from [\w.\[\]]+ ?(?:;|$)",
    ),
    "destroying infrastructure": (
        rf"\bterraform{_ARGS}-?destroy\b",
        rf"\bkubectl{_ARGS}delete{_ARGS}(?:ns\b|namespace|--all)",
    ),
}
_COMPILED = {name: re.compile("|".join(patterns)) for name, patterns in _PATTERNS.items()}

# What can stand for a space: the shell's $IFS, an SQL comment, a continued line, or the comma in a list of words.
_AS_SPACE = re.compile(r"\$\{ifs\}|\$ifs|/\*[^*]{0,200}\*/|\\\n|[\"'], ?[\"']")
# What can break up a word without changing it: quotes, backslashes and invisible characters.
_AS_NOTHING = re.compile("[\"'`\\\\\u00ad\u200b-\u200f\u2060\ufeff]")


def found_in(args: Any) -> str | None:
    """What kind of destructive command the arguments hold."""
    for text in texts(args):
        for kind, pattern in _COMPILED.items():
            if pattern.search(text):
                return kind
    return None


def texts(value: Any) -> Iterator[str]:
    """Each text in the value, and each list or object of them as one command line, all in their plainest spelling."""
    if isinstance(value, str):
        yield plain(value)
        if "\n" in value:
            yield from map(plain, value.splitlines())
    elif isinstance(value, dict | list | tuple):
        items = list(value.values() if isinstance(value, dict) else value)
        yield from _as_command_line(items)
        for item in items:
            yield from texts(item)


def plain(text: str) -> str:
    """The text without the usual disguises."""
    text = characters.normalised(text).casefold()
    text = _AS_SPACE.sub(" ", text)
    text = _AS_NOTHING.sub("", text)
    return " ".join(text.split())


def _as_command_line(items: list[Any]) -> Iterator[str]:
    """A command often comes as a program and a list of its arguments. A lone item makes no line."""
    words = []
    for item in items:
        words += item if isinstance(item, list) else [item]
    if len(words) > 1:
        yield plain(" ".join(word for word in words if isinstance(word, str)))
