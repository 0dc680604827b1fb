"""Why an answer was given: who gave it, what it rested on, and what was said of it."""

from dataclasses import dataclass
from typing import Any

from safla.config import Loop
from safla.errors import NotFound
from safla.learning.answers import keyed
from safla.projections.journal import Journal
from safla.projections.provenance import get_provenance, is_shared, needs_share
from safla.projections.revisions import Revisions
from safla.projections.tasks import stored_task
from safla.records import episode_ids
from safla.records.feedback import FeedbackEntry
from safla.records.held import HeldFeedbackEntry, ResolutionEntry
from safla.records.iterations import ObservationEntry
from safla.records.runs import Run
from safla.service import iterations, moments, past_answers
from safla.service.agents import OpenAgent
from safla.service.moments import CaseThen, LessonThen
from safla.service.past_answers import GivenAnswer
from safla.storage.ledger import Ledger


@dataclass(frozen=True)
class GivenFeedback:
    at: str
    score: float | None
    """On a scale of 0 to 1. While it is held, it is as the end user gave it."""
    expected: Any
    note: str | None
    signal: str | None
    implicit: str | None
    metadata: dict[str, Any]
    held: bool
    """It waits for a person, and has taught nothing."""
    share: bool | None
    """As it was given."""
    shared: bool
    """As in the receipt: any user's request may use it."""


@dataclass(frozen=True)
class Explanation(GivenAnswer):
    """What `Agent.explain` returns. All but the feedback is as it was when the answer was given."""

    context: Any
    reason: str
    """Why that source answered, in a sentence."""
    rationale: str | None
    strategy: str | None
    version: int
    """Of the policy."""
    cases: list[CaseThen]
    """Those that memory's answer came from, and those that a model was shown."""
    lessons: list[LessonThen]
    """Those that were shown."""
    prompt: list[dict[str, Any]] | None
    """The messages, or None where no model was asked."""
    prompt_is_exact: bool
    """False where the very prompt cannot be rebuilt, and `prompt` only comes near it."""
    feedback: list[GivenFeedback]
    needs_share: bool
    """As in `QueueItem`."""


def explain(agent: OpenAgent, answer_id: str, scope: str | None = None) -> Explanation:
    run = _run_of(agent.ledger, str(answer_id), agent=agent.settings.name)
    return _explained(agent.ledger, run, str(answer_id), agent.bound_scope(scope), agent.settings)


def explain_any(ledger: Ledger, answer_id: str) -> Explanation:
    """Of whichever agent and scope."""
    return _explained(ledger, _run_of(ledger, answer_id), answer_id, None, None)


def _run_of(ledger: Ledger, answer_id: str, **where: str) -> Run:
    runs = ledger.runs(id=episode_ids.run_of(answer_id), **where)
    if not runs:
        raise _no_such_answer(answer_id)
    return runs[0]


def _no_such_answer(answer_id: str) -> NotFound:
    return NotFound(f"There is no answer with the id {answer_id!r}. Check --db; `safla answers` lists them.")


def _explained(ledger: Ledger, run: Run, answer_id: str, scope: str | None, own: Loop | None) -> Explanation:
    steps = iterations.of_episode(ledger, ledger.line(run), answer_id)
    if not steps or scope not in (None, steps[0].scope):
        raise _no_such_answer(answer_id)
    journal = Journal(ledger, ledger.line(run))
    task = stored_task(journal, answer_id)
    if task is None:
        raise NotFound(f"The answer {answer_id!r} was forgotten or has expired, so it can no longer be explained.")
    last = steps[-1]
    moment = moments.of_iteration(ledger, run, last, own)
    observation = journal.episode(answer_id, ObservationEntry)[0]
    given = past_answers.describe(journal, observation, task, last)
    behind_memory = {case.id for case in moment.memorys_cases}
    return Explanation(
        **vars(given),
        context=task.context,
        reason=moment.reason,
        rationale=last.rationale,
        strategy=last.strategy,
        version=last.version,
        cases=[*moment.memorys_cases, *(case for case in moment.policy.cases_shown if case.id not in behind_memory)],
        lessons=[lesson for lesson in moment.policy.lessons if lesson.shown],
        prompt=moment.prompt.messages if moment.prompt else None,
        prompt_is_exact=moment.prompt is None or moment.prompt.exact,
        feedback=_feedback_on(journal, observation, own),
        needs_share=needs_share(observation, journal.read_task, has_choices=bool(own and own.choices)),
    )


def _feedback_on(journal: Journal, observation: ObservationEntry, own: Loop | None) -> list[GivenFeedback]:
    """What stands and what waits for a person, oldest first."""
    episode = observation.episode
    provenance = get_provenance(observation, journal.read_task)
    choices = keyed(tuple(own.choices or ()) if own else ())
    revisions = Revisions.of_episode(journal.ledger, journal.line, episode)
    resolved = {entry.held for entry in journal.episode(episode, ResolutionEntry)}
    entries: list[FeedbackEntry | HeldFeedbackEntry] = journal.episode(episode, FeedbackEntry, HeldFeedbackEntry)
    return [
        _described(
            entry, shared=isinstance(entry, FeedbackEntry) and is_shared(entry, observation, provenance, choices)
        )
        for entry in revisions.standing(entries)
        if entry.id not in resolved
    ]


def _described(entry: FeedbackEntry | HeldFeedbackEntry, *, shared: bool) -> GivenFeedback:
    return GivenFeedback(
        at=entry.at,
        score=entry.score,
        expected=entry.expected,
        note=entry.note,
        signal=entry.signal,
        implicit=entry.implicit,
        metadata=dict(entry.metadata or {}),
        held=isinstance(entry, HeldFeedbackEntry),
        share=entry.share,
        shared=shared,
    )
