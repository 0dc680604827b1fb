"""What all ledger entries share, and how a kind of entry declares itself.

A kind is a frozen class whose fields are its payload:

    class NoteEntry(Entry, kind="note", charged=False, bounds_fork=False):
        stars: int                     # always stored, and never erased
        urgent: bool = False           # left out of the stored JSON while it has its default
        words: str | None = erasable() # redacted before it is stored, and erased by `forget`

Then add it to `AnyEntry` in `kinds.py`, and mypy shows where the projections must take it in.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, ClassVar, dataclass_transform

from safla.learning.divergence import Vector


class TextRole(Enum):
    """What an erasable field holds, which decides what `forget` does with it.

    Whatever its role, a field is erased with its own episode.
    """

    GIVEN = auto()
    """The task, or what a person said of it. Copies of it elsewhere are erased with it. It stays when another case
    that says the same is forgotten."""
    ATTACHED = auto()
    """Data that came with the task. It also stays when another case is forgotten, but copies are not looked for."""
    ANSWERED = auto()
    """The agent's answer. Copies of it are erased with it, and it is erased where it is a copy of another's."""
    PRODUCED = auto()
    """Anything else that the episode brought forth. It is erased where it is a copy of a forgotten case's text."""
    ECHOED = auto()
    """Like PRODUCED, but it only repeats other text."""


@dataclass(frozen=True)
class Storage:
    """How one field is stored."""

    name: str | None = None
    """Its key in the JSON, where that is not the field's own name."""
    role: TextRole | None = None
    """None for a field that holds nobody's text."""
    part: type | None = None
    """The dataclass that its JSON object is read into."""


def erasable(
    role: TextRole = TextRole.PRODUCED, *, name: str | None = None, part: type | None = None, default: Any = None
) -> Any:
    """A field for what a user or a model wrote. Once it is erased, it reads as its default."""
    return field(default=default, metadata={Storage: Storage(name, role, part)})


def stored(*, name: str | None = None, part: type | None = None, **options: Any) -> Any:
    """A field that cannot be erased, and that has another name in the JSON or holds a nested record."""
    return field(metadata={Storage: Storage(name, None, part)}, **options)


@dataclass(frozen=True, kw_only=True)
class Place:
    """Where in a run an entry is written."""

    run_id: str
    scope: str = ""
    lane: int | None = None
    tick: int | None = None
    episode: str = ""
    claim_id: int | None = None
    iteration: int | None = None


@dataclass_transform(frozen_default=True, kw_only_default=True, eq_default=False, field_specifiers=(stored,))
class _Declared:
    """Makes each subclass a frozen dataclass, and has it say how the ledger treats it."""

    kind: ClassVar[str]
    """The tag that is stored with it."""
    charged: ClassVar[bool]
    """When a sub-agent writes it, it counts against the budget of the lead."""
    bounds_fork: ClassVar[bool]
    """It can be the last entry of an iteration, so a fork from that iteration must include it."""

    def __init_subclass__(cls, *, kind: str, charged: bool, bounds_fork: bool) -> None:
        cls.kind = kind
        cls.charged = charged
        cls.bounds_fork = bounds_fork
        dataclass(cls, frozen=True, kw_only=True, eq=False, repr=False)

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({values})"


class Entry(_Declared, kind="", charged=False, bounds_fork=False):
    """One fact in the ledger. The ledger fills in its id, its time and its place when it is written."""

    id: int = 0
    at: str = ""
    run_id: str = ""
    scope: str = ""
    lane: int | None = None
    """None for what was written outside a lane, as by `ask` and `feedback`."""
    tick: int | None = None
    """How many nodes the lane had run."""
    episode: str = ""
    claim_id: int | None = None
    """The claim that began its iteration."""
    iteration: int | None = None
    """Counted from 1 in each run. A replay has none."""
    vector: Vector | None = None
    """The embedding of its text, which is erased with that text."""
    masked: Sequence[str] = ()
    """The stored names of the fields that redaction changed."""
    team: str | None = None
    """For a charged entry of a sub-agent: the run of its lead."""

    @property
    def opening_task(self) -> str | None:
        """The task, if this entry is where a case begins. The same task asked again is forgotten with it."""
        return None

    @property
    def repeats_other_cases(self) -> bool:
        """All its text was taken from other cases, so `forget` does not choose a case by it."""
        return False

    def stored_even_if_empty(self) -> tuple[str, ...]:
        """The optional fields that this entry stores although they have no value, to keep the released form."""
        return ()


"""The type of entry that a reader asks for."""
