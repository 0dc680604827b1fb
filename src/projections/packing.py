"""Between a projection and the bytes of its snapshot.

It is pickle, so that no field can be forgotten. The bytes come from a database, so they can only make arrays, plain
collections, and blank records and projections to fill in. They never get hold of a module, or of a class or a function
that they could change, and they run none of our constructors with arguments of their own.
"""

import hashlib
import io
import pickle
import sys
from collections import defaultdict, deque
from functools import cache, partial
from importlib import import_module, resources
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

PROTOCOL = 5
OUR_PACKAGES = ("safla.learning", "safla.projections", "safla.records")
OTHER_NAMES = {
    "array": {"array", "_array_reconstructor"},
    "builtins": {"dict", "float", "frozenset", "int", "list", "range", "set"},
    "collections": {"Counter", "OrderedDict", "defaultdict", "deque"},
    "datetime": {"date", "datetime", "timedelta", "timezone"},
    __name__: {"_array", "_defaultdict", "_scalar"},
}


@cache
def code_fingerprint() -> str:
    """It changes with any line of the code that decides what a projection holds."""
    fingerprint = hashlib.sha256(repr(sys.version_info[:2]).encode())
    for package in OUR_PACKAGES:
        for file in sorted(resources.files(package).iterdir(), key=lambda file: file.name):
            if file.name.endswith((".py", ".pyc")):
                fingerprint.update(file.read_bytes())
    return fingerprint.hexdigest()[:16]


def pack(projection: object) -> memoryview:
    """Raises `pickle.PicklingError` where it holds something that `unpack` would refuse."""
    packed = io.BytesIO()
    try:
        _Packer(packed, protocol=PROTOCOL).dump(projection)
    except (AttributeError, TypeError, ValueError) as error:
        raise pickle.PicklingError(str(error)) from error
    return packed.getbuffer()


def unpack(pieces: list[bytes]) -> object:
    """It empties `pieces`, so that a large projection is not held twice."""
    return _Unpacker(io.BufferedReader(_Pieces(pieces))).load()


class _Packer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            contiguous: Any = np.ascontiguousarray(value)
            return _array, (_layout(value.dtype), value.shape, pickle.PickleBuffer(contiguous))
        if isinstance(value, np.generic):
            return _scalar, (_layout(value.dtype), value.tobytes())
        if isinstance(value, defaultdict):
            factory: Any = value.default_factory
            _check_allowed(factory)
            return _defaultdict, (factory.__module__, factory.__qualname__), None, None, iter(value.items())
        if _is_ours(type(value)):
            _, (kind, *arguments), state, *_ = value.__reduce_ex__(PROTOCOL)
            return kind, tuple(arguments), state
        if isinstance(value, type | FunctionType | BuiltinFunctionType):
            _check_allowed(value)
        return NotImplemented


class _Unpacker(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = _named(module, name)
        if module == "array":
            # Its reconstructor needs the type itself, which cannot be changed.
            return found
        return partial(found.__new__, found) if _is_ours(found) else partial(found)


class _Pieces(io.RawIOBase):
    """Reads them as one file, and lets go of each as it ends."""

    def __init__(self, pieces: list[bytes]) -> None:
        self._left = deque(memoryview(piece) for piece in pieces)
        pieces.clear()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._left.popleft() if self._left else memoryview(b"")
        size = min(len(buffer), len(piece))
        buffer[:size] = piece[:size]
        if size < len(piece):
            self._left.appendleft(piece[size:])
        return size


def _check_allowed(named: Any) -> None:
    if _allowed(named.__module__, named.__qualname__) is None:
        raise pickle.PicklingError(f"A projection cannot hold {named!r}; see {__name__}.")


def _named(module: str, name: str) -> Any:
    found = _allowed(module, name)
    if found is None:
        raise pickle.UnpicklingError(f"A snapshot may not name {module}.{name}.")
    return found


def _is_ours(named: Any) -> bool:
    return isinstance(named, type) and named.__module__.rpartition(".")[0] in OUR_PACKAGES


def _allowed(module: str, name: str) -> Any:
    if name in OTHER_NAMES.get(module, ()):
        return getattr(import_module(module), name)
    if module == __name__ or module.rpartition(".")[0] not in OUR_PACKAGES:
        return None
    found = vars(import_module(module)).get(name)
    # A module also has the names of all that it imports.
    return found if isinstance(found, type) and found.__module__ == module else None


@cache
def _layout(dtype: np.dtype[Any]) -> Any:
    return dtype_to_descr(dtype)


def _array(layout: Any, shape: tuple[int, ...], data: bytes | bytearray) -> NDArray[Any]:
    """An array that was read-only comes as `bytes`. Any other must own its memory, to grow in place."""
    flat = np.frombuffer(data, descr_to_dtype(layout))
    shaped = flat if flat.shape == shape else flat.reshape(shape)
    if isinstance(data, bytes):
        return shaped
    return shaped.copy()


def _defaultdict(module: str, name: str) -> defaultdict[Any, Any]:
    return defaultdict(_named(module, name))


def _scalar(layout: Any, data: bytes) -> Any:
    return np.frombuffer(data, descr_to_dtype(layout))[0]
