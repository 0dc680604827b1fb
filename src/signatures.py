"""Checking a call against its annotations, so that an odd argument is refused by name before any work is done.

An annotation says what a value may be. Its range is for the operation to check, and so is all of an `Any`.
"""

import functools
import inspect
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from itertools import islice
from numbers import Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, cast, get_args, get_origin

import numpy as np
from pydantic_core import to_jsonable_python

from safla import limits
from safla.errors import InputError
from safla.records import codec

_YES = ("1", "true", "yes", "y", "on")
_ENDLESS = 10**9
"""In place of infinity, which can be neither stored nor waited for."""


class Reading(Enum):
    """In an `Annotated`: how the value is read."""

    TEXT = "text"
    JSON = "json"
    AMOUNT = "amount"
    AS_IT_IS = "as it is"


Text = Annotated[str, Reading.TEXT]
"""What a person wrote. A plain `str` is a name or an id, which must be stored exactly, and so may hold less."""
JsonValue = Annotated[Any, Reading.JSON]
Amount = Annotated[float, Reading.AMOUNT]
"""Unlike a plain `float`, it may be infinite."""


class WrongCall(InputError, TypeError):
    """An argument is missing or unknown, for which Python would raise a `TypeError`."""


@dataclass(frozen=True)
class _Kind:
    """What one member of a union takes."""

    description: str
    fits: Callable[[Any], bool]
    read: Callable[[Any, str], Any] = lambda value, _what: value
    """From a value that fits and its name in messages, to what the function is given. It may still refuse."""


def checked[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """The function, with its arguments checked. Its signature is read at the first call, to keep importing quick."""
    arguments = _Arguments(function)

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        return arguments.call(args, keywords)

    @functools.wraps(function)
    async def call_async(*args: Any, **keywords: Any) -> Any:
        return await arguments.call(args, keywords)

    return cast(Callable[P, T], call_async if inspect.iscoroutinefunction(function) else call)


def checked_methods[T](kind: type[T]) -> type[T]:
    """The class, with its constructor and each public method `checked`, the inherited ones too."""
    for name in dir(kind):
        if name.startswith("_") and name != "__init__":
            continue
        member = inspect.getattr_static(kind, name)
        if isinstance(member, classmethod):
            setattr(kind, name, classmethod(checked(member.__func__)))
        elif inspect.isfunction(member):
            setattr(kind, name, checked(member))
    return kind


def checked_value(value: Any, annotation: Any, name: str) -> Any:
    """For a value that comes in some other way than as an argument."""
    return _read(value, _kinds_of(annotation), f"`{name}`")


class _Arguments:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self._function)

    @functools.cached_property
    def _kinds(self) -> dict[str, list[_Kind]]:
        return {name: _kinds_of(parameter.annotation) for name, parameter in self._signature.parameters.items()}

    def call(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        try:
            bound = self._signature.bind(*args, **keywords)
        except TypeError as error:
            raise self._wrong_call(error) from None
        for name, value in bound.arguments.items():
            default = self._signature.parameters[name].default
            kinds = self._kinds[name]
            is_default = not default and _means_nothing(value, kinds)
            bound.arguments[name] = default if is_default else _read(value, kinds, f"`{name}`")
        return self._function(*bound.args, **bound.kwargs)

    def _wrong_call(self, error: TypeError) -> WrongCall:
        called = self._function.__qualname__.removesuffix(".__init__").rpartition(".")[2]
        names = [name for name in self._signature.parameters if name not in ("self", "cls")]
        return WrongCall(f"{called}(): {error}. It takes {', '.join(names) or 'no arguments'}.")


def _means_nothing(value: Any, kinds: Sequence[_Kind]) -> bool:
    """None does, and so does False where it has no other meaning, as in `on_progress=verbose and print`."""
    return value is None or (value is False and not any(kind.fits(value) for kind in kinds))


def _read(value: Any, kinds: Sequence[_Kind], what: str) -> Any:
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    for kind in kinds:
        if kind.fits(value):
            return kind.read(value, what)
    wanted = [kind.description for kind in kinds if kind is not _NONE]
    raise InputError(f"{what} must be {' or '.join(dict.fromkeys(wanted))}; got {_shown(value)}.")


def _shown(value: Any) -> str:
    """Only a small value is quoted: another may be huge, or hold a secret."""
    is_small_number = isinstance(value, float) or (isinstance(value, int) and abs(value) <= limits.MAX_WHOLE_NUMBER)
    if value is None or is_small_number or (isinstance(value, str) and len(value) <= 20):
        return repr(value)
    return "too large a number" if isinstance(value, int) else f"a {type(value).__name__}"


@functools.cache
def _kinds_of(annotation: Any) -> list[_Kind]:
    if get_origin(annotation) is Annotated and not any(isinstance(part, Reading) for part in get_args(annotation)):
        annotation = get_args(annotation)[0]
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    # None goes first, or a flag would take it for False.
    kinds = [_kind_of(member) for member in sorted(members, key=lambda member: member is not NoneType)]
    # Beside a path, text is a path too.
    return [kind for kind in kinds if kind is not _NAME] if _PATH in kinds else kinds


def _kind_of(annotation: Any) -> _Kind:
    origin = get_origin(annotation) or annotation
    parts = get_args(annotation)
    if origin is Annotated:
        return next(_PLAIN_KINDS[part] for part in parts if isinstance(part, Reading))
    if origin is Literal:
        return _one_of(parts)
    if origin in (Mapping, dict):
        return _mapping_of(parts[1])
    if origin in (Sequence, list):
        return _list_of(parts[0])
    if origin in _PLAIN_KINDS:
        return _PLAIN_KINDS[origin]
    return _Kind(f"a {origin.__name__}", lambda value: isinstance(value, origin))


def _one_of(options: Sequence[Any]) -> _Kind:
    def fits(value: Any) -> bool:
        return any(isinstance(value, type(option)) and value == option for option in options)

    return _Kind(" or ".join(map(repr, options)), fits)


def _mapping_of(annotation: Any) -> _Kind:
    kinds = _kinds_of(annotation)

    def read(mapping: Mapping[Any, Any], what: str) -> Any:
        if annotation is Any:
            return _as_json(dict(mapping), what)
        return {name: _read(value, kinds, f"Each value of {what}") for name, value in dict(mapping).items()}

    def fits(value: Any) -> bool:
        return isinstance(value, Mapping) or (isinstance(value, list | tuple) and not value)

    return _Kind("a dict", fits, read)


def _list_of(annotation: Any) -> _Kind:
    kinds = _kinds_of(annotation)

    def read(given: Iterable[Any], what: str) -> list[Any]:
        items = list(islice(given, limits.MAX_CHARACTERS + 1))
        limits.check(items, what)
        return [_read(item, kinds, f"Each item of {what}") for item in items]

    return _Kind("a list", lambda value: isinstance(value, Iterable) and not isinstance(value, str | bytes), read)


def _unwrapped(value: Any) -> Any:
    """The number in a tensor, an array or a series of one."""
    return value.item() if hasattr(value, "item") else value


def _is_number(value: Any) -> bool:
    """True and False count, as the scores of a thumb."""
    try:
        number = _unwrapped(value)
        return isinstance(number, Real | Decimal) and math.isfinite(number)
    except OverflowError, ValueError, TypeError, RuntimeError:
        return False


def _as_number(value: Any, _what: str) -> float:
    number = _unwrapped(value)
    return number if type(number) is int else float(number)


def _is_whole_number(value: Any) -> bool:
    if not _is_number(value):
        return False
    number = _unwrapped(value)
    return number == int(number) and abs(int(number)) <= limits.MAX_WHOLE_NUMBER


def _as_whole_number(value: Any, _what: str) -> int:
    """True and False stay, since they mean something else to some operations."""
    return value if isinstance(value, bool) else int(_unwrapped(value))


def _is_flag(value: Any) -> bool:
    """Text counts only where Python reads it as a person would: "yes" does, and "no" does not."""
    if isinstance(value, str):
        return not value or value.lower() in _YES
    return value is None or _is_number(value)


def _as_text(value: str | bytes, what: str) -> str:
    limits.check(value, what)
    try:
        return limits.checked_text(value.decode() if isinstance(value, bytes) else value, what)
    except UnicodeDecodeError:
        raise InputError(f"{what} must be text; got bytes that are not UTF-8.") from None


def _is_infinite(value: Any) -> bool:
    return isinstance(value, float) and value == math.inf


def _as_amount(value: Any, what: str) -> float:
    return _ENDLESS if _is_infinite(value) else _as_number(value, what)


def _as_json(value: Any, what: str) -> Any:
    """As it will read back from the ledger. A pydantic object stays one, since its class may say how it is read."""
    limits.check(value, what)
    try:
        stored = codec.as_stored(value, other=_as_plain)
    except InputError as error:
        raise InputError(f"{what} cannot be stored. {error}") from None
    # What objects hold was not counted.
    limits.check(stored, what)
    return value if hasattr(value, "model_dump") else stored


def _as_plain(value: Any) -> Any:
    """A date, a UUID or a decimal becomes text. A set gets an order, so that it is the same feedback each time."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes | bytearray) or hasattr(value, "__next__"):
        raise TypeError(f"got a {type(value).__name__}")
    return to_jsonable_python(value, fallback=codec.as_stored)


_ANYTHING = _Kind("anything", lambda _: True)
_NONE = _Kind("None", lambda value: value is None)
_NAME = _Kind("text", lambda value: isinstance(value, str), limits.checked_name)
_PATH = _Kind("a path", lambda value: isinstance(value, str | os.PathLike), limits.checked_path)
_PLAIN_KINDS: dict[Any, _Kind] = {
    Any: _ANYTHING,
    inspect.Parameter.empty: _ANYTHING,
    Reading.AS_IT_IS: _ANYTHING,
    Reading.TEXT: _Kind("text", lambda value: isinstance(value, str | bytes), _as_text),
    Reading.JSON: _Kind("a JSON value", lambda _: True, _as_json),
    Reading.AMOUNT: _Kind("a number", lambda value: _is_number(value) or _is_infinite(value), _as_amount),
    NoneType: _NONE,
    str: _NAME,
    os.PathLike: _PATH,
    bool: _Kind("True or False", _is_flag, lambda on, _: bool(_unwrapped(on))),
    int: _Kind("a whole number", _is_whole_number, _as_whole_number),
    float: _Kind("a number", _is_number, _as_number),
    Callable: _Kind("a function", callable),
}
