"""Values inside a cell, by dotted paths such as `annotations.0.result.0.value`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from safla.learning.fields import structure_in

_DEEPEST_LISTED = 8


def steps_of(path: str) -> list[str]:
    """`a[0].b` is `a.0.b`."""
    return re.sub(r"\[(-?\d+)\]", r".\1", path).split(".")


def value_at(cells: Mapping[str, Any], name: str) -> Any:
    """That of the column with this name, or else that at this path. None where the row has none."""
    if name in cells or "." not in name:
        return cells.get(name)
    value: Any = cells
    for step in name.split("."):
        value = _inside(structure_in(value), step)
    return value


def paths_in(value: Any, path: str) -> Iterator[str]:
    """Those that lead to a plain value. A list is shown by its first item."""
    value = structure_in(value)
    if not isinstance(value, dict | list) or not value or path.count(".") >= _DEEPEST_LISTED:
        yield path
    elif isinstance(value, list):
        yield from paths_in(value[0], f"{path}.0")
    else:
        for name, item in value.items():
            yield from paths_in(item, f"{path}.{name}")


def _inside(value: Any, step: str) -> Any:
    if isinstance(value, Mapping):
        return value.get(step)
    if isinstance(value, list | tuple) and re.fullmatch(r"-?[0-9]{1,9}", step):
        return value[int(step)] if -len(value) <= int(step) < len(value) else None
    return None
