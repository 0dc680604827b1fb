"""Choose who answers and what they are shown, and get the action."""

from dataclasses import replace
from typing import Any

from safla.learning import marks
from safla.learning.answers import digest, is_lookalike, key
from safla.learning.index import Points
from safla.models.prompts import Briefing
from safla.models.replies import Proposal
from safla.policy.briefing import remove_private
from safla.policy.corrections import select_correction
from safla.policy.form import labels_of
from safla.policy.routing import Chooser, Route, dice_for, memory_may_answer
from safla.projections.view import View
from safla.records.approvals import OverrideEntry, override_key
from safla.records.completions import CompletionEntry
from safla.records.iterations import DecisionEntry, MemoryVote, ObservationEntry
from safla.records.state import State
from safla.records.words import MEMORY, Skipped, Source
from safla.runtime.answerers import ANSWERERS, Attempt
from safla.runtime.context import Context
from safla.safety.daily_budget import DailyBudgetSpent

REPEATS_A_MISTAKE = "The model's answer was corrected to this one on a similar task."
LOSES_SUCH_DISPUTES = "Where memory was this sure and the model disagreed, memory has been right more often."


def select_action(state: State, context: Context, given: Proposal | None = None) -> State:
    """Choose who answers, with which lessons and strategy, and get the action."""
    decision = context.recorder.earlier(DecisionEntry) or _decide(context, given or _given_to_fork(context))
    return {"episode": {"choice": decision.id, **state["episode"]}, "step": {**state["step"], "decision": decision.id}}


def _given_to_fork(context: Context) -> Proposal | None:
    run = context.opened.run
    if not run.is_fork:
        return None
    entry = context.journal.find(override_key(run.id, context.state["step"]["iteration"]), OverrideEntry)
    if entry is None:
        return None
    return Proposal(context.journal.original(entry.id, OverrideEntry).action, "Given to the fork.")


def _decide(context: Context, given: Proposal | None) -> DecisionEntry:
    observation = context.step.observation
    with context.reading() as now:
        first = context.state["episode"].get("choice")
        if first is None:
            plan = _plan_episode(context, now, observation)
        else:
            plan = _plan_later_step(context, now, observation, context.journal.entry(first, DecisionEntry))
        if given:
            # No lesson had a part in it, so it is evidence for none.
            plan = replace(
                plan, source="given", lessons=[], draws={}, strategy=None, taught=False, chance=None, shadow=None
            )
        briefing = context.briefer.brief(now, observation, plan)

    # No lock is held here, so other lanes go on while a model answers.
    plan, attempt = (plan, Attempt(given)) if given else _carried_out(context, plan, briefing)
    if attempt.is_withheld:
        with context.reading() as now:
            plan = _remove_private_text(now, plan, observation)
            briefing = context.briefer.brief(now, observation, plan)
        spent_tokens = attempt.tokens
        plan, attempt = _carried_out(context, plan, briefing)
        attempt.tokens += spent_tokens
    context.opened.check_still_wanted()
    decision = _with_attempt(plan, attempt, observation, briefing)
    with context.writing() as now:
        if _was_forgotten_meanwhile(context, observation):
            decision = _with_attempt(plan, Attempt(failure="the task was forgotten meanwhile"), observation, briefing)
        else:
            decision = _apply_overruling(context, now, decision, observation)
        decision = _calibrated(now, decision, observation)
        if observation.position is not None:
            deadline = context.settings.learning.feedback_deadline or now.policy.book.deadline()
            decision = replace(decision, position=now.policy.book.episodes + 1, deadline=deadline)
        _record_for_caller(context, decision, attempt)
        return context.recorder.once(decision)


def _record_for_caller(context: Context, decision: DecisionEntry, attempt: Attempt) -> None:
    """What a retry of the request needs, to get the same reply."""
    if decision.skipped:
        return
    if context.opened.receipt:
        context.opened.receipt.record(context.recorder)
    if completion := attempt.completion:
        memorys = CompletionEntry(output_tokens=completion.output_tokens)
        context.recorder.once(memorys if decision.overruled else completion)


def _carried_out(context: Context, plan: DecisionEntry, briefing: Briefing) -> tuple[DecisionEntry, Attempt]:
    """Where the day's budget cannot pay for a spot check, memory gives the answer that it had earned."""
    try:
        return plan, ANSWERERS[plan.source](context, plan, briefing)
    except DailyBudgetSpent:
        checks_memory = plan.chance is not None and plan.chance < 1 and plan.shadow is None
        if not checks_memory:
            raise
    with context.reading() as now:
        plan = _plan_for_memory(context, now, context.step.observation)
    return plan, ANSWERERS[plan.source](context, plan, briefing)


def _remove_private_text(now: View, plan: DecisionEntry, observation: ObservationEntry) -> DecisionEntry:
    """Return `plan` with only the cases and lessons that a free reply may repeat."""
    cases, lessons = remove_private(now, observation.user_key, plan.cases, plan.lessons)
    draws = {lesson: draw for lesson, draw in (plan.draws or {}).items() if now.lesson(lesson).is_public}
    return replace(plan, cases=cases, lessons=lessons, draws=draws)


def _was_forgotten_meanwhile(context: Context, observation: ObservationEntry) -> bool:
    """An answer that comes after `forget` may quote the task, so it is not kept."""
    return observation.text is not None and context.journal.entry(observation.id, ObservationEntry).text is None


def _plan_episode(context: Context, now: View, observation: ObservationEntry) -> DecisionEntry:
    """The choices that hold for a whole episode."""
    dice = dice_for(context.opened.run.seed, context.scope, observation.position)
    chooser = Chooser(now.policy, context.settings.learning, dice)
    # The route is settled before any lesson is drawn, so that it cannot bias a trial.
    if context.opened.watch_only:
        would_stand_in = chooser.would_stand_in(observation.basis, observation.vote)
        return _plan_for_watching(context, now, observation, would_stand_in=would_stand_in)
    source, route = _who_answers(context, chooser, observation)
    if source == "memory":
        return _plan_for_memory(context, now, observation)

    plan = _bare_plan(context, now, source, route.name)
    if route.chance is not None and observation.position is not None:
        plan = replace(plan, chance=route.chance, shadow=route.shadow, capacity=context.settings.learning.max_cases)
    drawn = chooser.lessons(map(now.lesson, observation.lessons))
    strategy = context.state.get("strategy") or chooser.strategy(list(context.briefer.strategies), observation.vector)
    among_complaints = bool(drawn.draws) and now.policy.hears_only_complaints(observation.position)
    is_in_shadow = context.settings.learning.answer_from_memory == "shadow" and plan.chance == 1
    return replace(
        plan,
        would_stand_in=is_in_shadow and chooser.would_stand_in(observation.basis, observation.vote),
        lessons=drawn.shown,
        draws=drawn.draws,
        among_complaints=among_complaints,
        cases=observation.cases or [],
        strategy=strategy,
        taught=True,
    )


def _plan_for_memory(context: Context, now: View, observation: ObservationEntry) -> DecisionEntry:
    voter = observation.vote.voter if observation.vote else None
    return replace(_bare_plan(context, now, "memory", MEMORY), voter=voter)


def _plan_for_watching(
    context: Context, now: View, observation: ObservationEntry, *, would_stand_in: bool
) -> DecisionEntry:
    """Every answer is then a check on memory, which earns its place for when the watching ends."""
    plan = _bare_plan(context, now, "model", next(reversed(context.models.tiers)))
    plan = replace(plan, watched=True, would_stand_in=would_stand_in)
    was_corrected = observation.vote is not None and observation.vote.standing == "corrected"
    if observation.position is None or was_corrected:
        return plan
    return replace(plan, chance=1.0, capacity=context.settings.learning.max_cases)


def _who_answers(context: Context, chooser: Chooser, observation: ObservationEntry) -> tuple[Source, Route]:
    tiers = list(context.models.tiers)
    if context.state.get("advise"):
        return "advice", Route("advice")
    if not tiers:
        return ("rules", Route("rules")) if context.opened.environment.rules else ("memory", Route(MEMORY))
    # Only a model can follow a strategy that the caller asks for, and what it then says is no guide to other answers.
    if context.state.get("strategy") or observation.basis is None or observation.vector is None:
        return "model", Route(tiers[-1])
    text = context.journal.redact(observation.text or "")
    if len(tiers) > 1 and _is_beyond_comparison(context, observation, text):
        # Nothing is known of what is like it, so no cheaper model has earned it.
        tiers = tiers[-1:]
    task = Points.of_task(text, observation.vector)
    route = chooser.route(tiers, observation.basis, observation.vote, task)
    source: Source = "memory" if route.name == MEMORY else "model"
    return source, route


def _is_beyond_comparison(context: Context, observation: ObservationEntry, text: str) -> bool:
    task = context.opened.tasks_at_hand.of(observation.episode)
    has_callers_tools = task is not None and task.has_callers_tools
    return has_callers_tools or marks.has_attachment(text) or not context.models.reads_whole(text)


def _plan_later_step(context: Context, now: View, observation: ObservationEntry, first: DecisionEntry) -> DecisionEntry:
    """A later step keeps the episode's draws, and takes in the lessons accepted since."""
    draws = first.draws or {}
    accepted = [lesson for lesson in observation.lessons if now.lesson(lesson).accepted and lesson not in draws]
    drawn = [lesson for lesson in first.lessons if lesson in draws]
    source, route = _who_goes_on(context, first)
    plan = _bare_plan(context, now, source, route)
    return replace(plan, lessons=accepted + drawn, cases=first.cases, strategy=first.strategy)


def _who_goes_on(context: Context, first: DecisionEntry) -> tuple[Source, str]:
    """Where there are models, one of them takes every later step: the same one, if it is still configured."""
    tiers = list(context.models.tiers)
    if tiers:
        route = first.route if first.route in tiers else tiers[-1]
        return "model", route
    if first.source != "given":
        return first.source, first.route
    source: Source = "rules" if first.route == "rules" else "memory"
    return source, first.route


def _bare_plan(context: Context, now: View, source: Source, route: str) -> DecisionEntry:
    environment = context.opened.environment
    only_reads = bool(environment.tool_specs) and environment.rewindable
    return DecisionEntry(
        observation=context.state["step"]["observation"],
        source=source,
        route=route,
        lessons=[],
        cases=[],
        strategy=None,
        last=only_reads and context.state["episode"]["steps"] == environment.max_steps,
        version=now.branch.policy_version,
        seen=now.branch.cursor,
        tokens=0,
    )


def _with_attempt(
    plan: DecisionEntry, attempt: Attempt, observation: ObservationEntry, briefing: Briefing
) -> DecisionEntry:
    decision = replace(
        plan,
        tokens=attempt.tokens,
        caller_tokens=attempt.caller_tokens,
        model=attempt.model,
        prompt=attempt.prompt,
        prompt_redacted=attempt.prompt_redacted,
        plain=attempt.plain,
        shadow=attempt.shadow,
    )
    proposal = attempt.proposal
    if proposal is None:
        skipped: Skipped = "unusable" if plan.source == "model" else "no answer"
        return replace(decision, failure=attempt.failure, skipped=skipped, chance=None)
    is_answer = plan.source != "advice"
    can_compare = is_answer and observation.suggestion is not None
    return replace(
        decision,
        chance=decision.chance if attempt.is_comparable else None,
        action=proposal.action,
        rationale=proposal.rationale,
        expectation=proposal.expectation or None,
        thinking=attempt.thinking,
        confidence=proposal.confidence,
        digest=digest(proposal.action) if is_answer else None,
        unlike_suggestion=can_compare
        and is_lookalike(proposal.action, observation.suggestion, labels_of(briefing.form)),
    )


def _apply_overruling(
    context: Context, now: View, decision: DecisionEntry, observation: ObservationEntry
) -> DecisionEntry:
    """Return `decision`, with memory's answer in place of the model's where a correction or labels justify that."""
    vote = observation.vote
    learning = context.settings.learning
    if decision.source != "model" or decision.watched or decision.action is None or vote is None:
        return decision
    if not memory_may_answer(learning) or observation.suggestion is None:
        return decision
    corrections = list(filter(None, map(now.policy.memory.cases.get, vote.corrections or ())))
    if case := select_correction(corrections, key(decision.action)):
        answer = observation.suggestion if key(observation.suggestion) == key(case.answer) else case.answer
        # To differ from a known mistake says nothing for memory or against it, so that is no check.
        return replace(_overruled(decision, answer, vote.confidence, REPEATS_A_MISTAKE), chance=None)
    if not decision.agrees_with(vote) and _wins_disputes(context, now, observation, vote):
        return _overruled(decision, observation.suggestion, vote.confidence, LOSES_SUCH_DISPUTES)
    return decision


def _wins_disputes(context: Context, now: View, observation: ObservationEntry, vote: MemoryVote) -> bool:
    if vote.standing != "closed" or context.settings.learning.max_disagreement == 0:
        return False
    # Without feedback on nearly every answer, nothing would show that overruling has stopped paying.
    if not now.policy.sample.covers(observation.position):
        return False
    return now.policy.stand_ins.on(observation.basis).memory[vote.script or ""].wins_disputes(vote.gap or 0)


def _overruled(decision: DecisionEntry, answer: Any, confidence: float, reason: str) -> DecisionEntry:
    return replace(
        decision,
        overruled=True,
        models_digest=decision.digest,
        action=answer,
        digest=digest(answer),
        unlike_suggestion=False,
        rationale=reason,
        confidence=confidence,
    )


def _calibrated(now: View, decision: DecisionEntry, observation: ObservationEntry) -> DecisionEntry:
    """Where outcomes are measured, the confidence is how often such answers were right."""
    # With tools, the checks on an answer go by the confidence that the model itself states.
    is_comparable = decision.source == "memory" or (decision.source == "model" and observation.basis is not None)
    if not is_comparable or decision.skipped:
        return decision
    is_known_task = decision.source == "memory" and decision.confidence == 1
    rate = now.policy.routing.calibration.confidence(decision.support_from(observation.vote), decision.guess)
    if rate is None or is_known_task:
        return decision
    return replace(decision, confidence=rate, stated=decision.guess)
