"""Streams the rows of a Parquet file, with the values that JSON Lines would hold."""

import json
import math
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from safla.errors import InputError
from safla.files.columns import refuse_duplicates
from safla.files.rows import Row
from safla.records.pictures import data_url

OPENING = re.compile(rb"PAR1[^ -~]")
"""A text too may start with these letters, but it goes on with a printable one."""
_BATCH_ROWS = 256
_PICTURES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}


class ParquetRows:
    def __init__(self, path: Path) -> None:
        if find_spec("pyarrow") is None:
            raise InputError(f"{path} is a Parquet file. To read it: pip install 'safla-graph[parquet]'")
        self._path = path

    def __iter__(self) -> Iterator[Row]:
        import pyarrow

        try:
            for number, values in enumerate(self._values(), 1):
                if any(value not in (None, "") for value in values.values()):
                    yield Row(number, values)
        except InputError:
            raise
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            cause = " ".join(str(error).split())[:120]
            raise InputError(f"{self._path} cannot be read as Parquet ({cause}). Export it again.") from None

    def _values(self) -> Iterator[dict[str, Any]]:
        from pyarrow.parquet import ParquetFile

        with self._path.open("rb") as opened, ParquetFile(opened) as file:
            # pandas writes an unnamed index under such a name.
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            trimmed = [name.strip() for name in names]
            refuse_duplicates(trimmed, str(self._path))
            class_names = _class_names(file.schema_arrow.metadata or {})
            for batch in file.iter_batches(_BATCH_ROWS):
                columns = [_cells(batch.column(name), class_names.get(name)) for name in names]
                yield from (dict(zip(trimmed, cells, strict=True)) for cells in zip(*columns, strict=True))


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Hugging Face stores a label as a number, and the names of each column's numbers beside the table."""
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        inner = {name: kind.get("feature", kind) for name, kind in features.items() if isinstance(kind, dict)}
        return {name: kind["names"] for name, kind in inner.items() if kind.get("_type") == "ClassLabel"}
    except KeyError, TypeError, ValueError, AttributeError:
        return {}


def _cells(column: Any, class_names: list[str] | None) -> list[Any]:
    if str(column.type) == "float":
        # Widened directly, the 32-bit 0.1 would become 0.10000000149.
        column = column.cast("string").cast("double")
    cells = column.to_pylist(maps_as_pydicts="strict")
    return [_named(cell, class_names) if class_names else _json_value(cell) for cell in cells]


def _named(cell: Any, class_names: list[str]) -> Any:
    if isinstance(cell, list):
        return [_named(item, class_names) for item in cell]
    # A test split that hides its labels has -1.
    return class_names[cell] if isinstance(cell, int) and 0 <= cell < len(class_names) else None


def _json_value(cell: Any) -> Any:
    match cell:
        case str() | int() | None:
            return cell
        case float():
            return _number(cell)
        case bytes():
            return _text_or_data_url(cell)
        case {"bytes": bytes(content), "path": _}:
            # This is how Hugging Face stores a picture.
            return _text_or_data_url(content)
        case dict():
            return {str(name): _json_value(item) for name, item in cell.items()}
        case list() | tuple():
            return [_json_value(item) for item in cell]
    return str(cell).removesuffix(" 00:00:00")


def _number(cell: float) -> float | None:
    """A column of whole numbers with one gap is saved as floats, and 7.0 is not the label 7."""
    if not math.isfinite(cell):
        return None
    return int(cell) if cell.is_integer() else cell


def _text_or_data_url(content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        kinds = (kind for opening, kind in _PICTURES.items() if content.startswith(opening))
        return data_url(content, next(kinds, "application/octet-stream"))
