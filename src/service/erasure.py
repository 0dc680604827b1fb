"""Forgetting for good. Only this, retention and a change of embedding model are not appends.

What is erased follows from the role that each kind of entry declares for its fields, so no kind can escape it.
"""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any

from safla.errors import InputError, NotFound
from safla.learning.characters import folded
from safla.records import codec, copies, episode_ids
from safla.records.calls import WriteEntry
from safla.records.entry import TextRole
from safla.records.feedback import CaseEntry, ErasureEntry, FeedbackEntry
from safla.records.held import HeldFeedbackEntry
from safla.records.iterations import DecisionEntry, ObservationEntry
from safla.records.kinds import AnyEntry
from safla.records.lessons import LessonEntry, ReflectionEntry
from safla.records.runs import RowsEntry, SettingsEntry
from safla.records.text_values import extract_texts
from safla.records.users import resolve_user
from safla.records.words import LOOPS_SCOPE
from safla.runtime import verdicts
from safla.runtime.context import Context
from safla.service.agents import OpenAgent
from safla.service.answer_filter import AnswerFilter
from safla.service.erasure_selection import (
    REPLAY_PREFIX,
    Selection,
    read_entries,
    select_by_filter,
    select_by_id,
    select_scope,
)
from safla.service.other_scopes import collect_user_texts, find_other_scopes
from safla.service.quotes import CopyFinder, Quotes, is_episode_independent
from safla.storage import checkpoint_text
from safla.storage.ledger import ERASED_AT_ONCE

LEAST_SOUGHT = 3
"""Characters. A wide one counts as two, since two make a whole name in Chinese."""


@dataclass(frozen=True)
class Forgotten:
    """What `Agent.forget` erased, or with `dry_run` would erase."""

    cases: list[str]
    flagged_lessons: list[str]
    """They were drawn from a forgotten case. Any that quoted it are erased and retired too. Candidates that `improve`
    wrote are among them. Once promoted, such instructions stay in force until they are rolled back."""
    duplicate_cases: list[str]
    """Only with an `id`: the retained cases with the same task. They are other users', or name no user."""
    other_scopes: list[str]
    """The agent's other scopes that still have the text, the user or the metadata. Nothing in them is erased."""


@dataclass
class _ErasurePlan:
    episodes: set[str]
    quotes: Quotes = field(default_factory=Quotes)
    """The texts to erase from checkpoints, alerts and stored choices."""
    user: str | None = None
    is_whole_scope: bool = False
    erased_entry_ids: set[int] = field(default_factory=set)
    """The entries that lose all their text, and their vectors."""
    erased_fields: dict[int, set[str]] = field(default_factory=dict)
    """The fields that other entries lose, by entry id."""

    def is_quoted_in(self, value: Any) -> bool:
        """For a value of the scope's own."""
        return self.is_whole_scope or self.quotes.are_in(value)


def forget(
    agent: OpenAgent,
    case_id: str | None,
    answer_filter: AnswerFilter,
    *,
    scope: str | None = None,
    everything: bool = False,
    dry_run: bool = False,
) -> Forgotten:
    """Erase the case with `case_id`, the scope's cases that match `answer_filter`, or the whole scope."""
    _validate_arguments(case_id, answer_filter, scope, everything=everything)
    context = agent.context(scope)
    if everything:
        forgotten = _forget_tenant(context, dry_run=dry_run)
    else:
        if case_id is not None:
            context = context.at({"scope": _get_case_scope(context, case_id, agent.bound_scope(scope))})
        forgotten = _forget_cases(context, case_id, answer_filter, dry_run=dry_run)
    if not dry_run:
        context.journal.drop_erased_text()
        agent.ledger.database.compact()
    return forgotten


def _validate_arguments(
    case_id: str | None, answer_filter: AnswerFilter, scope: str | None, *, everything: bool
) -> None:
    has_id, has_filter = case_id is not None, not answer_filter.is_empty
    if everything and (has_id or has_filter or not scope):
        raise InputError("To forget everything of a tenant, name its scope, and give no id, text, user or metadata.")
    if not everything and has_id == has_filter:
        raise InputError("Give either `id`, or at least one of `containing`, `user` and `metadata`.")
    if answer_filter.text and _width(answer_filter.text.strip()) < LEAST_SOUGHT:
        raise InputError(f"`containing` must have three or more characters; got {answer_filter.text!r}.")


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) == "W" else 1 for character in text)


def _get_case_scope(context: Context, case_id: str, bound_scope: str | None) -> str:
    match context.journal.episode(case_id, ObservationEntry, CaseEntry):
        case [first, *_] if bound_scope in (None, first.scope):
            return first.scope
    raise NotFound(f"Agent {context.settings.name!r} has no case with the id {case_id!r}.")


def _forget_cases(context: Context, case_id: str | None, answer_filter: AnswerFilter, *, dry_run: bool) -> Forgotten:
    # With `user` or `metadata`, other users' occurrences of the text are out of the search's range.
    is_text_search = bool(answer_filter.text) and not (answer_filter.user or answer_filter.metadata)
    search_texts = [folded(answer_filter.text)] if is_text_search else []
    with context.writing():
        selection = select_by_filter(context, answer_filter) if case_id is None else select_by_id(context, case_id)
        user_texts = set() if answer_filter.text else collect_user_texts(context, selection.episodes)
        plan = _build_plan(context, selection, Quotes(sought=search_texts), answer_filter)
        forgotten = _apply_plan(context, plan, dry_run=dry_run)
    other_scopes = find_other_scopes(context, answer_filter, Quotes(user_texts, search_texts))
    return replace(forgotten, duplicate_cases=_get_case_ids(selection.duplicates), other_scopes=other_scopes)


def _forget_tenant(context: Context, *, dry_run: bool) -> Forgotten:
    """Its improvement loops have a scope of their own."""
    cases, flagged_lessons = [], []
    with context.writing():
        for scope in (context.scope, context.scope + LOOPS_SCOPE):
            scope_context = context.at({"scope": scope})
            entry_ids = {entry.id for entry in read_entries(scope_context)}
            if entry_ids or scope == context.scope:
                plan = _ErasurePlan(select_scope(scope_context), is_whole_scope=True, erased_entry_ids=entry_ids)
                forgotten = _apply_plan(scope_context, plan, dry_run=dry_run)
                cases += forgotten.cases
                flagged_lessons += forgotten.flagged_lessons
    return Forgotten(cases, flagged_lessons, duplicate_cases=[], other_scopes=[])


def _build_plan(context: Context, selection: Selection, search: Quotes, answer_filter: AnswerFilter) -> _ErasurePlan:
    """`search` has the text to erase wherever it occurs, if there is one."""
    episodes = selection.episodes
    is_user_search = not (answer_filter.text or answer_filter.metadata)
    plan = _ErasurePlan(episodes, user=answer_filter.user if is_user_search else None)
    observations = (entry for episode in episodes for entry in context.journal.episode(episode, ObservationEntry))
    tasks = {(entry.text or "").strip() for entry in observations}
    finder = CopyFinder(context, episodes, selection.index)
    for entry in read_entries(context):
        if _is_forgotten_entry(entry, plan, tasks):
            plan.erased_entry_ids.add(entry.id)
            continue
        finder.add_entry(entry)
        if fields := _get_derived_fields(entry, episodes) | _get_matching_fields(entry, search):
            plan.erased_fields[entry.id] = fields
    copied_fields = finder.get_copied_fields()
    for entry_id, fields in copied_fields.items():
        plan.erased_fields.setdefault(entry_id, set()).update(fields)
    quoting_entries = [
        entry
        for entry in _read_by_ids(context, plan.erased_fields)
        if is_episode_independent(entry) and (entry.id in copied_fields or _get_matching_fields(entry, search))
    ]
    plan.erased_entry_ids.update(entry.id for entry in quoting_entries)
    lesson_texts = extract_texts([entry.text for entry in quoting_entries if isinstance(entry, LessonEntry)])
    plan.quotes = Quotes([*finder.get_private_quotes(), *lesson_texts], search.sought)
    return plan


def _is_forgotten_entry(entry: AnyEntry, plan: _ErasurePlan, tasks: set[str]) -> bool:
    match entry:
        case SettingsEntry():
            return entry.task is not None and entry.task.strip() in tasks
        case FeedbackEntry() | HeldFeedbackEntry() if plan.user and resolve_user(None, entry.metadata) == plan.user:
            # The user's feedback, even on an answer that is retained.
            return True
    return entry.episode in plan.episodes and not is_episode_independent(entry)


def _get_derived_fields(entry: AnyEntry, episodes: set[str]) -> set[str]:
    """Return the fields that were written with a forgotten case in the prompt, and so may paraphrase it."""
    match entry:
        case ReflectionEntry() if not episodes.isdisjoint(entry.sources or ()):
            return {"critique"}
        case DecisionEntry() if not episodes.isdisjoint(entry.cases):
            return {"rationale", "action"} if entry.source == "advice" else {"rationale"}
    return set()


def _get_matching_fields(entry: AnyEntry, search: Quotes) -> set[str]:
    """Return the fields that have the search text, although they do not make their episode match, like a rationale."""
    if not search.sought:
        return set()
    excluded_roles = () if is_episode_independent(entry) else (TextRole.GIVEN, TextRole.ATTACHED)
    return {text.field for text in codec.texts(entry) if text.role not in excluded_roles and search.are_in(text.value)}


def _read_by_ids(context: Context, entry_ids: Iterable[int]) -> Iterable[AnyEntry]:
    batches = batched(sorted(entry_ids), ERASED_AT_ONCE, strict=False)
    return (entry for batch in batches for entry in context.journal.ledger.by_ids(batch))


def _apply_plan(context: Context, plan: _ErasurePlan, *, dry_run: bool) -> Forgotten:
    with context.reading() as view:
        flagged = [
            lesson.id
            for lesson in view.policy.book.lessons.values()
            if lesson.origin in plan.erased_entry_ids or not plan.episodes.isdisjoint(lesson.sources)
        ]
        amendments = view.policy.candidates.amendments.values()
        flagged += [amendment.id for amendment in amendments if not plan.episodes.isdisjoint(amendment.sources)]
    if not dry_run:
        _erase(context, plan)
    return Forgotten(_get_case_ids(plan.episodes), flagged, duplicate_cases=[], other_scopes=[])


def _get_case_ids(episodes: set[str]) -> list[str]:
    """Return `episodes` without replays and stored rows, which only repeat another episode."""
    rows = {episode_ids.row_of(episode) for episode in episodes if episode_ids.row_of(episode) != episode}
    return sorted(episode for episode in episodes - rows if not episode.startswith(REPLAY_PREFIX))


def _erase(context: Context, plan: _ErasurePlan) -> None:
    ledger = context.journal.ledger
    changed_episodes = set(plan.episodes)
    with context.writing() as view:
        for entry in _read_by_ids(context, plan.erased_fields):
            ledger.erase_fields(entry, codec.without(entry, plan.erased_fields[entry.id]))
            changed_episodes.add(entry.episode)
        for entry in _read_by_ids(context, plan.erased_entry_ids):
            if isinstance(entry, WriteEntry):
                ledger.erase_undo_copy(entry)
        for lesson in list(view.policy.book.live.values()):
            if lesson.origin in plan.erased_entry_ids:
                verdicts.settle(context, lesson, "retired", "it quoted a forgotten case")
        ledger.erase(sorted(plan.erased_entry_ids))
        ledger.erase_pictures(context.settings.name, plan.episodes)
        _erase_copies(context, plan)
        runs = {run.id for run in ledger.runs(agent=context.settings.name)}
        erasure = checkpoint_text.Erasure(
            plan.episodes, changed_episodes, plan.quotes.are_in, context.scope, runs, plan.is_whole_scope, plan.user
        )
        checkpoint_text.erase(ledger.database, erasure)
        context.recorder.append(ErasureEntry(episodes=sorted(plan.episodes)))


def _erase_copies(context: Context, plan: _ErasurePlan) -> None:
    ledger = context.journal.ledger
    holders = [entry for kind in copies.HOLDERS for entry in ledger.on_every_branch(context.settings.name, kind)]
    # The summary of a run's stored rows names no scope, but its settings do.
    runs = {entry.run_id for entry in holders if isinstance(entry, SettingsEntry) and entry.scope == context.scope}
    for entry in holders:
        is_ours = entry.run_id in runs if isinstance(entry, RowsEntry) else entry.scope == context.scope
        kept = copies.without(entry, plan.is_quoted_in)
        if is_ours and codec.data_of(kept) != codec.data_of(entry):
            ledger.replace_data(kept)
