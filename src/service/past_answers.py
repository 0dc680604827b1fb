"""Finding the answers that were given, by their text, their user, their metadata or their date."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from safla.errors import InputError, NotFound
from safla.learning.answers import same_answer
from safla.projections.journal import Journal
from safla.projections.revisions import Revisions
from safla.projections.tasks import stored_task
from safla.records import task_display
from safla.records.feedback import FeedbackEntry
from safla.records.iterations import DecisionEntry, ObservationEntry
from safla.records.tasks import Task
from safla.records.words import GOOD
from safla.service import iterations
from safla.service.agents import OpenAgent
from safla.service.answer_filter import SEARCHED_FIELDS, AnswerFilter, EpisodeMatcher
from safla.service.iterations import Iteration
from safla.service.periods import Period
from safla.storage import task_search
from safla.storage.queries import Line
from safla.storage.task_search import Clue


@dataclass(frozen=True)
class MemorysPart:
    """What memory would have done, where SAFLA only watched."""

    would_answer: bool
    """It would have answered, and spared the call."""
    answer: Any
    """Its best guess, or None if it had none."""


@dataclass(frozen=True)
class GivenAnswer:
    """What `Agent.answers` lists: an answer with its task, as redaction left them."""

    id: str
    at: str
    """When it was asked, in UTC and in ISO form."""
    task: Any
    answer: Any
    """As a JSON value. After advice, it is what your own agent said, if you recorded that."""
    source: str
    confidence: float | None
    scope: str
    user: str | None
    """The end user who asked, as redaction left the id."""
    metadata: dict[str, Any]
    score: float | None
    """The mean of its feedback, on a scale of 0 to 1."""
    expected: Any
    """The latest correction."""
    note: str | None
    """The latest that came with its feedback."""
    watched: MemorysPart | None
    """None unless a server that only watches gave it."""


def find(
    agent: OpenAgent,
    answer_filter: AnswerFilter,
    period: Period,
    *,
    scope: str | None,
    limit: int | None,
    before: str | None = None,
    only_complaints: bool = False,
) -> list[GivenAnswer]:
    """The latest first, of those that were asked `before` the answer with that id.

    It needs no projection, so it does not read the whole ledger.
    """
    if limit is not None and (isinstance(limit, bool) or not isinstance(limit, int) or limit < 1):
        raise InputError(f"`limit` must be a whole number from 1 up, or None for all; got {limit!r}.")
    if not isinstance(scope, str | None):
        raise InputError(f"A scope must be text; got {scope!r}.")
    journal = Journal(agent.ledger, Line(agent.settings.name))
    tenant = agent.settings.scope if scope is None else scope
    clues = answer_filter.build_clues() + ([Clue([FeedbackEntry])] if only_complaints else [])
    below = _first_entry_of(journal, before) if before else None
    openings = task_search.openings(
        agent.ledger.database, journal.line, tenant, clues, since=period.since, until=period.until, below=below
    )
    answers = _iterate_answers(journal, openings, answer_filter)
    found = list(islice(filter(_drew_complaint, answers) if only_complaints else answers, limit))
    if not found and answer_filter.is_changed_by(agent.setup.journal().redact):
        raise InputError("What you look for is redacted before it is stored, so no answer has it. Use another clue.")
    return found


def describe(journal: Journal, opening: ObservationEntry, task: Task, last: Iteration) -> GivenAnswer:
    return GivenAnswer(
        id=opening.episode,
        at=opening.at,
        task=task_display.without_marks(task.value),
        answer=last.answer,
        source=last.source,
        confidence=last.confidence,
        scope=opening.scope,
        user=task.user,
        metadata=dict(task.metadata or {}),
        score=last.score,
        expected=last.expected,
        note=_latest_note(journal, opening.episode),
        watched=_memorys_part(journal, opening),
    )


def _latest_note(journal: Journal, episode: str) -> str | None:
    noted = [entry for entry in journal.episode(episode, FeedbackEntry) if entry.note]
    if noted:
        noted = list(Revisions.of_episode(journal.ledger, journal.line, episode).standing(noted))
    return noted[-1].note if noted else None


def _drew_complaint(given: GivenAnswer) -> bool:
    """A note with no score counts as one, as it does in the queue."""
    if given.score is not None:
        return given.score < GOOD
    return given.note is not None or (given.expected is not None and not same_answer(given.expected, given.answer, ()))


def _memorys_part(journal: Journal, opening: ObservationEntry) -> MemorysPart | None:
    decision = journal.episode(opening.episode, DecisionEntry)[0]
    return MemorysPart(decision.would_stand_in, opening.suggestion) if decision.watched else None


def _first_entry_of(journal: Journal, answer_id: str) -> int:
    observations = journal.episode(answer_id, ObservationEntry)
    if not observations:
        raise NotFound(f"There is no answer with the id {answer_id!r} to go on from.")
    return observations[0].id


def _iterate_answers(
    journal: Journal, openings: Iterator[ObservationEntry], answer_filter: AnswerFilter
) -> Iterator[GivenAnswer]:
    for opening in openings:
        if not _matches_filter(journal, opening.episode, answer_filter):
            continue
        task = stored_task(journal, opening.episode, with_pictures=False)
        steps = iterations.of_episode(journal.ledger, journal.line, opening.episode)
        # `ask` raises on a reply that cannot be used, so nobody was given that.
        if task and steps and steps[-1].done and steps[-1].skipped != "unusable":
            yield describe(journal, opening, task, steps[-1])


def _matches_filter(journal: Journal, episode: str, answer_filter: AnswerFilter) -> bool:
    if answer_filter.is_empty:
        return True
    matcher = EpisodeMatcher(answer_filter)
    for entry in journal.ledger.of_episode(journal.line, episode, *SEARCHED_FIELDS):
        matcher.add_entry(entry)
    return bool(matcher.get_matches())
