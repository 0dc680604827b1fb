"""What a person should look at next, and recording what they decide."""

import zlib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain, islice
from typing import Any

from safla.errors import InputError
from safla.records.queue import ReservationEntry
from safla.runtime.context import Context
from safla.service import action_items, duel_items, feedback_items, label_items, lesson_items, passes
from safla.service.agents import OpenAgent
from safla.service.queue_items import ItemKind, QueueItem, Resolved, Ruling, no_such_item

KINDS: dict[str, ItemKind] = {
    "action": action_items,
    "duel": duel_items,
    "feedback": feedback_items,
    "lesson": lesson_items,
    "label": label_items,
}
"""The most urgent first."""

RESERVED_FOR = timedelta(minutes=10)


def items(
    agent: OpenAgent,
    limit: int = 20,
    *,
    kind: str | None = None,
    scope: str | None = None,
    reviewer: str | None = None,
    reserved_for: timedelta = RESERVED_FOR,
    without: frozenset[str] = frozenset(),
) -> list[QueueItem]:
    """Those of one scope, the most useful first, but none whose id is in `without`.

    A reviewer gets none that is kept for another, and those that they get are kept for them.
    """
    if limit < 0:
        raise InputError(f"`limit` must be a whole number, 0 or more; got {limit!r}.")
    if kind not in (None, *KINDS):
        raise InputError(f"`kind` must be one of {', '.join(KINDS)}; got {kind!r}.")
    context = agent.context(scope)
    with context.writing() as now:
        if reviewer is None:
            return list(islice(_waiting(context, kind, without), limit))
        checksum = zlib.crc32(reviewer.encode(errors="replace"))
        kept_for_others = now.policy.reservations.kept_from(checksum, datetime.now(UTC))
        listed = list(islice(_waiting(context, kind, without | kept_for_others), limit))
        ids = [item.id for item in listed]
        context.recorder.append(ReservationEntry(reviewer=checksum, items=ids, seconds=reserved_for.total_seconds()))
        return listed


def resolve(
    agent: OpenAgent, item_id: str, ruling: Ruling, *, scope: str | None = None, wait: bool = True
) -> Resolved | None:
    """Returns None, and changes nothing, if the item has already left the queue."""
    resolved = record(agent, item_id, ruling, scope=scope)
    if resolved and wait:
        reflect(agent, [resolved])
    return resolved


def record(agent: OpenAgent, item_id: str, ruling: Ruling, *, scope: str | None = None) -> Resolved | None:
    """The part of `resolve` that lands whole or not at all. It calls no model."""
    context = agent.context(scope)
    kind = _kind_of(context, item_id)
    ruling.check(kind, KINDS[kind].TAKES)
    with context.writing():
        resolved = KINDS[kind].resolve(context, item_id, ruling, agent.bound_scope(scope))
    if resolved and resolved.duels_of is not None:
        passes.settle_duels(context.opened, resolved.duels_of)
    return resolved


def reopen(agent: OpenAgent, item_id: str, *, scope: str | None = None) -> bool:
    """Take back a person's ruling, so that the item returns. Returns False if there is none to take back."""
    context = agent.context(scope)
    kind = _kind_of(context, item_id)
    with context.writing():
        return KINDS[kind].reopen(context, item_id, agent.bound_scope(scope))


def waiting(agent: OpenAgent, scope: str | None = None) -> dict[str, int]:
    """How many items of each kind wait. Labels never run out, so they are not counted."""
    context = agent.context(scope)
    return {
        "action": action_items.count(context),
        "duel": duel_items.count(context),
        "feedback": feedback_items.count(context),
        "lesson": lesson_items.count(context),
    }


def check_task(agent: OpenAgent, item_id: str, cell: Any, *, scope: str | None = None) -> None:
    """Refuse a row of a sheet that shows another task than its item's."""
    context = agent.context(scope)
    KINDS[_kind_of(context, item_id)].check_task(context, item_id, cell, agent.bound_scope(scope))


def reflect(agent: OpenAgent, resolved: list[Resolved]) -> None:
    """Take the feedback that rulings wrote through the graph. What a crash leaves of it, `learn` takes up."""
    context = agent.context(None)
    with context.reading() as now:
        written = [entry for outcome in resolved for entry in outcome.feedback]
        waiting = [entry for entry in written if entry in now.branch.waiting_feedback]
    passes.reflect_on(context.opened, waiting)


def _kind_of(context: Context, item_id: str) -> str:
    kind = str(item_id).partition("-")[0]
    if kind not in KINDS:
        raise no_such_item(context, item_id)
    return kind


def _waiting(context: Context, kind: str | None, without: frozenset[str]) -> Iterator[QueueItem]:
    everything = chain.from_iterable(KINDS[name].items(context) for name in KINDS if kind in (None, name))
    return (item for item in everything if item.id not in without)
