"""What `forget` needs to know about each episode of a scope, collected in one pass over its entries."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from safla.records.entry import Entry
from safla.records.feedback import CaseEntry
from safla.records.iterations import DecisionEntry


@dataclass(slots=True)
class EpisodeSummary:
    opening_entry_id: int | None = None
    """The entry that has its task. None if that is erased."""
    task_hash: int | None = None
    is_task_redacted: bool = False
    """Different tasks can have the same `task_hash` once they are redacted."""
    is_from_memory: bool = False
    """Memory gave an answer in the model's place."""
    prompt_sources: set[str] = field(default_factory=set)
    """The ids of the cases and lessons in its prompts."""


def add_to_index(index: dict[str, EpisodeSummary], entry: Entry) -> None:
    if not entry.episode or (isinstance(entry, CaseEntry) and entry.label):
        return
    if entry.episode not in index:
        index[entry.episode] = EpisodeSummary()
    summary = index[entry.episode]
    if entry.opening_task:
        summary.opening_entry_id = entry.id
        summary.task_hash = hash(entry.opening_task.strip())
        summary.is_task_redacted = "text" in entry.masked
    elif isinstance(entry, DecisionEntry):
        summary.prompt_sources.update(entry.cases or (), entry.lessons or ())
        summary.is_from_memory |= entry.source == "memory" or entry.overruled


def find_same_tasks(index: dict[str, EpisodeSummary], episodes: Iterable[str]) -> set[str]:
    """Return every episode whose task equals that of one of `episodes`."""
    summaries = [index[episode] for episode in episodes if episode in index]
    task_hashes = {summary.task_hash for summary in summaries if not summary.is_task_redacted} - {None}
    return {episode for episode, summary in index.items() if summary.task_hash in task_hashes}
