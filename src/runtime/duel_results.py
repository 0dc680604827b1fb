"""Settling a duel whose answers differ: by a known label, by a judge, or by what a person says."""

from typing import Any

from safla.learning import marks
from safla.learning.answers import same_answer
from safla.learning.cases import SHARED, Case
from safla.learning.duels import Arbiter
from safla.models import duel_prompts
from safla.models.protocol import Unusable
from safla.policy.form import labels_of
from safla.projections.tasks import stored_task
from safla.projections.view import View
from safla.records.candidates import DuelEntry, DuelResultEntry
from safla.records.entry import Entry
from safla.runtime.context import Context
from safla.runtime.metering import MeteredCalls
from safla.runtime.scoring import label_scorer


def duel_at(context: Context, entry_id: int) -> DuelEntry:
    """With its answers under today's names."""
    return context.journal.revisions.revised(context.journal.entry(entry_id, DuelEntry))


def task_of(context: Context, duel: DuelEntry) -> str | None:
    return context.journal.entry(duel.task, Entry).opening_task


def _in_words(context: Context, duel: DuelEntry) -> str:
    task = stored_task(context.journal, duel.episode, with_pictures=False)
    return task.with_context if task else ""


def labelled_case(context: Context, now: View, duel: DuelEntry) -> Case | None:
    """The case that has the task's right answer. Only among choices is one that was scored well the right one."""
    cases = now.policy.memory.cases
    owner = context.journal.read_provenance(duel.episode).private_owner
    # Another user's right answer to the same words need not be this user's, unless it is a choice.
    usable = [
        case
        for case in cases.list_for_task(task_of(context, duel) or "")
        if case.answer is not None and (case.owner in (SHARED, owner) or context.form().choices)
    ]
    case = next(iter(usable), None)
    if case is None or not case.is_reusable or case.moved or case.serial < cases.stale_before:
        return None
    return case if case.verified or context.form().choices else None


def by_label(context: Context, duel: DuelEntry, expected: Any, *, may_call: bool) -> float | None:
    """None where the label cannot tell: free text that neither answer matches, or a judge that fails."""
    score = label_scorer(context.opened, context.form(), may_call=may_call)
    labels = labels_of(context.form())
    task = _in_words(context, duel)
    scores = []
    for answer in (duel.present_answer, duel.candidate_answer):
        if answer is None:
            scores.append(0.0)
        elif score is None:
            scores.append(float(same_answer(answer, expected, labels)))
        elif (scored := score(task, answer, expected)) is not None:
            scores.append(min(max(float(scored), 0), 1))
        else:
            return None
    present, candidate = scores
    can_tell = score is not None or labels or present or candidate
    return candidate - present if can_tell else None


def by_judge(context: Context, duel: DuelEntry, calls: MeteredCalls) -> float | None:
    """It is asked in both orders, and a change of mind counts as a tie."""
    judge = context.models.reflector
    if context.settings.learning.scorer != "judge" or judge is None or duel.unanswered:
        return None
    if marks.has_attachment(task_of(context, duel) or ""):
        # The judge is shown only words.
        return None
    task = _in_words(context, duel)
    leads = []
    for first, second in ((duel.candidate_answer, duel.present_answer), (duel.present_answer, duel.candidate_answer)):
        request = duel_prompts.comparison(context.briefer.charter, task, first, second)
        try:
            leads.append(calls.ask(judge, request, duel_prompts.lead_of_first)[0])
        except Unusable:
            return None
    if leads[0] == -leads[1]:
        return leads[0]
    return None if has_margin(context, duel) else 0.0


def record(
    context: Context,
    duel: DuelEntry,
    difference: float,
    arbiter: Arbiter,
    labelled: str | None = None,
    *,
    ruled_after: int | None = None,
) -> bool:
    """The first result stands, except that a judge gives way. Returns whether this one was recorded."""
    with context.writing() as now:
        if not takes_result(now, duel, arbiter):
            return False
        entry = DuelResultEntry(
            candidate=duel.candidate,
            revision=duel.revision,
            duel=duel.id,
            difference=difference,
            arbiter=arbiter,
            labelled=labelled,
            ruled_after=ruled_after,
        )
        context.recorder.before_claim(duel.episode).append(entry)
        return True


def takes_result(now: View, duel: DuelEntry, arbiter: Arbiter) -> bool:
    contender = now.policy.candidates.contender(duel.candidate, duel.revision, even_passed=True)
    standing = contender.trial.duels.contested.get(duel.id) if contender else None
    if contender is None or standing is None or standing.is_erased:
        return False
    if standing.arbiter is None:
        return contender.trial.verdict is None
    return standing.arbiter == "judge" and arbiter != "judge"


def has_margin(context: Context, duel: DuelEntry) -> bool:
    """A tie then counts for the candidate, so it cannot stand for "no telling"."""
    with context.reading() as now:
        trial = now.policy.candidates.find(duel.candidate).trial
        return bool(trial and trial.duels.margin)
