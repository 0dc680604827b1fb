"""Classifying the episodes that a lesson was written from, which decides what it takes to reach end users."""

from collections.abc import Container, Iterable
from typing import Protocol

from safla.learning import marks
from safla.learning.lessons import SourceKind
from safla.projections.provenance import get_provenance, is_shared
from safla.records.entry import Entry
from safla.records.feedback import FeedbackEntry
from safla.records.iterations import ObservationEntry
from safla.records.tasks import TaskEntry


class EpisodeReader(Protocol):
    def episode[R: Entry](self, episode: str, *entry_types: type[R]) -> list[R]: ...

    def read_task(self, episode: str) -> TaskEntry | None: ...


def classify_sources(reader: EpisodeReader, episodes: Iterable[str], choices: Container[str]) -> SourceKind:
    """Return the most restrictive kind among `episodes`. `choices` holds the keys of the scope's labels."""
    kinds = {_classify_episode(reader, episode, choices) for episode in episodes}
    if "private" in kinds:
        return "private"
    return "labels" if "labels" in kinds else "shared"


def _classify_episode(reader: EpisodeReader, episode: str, choices: Container[str]) -> SourceKind:
    observation = next(iter(reader.episode(episode, ObservationEntry)), None)
    if observation is None:
        return "private"
    provenance = get_provenance(observation, reader.read_task)
    feedback = reader.episode(episode, FeedbackEntry)
    is_all_shared = all(is_shared(entry, observation, provenance, choices) for entry in feedback)
    if provenance.origin == "environment" and is_all_shared:
        return "shared"
    # The reflector reads the system prompt, and answers that can repeat a context or tool results.
    has_private_parts = provenance.public_task is not None or marks.setting(observation.text or "") != 0
    has_private_parts = has_private_parts or any(entry.answer_from_tools for entry in feedback)
    if feedback and is_all_shared and observation.text is not None and not has_private_parts:
        return "shared"
    labels_only = observation.labels_only if observation.origin else bool(choices)
    return "labels" if labels_only and all(entry.share is not False for entry in feedback) else "private"
