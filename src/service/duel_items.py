"""The queue's items for duels that only a person can settle."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from safla import limits
from safla.errors import InputError
from safla.learning import fields
from safla.learning.answers import as_text
from safla.learning.trials import Trial
from safla.records.candidates import DuelEntry, DuelResultEntry
from safla.records.feedback import FeedbackEntry
from safla.records.iterations import ResultEntry
from safla.runtime import duel_results
from safla.runtime.context import Context
from safla.service import corrections, feedback, reopening, sheet_tasks
from safla.service.corrections import Base
from safla.service.queue_items import QueueItem, Resolved, Ruling, asked, needs_share, no_such_item
from safla.service.remarks import Remark

TAKES = ("best", "expected")
ITEM_ID = re.compile(r"duel-(?P<answer>.+)-(?P<entry>[0-9]{1,18})")
JUDGE_CHECKS = 5
"""A person is also shown one in this many of the duels that a judge settled."""


def items(context: Context) -> Iterator[QueueItem]:
    """In the order drawn, since an open duel counts as a loss for all the later ones."""
    shown = set()
    for duel in _waiting(context):
        if _question(duel) in shown:
            continue
        shown.add(_question(duel))
        task = asked(context, duel.episode)
        yield QueueItem(
            id=f"duel-{duel.episode}-{duel.id}",
            kind="duel",
            task=task.value,
            context=task.context,
            user=task.user,
            needs_share=needs_share(context, duel.episode),
            options=_options(duel),
            answer_id=duel.episode,
        )


def count(context: Context) -> int:
    return len({_question(duel) for duel in _waiting(context)})


def resolve(context: Context, item_id: str, ruling: Ruling, bound_scope: str | None) -> Resolved | None:
    """An expected answer is also feedback on the task's own answer."""
    duel = _find(context, item_id, bound_scope)
    context = context.at({"scope": duel.scope})
    with context.reading() as now:
        if not duel_results.takes_result(now, duel, "person"):
            return None
        on_trial = len(now.policy.candidates.contenders())
    limits.check(ruling.expected, "The expected answer")
    expected = corrections.read(context, duel.episode, ruling.expected, _common_ground(duel)).whole
    ruled_after = context.journal.cursor
    taught = _teach(context, duel, expected, ruling.share) if expected is not None else Resolved()
    if ruling.best is not None:
        for twin in _twins(context, duel):
            duel_results.record(context, twin, _difference(twin, duel, ruling), "person", ruled_after=ruled_after)
    else:
        _settle_by_label(context, duel, expected, ruled_after)
    with context.reading() as now:
        has_verdict = len(now.policy.candidates.contenders()) != on_trial
    # A label may also settle other candidates' duels on the same task.
    return replace(taught, duels_of=duel.scope if has_verdict or taught.feedback else None)


def reopen(context: Context, item_id: str, bound_scope: str | None) -> bool:
    """The twins that the same ruling settled return with it."""
    duel = _find(context, item_id, bound_scope)
    context = context.at({"scope": duel.scope})
    results = context.journal.episode(duel.episode, DuelResultEntry)
    own = next((result for result in results if result.duel == duel.id and result.is_ruling), None)
    if own is None:
        return False
    if duel.is_erased:
        raise reopening.erased(item_id)
    taught = reopening.written_with(context, own, FeedbackEntry)
    rulings = [result for result in results if result.ruled_after == own.ruled_after]
    for ruling in rulings:
        _check_trial_is_open(context, ruling)
    reopening.take_back(context, rulings, taught)
    return True


def check_task(context: Context, item_id: str, cell: Any, bound_scope: str | None) -> None:
    sheet_tasks.check(context.journal, _find(context, item_id, bound_scope).episode, cell)


def _check_trial_is_open(context: Context, result: DuelResultEntry) -> None:
    """One that has passed is open until it is promoted."""
    name = result.candidate
    with context.reading() as now:
        candidates = now.policy.candidates
        if name in candidates.traffic.pools and candidates.find(name).revision == result.revision:
            return
    raise InputError(
        f"The trial of {name} that this duel counted in is over, so the decision stands. "
        f"If {name} is now in use, `safla lessons rollback` takes it out. If it was turned down, propose it again."
    )


def _common_ground(duel: DuelEntry) -> Base:
    """A correction need not give the fields on which the two answers agree."""
    present = duel.present_answer
    candidate = duel.candidate_answer
    if duel.masked or not isinstance(present, dict) or not isinstance(candidate, dict):
        return Base()
    return Base(fields.in_common(present, candidate))


def _settle_by_label(context: Context, duel: DuelEntry, label: Any, ruled_after: int) -> None:
    expected = context.journal.revisions.names(duel.scope).of(context.journal.redact(label))
    difference = duel_results.by_label(context, duel, expected, may_call=False)
    if difference is None and duel_results.has_margin(context, duel):
        raise InputError("That is neither of the two answers, so say which is the better with `best`.")
    # Free text that is neither answer says that both are wrong.
    duel_results.record(context, duel, difference or 0.0, "label", ruled_after=ruled_after)


def _to_ask(trial: Trial) -> list[int]:
    checks = trial.duels.to_check(JUDGE_CHECKS)
    return checks if trial.verdict else [*trial.duels.open, *checks]


def _options(duel: DuelEntry) -> list[Any]:
    answers = [duel.present_answer, duel.candidate_answer]
    return answers[::-1] if duel.candidate_first else answers


def _waiting(context: Context) -> list[DuelEntry]:
    with context.reading() as now:
        contenders = now.policy.candidates.contenders(even_passed=True)
        entry_ids = [name for contender in contenders for name in _to_ask(contender.trial)]
    return [duel_results.duel_at(context, entry_id) for entry_id in sorted(entry_ids)]


def _question(duel: DuelEntry) -> tuple[str, frozenset[str]]:
    """Two candidates often give the same answer to a task, and a person need say only once which is better."""
    return duel.episode, frozenset(map(as_text, _options(duel)))


def _twins(context: Context, duel: DuelEntry) -> list[DuelEntry]:
    """With the duel itself."""
    on_its_task = context.journal.episode(duel.episode, DuelEntry)
    return [other for other in on_its_task if other.scope == duel.scope and _question(other) == _question(duel)]


def _difference(duel: DuelEntry, as_shown: DuelEntry, ruling: Ruling) -> float:
    if not isinstance(ruling.best, int):
        return 0.0
    better = _options(as_shown)[ruling.best]
    return 1.0 if as_text(better) == as_text(duel.candidate_answer) else -1.0


def _teach(context: Context, duel: DuelEntry, expected: Any, share: bool | None) -> Resolved:
    """A task that was only remembered, or whose answer failed, has no answer to give feedback on."""
    if not context.journal.episode(duel.episode, ResultEntry):
        return Resolved()
    return Resolved.from_recorded(
        feedback.record(context, Remark(id=duel.episode, expected=expected, share=share), duel.scope)
    )


def _find(context: Context, item_id: str, bound_scope: str | None) -> DuelEntry:
    if parts := ITEM_ID.fullmatch(item_id):
        for entry in context.journal.episode(parts["answer"], DuelEntry):
            if str(entry.id) == parts["entry"] and bound_scope in (None, entry.scope):
                return entry
    raise no_such_item(context, item_id)
