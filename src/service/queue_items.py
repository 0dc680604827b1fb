"""An item of the queue, what a person can say of one, and what each kind of item must provide."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Literal, Protocol

from safla.errors import InputError, NotFound
from safla.projections import provenance
from safla.projections.tasks import stored_task
from safla.records.iterations import ObservationEntry
from safla.records.tasks import Task
from safla.runtime.context import Context
from safla.service.feedback import Feedback, Recorded

Best = Literal[0, 1, "tie"]
BEST: dict[str, Best] = {"0": 0, "1": 1, "tie": "tie"}
"""By how a person writes it."""


class NotGiven(Enum):
    """The default of `best`, for which None means a tie."""

    NOT_GIVEN = "not given"


@dataclass(frozen=True)
class QueueItem:
    """One thing that waits for a person, as `Agent.queue` gives it."""

    id: str
    """Give this to `resolve`. It begins with the kind and a hyphen."""
    kind: str
    """`action`, `duel`, `feedback`, `lesson` or `label`."""
    task: Any
    """What was asked, as it is stored. For a lesson, its text."""
    options: list[Any] = field(default_factory=list)
    """The two answers of a duel. Otherwise the agent's choices, where it has any."""
    answer_id: str | None = None
    answer: Any = None
    """What was answered. For an action, the calls that it would make."""
    feedback: dict[str, Any] = field(default_factory=dict)
    """What the end user said, by the names of the arguments of `Agent.feedback`."""
    reason: str | None = None
    """Why an action or a lesson waits."""
    context: Any = None
    """What the model was shown with the task."""
    user: str | None = None
    """The end user who asked, as redaction left their id. None if the request named no user."""
    needs_share: bool = False
    """A correction in prose reaches other users only with `share=True`. False for known labels and for datasets."""


@dataclass(frozen=True)
class Ruling:
    """What a person says of an item. None is a part that they did not give."""

    approve: bool | None = None
    expected: Any = None
    best: Best | None = None
    """A position among a duel's options."""
    unsure: Literal[True] | None = None
    """They cannot tell whether an answer was right."""
    share: bool | None = None
    """As in `Remark`, for the feedback that the ruling records."""

    @classmethod
    def from_arguments(cls, approve: Any, expected: Any, best: Any, unsure: Any, share: bool | None) -> Ruling:
        """From those of `Agent.resolve`."""
        ruling = cls(approve, expected, unsure=True if unsure else None, share=share)
        if best is NotGiven.NOT_GIVEN:
            return ruling
        if isinstance(best, bool) or best not in (0, 1, None):
            raise InputError(f"`best` is 0, 1, or None for a tie; got {best!r}.")
        return replace(ruling, best="tie" if best is None else best)

    def check(self, kind: str, takes: Sequence[str]) -> None:
        given = [name for name, value in vars(self).items() if value is not None and name != "share"]
        if not given or not set(given) <= set(takes):
            names = " or ".join(f"`{name}`" for name in takes)
            raise InputError(f"An item of the kind {kind} is resolved with {names}.")
        if self.share and not self.records_feedback(kind):
            raise InputError(f"`share` requires a decision that records feedback; this one on a {kind} item does not.")

    def records_feedback(self, kind: str) -> bool:
        if self.expected is not None:
            return True
        return self.approve is not None if kind == "label" else kind == "feedback" and self.approve is True


@dataclass(frozen=True)
class Resolved:
    feedback: Sequence[int] = ()
    """The entries that the ruling wrote, and that have still to go through the graph."""
    duels_of: str | None = None
    """The scope whose candidates may now be due a verdict."""
    receipt: Feedback | None = None
    """Of the feedback that the ruling recorded."""

    @classmethod
    def from_recorded(cls, recorded: Recorded) -> Resolved:
        return cls(recorded.waiting, receipt=recorded.receipt)

    @property
    def shared(self) -> bool:
        return bool(self.receipt and self.receipt.shared)

    @property
    def notice(self) -> str | None:
        return self.receipt.notice if self.receipt else None


class ItemKind(Protocol):
    """A module with all that is particular to one kind of item."""

    @property
    def TAKES(self) -> Sequence[str]:
        """The parts of a `Ruling` that mean something for it. `resolve` gets at least one, and no other."""

    def items(self, context: Context) -> Iterator[QueueItem]:
        """Those that wait in the context's scope, in the order to offer them. It runs in one transaction."""

    def resolve(self, context: Context, item_id: str, ruling: Ruling, bound_scope: str | None) -> Resolved | None:
        """It runs in one transaction. None, with nothing changed, if the item has already left the queue.

        It raises `no_such_item` for an id that never was an item, or that is not the bound scope's.
        """

    def reopen(self, context: Context, item_id: str, bound_scope: str | None) -> bool:
        """Take back a person's ruling, in one transaction. False, with nothing changed, if there is none.

        It raises an `InputError` that says why where that cannot be done, and `no_such_item` as `resolve` does.
        """

    def check_task(self, context: Context, item_id: str, cell: Any, bound_scope: str | None) -> None:
        """Raises an `InputError` where a sheet's cell is not the item's task, and `no_such_item` as `resolve` does."""


def asked(context: Context, episode: str) -> Task:
    """Its value is None once it is forgotten."""
    return stored_task(context.journal, episode) or Task(None, "")


def needs_share(context: Context, episode: str) -> bool:
    """False for a task that was only remembered, which takes no feedback."""
    journal = context.journal
    has_choices = bool(context.form().choices)
    observations = journal.episode(episode, ObservationEntry)
    return bool(observations) and provenance.needs_share(observations[0], journal.read_task, has_choices=has_choices)


def no_such_item(context: Context, item_id: str) -> NotFound:
    return NotFound(f"Agent {context.settings.name!r} has no item {item_id!r} in its queue. `safla queue` lists them.")
