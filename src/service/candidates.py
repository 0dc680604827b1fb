"""Proposing a change, and promoting one that has passed its trial."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from safla import limits
from safla.errors import InputError, NotFound
from safla.learning.amendments import Amendment, Part
from safla.learning.answers import key
from safla.learning.lessons import UNREAD, Lesson
from safla.projections.view import View
from safla.records.candidates import CandidateEntry
from safla.records.lessons import PROPOSED
from safla.runtime import adoption, duelling, verdicts
from safla.runtime.context import Context
from safla.runtime.setup import value_of
from safla.service import lesson_changes, passes
from safla.service.agents import OpenAgent
from safla.service.arguments import settings_from
from safla.service.candidate_views import Candidate, describe
from safla.service.lesson_files import GivenLesson

MAX_MARGIN = 0.5


def propose(
    agent: OpenAgent,
    *,
    instructions: str | None = None,
    lesson: str | None = None,
    model: Any = None,
    margin: float = 0,
    scope: str | None = None,
    sources: Sequence[str] = (),
) -> Candidate:
    """`sources` are the answers that it was written from, which no duel uses. To propose it again changes nothing."""
    if len([change for change in (instructions, lesson, model) if change is not None]) != 1:
        raise InputError("Propose one change: instructions, a lesson or a model.")
    if not 0 <= margin <= MAX_MARGIN:
        raise InputError(f"`margin` must be from 0 to {MAX_MARGIN}, such as 0.02 for two points; got {margin!r}.")
    context = agent.context(scope)
    if lesson is not None:
        return _described(context, _propose_lesson(context, lesson, margin))
    if reason := duelling.why_impossible(context):
        raise InputError(f"Instructions and models are tried by duels, but {reason}.")
    if instructions is not None:
        return _described(context, _propose_part(context, "instructions", _checked(instructions), margin, sources))
    return _described(
        context, _propose_part(context, "model", _with_best_model(agent, context, model), margin, sources)
    )


def candidates(agent: OpenAgent, scope: str | None = None) -> list[Candidate]:
    """Oldest first. A lesson that was pinned with no trial is none."""
    context = agent.context(scope)
    with context.reading() as now:
        tried = [lesson for lesson in now.policy.book.lessons.values() if _has_trial(lesson)]
        every: list[Lesson | Amendment] = [*tried, *now.policy.candidates.amendments.values()]
        return [describe(context, now, candidate) for candidate in sorted(every, key=lambda other: other.origin)]


def find(agent: OpenAgent, candidate_id: str, scope: str | None = None) -> Candidate:
    return _described(agent.context(scope), candidate_id)


def promote(agent: OpenAgent, candidate_id: str, scope: str | None = None) -> Candidate:
    """To promote what is active changes nothing."""
    opening = agent.context(scope)
    # A process that was killed after a duel's last label has left the verdict to be given.
    passes.settle_duels(opening.opened, opening.scope)
    with opening.writing() as now:
        # With what another process may have promoted meanwhile.
        context = agent.context(scope)
        candidate = _named(now, candidate_id)
        shown = describe(context, now, candidate)
        if shown.status not in ("passed", "active"):
            raise InputError(f"{shown.id} has not passed. Its status is {shown.status}: {shown.reason}.")
        if isinstance(candidate, Lesson) and shown.status == "passed":
            lesson_changes.set_status(context, candidate.id, "active", "approved by a person")
        elif isinstance(candidate, Amendment) and shown.status == "passed":
            _adopt(context, candidate)
            duelling.restart_outdated_trials(agent.context(scope))
        return describe(context, now, candidate)


def discard(agent: OpenAgent, candidate_id: str, scope: str | None = None) -> Candidate:
    context = agent.context(scope)
    with context.writing() as now:
        candidate = _named(now, candidate_id)
        if describe(context, now, candidate).status == "active":
            raise InputError(f"{candidate.id} is active. `safla lessons rollback` takes it out of the policy.")
        if isinstance(candidate, Lesson):
            lesson_changes.set_status(context, candidate.id, "retired", "retired by a person")
        elif candidate.status != "retired":
            verdicts.settle_amendment(context, candidate, "retired", "discarded by a person")
        return describe(context, now, candidate)


def amendment_named(now: View, candidate_id: str) -> Amendment | None:
    return now.policy.candidates.amendments.get(str(candidate_id).upper())


def _propose_lesson(context: Context, text: str, margin: float) -> str:
    """One that is in the policy stays there."""
    with context.reading() as now:
        for lesson in now.policy.book.live.values():
            if key(lesson.text) == key(context.journal.redact(text)) and lesson.reason != UNREAD:
                return lesson.id
    return lesson_changes.add(context, [GivenLesson(text, "trial")], PROPOSED, margin=margin)[0].id


def _propose_part(context: Context, part: Part, value: Any, margin: float, sources: Sequence[str]) -> str:
    setup = context.opened.setup
    if value == setup.part(part):
        raise InputError(f"The agent has {'those instructions' if part == 'instructions' else 'that model'} already.")
    basis = context.models.basis
    with context.writing() as now:
        if reason := duelling.get_untestable_reason(now, part):
            raise InputError(f"The {part} cannot be tried by duels: {reason}.")
        for earlier in now.policy.candidates.amendments.values():
            is_the_same = (earlier.value, earlier.trial.duels.margin) == (value, margin)
            if is_the_same and (earlier.status == "trial" or (earlier.status == "review" and earlier.basis == basis)):
                return earlier.id
        name = f"C{now.branch.amendment_count + 1}"
        entry = CandidateEntry(
            candidate=name, part=part, value=value, margin=margin, basis=basis, sources=list(sources)
        )
        if sources:
            entry = replace(entry, value=None, written=value)
        return context.recorder.append(entry).candidate


def _checked(instructions: Any) -> str:
    if not isinstance(instructions, str) or not instructions.strip():
        raise InputError("Instructions must be some text.")
    limits.check(instructions, "The instructions")
    return instructions.strip()


def _with_best_model(agent: OpenAgent, context: Context, model: Any) -> Any:
    """Among tiers, it takes the place of the last."""
    choice = settings_from({"model": model}, agent.setup.objects)["models"]["policy"]
    if not choice:
        raise InputError("A model needs a name.")
    setup = context.opened.setup
    tiers = setup.part("model").get("tiers")
    models = {"tiers": [*tiers[:-1], choice]} if tiers else {"policy": choice}
    return value_of("model", setup.changed({"models": models}).loop_values)


def _adopt(context: Context, amendment: Amendment) -> None:
    if amendment.basis != context.models.basis:
        raise InputError(
            f"{amendment.id} passed against other instructions or another model than the agent has now. "
            "Propose it again."
        )
    if not adoption.can_use(context.opened.setup, amendment):
        raise InputError(f"The model of {amendment.id} is a Python object. Propose it again here, and then promote it.")
    adoption.adopt(context, amendment.part, amendment.value, f"{amendment.id} was promoted", candidate=amendment.id)


def _has_trial(lesson: Lesson) -> bool:
    return bool(lesson.trial or lesson.proof) or lesson.status == "review" or lesson.reason == "unproven"


def _named(now: View, candidate_id: str) -> Lesson | Amendment:
    candidate = amendment_named(now, candidate_id) or now.policy.book.lessons.get(str(candidate_id).upper())
    if candidate is None:
        raise NotFound(
            f"There is no candidate {candidate_id!r} in this agent and scope. `safla candidates` lists them."
        )
    return candidate


def _described(context: Context, candidate_id: str) -> Candidate:
    with context.reading() as now:
        return describe(context, now, _named(now, candidate_id))
