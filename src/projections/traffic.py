"""The stored tasks that duels are drawn from, and which of them each candidate has still to meet."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from safla.learning.amendments import Amendment, Part
from safla.learning.divergence import Vector
from safla.learning.lessons import Lesson

KEPT = 5000


@dataclass(frozen=True, slots=True)
class StoredTask:
    episode: str
    entry: int
    """The observation or the case that holds it."""
    text: str
    vector: Vector
    is_from_data: bool
    """It came from a run or a file, and not from a caller."""
    has_system_prompt: bool
    is_advice: bool = False
    """The caller's own instructions and model answered it."""

    def can_test(self, part: Part) -> bool:
        """Whether a duel on this task would send what its caller gets once a new `part` is promoted."""
        return not self.is_advice and not (part == "instructions" and self.has_system_prompt)


class Pool:
    """The tasks that one trial may still use."""

    def __init__(self, candidate: Lesson | Amendment, seen_texts: Iterable[str]) -> None:
        self.used = 0
        self._candidate = candidate
        self._seen_texts = set(seen_texts)
        """Those that the candidate was written from, or has met."""
        self._from_data: dict[str, StoredTask] = {}
        self._served: dict[str, StoredTask] = {}

    def has_any(self, *, only_from_data: bool) -> bool:
        return bool(self._from_data or (self._served and not only_from_data))

    def tasks(self, *, only_from_data: bool) -> list[StoredTask]:
        return [*self._from_data.values(), *(() if only_from_data else self._served.values())]

    def holds(self, episode: str) -> bool:
        return episode in self._from_data or episode in self._served

    def offer(self, task: StoredTask) -> None:
        if task.text not in self._seen_texts and self._is_eligible(task):
            (self._from_data if task.is_from_data else self._served)[task.episode] = task

    def discard(self, episode: str) -> StoredTask | None:
        return self._from_data.pop(episode, None) or self._served.pop(episode, None)

    def use(self, episode: str) -> None:
        if task := self.discard(episode):
            self.used += 1
            self._seen_texts.add(task.text)

    def _is_eligible(self, task: StoredTask) -> bool:
        if isinstance(self._candidate, Lesson):
            return self._candidate.applies_to(task.vector)
        return task.can_test(self._candidate.part)


class Traffic:
    """Every task is taken in, whatever became of its answer: a trial on complaints alone would accept anything."""

    def __init__(self) -> None:
        self.pools: dict[str, Pool] = {}
        """By the id of each candidate on trial."""
        self._by_text: OrderedDict[str, StoredTask] = OrderedDict()
        self._by_episode: dict[str, StoredTask] = {}

    def add(self, task: StoredTask) -> None:
        """A task that comes again is still one task."""
        if task.text in self._by_text:
            self._by_text.move_to_end(task.text)
            return
        self._by_text[task.text] = self._by_episode[task.episode] = task
        for pool in self.pools.values():
            pool.offer(task)
        if len(self._by_text) > KEPT:
            _, oldest = self._by_text.popitem(last=False)
            self._by_episode.pop(oldest.episode, None)
            for pool in self.pools.values():
                pool.discard(oldest.episode)

    def get_task(self, episode: str) -> StoredTask | None:
        return self._by_episode.get(episode)

    def get_tasks(self) -> list[StoredTask]:
        return list(self._by_text.values())

    def mark_as_advice(self, episode: str) -> None:
        if episode not in self._by_episode:
            return
        task = replace(self._by_episode[episode], is_advice=True)
        self._by_text[task.text] = self._by_episode[episode] = task
        for pool in self.pools.values():
            if pool.discard(episode):
                pool.offer(task)

    def texts_of(self, episodes: Iterable[str]) -> list[str]:
        wanted = set(episodes)
        return [task.text for task in self._by_text.values() if task.episode in wanted]

    def open_pool(self, candidate: str, pool: Pool) -> None:
        self.pools[candidate] = pool
        for task in self._by_text.values():
            pool.offer(task)
