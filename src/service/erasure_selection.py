"""Selects the episodes that `forget` erases."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from safla.errors import InputError
from safla.projections.provenance import get_provenance
from safla.records import episode_ids
from safla.records.feedback import CaseEntry
from safla.records.iterations import ClaimEntry, ObservationEntry
from safla.records.kinds import AnyEntry
from safla.records.runs import DelegationEntry, RowEntry
from safla.records.tasks import TaskEntry
from safla.runtime import stored_rows
from safla.runtime.context import Context
from safla.service.answer_filter import AnswerFilter, EpisodeMatcher, EpisodeUsers
from safla.service.episode_index import EpisodeSummary, add_to_index, find_same_tasks
from safla.service.later_turns import find_later_turns
from safla.storage.queries import Line

REPLAY_PREFIX = "replay-"
"""Format 1 answered a stored case again under an episode id with this prefix."""


@dataclass(frozen=True)
class Selection:
    episodes: set[str]
    index: dict[str, EpisodeSummary]
    """Of all the scope's episodes."""
    duplicates: set[str] = field(default_factory=set)
    """Retained episodes with the same task as the one that was selected by id."""


def read_entries(context: Context) -> Iterator[AnyEntry]:
    """Return the scope's entries that have text, on every branch, in ledger order."""
    return context.journal.ledger.with_text(context.settings.name, context.scope)


def select_scope(context: Context) -> set[str]:
    episodes = {entry.episode for entry in read_entries(context) if not entry.repeats_other_cases}
    return episodes - {""}


def select_by_filter(context: Context, answer_filter: AnswerFilter) -> Selection:
    matcher, index = _scan_scope(context, answer_filter)
    episodes = matcher.get_matches()
    if not episodes and answer_filter.is_changed_by(context.journal.redact):
        raise InputError(
            "`containing` or `metadata` is redacted before it is stored, so no case has it. Forget by `id` or `user`."
        )
    return Selection(_add_dependents(context, episodes, index, matcher.users), index)


def select_by_id(context: Context, episode: str) -> Selection:
    """Select the episode, and the same task from the same owner: one named user, or the developer's datasets."""
    matcher, index = _scan_scope(context, AnswerFilter.from_arguments())
    same_tasks = find_same_tasks(index, [episode])
    owners = {other: _get_owner(context, index[other], matcher.users) or other for other in same_tasks}
    episodes = {episode} | {other for other, owner in owners.items() if owner == owners[episode]}
    episodes = _add_dependents(context, episodes, index, matcher.users)
    return Selection(episodes, index, same_tasks - episodes)


def _get_owner(context: Context, summary: EpisodeSummary, users: EpisodeUsers) -> int | str | None:
    """Return the episode's user key, or "environment" for a dataset's row. None means an unknown end user."""
    entry = context.journal.ledger.get(summary.opening_entry_id or 0)
    if users.get_key(entry.episode) is not None:
        return users.get_unique_key(entry.episode)
    if isinstance(entry, ObservationEntry | CaseEntry):
        task_entry = next(iter(context.journal.episode(entry.episode, TaskEntry)), None)
        return "environment" if get_provenance(entry, lambda _: task_entry).origin == "environment" else None
    return "environment" if isinstance(entry, RowEntry) and not entry.is_private else None


def _scan_scope(context: Context, answer_filter: AnswerFilter) -> tuple[EpisodeMatcher, dict[str, EpisodeSummary]]:
    matcher = EpisodeMatcher(answer_filter)
    index: dict[str, EpisodeSummary] = {}
    for entry in read_entries(context):
        matcher.add_entry(entry)
        add_to_index(index, entry)
    return matcher, index


def _add_dependents(
    context: Context, episodes: set[str], index: dict[str, EpisodeSummary], users: EpisodeUsers
) -> set[str]:
    """Add the later turns, replays, sub-agents' episodes and stored rows of `episodes`."""
    if not episodes:
        return episodes
    journal = context.journal
    episodes = episodes | find_later_turns(read_entries(context), episodes, users)
    episodes |= {episode for episode in find_same_tasks(index, episodes) if episode.startswith(REPLAY_PREFIX)}
    delegations = [entry for episode in episodes for entry in journal.episode(episode, DelegationEntry)]
    if children := [delegation.child for delegation in delegations]:
        episodes |= {claim.episode for claim in journal.ledger.search(journal.line, ClaimEntry, run_ids=children)}
    rows = Line(context.settings.name, stored_rows.BRANCH)
    row_ids = map(episode_ids.row_of, episodes)
    return episodes | {row_id for row_id in row_ids if journal.ledger.of_episode(rows, row_id, RowEntry)}
