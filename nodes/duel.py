"""Answer stored tasks with a candidate and without it, where no user sees the answers."""

import logging
from dataclasses import replace

from safla.errors import ModelError
from safla.learning.answers import same_answer
from safla.policy.form import labels_of
from safla.projections.view import View
from safla.records.candidates import DuelEntry
from safla.records.state import State
from safla.runtime import duel_results, duel_sides, duelling, learning_budget
from safla.runtime.context import Context
from safla.runtime.duel_sides import SideAnswer
from safla.runtime.learning_budget import LearningBudgetSpent
from safla.runtime.metering import MeteredCalls
from safla.runtime.running_step import running
from safla.safety.budgets import BudgetSpent

DUELS_IN_A_PASS = 25


class _ModelIsDown(Exception):
    """A candidate's own model, which must not hold up the other trials."""

    def __init__(self, candidate: str) -> None:
        self.candidate = candidate


def duel(state: State, context: Context) -> State:
    """Settle the open duels whose labels have come, and answer some new ones. Each is recorded whole or not at all."""
    if duelling.is_learning(context):
        duelling.restart_outdated_trials(context)
    _settle_open_duels(context, state.get("duelled_until", 0))
    unreachable = list(state.get("unreachable", []))
    for _ in range(DUELS_IN_A_PASS):
        try:
            if context.opened.halt.is_set() or not _answer_next_duel(context.at({"unreachable": unreachable})):
                break
        except LearningBudgetSpent:
            # The task was larger than the estimate that scheduled it. Requested candidates go on.
            unreachable += _get_unrequested_ids(context)
        except _ModelIsDown as error:
            unreachable.append(error.candidate)
            message = "%s gets no duels this time. If its model is misnamed, run `safla discard %s`. %s"
            logging.getLogger("safla").warning(message, error.candidate, error.candidate, error.__cause__)
    return {"duelling": False, "duelled_until": context.journal.cursor, "unreachable": unreachable}


def _get_unrequested_ids(context: Context) -> list[str]:
    with context.reading() as now:
        candidates = [contender.candidate for contender in now.policy.candidates.contenders()]
    return [candidate.id for candidate in candidates if not learning_budget.is_requested(candidate)]


def _build_candidate_context(context: Context, now: View, candidate_id: str) -> Context:
    """The calls for a requested candidate are exempt from `budget.learning_share`, even in a background run."""
    if context.opened.is_background and learning_budget.is_requested(now.policy.candidates.find(candidate_id)):
        return Context(replace(context.opened, is_background=False), context.state)
    return context


def _settle_open_duels(context: Context, after: int) -> None:
    """Those that no finished pass has seen. One of this very run was cut off by a crash, perhaps before its judge."""
    with context.reading() as now:
        open_ids = [name for contender in now.policy.candidates.contenders() for name in contender.trial.duels.open]
        entries = [duel_results.duel_at(context, entry_id) for entry_id in open_ids if entry_id > after]
    for entry in entries:
        _settle(context, entry, is_new=entry.run_id == context.opened.run.id)


def _answer_next_duel(context: Context) -> bool:
    """Returns False if there is none."""
    with context.reading() as now:
        contender = duelling.next_contender(context, now)
        if contender is None:
            return False
        name = contender.candidate.id
        context = _build_candidate_context(context, now, name)
        revision = contender.candidate.revision
        dice = duelling.dice_for(context, contender)
        task = duelling.draw_task(context, contender, dice)
        present_side, candidate_side = duel_sides.sides_of(context, now, contender.candidate, task)

    # No lock is held here, so other lanes go on while the models answer.
    present = duel_sides.answer(present_side, _calls_for(context, name))
    try:
        challenger = duel_sides.answer(candidate_side, _calls_for(context, name))
    except ModelError as error:
        if isinstance(error, BudgetSpent) or candidate_side.context.settings.models == context.settings.models:
            raise
        raise _ModelIsDown(name) from error
    draft = DuelEntry(
        candidate=name,
        revision=revision,
        task=task.entry,
        present_cost=present.cost,
        candidate_cost=challenger.cost,
        is_from_learn=duelling.is_learning(context),
    )
    draft = _with_answers(context, draft, present, challenger, candidate_first=dice.random() < 0.5)
    with context.writing() as now:
        # Meanwhile the trial may have ended, or the task been forgotten or used by another process.
        contender = now.policy.candidates.contender(name, revision)
        if contender is None or not contender.pool.holds(task.episode):
            return True
        entry = context.recorder.before_claim(task.episode).append(draft)
        has_given_up = duelling.goes_unanswered(now, name)
    if has_given_up:
        message = "%s gets no more duels this time, since no reply is usable with it or without it. The last: %s"
        logging.getLogger("safla").warning(message, name, entry.failure)
    if not entry.tied and not entry.void:
        _settle(context, entry, is_new=True)
    return True


def _with_answers(
    context: Context, draft: DuelEntry, present: SideAnswer, challenger: SideAnswer, *, candidate_first: bool
) -> DuelEntry:
    if present.is_from_fallback or challenger.is_from_fallback:
        return replace(draft, void=True)
    draft = replace(draft, failure=challenger.failure or present.failure)
    if present.answer is None and challenger.answer is None:
        # As a tie, it would count for a candidate that has a margin.
        return replace(draft, void=True, unanswered="both")
    redact = context.journal.redact
    if same_answer(redact(present.answer), redact(challenger.answer), labels_of(context.form())):
        return replace(draft, tied=True)
    draft = replace(
        draft, present_answer=present.answer, candidate_answer=challenger.answer, candidate_first=candidate_first
    )
    if present.answer is None:
        return replace(draft, unanswered="present")
    return replace(draft, unanswered="candidate") if challenger.answer is None else draft


def _settle(context: Context, entry: DuelEntry, *, is_new: bool = False) -> None:
    """What neither a label nor a judge can settle stays open, for a person."""
    with context.reading() as now:
        if not duel_results.takes_result(now, entry, "label"):
            return
        case = duel_results.labelled_case(context, now, entry)
        context = _build_candidate_context(context, now, entry.candidate)
    may_call = context.state.get("lane") is not None
    try:
        if case is not None:
            with running(context):
                difference = duel_results.by_label(context, entry, case.answer, may_call=may_call)
            if difference is not None:
                duel_results.record(context, entry, difference, "label", case.id)
        elif is_new:
            difference = duel_results.by_judge(context, entry, _calls_for(context, entry.candidate))
            if difference is not None:
                duel_results.record(context, entry, difference, "judge")
    except BudgetSpent:
        return


def _calls_for(context: Context, candidate: str) -> MeteredCalls:
    """They are kept apart from the task's own episode, whose cost they are not."""
    return MeteredCalls(context.opened, context.recorder.before_claim(f"duel-{candidate}"))
