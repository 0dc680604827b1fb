"""The background learner's jobs of reflection. They are passes on the standing run, as those of `feedback` are."""

from collections.abc import Iterator
from functools import partial

from safla.errors import ModelError
from safla.policy.acceptance import rule_for
from safla.policy.acceptance.rule import Occasion
from safla.runtime import learning_budget
from safla.runtime.context import Context
from safla.service import passes
from safla.service.agents import OpenAgent
from safla.service.learner_jobs import Job, as_learning


def feedback_jobs(agent: OpenAgent) -> Iterator[Job]:
    """For the feedback of every scope that did not wait, the oldest first."""
    with agent.setup.journal().reading() as branch:
        waiting = list(branch.waiting_feedback)
    return (Job(f"Learning from feedback {entry}", partial(_take_feedback, agent, entry)) for entry in waiting)


def reflection_jobs(context: Context) -> Iterator[Job]:
    """For failures that were left when their feedback came, since the reflector was down, or had no slot or budget."""
    learning = context.settings.learning
    if not learning.lessons or not context.models.reflector:
        return
    with context.reading() as now:
        has_budget = learning_budget.can_afford_reflection(context.opened, now)
        occasion = Occasion(now.policy, episode="", audit=None, result=None, has_budget=has_budget, asked_to_learn=True)
        if not rule_for(learning, context.models.basis).failures_to_reflect_on(occasion):
            return
        feedback_id = passes.latest_failure(context.opened, now.policy.backlog)
    name = f"Reflecting on the failures of the scope {context.scope!r}" if context.scope else "Reflecting on failures"
    yield Job(name, partial(_reflect, context, feedback_id), calls_models=True)


def _take_feedback(agent: OpenAgent, feedback_id: int) -> None:
    context = agent.context(None)
    with context.reading() as now:
        is_waiting = feedback_id in now.branch.waiting_feedback
    if is_waiting:
        passes.reflect_on(context.opened, [feedback_id])


def _reflect(context: Context, feedback_id: int) -> None:
    with context.reading() as now:
        failures_before = now.progress.reflections.failures
    # After an outage, any other run waits for more failures, which may never come.
    passes.reflect_on(as_learning(context).opened, [feedback_id])
    with context.reading() as now:
        if now.progress.reflections.failures > failures_before:
            raise ModelError(now.progress.reflections.error or "The reflector gave no reply.")
