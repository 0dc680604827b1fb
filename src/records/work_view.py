"""The state's `view`: the iteration at hand, for a person to read. It is a redacted copy of what the ledger holds."""

import json
import zlib
from collections.abc import Mapping
from typing import Any, TypedDict

from safla.errors import InputError
from safla.records.words import GateVerdict


class WorkView(TypedDict, total=False):
    """What is not known yet is None."""

    id: str | None
    """The answer's id, which `feedback` takes."""
    task: Any
    answer: Any
    """The answer or the action. Edit it to fork the run."""
    rationale: str | None
    source: str | None
    """Who answered: a model's name, `memory`, `rules` or `given`."""
    lessons: list[str]
    """The texts of those that were shown."""
    verdict: GateVerdict | None
    reward: float | None
    shared: bool | None
    """After feedback: as in its receipt, like `notice`."""
    notice: str | None


def empty_view() -> WorkView:
    return {
        "id": None,
        "task": None,
        "answer": None,
        "rationale": None,
        "source": None,
        "lessons": [],
        "verdict": None,
        "reward": None,
        "shared": None,
        "notice": None,
    }


def with_changes(view: WorkView, changes: WorkView) -> WorkView:
    """The reducer, which lets an edit give the answer alone."""
    if not isinstance(changes, dict):
        raise InputError('`view` must be a dict, such as {"answer": "cards"}.')
    return view | changes


def seal_of(view: Mapping[str, Any]) -> str:
    """The view's id and a checksum of its answer."""
    # A browser sends 1.0 back as 1.
    answer = json.loads(json.dumps(view.get("answer"), default=str), parse_int=float)
    return f"{view.get('id')}/{zlib.crc32(json.dumps(answer, sort_keys=True).encode()):x}"


def id_in(seal: str) -> str:
    return seal.rpartition("/")[0]


def is_edited(state: Mapping[str, Any]) -> bool:
    """Whether the view's answer is another than the last node put there."""
    view = state.get("view") or {}
    return view.get("answer") is not None and seal_of(view) != state.get("seal")
