"""Write a lesson from failures, and gather the evidence on each candidate for the `patch_acceptance` edge."""

from collections.abc import Sequence
from dataclasses import replace

from safla.errors import ModelError
from safla.learning import copying, lessons
from safla.learning.answers import as_text
from safla.learning.divergence import Vector
from safla.models import critic_prompts, replies
from safla.models.answer_form import demands
from safla.models.protocol import Request, Unusable
from safla.models.replies import Reflection
from safla.policy import history
from safla.policy.acceptance import rule_for
from safla.policy.acceptance.rule import AcceptanceRule, Occasion
from safla.projections.lesson_sources import classify_sources
from safla.projections.policy import Policy
from safla.projections.view import View
from safla.records.iterations import ObservationEntry, ResultEntry
from safla.records.lessons import InquiryEntry, ReflectionEntry
from safla.records.state import Change, State
from safla.runtime import duelling, learning_budget, sharing, verdicts
from safla.runtime.context import Context
from safla.runtime.metering import MeteredCalls
from safla.safety import budgets

HELD_LESSONS_SHOWN = 20
REJECTED_LESSONS_SHOWN = 10
MOSTLY_FAILING = 0.4
"""At or below this mean reward, the fault is not in one kind of task, whatever the reflector says."""


def reflect(state: State, context: Context) -> State:
    """Propose a lesson when there is something to learn, and find the candidates whose evidence is in."""
    learning = context.settings.learning
    with context.reading() as now:
        has_candidates = learning.lessons or bool(now.policy.candidates.amendments)
    if not learning.enabled or not has_candidates:
        return {"changes": []}
    rule = rule_for(learning, context.models.basis)
    if not learning.lessons:
        return {"changes": _amendments_due(context, rule)}
    reflection = context.recorder.earlier(ReflectionEntry)
    if reflection is None and (inquiry := context.recorder.earlier(InquiryEntry) or _take_failures(context, rule)):
        reflection = _reflect_on(context, rule, inquiry)
    if reflection is None:
        return {"changes": _changes_due(context, rule, None)}
    return {
        "changes": _changes_due(context, rule, reflection.lesson),
        "step": {**state["step"], "reflection": reflection.id},
    }


def _changes_due(context: Context, rule: AcceptanceRule, new_lesson: str | None) -> list[Change]:
    changes = []
    with context.reading() as now:
        occasion = _occasion(context, now)
        for lesson in now.policy.book.live.values():
            is_new = lesson.id == new_lesson and lesson.revision == 0
            change = rule.judge_new(lesson, occasion) if is_new else rule.judge(lesson, occasion)
            if change:
                changes.append(change)
    return changes + _amendments_due(context, rule)


def _amendments_due(context: Context, rule: AcceptanceRule) -> list[Change]:
    with context.reading() as now:
        return list(filter(None, map(rule.judge_amendment, now.policy.candidates.amendments.values())))


def _occasion(context: Context, now: View) -> Occasion:
    return Occasion(
        policy=now.policy,
        episode=context.state["episode"].get("id", ""),
        audit=context.step.audit,
        result=context.step.result,
        has_budget=_has_budget(context, now),
        asked_to_learn=context.opened.run.kind == "learn",
    )


def _has_budget(context: Context, now: View) -> bool:
    opened = context.opened
    if opened.is_unrequested and not learning_budget.can_afford_reflection(opened, now):
        return False
    return not budgets.spent(opened.budget, now.spending) and not opened.day_is_spent()


def _take_failures(context: Context, rule: AcceptanceRule) -> InquiryEntry | None:
    """Record which failures this lane reflects on, so that no other lane does."""
    has_reflector = context.models.reflector or context.opened.environment.rules
    if not has_reflector or not context.state["episode"]:
        return None
    # Most iterations have nothing to take, and need not wait for their turn to write.
    with context.reading() as now:
        if not rule.failures_to_reflect_on(_occasion(context, now)):
            return None
    with context.writing() as now:
        sources = rule.failures_to_reflect_on(_occasion(context, now))
        return context.recorder.once(InquiryEntry(sources=sources)) if sources else None


def _reflect_on(context: Context, rule: AcceptanceRule, inquiry: InquiryEntry) -> ReflectionEntry | None:
    calls = context.metered_calls()
    source_kind = _classify_sources(context, inquiry.sources)
    try:
        reflection = _ask_reflector(context, rule, inquiry.sources, source_kind, calls)
        meaning = context.models.embed(context.journal.redact(reflection.lesson)) if reflection.lesson else None
    except ModelError as error:
        # A daily or learning budget that ran out meanwhile is such an error too, so the failures are kept.
        failure = ReflectionEntry(
            inquiry=inquiry.id, tokens=calls.tokens, failed=True, unusable=isinstance(error, Unusable), error=str(error)
        )
        return context.recorder.once(failure)
    except budgets.BudgetSpent:
        return None
    entry = ReflectionEntry(
        inquiry=inquiry.id,
        tokens=calls.tokens,
        sources=inquiry.sources,
        critique=reflection.critique,
        text=reflection.lesson,
    )
    with context.writing() as now:
        if meaning is None:
            return context.recorder.once(entry)
        new = _new_lesson(context, now.policy, reflection, meaning, inquiry.sources)
        # Feedback that arrived during the reflection may have been in its prompt.
        new = replace(
            new, source_kind=_classify_sources(context, inquiry.sources) if source_kind == "shared" else source_kind
        )
        if reason := _reason_to_drop(context, rule, now, new):
            return context.recorder.once(replace(entry, dropped=reason))
        return context.recorder.once(replace(entry, lesson=verdicts.propose(context, new).id))


def _classify_sources(context: Context, sources: Sequence[str]) -> lessons.SourceKind:
    with context.reading() as now:
        return classify_sources(context.journal, sources, now.policy.memory.choices)


def _ask_reflector(
    context: Context, rule: AcceptanceRule, sources: Sequence[str], source_kind: lessons.SourceKind, calls: MeteredCalls
) -> Reflection:
    if context.models.reflector:
        return calls.ask(
            context.models.reflector, _reflector_prompt(context, rule, sources, source_kind), replies.reflection
        )[0]
    rules = context.opened.environment.rules
    result_id = context.step.ids.get("result")
    if rules is None or result_id is None:
        return Reflection("", None)
    # As stored, since the lesson that is drawn from them will be stored too.
    facts = context.journal.entry(result_id, ResultEntry).facts
    return Reflection(*rules.reflect(facts or {}))


def _reflector_prompt(
    context: Context, rule: AcceptanceRule, sources: Sequence[str], source_kind: lessons.SourceKind
) -> Request:
    with context.reading() as now:
        mistakes = history.mistakes(context.journal, sources, context.settings.learning.private_fields)
        # A lesson from shared sources needs no approval, so it must not be able to copy a private one.
        tried = [lesson for lesson in _lessons_known(context, rule, now) if lesson.is_public or source_kind != "shared"]
        is_even_turn = now.policy.book.reflections % 2 == 0
    # Where free answers were wholly wrong, every other reflection looks at the right ones alone.
    pairs = is_even_turn and context.form().choices is None and all(mistake.is_wholly_wrong for mistake in mistakes)
    held = [lesson.text for lesson in tried if lesson.accepted]
    rejected = [lesson.text for lesson in tried if lesson.status == "retired" or not (pairs or lesson.accepted)]
    return critic_prompts.reflector(
        context.briefer.charter, held[-HELD_LESSONS_SHOWN:], rejected[-REJECTED_LESSONS_SHOWN:], mistakes, pairs=pairs
    )


def _new_lesson(
    context: Context, policy: Policy, reflection: Reflection, meaning: Vector, sources: Sequence[str]
) -> verdicts.NewLesson:
    """A lesson about some of the failures goes only with tasks like theirs."""
    about = [episode for number, episode in enumerate(sources, 1) if number in reflection.only_like]
    observations = [context.journal.episode(episode, ObservationEntry)[0] for episode in about or sources]
    tasks = [entry.vector for entry in observations if entry.vector is not None]
    anchor = verdicts.anchor_of(tasks, meaning)
    is_narrow = about and tasks and policy.book.baseline > MOSTLY_FAILING
    return verdicts.NewLesson(
        text=context.journal.redact(reflection.lesson),
        meaning=meaning,
        anchor=anchor,
        radius=lessons.radius(policy.memory.cases.similarities(anchor)) if is_narrow else None,
        sources=sources,
        about=about,
        replayable=duelling.are_possible(context),
    )


def _lessons_known(context: Context, rule: AcceptanceRule, now: View) -> list[lessons.Lesson]:
    """Those that the reflector need not write again."""
    return [*sharing.shared_lessons(context, now), *rule.lessons_tried(now.policy.book)]


def _reason_to_drop(context: Context, rule: AcceptanceRule, now: View, new: verdicts.NewLesson) -> str | None:
    if twin := lessons.twin(_lessons_known(context, rule, now), new.text, new.meaning):
        return f"the same as {twin.id}"
    if lessons.tokens(new.text) > rule.learning.lesson_tokens // 2:
        return "too long"
    if context.models.reflector and (copy := _copied(context, new)):
        return f"it copies {copy} from a user's text"
    return None if rule.has_room(now.policy.book) else "too many trials"


def _copied(context: Context, new: verdicts.NewLesson) -> copying.Copy | None:
    shown = [mistake.shown for mistake in history.mistakes(context.journal, new.sources or ())]
    form = context.form()
    public = [context.briefer.charter, *demands(form), as_text(form.tools or "")]
    return copying.copied(new.text, shown, public)
