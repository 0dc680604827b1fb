"""Settle what an iteration was worth. The last reward of an episode becomes its feedback."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from statistics import fmean
from typing import Any

from safla.config import Goal
from safla.config.checks import Check
from safla.errors import InputError
from safla.learning.divergence import jsd
from safla.nodes import execute
from safla.policy import history
from safla.policy.feedback import FeedbackBuilder, FromEnvironment, Opinion, to_score
from safla.policy.form import labels_of
from safla.projections.outcomes import WINDOW, Outcomes, Rewards
from safla.records.approvals import ApprovalEntry
from safla.records.feedback import FeedbackEntry
from safla.records.iterations import AuditEntry, DecisionEntry, ResultEntry
from safla.records.state import State
from safla.records.words import GOOD, Skipped
from safla.runtime.context import Context
from safla.runtime.environments import calling_environment

REWARD_FACTS = {"reward", "mean_reward", "rolling_reward"}
_parsed = lru_cache(maxsize=256)(Check)


def audit(state: State, context: Context) -> State:
    """Settle the reward, check the constraints and goals, and measure how far the outcome moved."""
    if feedback_id := state.get("recorded"):
        return _audit_feedback(context, feedback_id)
    update: State = {}
    result = context.step.result
    if result is None:
        stored = context.recorder.earlier(ResultEntry) or _record_no_action(context)
        result = context.journal.original(stored.id, ResultEntry)
        update = execute.state_after(context, result)
        context = context.at(update)
    entry = context.recorder.earlier(AuditEntry) or _audit_result(context, result)
    return {**update, "done": context.state["done"] or entry.goal_met, "step": {**context.step.ids, "audit": entry.id}}


def _audit_feedback(context: Context, feedback_id: int) -> State:
    with context.writing() as now:
        if feedback_id not in now.branch.waiting_feedback:
            return {"step": context.step.ids}
        feedback = context.journal.entry(feedback_id, FeedbackEntry)
        score = None if feedback.score is None else feedback.mean
        entry = _with_movement(
            AuditEntry(feedback=feedback_id, reward=feedback.reward, score=score), now.progress.outcomes
        )
        return {"step": {**context.step.ids, "audit": context.recorder.once(entry).id}}


def _record_no_action(context: Context) -> ResultEntry:
    """The policy is told why, as it would be told any other result."""
    with calling_environment("skip"):
        outcome = context.opened.environment.skip(context.step.seen)
    skipped, explanation = _why_no_action(context)
    return execute.record_result(context, replace(outcome, text=explanation), skipped=skipped)


def _why_no_action(context: Context) -> tuple[Skipped | None, str]:
    step = context.step
    if step.denial:
        return "denied", f"Denied: {step.denial.reason}"
    if step.approval is None:
        return step.decision.skipped, f"No action: {step.decision.failure}"
    explanation = f"Rejected by a person: {step.approval.note or 'no reason given'}"
    if step.request.reason == execute.UNSURE:
        explanation += " (An earlier try was cut short, and may have taken effect.)"
    return "rejected", explanation


def _audit_result(context: Context, result: ResultEntry) -> AuditEntry:
    with context.writing() as now:
        entry = _with_movement(_checked(context, result, now.progress.outcomes.rewards), now.progress.outcomes)
        before = context.step.observation.distribution
        if before is not None and result.next and result.next.distribution is not None:
            entry = replace(entry, jsd=jsd(before, result.next.distribution), own_distribution=True)
        if result.done or entry.goal_met:
            entry = _with_ending(entry, result)
            _record_feedback(context, result, entry)
        return context.recorder.once(entry)


def _checked(context: Context, result: ResultEntry, rewards: Rewards) -> AuditEntry:
    """An iteration that breaks a constraint gets the lowest reward, and meets no goal."""
    settings = context.settings
    reward_range = context.opened.environment.reward_range
    facts = _common_facts(context, result.reward, rewards) | dict(result.facts or {})
    constraints = [] if result.skipped else settings.constraints
    broken = [constraint.id for constraint in constraints if _holds(constraint, facts) is False]
    goals = [] if result.skipped or broken or result.unproven else settings.goals
    met = [goal.id for goal in goals if _holds(goal, facts)]
    checked_goals = [goal.id for goal in settings.goals if goal.check is not None]
    reward = reward_range[0] if broken else result.reward
    score = None if reward is None else to_score(reward, reward_range)
    return AuditEntry(reward=reward, score=score, broken=broken, met=met, goal_met=bool(met) and met == checked_goals)


def _common_facts(context: Context, reward: float | None, rewards: Rewards) -> dict[str, Any]:
    """What every check can read, beside the environment's own facts."""
    facts = {"iteration": context.step.ids["iteration"], "reward": reward, "mean_reward": None, "rolling_reward": None}
    if reward is not None:
        facts["mean_reward"] = (rewards.total + reward) / (rewards.count + 1)
        facts["rolling_reward"] = fmean([*rewards.latest, reward][-WINDOW:])
    return facts


def _holds(goal: Goal, facts: dict[str, Any]) -> bool | None:
    """None where there is no check, or it reads a reward that was not given."""
    if goal.check is None:
        return None
    check = _parsed(goal.check)
    if facts["reward"] is None and check.names & REWARD_FACTS:
        return None
    try:
        return check.holds(facts)
    except InputError as error:
        raise InputError(f"{goal.id}: {error}") from None


def _with_movement(entry: AuditEntry, outcomes: Outcomes) -> AuditEntry:
    """The outcome against the last one, with [score, 1 − score] as its distribution."""
    last = outcomes.last_score
    if entry.score is None:
        return entry
    if last is None:
        return replace(entry, jsd=0.0)
    return replace(entry, jsd=jsd([last, 1 - last], [entry.score, 1 - entry.score]), improved=entry.score > last)


def _with_ending(entry: AuditEntry, result: ResultEntry) -> AuditEntry:
    """How the episode ended. The entry says nothing of it where no one knows yet."""
    ending = result.ending
    succeeded = result.succeeded
    if entry.goal_met:
        ending = "goal_met" if ending else None
        succeeded = True
    elif succeeded and entry.broken:
        ending = "goal_not_met"
        succeeded = False
    elif succeeded is None and entry.score is not None:
        succeeded = entry.score >= GOOD
    return entry if succeeded is None else replace(entry, succeeded=succeeded, steps=result.steps, ending=ending)


def _record_feedback(context: Context, result: ResultEntry, audited: AuditEntry) -> None:
    """An episode's last reward is its feedback, and so is each reason that a person gave for a rejection."""
    rejections = _reasons_for_rejections(context, result)
    if audited.score is None and result.expected is None and not result.findings and not rejections:
        return
    broken = [f"It broke: {rule.description}" for rule in context.settings.constraints if rule.id in audited.broken]
    opinion = Opinion(
        audited.score,
        expected=result.expected,
        note="; ".join([*rejections, *broken]) or None,
        answer=history.final_answer(context.journal, result),
        findings=result.findings,
    )
    origin = FromEnvironment(audited.reward, result.had_no_answer, bool(rejections), result.outage)
    builder = FeedbackBuilder(context.journal, context.settings.learning, labels_of(context.form()))
    first_decision = context.journal.entry(context.state["episode"]["choice"], DecisionEntry)
    context.recorder.once(builder.build(first_decision, result.steps, opinion, origin))


def _reasons_for_rejections(context: Context, result: ResultEntry) -> Sequence[str]:
    if result.steps == 1 and context.step.approval is None:
        return []
    return [entry.note for entry in context.journal.episode(result.episode, ApprovalEntry) if entry.note]
