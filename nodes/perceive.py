"""Take the next task or step, and recall what is known about it."""

from dataclasses import dataclass, replace

from safla.environments.protocol import Observation, recorded_fields
from safla.errors import EnvironmentFailed
from safla.learning import lessons
from safla.learning.divergence import Vector, jsd
from safla.learning.index import Points
from safla.policy.form import keeps_to
from safla.policy.recall import recall
from safla.policy.visibility import Audience
from safla.projections import tasks
from safla.projections.policy import Policy
from safla.projections.provenance import Provenance
from safla.projections.view import View
from safla.records import episode_ids
from safla.records.iterations import ClaimEntry, ObservationEntry, ResultEntry
from safla.records.state import State, StepState
from safla.records.tasks import Task
from safla.records.users import Origin
from safla.records.words import LOOPS_SCOPE
from safla.runtime import duelling, sharing
from safla.runtime.context import Context
from safla.runtime.environments import calling_environment
from safla.runtime.episodes import claimed_episode
from safla.runtime.questions import is_environment, question_for
from safla.runtime.step_entries import StepEntries
from safla.safety import budgets


@dataclass(frozen=True)
class NothingToClaim:
    stop_reason: str


class DuelsAreDue:
    """They come before the next task."""


def perceive(state: State, context: Context) -> State:
    """Claim the next iteration, observe, embed, measure the divergence from the past, and recall."""
    adopted = state.get("adopt")
    claim = context.journal.entry(adopted, ClaimEntry) if adopted else _claim(state, context)
    if isinstance(claim, NothingToClaim):
        return {"stop_reason": claim.stop_reason}
    if isinstance(claim, DuelsAreDue):
        return {"duelling": True, "episode": {}, "step": {}, "done": True}
    previous = context.step
    episode = claimed_episode(state, claim)
    step: StepState = {"claim": claim.id, "iteration": claim.iteration}
    context = context.at({"episode": episode, "step": step})

    entry = context.recorder.earlier(ObservationEntry)
    if entry is None:
        observation = _observe(context, claim, previous)
        if observation is None:
            return {"stop_reason": "finished", "exhausted": True}
        entry = _record(context, claim, _as_memory_knows_it(context, observation), previous)
    update: State = {"episode": {"task": entry.id, **episode}, "step": {**step, "observation": entry.id}, "done": False}
    if adopted:
        update["adopt"] = None
    return update


def _claim(state: State, context: Context) -> ClaimEntry | NothingToClaim | DuelsAreDue:
    """One lane at a time gets here, so nothing is claimed twice."""
    if earlier := context.recorder.earlier(ClaimEntry):
        return DuelsAreDue() if earlier.replay else earlier
    with context.writing() as now:
        if now.progress.outcomes.all_goals_met and state["lane"] is not None:
            return NothingToClaim("goal_met")
        if not state.get("done", True):
            return _claim_iteration(context, now, ClaimEntry(), state["episode"]["id"])
        if duelling.are_due(context, now):
            return DuelsAreDue()
        if context.has_no_more_tasks(now):
            return NothingToClaim("finished")
        number = now.progress.outcomes.episodes_begun
        episode = episode_ids.new_id(context.opened.run.id, number + 1)
        return _claim_iteration(context, now, ClaimEntry(number=number), episode)


def _claim_iteration(context: Context, now: View, claim: ClaimEntry, episode: str) -> ClaimEntry | NothingToClaim:
    if budgets.out_of_iterations(context.opened.budget, now.spending):
        return NothingToClaim("max_iterations")
    if limit := budgets.spent(context.opened.budget, now.spending):
        return NothingToClaim(limit)
    iteration = now.progress.spending.claimed_iterations + 1
    return context.recorder.before_claim(episode, iteration).once(claim)


def _observe(context: Context, claim: ClaimEntry, previous: StepEntries) -> Observation | None:
    """What the last result said would come next, or else the same again, or else a new task."""
    carried = context.state.get("carry")
    if carried and (following := context.journal.original(carried, ResultEntry).next):
        return Observation(following.text, following.state, following.distribution)
    if not claim.begins_episode:
        return previous.seen
    with calling_environment("start"):
        observation = context.opened.environment.start(claim.number or 0)
    if isinstance(observation, str):
        return Observation(observation)
    if observation is not None and not (isinstance(observation, Observation) and isinstance(observation.text, str)):
        raise EnvironmentFailed("The environment's `start` must return an Observation with text, or None.")
    return observation


def _as_memory_knows_it(context: Context, observation: Observation) -> Observation:
    """The same fields in another order are the same task."""
    task = observation.task
    if task and task.text != observation.text:
        # An environment that wraps a dataset has changed what the policy is to see.
        changed_task = Task.plain(observation.text).copy_attribution(task)
        return replace(observation, task=changed_task if task.is_private else None)
    if task is None or not isinstance(task.value, dict):
        return observation
    stored_forms = {text: context.journal.redact(text) for text in (task.sorted_text, task.text_as_written)}
    with context.reading() as now:
        known = (text for text, stored in stored_forms.items() if now.policy.memory.cases.list_for_task(stored))
        text = next(known, task.text)
    return replace(observation, text=text, task=replace(task, text=text))


def _record(context: Context, claim: ClaimEntry, observation: Observation, previous: StepEntries) -> ObservationEntry:
    episode = context.state["episode"]
    task_vector, vector = _embed(context, observation)
    first = context.journal.entry(episode["task"], ObservationEntry) if "task" in episode else None
    task = None if first else observation.task
    parts = tasks.entries_of(task, context.journal.redact) if task else []
    with context.writing() as now:
        entry = ObservationEntry(
            step_number=episode["steps"] - 1,
            jsd=_divergence(now.policy, observation, vector, previous),
            lessons=[],
            masked=["text"] if _came_redacted(context, claim, observation) else (),
            has_parts=bool(parts),
            has_terms_only=task is not None and task.has_terms_only,
            lacks_pictures=task is not None and tasks.loses_pictures(task, context.journal.redact),
            origin=_get_origin(context, task),
            user_key=task.user_key if task else None,
            **recorded_fields(observation),
            vector=vector,
        )
        entry = _continue_episode(entry, first) if first else _with_cases(context, now.policy, entry, vector, task)
        entry = replace(entry, lessons=_recall_lessons(context, now, entry, task_vector))
        for number, part in enumerate(parts):
            context.recorder.once(part, str(number))
        if task and parts:
            context.opened.tasks_at_hand.keep(context.state["lane"], episode["id"], task)
        return context.recorder.once(entry)


def _continue_episode(entry: ObservationEntry, first: ObservationEntry) -> ObservationEntry:
    """Return a later step's `entry` with what holds for its whole episode."""
    return replace(
        entry, has_parts=first.has_parts, origin=first.origin, labels_only=first.labels_only, user_key=first.user_key
    )


def _recall_lessons(context: Context, now: View, entry: ObservationEntry, task_vector: Vector) -> list[str]:
    learning = context.settings.learning
    audience = Audience(entry.user_key, entry.labels_only, is_environment(context))
    usable = list(filter(audience.can_use_lesson, sharing.live_lessons(context, now)))
    if learning.review == "first":
        usable = [lesson for lesson in usable if not lesson.is_unread]
    return [lesson.id for lesson in lessons.recall(usable, task_vector, learning.lesson_tokens)]


def _get_origin(context: Context, task: Task | None) -> Origin:
    if task and task.is_private:
        return "end_user"
    if context.opened.run.kind != "serve" or context.scope.endswith(LOOPS_SCOPE):
        return "environment"
    return "end_user" if task and task.has_earlier_turns else "developer"


def _embed(context: Context, observation: Observation) -> tuple[Vector, Vector]:
    """The vector of the episode's task, and that of this observation."""
    first = context.state["episode"].get("task")
    task_vector = context.journal.entry(first, ObservationEntry).vector if first else None
    if task_vector is not None and context.opened.environment.tool_specs:
        # A later step of tool use shows the working memory, which says less about the work than its task does.
        return task_vector, task_vector
    vector = context.models.embed(context.journal.redact(observation.text))
    if task_vector is None:
        task_vector = vector
    return task_vector, vector


def _divergence(policy: Policy, observation: Observation, vector: Vector, previous: StepEntries) -> float:
    """From the last observation where the environment gives distributions, and otherwise from the past inputs."""
    if observation.distribution is None:
        return policy.drift.inputs.divergence(vector)
    before = previous.observation.distribution if "observation" in previous.ids else None
    return jsd(before, observation.distribution) if before is not None and len(before) else 0.0


def _came_redacted(context: Context, claim: ClaimEntry, observation: Observation) -> bool:
    """A worker reads its tasks from the ledger, and a chat its earlier turns, where redaction may have changed them."""
    if observation.task and observation.task.came_redacted:
        return True
    rows = context.opened.environment.dataset
    return rows is not None and claim.number is not None and rows.is_masked(claim.number)


def _with_cases(
    context: Context, policy: Policy, entry: ObservationEntry, vector: Vector, whole: Task | None
) -> ObservationEntry:
    """At an episode's first step: the similar cases, and what memory would answer."""
    text = entry.text or ""
    known_text = "" if entry.text_is_masked else text
    provenance = Provenance(_get_origin(context, whole), entry.user_key)
    question = question_for(context, policy, known_text, whole or Task.plain(text), provenance, hide_own=False)
    task = Points.of_task(context.journal.redact(text), vector)
    recalled = recall(policy, context.settings.learning, question, task)
    position = policy.drift.tasks_seen + 1 if context.settings.learning.enabled else None
    entry = replace(entry, cases=recalled.cases, position=position, basis=question.basis)
    correction_basis = None if question.correction_basis == question.basis else question.correction_basis
    entry = replace(entry, labels_only=question.audience.labels_only, correction_basis=correction_basis)
    if recalled.suggestion is None or context.opened.environment.tool_specs:
        return entry
    if whole and whole.terms and not keeps_to(whole.terms, recalled.suggestion.answer):
        return entry
    return replace(entry, suggestion=recalled.suggestion.answer, vote=recalled.suggestion.vote)
