"""The first stage: check the input, and register what the run works toward."""

from safla.errors import InputError
from safla.learning.answers import key
from safla.learning.strategies import BUILT_IN
from safla.policy.form import labels_of
from safla.records.approvals import AbortEntry
from safla.records.entry import Place
from safla.records.feedback import CaseEntry, FeedbackEntry
from safla.records.runs import GoalEntry
from safla.records.state import State
from safla.runtime.context import Context
from safla.runtime.step_entries import needs_erased_text


def goals(state: State, context: Context) -> State:
    """Validate the input, and register the goals, the constraints and the choices."""
    update: State = {"stop_reason": None, "idle": 0, "scope": context.scope}
    if feedback_id := state.get("recorded"):
        return update | _place_of(context.journal.entry(feedback_id, FeedbackEntry))

    if state.get("duelling"):
        return update | {"episode": {}, "step": {}}

    _check_strategy(state.get("strategy"), context)
    if needs_erased_text(context.journal, state):
        # The episode at hand was forgotten while the run was paused.
        context.recorder.once(AbortEntry())
        update |= {"done": True, "carry": None, "episode": {}, "step": {}}
    _register_goals(context)
    if context.settings.learning.enabled:
        _register_choices(context)
    return update


def _place_of(feedback: FeedbackEntry) -> State:
    """Feedback takes up the iteration that it is about."""
    return {
        "scope": feedback.scope,
        "episode": {"id": feedback.episode},
        "step": {"claim": feedback.claim_id or 0, "iteration": feedback.iteration},
    }


def _check_strategy(strategy: str | None, context: Context) -> None:
    known = BUILT_IN | context.briefer.strategies
    if strategy is not None and strategy not in known:
        raise InputError(f"There is no strategy {strategy!r}. Choose from {', '.join(known)}.")


def _register_goals(context: Context) -> None:
    run_id = context.opened.run.id
    for goal in [*context.settings.goals, *context.settings.constraints]:
        entry = GoalEntry(
            name=goal.id,
            type="goal" if goal in context.settings.goals else "constraint",
            description=goal.description,
            check=goal.check,
        )
        context.journal.append(entry, Place(run_id=run_id), f"{run_id}/goal/{goal.id}")


def _register_choices(context: Context) -> None:
    """A choice's name is memory's first guess at the tasks that it fits, until real cases come."""
    with context.reading() as now:
        form = context.form()
        known = now.policy.memory.choices
        if labels_of(form).keys() <= known.keys():
            return
        # A data file may still use a name that was changed, and memory knows only the new one.
        choices = now.names.of_choices(form.choices or ())
        new = [choice for choice in choices if key(context.journal.redact(choice)) not in known]
    if not new:
        return
    vectors = context.models.embed_labels(context.journal.redact(new))
    capacity = context.settings.learning.max_cases
    with context.writing() as now:
        known = now.policy.memory.choices
        for choice, vector in zip(new, vectors, strict=True):
            # Another lane may have registered it meanwhile.
            if key(context.journal.redact(choice)) not in known:
                entry = CaseEntry(label=True, capacity=capacity, task=choice, expected=choice, vector=vector)
                context.recorder.in_episode(now.policy.memory.unused_choice_id()).append(entry)
