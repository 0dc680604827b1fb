"""Cutting a document into the passages that a search returns."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import PurePosixPath

PASSAGE_LENGTH = 1000
HEADING_LENGTH = 200
"""A passage no longer than this may be only a heading, which says nothing alone, so it stays with what follows."""
_BLOCK_TAGS = ("p", "div", "li", "tr", "h1", "h2", "h3")


@dataclass(frozen=True)
class Passage:
    source: str
    title: str
    text: str


def split(source: str, text: str) -> list[Passage]:
    """`source` is the document's path in its folder."""
    path = PurePosixPath(source)
    if path.suffix.lower() in (".html", ".htm"):
        text = _without_markup(text)
    heading = re.match(r"\s*# +(.+)", text)
    title = heading[1].strip() if heading else path.stem.replace("_", " ")
    return [Passage(source, title, passage) for passage in _packed(_paragraphs(text))]


def _paragraphs(text: str) -> Iterator[str]:
    """One that is longer than a passage comes in pieces."""
    for paragraph in re.split(r"\n\s*\n", text):
        if len(paragraph) > PASSAGE_LENGTH:
            yield from textwrap.wrap(paragraph, PASSAGE_LENGTH)
        else:
            yield paragraph.strip()


def _packed(paragraphs: Iterator[str]) -> Iterator[str]:
    """The paragraphs joined into texts of about a passage's length."""
    passage = ""
    for paragraph in paragraphs:
        if len(passage) > HEADING_LENGTH and len(passage) + len(paragraph) > PASSAGE_LENGTH:
            yield passage
            passage = ""
        passage = f"{passage}\n{paragraph}".strip()
    if passage:
        yield passage


class _TextReader(HTMLParser):
    """Keeps a page's text, its paragraph breaks, and its links in Markdown's form."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            self.parts.append(f"[]({link})")
        elif tag in _BLOCK_TAGS:
            self.parts.append("\n\n")

    def handle_data(self, data: str) -> None:
        in_script_or_style = self.cdata_elem is not None
        if not in_script_or_style:
            self.parts.append(data)


def _without_markup(page: str) -> str:
    reader = _TextReader()
    reader.feed(page)
    return "".join(reader.parts)
