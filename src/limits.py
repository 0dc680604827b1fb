"""Limits on what comes from outside. They are far above real use, and are checked before any costly work."""

import errno
import os
import re
from collections import deque
from collections.abc import Collection, Mapping
from typing import Any

from safla.errors import InputError

MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 64
MAX_WHOLE_NUMBER = 2**63 - 1
MAX_DIGITS = 4300
"""Python neither reads nor writes a longer whole number."""
MEGABYTE = 2**20
MAX_PICTURE_BYTES = 32 * MEGABYTE
MAX_BYTES_OF_ALL_PICTURES = 128 * MEGABYTE
MAX_REQUEST_BYTES = MAX_BYTES_OF_ALL_PICTURES * 4 // 3 + 16 * MEGABYTE
"""Room for the largest task, with its pictures in base64."""
MAX_HTTP_TIMEOUT_SECONDS = 24 * 60 * 60
"""Longer timeouts are clamped to this: httpx2 raises `OverflowError` on a connect timeout of over 24 days."""

_DATA_URL = re.compile(r"data:[\w.+-]{1,40}/[\w.+-]{1,100}(;[\w=.-]{1,100}){0,3};base64,")
_NOT_IN_A_NAME = re.compile("[\0\ud800-\udfff]")
_LONGEST_NUMBER = 10**MAX_DIGITS - 1
_CONTAINERS = (dict, list, tuple, set, frozenset, deque, Mapping)


def is_data_url(value: Any) -> bool:
    return isinstance(value, str) and _DATA_URL.match(value) is not None


def check(value: Any, what: str, *, pictures: bool = False) -> None:
    """Refuse a value that is too large. `what` names it in the message."""
    if reason := excess(value, pictures=pictures):
        raise InputError(f"{what} {reason}. Make it smaller.")


def checked_text(text: str, what: str) -> str:
    """Half of a character, as from a text that was cut in an emoji, becomes a question mark."""
    check(text, what)
    return text if text.isascii() else text.encode(errors="replace").decode()


def checked_name(name: str, what: str) -> str:
    """A name or an id is never repaired, since two could become one."""
    check(name, what)
    if found := _NOT_IN_A_NAME.search(name):
        raise InputError(f"{what} holds {found[0]!a}, which is not a character that can be stored. Remove it.")
    return name


def checked_path(path: Any, what: str) -> Any:
    """Refuse what no file can be called. Whether there is such a file is for its reader to say."""
    name = os.fspath(path)
    if not isinstance(name, str):
        raise InputError(f"{what} must be a path of text, and not of bytes.")
    if "://" in name:
        checked_name(name, what)
        return path
    try:
        os.lstat(name)
    except ValueError:
        raise InputError(f"{what} holds a character that no path can have. Remove it.") from None
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            raise InputError(f"{what} is too long to be a path. Give the path of a file.") from None
    return path


def excess(value: Any, *, pictures: bool = False) -> str | None:
    """How a value goes over the limits, if it does. With `pictures`, data URLs have limits of their own.

    It is walked level by level, since recursion could overflow. Each level is counted before it is opened, so the
    walk ends soon even where a value holds itself, or one part many times over.
    """
    if isinstance(value, str) and len(value) <= MAX_CHARACTERS:
        return None
    size = 0
    picture_sizes: list[int] = []
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if pictures:
            picture_sizes += [len(item) * 3 // 4 for item in level if is_data_url(item)]
            level = [item for item in level if not is_data_url(item)]
        size += sum(map(_size_of, level))
        if size > MAX_CHARACTERS:
            return f"is over {MAX_CHARACTERS:,} characters"
        if any(map(_has_too_many_digits, level)):
            return f"has a number of over {MAX_DIGITS:,} digits"
        containers = [item for item in level if not isinstance(item, str) and isinstance(item, _CONTAINERS)]
        if not containers:
            return _excess_of_pictures(picture_sizes)
        level = [item for container in containers for item in _contents(container)]
    return f"is nested over {MAX_DEPTH} deep"


def _has_too_many_digits(item: Any) -> bool:
    return type(item) is int and abs(item) > _LONGEST_NUMBER


def _excess_of_pictures(sizes: list[int]) -> str | None:
    if max(sizes, default=0) > MAX_PICTURE_BYTES:
        return f"has a picture of over {MAX_PICTURE_BYTES // MEGABYTE} MB"
    if sum(sizes) > MAX_BYTES_OF_ALL_PICTURES:
        return f"has over {MAX_BYTES_OF_ALL_PICTURES // MEGABYTE} MB of pictures"
    return None


def _size_of(item: Any) -> int:
    """Its characters or its items, without what those hold. An ordinary number counts only as an item."""
    if isinstance(item, str | bytes | dict | list):
        return len(item)
    if isinstance(item, int):
        return item.bit_length() // 3 if abs(item) > MAX_WHOLE_NUMBER else 0
    if isinstance(item, _CONTAINERS):
        return len(item)
    size_of_array = getattr(item, "size", 0)
    return size_of_array if isinstance(size_of_array, int) and hasattr(item, "tolist") else 0


def _contents(container: Collection[Any]) -> Collection[Any]:
    return [*container, *container.values()] if isinstance(container, Mapping) else container
