"""Pictures in a task. One is given as a data URL, and is known by the hash of its bytes."""

import base64
from collections.abc import Callable
from typing import Any

from safla.errors import InputError
from safla.learning import marks
from safla.limits import is_data_url
from safla.records.entry import Entry, TextRole, erasable


class PictureEntry(Entry, kind="picture", charged=False, bounds_fork=False):
    """One picture of the episode's task. It is large, so it is read only by its episode."""

    mark: str | None = erasable(TextRole.ATTACHED)
    """What stands for it in the `TaskEntry`."""
    url: str | None = erasable(TextRole.ATTACHED)


def mark_of(url: str) -> str:
    """What is at another address can change, so such a picture is only a link."""
    if not is_data_url(url):
        return marks.mark("link", marks.content_hash(url.encode()))
    try:
        content = base64.b64decode("".join(url.partition(",")[2].split()), validate=True)
    except ValueError:
        content = b""
    if not content:
        raise InputError(f"A picture of the task is not valid base64 after {url.partition(',')[0]}. Encode it again.")
    return marks.mark("picture", marks.content_hash(content))


def data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def taken_out(value: Any) -> tuple[Any, dict[str, str]]:
    """The value with a mark in each picture's place, and the pictures by their marks."""
    pictures = {}

    def take(text: str) -> str:
        if not is_data_url(text):
            return text
        mark = mark_of(text)
        pictures[mark] = text
        return mark

    return _with_texts(value, take), pictures


def put_back(value: Any, pictures: dict[str, str]) -> Any:
    return _with_texts(value, lambda text: pictures.get(text, text))


def abridged(value: Any) -> Any:
    """For a terminal or a spreadsheet, which cannot show a picture."""
    return _with_texts(value, lambda text: "[picture]" if is_data_url(text) else text)


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Each text within a list or a dict is changed. A text that stands alone is never a picture."""

    def changed(part: Any) -> Any:
        return change(part) if isinstance(part, str) else _with_texts(part, change)

    if isinstance(value, dict):
        return {name: changed(part) for name, part in value.items()}
    return [changed(part) for part in value] if isinstance(value, list) else value
