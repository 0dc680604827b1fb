"""The two answers of a duel, which differ in nothing but the candidate."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from safla.learning import lessons
from safla.learning.amendments import Amendment
from safla.learning.answers import digest
from safla.learning.index import Points
from safla.learning.lessons import Lesson
from safla.models.prompts import Briefing
from safla.models.protocol import Request, Unusable
from safla.policy.briefing import remove_private
from safla.policy.recall import cases_for, search_cases
from safla.policy.routing import Chooser
from safla.policy.visibility import Audience
from safla.projections.spending import Spending
from safla.projections.tasks import stored_task
from safla.projections.traffic import StoredTask
from safla.projections.view import View
from safla.records.calls import UsageEntry
from safla.records.candidates import SideCost
from safla.records.iterations import DecisionEntry, ObservationEntry
from safla.records.tasks import Task
from safla.runtime import sharing
from safla.runtime.answerers import is_known_label, proposal_in
from safla.runtime.context import Context
from safla.runtime.metering import MeteredCalls
from safla.runtime.questions import question_for


@dataclass(frozen=True)
class Side:
    """One policy's way of answering the task."""

    context: Context
    """With its instructions and its model."""
    briefing: Briefing
    user_key: int | None
    stored: DecisionEntry | None
    """The task's earlier answer, if it had the same policy, lessons, cases and strategy."""
    public_briefing: Briefing | None = None
    """Without other users' text. As for a live request, it is used if the reply to `briefing` is no known label."""


@dataclass(frozen=True)
class SideAnswer:
    answer: Any
    """None where no reply was usable."""
    cost: SideCost
    is_from_fallback: bool = False
    failure: str | None = None


@dataclass(frozen=True)
class _Recalled:
    """What both sides share."""

    task: StoredTask
    whole: Task | None
    audience: Audience
    cases: list[str]
    strategy: str | None
    stored: DecisionEntry | None


def sides_of(context: Context, now: View, candidate: Lesson | Amendment, task: StoredTask) -> tuple[Side, Side]:
    """The present policy's, and the candidate's."""
    learning = context.settings.learning
    whole = _whole(context, task)
    provenance = context.journal.read_provenance(task.episode)
    question = question_for(context, now.policy, task.text, whole or Task.plain(task.text), provenance, hide_own=True)
    search = search_cases(now.policy, question, Points.of_task(task.text, task.vector))
    recalled = _Recalled(
        task,
        whole,
        question.audience,
        cases_for(now.policy, learning, question, search),
        Chooser(now.policy, learning, None).strategy(list(context.briefer.strategies), task.vector),
        _stored_answer(context, now, task, question.basis),
    )
    live = filter(question.audience.can_use_lesson, sharing.live_lessons(context, now))
    accepted = [lesson for lesson in live if lesson.accepted and lesson is not candidate]
    shown = lessons.recall(accepted, task.vector, learning.lesson_tokens)
    present = _side(context, now, recalled, shown)
    if isinstance(candidate, Lesson):
        return present, _side(context, now, recalled, sorted([*shown, candidate], key=lambda lesson: lesson.origin))
    amended = replace(context.opened, setup=context.opened.setup.with_part(candidate.part, candidate.value))
    return present, _side(Context(amended, context.state), now, replace(recalled, stored=None), shown)


def answer(side: Side, calls: MeteredCalls) -> SideAnswer:
    """By the best model. Memory has no part in it, since it must earn its place again after any change."""
    request = side.context.briefer.request(side.briefing)
    if side.stored and _had_prompt(side.stored, request):
        return SideAnswer(side.stored.action, _cost_of(side.context, side.stored))
    side_answer = _ask_model(side, side.briefing, calls)
    if side.public_briefing is None:
        return side_answer
    if side_answer.answer is not None and is_known_label(
        side.context, side.briefing, side.user_key, side_answer.answer
    ):
        return side_answer
    side_answer = _ask_model(side, side.public_briefing, calls)
    return replace(side_answer, cost=replace(side_answer.cost, calls=2))


def _ask_model(side: Side, briefing: Briefing, calls: MeteredCalls) -> SideAnswer:
    request = side.context.briefer.request(briefing)
    best = next(reversed(side.context.models.tiers.values()))
    try:
        proposal, model = calls.ask(best, request, lambda reply: proposal_in(side.context, reply, briefing))
    except Unusable as error:
        return SideAnswer(None, SideCost(calls=1, tokens=calls.tokens, usd=calls.cost), failure=str(error))
    return SideAnswer(proposal.action, SideCost(calls=1, tokens=calls.tokens, usd=calls.cost), model != best.name)


def _whole(context: Context, task: StoredTask) -> Task | None:
    whole = stored_task(context.journal, task.episode)
    return None if whole is None or whole.is_plain else whole


def _side(context: Context, now: View, recalled: _Recalled, shown: list[Lesson]) -> Side:
    lesson_ids = [lesson.id for lesson in shown]
    briefing = _build_briefing(context, now, recalled, recalled.cases, lesson_ids)
    user_key = recalled.audience.user_key
    public_briefing = None
    if briefing.is_confidential and briefing.labels_only:
        public_ids = remove_private(now, user_key, recalled.cases, lesson_ids)
        public_briefing = _build_briefing(context, now, recalled, *public_ids)
    stored = recalled.stored
    in_view = (lesson_ids, recalled.cases, recalled.strategy)
    had_the_same = stored is not None and (list(stored.lessons), list(stored.cases), stored.strategy) == in_view
    return Side(context, briefing, user_key, stored if had_the_same else None, public_briefing)


def _build_briefing(
    context: Context, now: View, recalled: _Recalled, case_ids: list[str], lesson_ids: list[str]
) -> Briefing:
    briefing = context.briefer.opening(now, recalled.task.text, lesson_ids, case_ids, recalled.strategy)
    today = datetime.now(UTC).date().isoformat()
    briefing = context.briefer.restrict(now, briefing, recalled.audience, lesson_ids, today)
    return context.briefer.with_task(briefing, recalled.whole)


def _stored_answer(context: Context, now: View, task: StoredTask, basis: str | None) -> DecisionEntry | None:
    """The best model's own, under today's instructions and choices."""
    match context.journal.episode(task.episode, ObservationEntry, DecisionEntry):
        case [ObservationEntry() as observation, DecisionEntry() as decision]:
            # Two models that were given as objects can have one name.
            change = now.branch.versions.latest("model")
            is_current = observation.basis == basis and (change is None or change.id < decision.id)
            is_whole = decision.is_models_own_answer and not observation.text_is_masked
            if is_current and is_whole and decision.route == decision.model == next(reversed(context.models.tiers)):
                return decision
    return None


def _had_prompt(decision: DecisionEntry, request: Request) -> bool:
    """A case can change and keep its id."""
    return decision.prompt == digest(request.as_sent(plain=decision.plain).messages)


def _cost_of(context: Context, decision: DecisionEntry) -> SideCost:
    usages = [usage for usage in context.journal.episode(decision.episode, UsageEntry) if usage.id < decision.id]
    spending = Spending()
    # A cheaper model that was compared comes last.
    for usage in usages[:-1] if decision.shadow else usages:
        spending.end_call(usage)
    return SideCost(calls=0, tokens=spending.tokens, usd=spending.known_cost)
