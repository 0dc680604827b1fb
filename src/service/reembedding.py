"""Moving an agent to another embedding model. Its vectors are made again from the texts that the ledger holds."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from safla.errors import ModelError
from safla.learning import lessons
from safla.learning.divergence import Vector
from safla.models.embeddings import Embedder
from safla.records import codec
from safla.records.entry import Place
from safla.records.feedback import ReembeddingEntry
from safla.records.iterations import ObservationEntry
from safla.records.kinds import AnyEntry
from safla.records.lessons import LessonEntry
from safla.records.runs import MAIN, SettingsEntry, StoredSettings
from safla.runtime.embedder_check import embedded_text
from safla.runtime.setup import Setup
from safla.runtime.toolboxes import passages_cache
from safla.runtime.verdicts import anchor_of
from safla.service.agents import OpenAgent, stored_name
from safla.storage.backend import Live
from safla.storage.ledger import Ledger
from safla.storage.queries import Line

BATCH = 500
TYPICAL_TASKS = 500
"""How many of a scope's latest tasks show what a typical similarity is."""
ALL_ALIKE = 0.999


def reembed(agent: OpenAgent) -> int:
    """Move what the agent has learned to the embedding model of its settings. Returns how many vectors it replaced."""
    setup = agent.setup
    ledger = agent.ledger
    name = stored_name(ledger, setup.settings.name)
    _refuse_live_runs(ledger, name)
    vectors = _NewVectors(setup.models.unchecked_embedder)
    # The slow part comes before the transaction, so that other writers wait only for what they add meanwhile.
    for batch in _batches(ledger.with_vectors(name)):
        vectors.prepare(batch)
    with ledger.database.transaction():
        _refuse_live_runs(ledger, name)
        count = _replace_vectors(ledger, name, vectors)
        _replace_settings(setup)
        _record(setup)
        passages_cache(setup).unlink(missing_ok=True)
    ledger.checked_embedders.pop(name, None)
    return count


class _NewVectors:
    """The new model's vector for each text. None is embedded twice."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._by_text: dict[str, Vector] = {}
        # This also shows that the model works, where the agent has nothing to embed yet.
        self._shape = embedder("SAFLA").shape

    def __getitem__(self, text: str) -> Vector:
        self._embed([text])
        return self._by_text[text]

    def prepare(self, entries: list[AnyEntry]) -> None:
        """Embeds their texts together, which takes fewer requests."""
        # A later step of tool use needs no vector of its own, and has much text.
        first_steps = [entry for entry in entries if not (isinstance(entry, ObservationEntry) and entry.step_number)]
        self._embed([text for text in map(embedded_text, first_steps) if text is not None])

    def _embed(self, texts: list[str]) -> None:
        new = [text for text in dict.fromkeys(texts) if text not in self._by_text]
        for text, vector in zip(new, self._embedder.many(new), strict=True):
            if vector.shape != self._shape:
                raise ModelError("The embedding model gave vectors of different widths. The agent is unchanged.")
            self._by_text[text] = vector


@dataclass(frozen=True)
class _Task:
    """An episode's task, as each of the two models sees it."""

    old: Vector
    new: Vector


class _Translator:
    """Gives each entry the vector that it would have had with the new model."""

    def __init__(self, vectors: _NewVectors) -> None:
        self._vectors = vectors
        self._tasks_by_episode: dict[str, _Task] = {}
        self._latest_by_scope: dict[str, deque[_Task]] = defaultdict(lambda: deque(maxlen=TYPICAL_TASKS))

    def vector_of(self, entry: AnyEntry) -> Vector | None:
        """For any entry but a lesson. They must come in order."""
        text = embedded_text(entry)
        if text is None or entry.vector is None:
            return None
        if entry.opening_task is not None:
            opening = _Task(entry.vector, self._vectors[text])
            self._tasks_by_episode[entry.episode] = opening
            self._latest_by_scope[entry.scope].append(opening)
        task = self._tasks_by_episode.get(entry.episode)
        # A later step of tool use has the vector of its task.
        if task and np.array_equal(task.old, entry.vector):
            return task.new
        return self._vectors[text]

    def lesson(self, entry: LessonEntry) -> LessonEntry:
        """Lessons come last, because their anchors and radii follow from the tasks."""
        if entry.text is None or entry.vector is None:
            return replace(entry, vector=None)
        meaning = self._vectors[entry.text]
        episodes = entry.about or entry.sources or ()
        sources = [task.new for task in map(self._tasks_by_episode.get, episodes) if task]
        anchor = anchor_of([self._vectors[text] for text in entry.only_like] or sources, meaning)
        radius = entry.radius
        if radius is not None:
            _, old_anchor = entry.vector.reshape(2, -1)
            radius = _rescaled(radius, _Task(old_anchor, anchor), self._latest_by_scope[entry.scope])
        return replace(entry, vector=np.array([meaning, anchor]), radius=radius)


def _rescaled(radius: float, anchor: _Task, tasks: Iterable[_Task]) -> float:
    """Models differ in how alike they find any two texts. The radius keeps its place between typical and the same."""
    comparable = [task for task in tasks if task.old.shape == anchor.old.shape]
    if not comparable:
        return radius
    old_typical = float(np.median([task.old @ anchor.old for task in comparable]))
    similarities = np.array([task.new @ anchor.new for task in comparable])
    if old_typical > ALL_ALIKE:
        return lessons.radius(similarities)
    share = (radius - old_typical) / (1 - old_typical)
    typical = float(np.median(similarities))
    return round(typical + share * (1 - typical), 4)


def _replace_vectors(ledger: Ledger, name: str, vectors: _NewVectors) -> int:
    translator = _Translator(vectors)
    lesson_entries: list[LessonEntry] = []
    count = 0
    for batch in _batches(ledger.with_vectors(name)):
        vectors.prepare(batch)
        lesson_entries += [entry for entry in batch if isinstance(entry, LessonEntry)]
        others = [entry for entry in batch if not isinstance(entry, LessonEntry)]
        ledger.replace_vectors({entry.id: translator.vector_of(entry) for entry in others})
        count += len(batch)
    for lesson in map(translator.lesson, lesson_entries):
        ledger.replace_vectors({lesson.id: lesson.vector})
        ledger.replace_data(lesson)
    return count


def _replace_settings(setup: Setup) -> None:
    """Those of the runs too, so that each can still be resumed or forked."""
    ledger = setup.ledger
    name = setup.settings.name
    stored = ledger.agents()[name]
    settings = StoredSettings(_with_embeddings(stored.loop, setup), stored.folder)
    ledger.replace_embeddings(name, setup.models.embeddings_name, settings)
    for entry in ledger.on_every_branch(name, SettingsEntry):
        ledger.replace_data(replace(entry, loop=_with_embeddings(entry.loop, setup)))


def _with_embeddings(loop: codec.Json, setup: Setup) -> codec.Json:
    chosen = setup.loop_values.get("models", {}).get("embeddings", "local")
    return loop | {"models": loop.get("models", {}) | {"embeddings": chosen}}


def _record(setup: Setup) -> None:
    """Not through a journal, which would read the whole branch while every other writer waits."""
    ledger = setup.ledger
    name = setup.settings.name
    standing = ledger.runs(agent=name, kind="serve", branch=MAIN) or [ledger.add_run(name, "serve", 0)]
    entry = ReembeddingEntry(embeddings=setup.models.embeddings_name)
    ledger.insert(Line(name), entry, Place(run_id=standing[0].id), None)


def _refuse_live_runs(ledger: Ledger, name: str) -> None:
    for run in ledger.runs(agent=name):
        if ledger.database.is_held(run.id):
            raise Live(run.id)


def _batches(entries: Iterator[AnyEntry]) -> Iterator[list[AnyEntry]]:
    while batch := list(islice(entries, BATCH)):
        yield batch
