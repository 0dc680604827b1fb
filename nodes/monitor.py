"""The last stage of an iteration: note any standing in, raise alerts, and decide whether the run goes on."""

from collections.abc import Iterator

from safla.learning import drift
from safla.projections.coverage import MEASURED_SHARE
from safla.projections.view import View
from safla.records.calls import StandInEntry
from safla.records.copies import REFLECTOR_FAILED
from safla.records.feedback import AlertEntry
from safla.records.runs import MAIN, StopEntry
from safla.records.state import State
from safla.records.words import SUCCESSES
from safla.runtime import duelling, learning_budget
from safla.runtime.context import Context
from safla.safety import budgets

MAX_IDLE = 5
IDLE_STOP_REASONS = {"unusable": "unusable_replies", "denied": "blocked"}


def monitor(state: State, context: Context) -> State:
    """Raise alerts, and decide whether the run goes on."""
    _record_standing_in(context)
    with context.reading() as now:
        has_alerts = any(_alerts(context, now))
        reason = _stop_reason(context, now)
        figures = _figures(context, now)
    if has_alerts or (reason and state["lane"] is not None):
        reason = _record_findings(context)
    for observer in context.opened.observers:
        observer.iteration_ended(episode_done=bool(state.get("done")))
    if not reason and context.settings.monitor.interval and context.step.ids:
        _wait(context, context.settings.monitor.interval)
    return {"stop_reason": reason, "progress": figures}


def _record_standing_in(context: Context) -> None:
    """Which model was the best at the time, and whether there was one, cannot be worked out later."""
    is_new_iteration = not context.state["stop_reason"] and not context.state.get("recorded")
    if not is_new_iteration or "decision" not in context.step.ids:
        return
    decision = context.step.decision
    was_answered = decision.iteration is not None and decision.source in ("memory", "model") and not decision.skipped
    best = next(reversed(context.models.tiers), None)
    if was_answered and best is not None and decision.route != best:
        context.recorder.once(StandInEntry(best=best))


def _record_findings(context: Context) -> str | None:
    """Look again as the only writer, since another lane may have raised the same alert by now."""
    with context.writing() as now:
        last_known = now.branch.cursor
        due = list(_alerts(context, now))
        alerts = [context.recorder.once(alert, alert.name + (alert.limit or "")) for alert in due]
        reason = _stop_reason(context, now)
        if reason and context.state["lane"] is not None:
            context.recorder.append(StopEntry(reason=reason, message=_idle_message(context)))
    # An older one was announced before a crash.
    for alert in (alert for alert in alerts if alert.id > last_known):
        for observer in context.opened.observers:
            observer.alert_raised(alert)
    return reason


def _stop_reason(context: Context, now: View) -> str | None:
    state = context.state
    if state["lane"] is None:
        return "answered"
    if now.progress.outcomes.all_goals_met:
        return "goal_met"
    if state.get("idle", 0) >= MAX_IDLE and context.step.result:
        return IDLE_STOP_REASONS.get(context.step.result.skipped or "", "no_policy")
    if state["stop_reason"] == "finished":
        return _ending(context, now)
    return state["stop_reason"] or _reason_to_take_no_more(context, now)


def _reason_to_take_no_more(context: Context, now: View) -> str | None:
    """Whether `perceive` would find nothing that it may claim."""
    spent_limit = budgets.spent(context.opened.budget, now.spending)
    if context.state["done"] and context.has_no_more_tasks(now):
        return None if duelling.are_due(context, now) else _ending(context, now)
    if spent_limit:
        return spent_limit
    return "max_iterations" if budgets.out_of_iterations(context.opened.budget, now.spending) else None


def _ending(context: Context, now: View) -> str:
    """Why a run that has no more tasks stops."""
    run_kind = context.opened.run.kind
    if run_kind == "learn" and now.progress.reflections.latest_failed:
        return "reflector_failed"
    if run_kind == "learn" and _reflection_waits_for_tomorrow(context, now):
        return "daily_cost_usd"
    ending = "finished"
    if context.opened.environment.size == 1:
        ending = now.progress.outcomes.ending or ending
    has_checked_goal = any(goal.check for goal in context.settings.goals)
    return "goal_not_met" if ending in SUCCESSES and run_kind == "run" and has_checked_goal else ending


def _reflection_waits_for_tomorrow(context: Context, now: View) -> bool:
    learning = context.settings.learning
    is_due = learning.lessons and now.policy.backlog.reflection_is_due(learning.max_trials)
    return is_due and context.opened.day_is_spent()


def _idle_message(context: Context) -> str | None:
    if context.state.get("idle", 0) < MAX_IDLE or context.step.result is None:
        return None
    return f"{MAX_IDLE} iterations in a row took no action. The last: {context.step.result.text}"


def _figures(context: Context, now: View) -> dict[str, float | None]:
    audit = context.step.audit
    mean = now.progress.outcomes.rewards.mean
    return {
        "iterations": now.progress.spending.finished_iterations,
        "reward": audit.reward if audit else None,
        "mean_reward": None if mean is None else round(mean, 4),
        "model_calls": now.progress.spending.model_calls,
        "policy_version": now.branch.policy_version,
    }


def _alerts(context: Context, now: View) -> Iterator[AlertEntry]:
    if context.state["stop_reason"]:
        # Nothing was claimed, so there is no new iteration to look at.
        return
    yield from _iteration_alerts(context, now)
    if not context.opened.run.lead_id:
        yield from _budget_warnings(context, now)
        yield from _daily_warning(context, now)
        yield from _get_learning_share_alerts(context, now)
    if context.settings.learning.enabled:
        yield from _drift_alerts(context, now)


def _iteration_alerts(context: Context, now: View) -> Iterator[AlertEntry]:
    limits = context.settings.monitor
    audit = context.step.audit
    reflection = context.step.reflection
    if audit and audit.own_distribution and (audit.jsd or 0) > limits.drift_threshold:
        message = f"The outcome's JSD is {audit.jsd:.3f}, above {limits.drift_threshold:g}."
        yield AlertEntry(name="high_drift", message=message, jsd=audit.jsd)
    tokens = context.step.decision.tokens if "decision" in context.step.ids else 0
    tokens += reflection.tokens if reflection else 0
    if tokens > limits.tokens_per_iteration:
        yield AlertEntry(name="high_tokens", message=f"{tokens:,} tokens, above {limits.tokens_per_iteration:,}.")
    reflections = now.progress.reflections
    # The 1st, 2nd, 4th, 8th and so on: an outage stays in view without drowning the rest.
    if reflection and reflection.failed and reflections.failures.bit_count() == 1:
        yield AlertEntry(name="reflector_failed", message=REFLECTOR_FAILED.format(error=reflections.error))


def _budget_warnings(context: Context, now: View) -> Iterator[AlertEntry]:
    budget = context.opened.budget
    for limit, share in budgets.shares(budget, now.spending).items():
        if share >= budgets.WARN_AT and limit not in now.progress.alerts.warned_limits:
            message = f"{share:.0%} of {limit} = {getattr(budget, limit):,g} is used."
            yield AlertEntry(name="budget_warning", message=message, limit=limit)


def _daily_warning(context: Context, now: View) -> Iterator[AlertEntry]:
    """A fork does not see the whole day, so it leaves the warning to the main branch."""
    cap = context.opened.daily_cap
    if cap is None or context.opened.run.branch != MAIN:
        return
    today = now.branch.days.today
    if today.cost >= budgets.WARN_AT * cap and not today.was_warned_of:
        message = f"{today.cost / cap:.0%} of daily_cost_usd = {cap:,g} is used."
        yield AlertEntry(name="budget_warning", message=message, limit="daily_cost_usd")


def _get_learning_share_alerts(context: Context, now: View) -> Iterator[AlertEntry]:
    """At most one a day, since a busy server waits for its budget most of the time."""
    opened = context.opened
    if not opened.is_unrequested or opened.run.branch != MAIN or now.branch.days.today.has_learning_share_alert:
        return
    if learning_budget.is_waiting(opened, now):
        message = learning_budget.WAITING_MESSAGE.format(share=context.settings.budget.learning_share)
        yield AlertEntry(name="budget_warning", message=message, limit="learning_share")


def _drift_alerts(context: Context, now: View) -> Iterator[AlertEntry]:
    watch = now.policy.drift
    if watch.rewards.alarmed:
        message = (
            f"Reward fell from about {watch.rewards.reference:.2f} to about {watch.rewards.recent:.2f}. "
            f"This rests on stretches in which at least {MEASURED_SHARE:.0%} of the answers were scored."
        )
        yield AlertEntry(name="reward_drift", message=message, jsd=watch.rewards.divergence())
    position = context.step.observation.position if "observation" in context.step.ids else None
    if position is None or position % drift.EVERY:
        return
    for name, shift in (("input", watch.inputs.shift()), ("answer", watch.answers.shift())):
        if shift is not None:
            message = f"The mix of {name}s has changed (JSD {shift:.2f}). This rests on every {name}, and on no score."
            yield AlertEntry(name=f"{name}_drift", message=message, jsd=shift)


def _wait(context: Context, seconds: float) -> None:
    """But not past the end of the run's time."""
    if limit := context.opened.budget.max_seconds:
        with context.reading() as now:
            seconds = min(seconds, max(limit - now.spending.seconds_now(), 0))
    context.opened.halt.wait(seconds)
