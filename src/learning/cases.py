"""Case memory: remembered tasks, found by similarity."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from safla.learning.answers import as_text, key
from safla.learning.divergence import Vector
from safla.learning.index import Index, Points, highest

SHARED = 0
ANONYMOUS = -1
"""The owner of unshared feedback on a request that named no user. Other owners are users' keys, which are positive."""
ANONYMOUS_RATING = -2
ANONYMOUS_RESTRICTED = -3

NEAR_DUPLICATE = 0.95
MAX_WRONG_ANSWERS = 100
LEAST_COHORT_TO_MOVE = 4
CORRECTIONS_TO_MOVE = 4
ROWS_TO_RENAME = 2
"""A data file is its owner's word, so this many of its rows move a cohort to a label that is new."""


@dataclass
class Rival:
    """An answer that a cohort is corrected to."""

    since: int
    """The `Cases.serial` of the first correction."""
    tasks: set[str] = field(default_factory=set)
    """Those that were corrected. One task that is asked again and again counts once."""
    sources: set[str] = field(default_factory=set)
    """The episodes of those corrections, and of the cases that had voted."""

    def add(self, task: str, sources: list[str]) -> None:
        if key(task) not in self.tasks:
            self.tasks.add(key(task))
            self.sources.update(sources)


@dataclass(eq=False)
class Cohort:
    """The cases that share an answer. When that answer keeps being corrected to another, they all move to it."""

    answer: Any
    name: str
    """The answer's key."""
    size: int = 0
    born: int = 0
    """The `Cases.serial` at which it was made."""
    is_confirmed: bool = False
    """Its answer has been found right."""
    rivals: dict[str, Rival] = field(default_factory=dict)
    """By their keys, the answers that it was corrected to since it was last right."""
    sources: set[str] = field(default_factory=set)
    """The episodes without which a replay of the ledger would not move it."""


@dataclass(eq=False, slots=True)
class Case:
    id: str
    task: str
    answer: Any = None
    """A good answer, if one is known."""
    wrong: list[Any] = field(default_factory=list)
    note: str | None = None
    findings: str | None = None
    verified: bool = False
    """The answer was given as the right one, and was not merely scored well."""
    label: bool = False
    """The task is only the name of a choice: a first guess at what the choice means, never an example."""
    procedure: bool = False
    """The answer is the list of steps that an episode took: an example, never an answer from memory."""
    masked: bool = False
    """Redaction changed the answer, so it is an example and never an answer from memory."""
    weak: bool = False
    """The answer is a model's, and nobody has judged it."""
    held: bool = False
    """The answer is a stray label, which counts for this very task alone until other corrections agree."""
    mistake: str | None = None
    """The key of the answer that was corrected."""
    former_mistakes: tuple[str, ...] = ()
    """The keys of those that earlier corrections of the task replaced. The model may still give them."""
    basis: str | None = None
    """What the answers rested on when that mistake was made."""
    corrected_on: str | None = None
    """The date on which a person gave the answer."""
    owner: int = SHARED
    """Whose task and answers these are. A task has one case for each owner."""
    is_restricted: bool = False
    """Its feedback had `share=False`, so not even a reply that is only labels lets another user use it."""
    note_owner: int = SHARED
    """A shared case can have a note that is not shared."""
    public_task: str | None = None
    """See `Provenance.public_task`."""
    serial: int = 0
    used: int = 0
    cohort: Cohort | None = None
    sources: tuple[str, ...] = ()
    """The episodes that it takes to know all this of the task, which need not include its own."""

    @property
    def is_shared(self) -> bool:
        return self.owner == SHARED

    @property
    def user_key(self) -> int | None:
        """That of the user whose unshared case this is."""
        return self.owner if self.owner > 0 else None

    @property
    def access_key(self) -> int:
        """What `Audience.match_access_keys` goes by. Only restricted cases have one below `ANONYMOUS_RATING`."""
        if self.is_restricted:
            return ANONYMOUS_RESTRICTED if self.user_key is None else -self.user_key
        return ANONYMOUS_RATING if self.owner == ANONYMOUS and self.answer is None else self.owner

    @property
    def present_answer(self) -> Any:
        return self.cohort.answer if self.cohort else self.answer

    @property
    def ballot(self) -> str:
        """The key of the answer that it votes for."""
        return self.cohort.name if self.cohort else key(self.answer)

    @property
    def is_reusable(self) -> bool:
        """Its answer can be given as it stands."""
        return self.answer is not None and not self.procedure and not self.masked

    @property
    def mistakes(self) -> tuple[str, ...]:
        return () if self.mistake is None else (self.mistake, *self.former_mistakes)

    def corrects(self, basis: str | None) -> bool:
        return self.mistake is not None and self.basis == basis

    @property
    def moved(self) -> bool:
        return self.cohort is not None and self.cohort.name != key(self.answer)


class Cases:
    """The cases that feedback gave, grouped into cohorts by answer."""

    def __init__(self) -> None:
        self.serial = 0
        """How many cases were ever added, which serves as a clock."""
        self.stale_before = 0
        """Cases with a lower serial are from before a drift alarm."""
        self.index: Index[Case] = Index()
        self._by_task: dict[str, dict[int, Case]] = {}
        """By task, and then by owner."""
        self._open: dict[str, Cohort] = {}
        """By an answer's key, the cohort that a new case with that answer joins."""

    def __len__(self) -> int:
        return len(self.index)

    def __iter__(self) -> Iterator[Case]:
        return iter(self.index)

    def get(self, case_id: str) -> Case | None:
        return self.index.get(case_id)

    def with_task(self, task: str, owner: int = SHARED) -> Case | None:
        return self._by_task.get(task.strip(), {}).get(owner)

    def list_for_task(self, task: str) -> list[Case]:
        """Every owner's case for `task`, the newest first."""
        return list(reversed(self._by_task.get(task.strip(), {}).values()))

    def vector(self, case: Case) -> Vector:
        row: Vector = self.vectors([case])[0]
        return row

    def vectors(self, cases: list[Case]) -> Vector:
        return self.index.vectors([case.id for case in cases])

    def similarities(self, vector: Vector) -> Vector:
        """In the order of iteration."""
        return self.index.cosines_with(vector) if len(self) else np.zeros(0, dtype=np.float32)

    def nearest(self, similarities: Vector, count: int) -> list[tuple[Case, float]]:
        """The most similar cases, newest first among equals."""
        rows = highest(similarities, count).tolist()
        neighbours = [(self.index.items[row], round(float(similarities[row]), 5)) for row in rows]
        return sorted(neighbours, key=_rank, reverse=True)

    def add(self, case: Case, vector: Vector, capacity: int) -> None:
        """A case replaces its owner's case for the same task, and keeps what it does not contradict."""
        self.serial += 1
        case.sources = (*case.sources, case.id)
        same_episode = self.get(case.id)
        if same_episode and (case.label or same_episode.owner != case.owner):
            # Only the note passes between owners, since it has an owner of its own.
            self.remove(same_episode)
            _inherit_note(case, same_episode)
        if not case.label and (earlier := self.with_task(case.task, case.owner)):
            self.remove(earlier)
            own = _knowledge(case)
            _inherit(case, earlier)
            case.sources = _sources_needed(case, own, earlier)
        self._store(case, vector)
        if case.is_reusable and not case.held:
            self._join(case)
        if len(self) > capacity:
            self._prune(capacity)

    def release(self, case: Case) -> None:
        """Let a held case count for other tasks."""
        case.held = False
        if case.is_reusable:
            self._join(case)

    def remove(self, case: Case) -> None:
        self.index.remove(case.id)
        if not case.label:
            by_owner = self._by_task[case.task.strip()]
            del by_owner[case.owner]
            if not by_owner:
                del self._by_task[case.task.strip()]
        if case.cohort:
            case.cohort.size -= 1
            if case.cohort.size == 0:
                self._close(case.cohort)

    def touch(self, case_ids: list[str]) -> None:
        """Mark cases as just used, which spares them from pruning."""
        for case in filter(None, map(self.get, case_ids)):
            case.used = self.serial

    def sources(self) -> set[str]:
        """The episodes that the cases rest on."""
        cohorts = {case.cohort for case in self if case.cohort}
        found = {case.id for case in self}
        found.update(*(case.sources for case in self))
        found.update(*(cohort.sources for cohort in cohorts))
        return found

    def correct(
        self, voter_id: str, episode: str, task: str, truth: Any, *, is_measured: bool, is_from_data: bool = False
    ) -> None:
        """Note what the right answer was, where memory would have answered with this case's cohort."""
        voter = self.get(voter_id)
        if voter is None or voter.cohort is None:
            return
        cohort = voter.cohort
        name = key(truth)
        if name == cohort.name:
            cohort.is_confirmed = True
            cohort.rivals.clear()
            return
        rival = cohort.rivals.setdefault(name, Rival(since=self.serial))
        rival.add(task, [episode, voter.id, *voter.sources])
        is_new = name not in self._open or self._open[name].born > rival.since
        needed = ROWS_TO_RENAME if is_from_data and is_new and cohort.is_confirmed else CORRECTIONS_TO_MOVE
        may_move = cohort.size >= LEAST_COHORT_TO_MOVE or voter.moved
        # Among complaints alone, two labels that are often confused look just like one that replaced the other.
        is_evidence = is_measured or is_new
        # A move is undone by one correction, so a false one costs about one wrong answer.
        is_undone = voter.moved and name == key(voter.answer)
        if is_undone or (may_move and is_evidence and len(rival.tasks) >= needed):
            cohort.sources.update([episode, *rival.sources, *self._sources_of_members(voter)])
            self._move(cohort, truth, voter)

    def _sources_of_members(self, voter: Case) -> list[str]:
        """Of the voter, and of as many others as its cohort needs in order to move."""
        members = islice((case for case in self if case.cohort is voter.cohort), LEAST_COHORT_TO_MOVE)
        return [episode for member in (voter, *members) for episode in (member.id, *member.sources)]

    def _move(self, cohort: Cohort, answer: Any, voter: Case) -> None:
        self._close(cohort)
        cohort.answer = answer
        cohort.name = key(answer)
        cohort.rivals.clear()
        if cohort.name == key(voter.answer):
            # It is back at its cases' own answer, so new cases may join it again.
            self._open.setdefault(cohort.name, cohort)

    def _store(self, case: Case, vector: Vector) -> None:
        case.serial = self.serial
        case.used = self.serial
        text = case.task.replace("_", " ") if case.label else case.task
        self.index.add(case.id, case, Points.of_task(text, vector), case.access_key)
        if not case.label:
            self._by_task.setdefault(case.task.strip(), {})[case.owner] = case

    def _prune(self, capacity: int) -> None:
        """Remove the least recently used cases. Going 2% below the capacity keeps the sort off most calls."""
        by_use = sorted((case for case in self if not case.label), key=lambda case: (case.used, case.serial))
        for unused in by_use[: len(self) - capacity + capacity // 50]:
            self.remove(unused)

    def _join(self, case: Case) -> None:
        name = key(case.answer)
        case.cohort = self._open.setdefault(name, Cohort(case.answer, name, born=self.serial))
        case.cohort.size += 1
        if case.verified:
            # The newest spelling that a person gave stands for the whole cohort.
            case.cohort.answer = case.answer

    def _close(self, cohort: Cohort) -> None:
        """Let no new case join it."""
        if self._open.get(cohort.name) is cohort:
            del self._open[cohort.name]


def _rank(neighbour: tuple[Case, float]) -> tuple[float, int]:
    case, similarity = neighbour
    return similarity, case.serial


def _inherit(case: Case, earlier: Case) -> None:
    """Give a case all that it does not contradict of the earlier one for its task."""
    wrong = {key(answer): answer for answer in [*earlier.wrong, *case.wrong]}
    still_good = earlier.answer is not None and key(earlier.answer) not in wrong
    agrees = case.answer is None or key(case.answer) == key(earlier.answer)
    if still_good and agrees and not _respells(case, earlier):
        case.answer = earlier.answer
        case.procedure = earlier.procedure
        case.masked = earlier.masked
        case.verified = case.verified or earlier.verified
        case.corrected_on = case.corrected_on or earlier.corrected_on
        if case.mistake is None:
            case.held = earlier.held
            case.mistake = earlier.mistake
            case.basis = earlier.basis
    if case.basis == earlier.basis:
        former = [name for name in earlier.mistakes if name not in (case.mistake, key(case.answer))]
        case.former_mistakes = tuple(former[:MAX_WRONG_ANSWERS])
    if case.answer is not None:
        wrong.pop(key(case.answer), None)
    case.wrong = list(wrong.values())[-MAX_WRONG_ANSWERS:]
    case.findings = case.findings or earlier.findings
    _inherit_note(case, earlier)
    _inherit_restrictions(case, earlier)


def _inherit_restrictions(case: Case, earlier: Case) -> None:
    """They hold for the answers that it has inherited."""
    case.is_restricted = case.is_restricted or earlier.is_restricted
    if case.public_task is None:
        case.public_task = earlier.public_task


def _inherit_note(case: Case, earlier: Case) -> None:
    if not case.note:
        case.note, case.note_owner = earlier.note, earlier.note_owner


def _knowledge(case: Case) -> list[Any]:
    """All that can be inherited."""
    answer = [case.answer, case.procedure, case.masked, case.verified, case.held, case.mistakes, case.basis]
    return [*answer, case.wrong, case.findings, case.note, case.corrected_on, case.is_restricted, case.public_task]


def _sources_needed(case: Case, own: list[Any], earlier: Case) -> tuple[str, ...]:
    """`own` is what it knew before it inherited. A task that is confirmed every day gains no sources."""
    if _knowledge(case) == own:
        return case.sources
    if _knowledge(case) == _knowledge(earlier):
        return earlier.sources
    return tuple(dict.fromkeys([*earlier.sources, *case.sources]))


def _respells(case: Case, earlier: Case) -> bool:
    """Whether a case corrects only the capitals or the spacing of the earlier answer."""
    if not case.verified or case.answer is None or earlier.answer is None:
        return False
    return key(case.answer) == key(earlier.answer) and as_text(case.answer) != as_text(earlier.answer)
