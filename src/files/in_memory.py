"""Reads the rows of a list of dicts or a data frame."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from safla.errors import InputError
from safla.files.rows import Row


def rows_in_memory(source: Any) -> list[Row]:
    """Frames are known by their methods, so that neither polars nor pandas need be installed."""
    if hasattr(source, "to_dicts"):
        source = source.to_dicts()
    elif hasattr(source, "convert_dtypes"):
        # A column of whole numbers with one gap is held as floats, and 7.0 is not the label 7.
        source = source.convert_dtypes()
        source = source.astype(object).where(source.notna(), None).to_dict("records")
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise InputError(f"The data must be a path, a list of dicts or a data frame; got a {type(source).__name__}.")
    rows = []
    for number, row in enumerate(source, 1):
        if not isinstance(row, Mapping):
            raise InputError(f"The data, row {number}: expected a dict of columns, and got a {type(row).__name__}.")
        rows.append(Row(number, {str(name).strip(): _json_value(cell) for name, cell in row.items()}))
    return rows


def _json_value(cell: Any) -> Any:
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    if hasattr(cell, "model_dump"):
        return cell.model_dump(mode="json")
    if isinstance(cell, str | int | dict | list | tuple | None):
        return cell
    if isinstance(cell, float):
        return None if math.isnan(cell) else cell
    if type(cell).__name__ in ("NAType", "NaTType"):
        return None
    return str(cell).removesuffix(" 00:00:00")
