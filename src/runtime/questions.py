"""Putting a task to memory, with what the run's settings say of it."""

from functools import partial

from safla.policy.basis import basis_of
from safla.policy.form import get_known_labels, join_instructions, labels_of, under_terms
from safla.policy.question import Question
from safla.policy.visibility import Audience
from safla.projections.policy import Policy
from safla.projections.provenance import Provenance
from safla.records.tasks import Task
from safla.records.words import LOOPS_SCOPE
from safla.runtime import sharing
from safla.runtime.context import Context


def is_environment(context: Context) -> bool:
    """Whether the replies go to the developer's own environment. An evaluation stands for end users."""
    return context.opened.run.kind in ("run", "child") or context.scope.endswith(LOOPS_SCOPE)


def question_for(
    context: Context, policy: Policy, text: str, task: Task, provenance: Provenance, *, hide_own: bool
) -> Question:
    """`text` is empty where memory must not recognise `task`."""
    form = context.form()
    user_key = provenance.user_key
    # Advice goes to a model too, although it is not ours. Work with tools has no one answer to compare.
    has_model = bool(context.models.tiers or context.state.get("advise"))
    basis = correction_basis = None
    if has_model and not form.tools:
        with context.reading() as now:
            lessons = sharing.live_lessons(context, now)
            names = now.branch.revisions.names_since_start(context.scope)
        compute_basis = partial(basis_of, context.briefer.charter, form, context.models.tiers, names=names)
        given_lessons = [lesson for lesson in lessons if not lesson.sources]
        basis = compute_basis(lessons)
        correction_basis = basis if len(given_lessons) == len(lessons) else compute_basis(given_lessons)
    is_read_whole = basis is not None and context.models.reads_whole(context.journal.redact(text))
    are_learned = not context.settings.choices and not context.opened.environment.choices
    instructions = join_instructions(context.briefer.charter, task)
    known_labels = None
    # The reply to advice is written elsewhere, and a model with the caller's tools may call one.
    if not context.state.get("advise") and not task.has_callers_tools:
        known_labels = get_known_labels(
            policy, under_terms(form, task, rationale=False), task.text, user_key, instructions
        )
    return Question(
        text,
        labels_of(form),
        are_learned,
        basis,
        is_read_whole,
        hide_own,
        Audience(
            user_key,
            known_labels is not None,
            is_environment(context),
            has_model,
            is_local=provenance.origin != "end_user",
        ),
        known_labels,
        correction_basis,
        instructions,
        multi_label=form.multi_label,
        private_fields=context.settings.learning.private_fields,
    )
