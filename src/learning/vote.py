"""Answering from memory: kernel ridge regression on the nearest cases."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from safla.learning import wording
from safla.learning.answers import key
from safla.learning.cases import NEAR_DUPLICATE, Case
from safla.learning.divergence import Vector
from safla.learning.index import Index, Likeness, Points, highest
from safla.learning.statements import Statement

SPELLING_WEIGHTS = (0.3, 0.75)
"""The kernel's share for spelling: where the embedding model can read the tasks, and where it cannot."""
NEIGHBOURS = 50

# The ridge penalty says how little a case is trusted.
PENALTY = 0.15
WEAK_PENALTY = 1.0
STALE_PENALTY = 0.4
"""For a case from before a drift alarm."""

# Meaning alone is not trusted, since an embedding model gives one vector to all the texts that it cannot read.
SAME_SPELLING = 0.5
SOME_SPELLING = 0.15
RELABEL_WITHIN = 0.7
AGAINST = 0.5
"""What a case with only wrong answers counts against each. It is less than 1, since it does not say what is right."""


@dataclass(frozen=True)
class Vote:
    answer: Any
    score: float
    """Near 1 among cases that all agree, and near 0 for a task that is like nothing seen."""
    gap: float
    """By how much it leads the next answer."""
    supporters: list[Case]
    """The cases that voted for it, the nearest first."""
    voter_count: int = 0
    """How many tasks had a say."""


@dataclass(frozen=True)
class Neighbourhood:
    """Cases near a task, the nearest first."""

    cases: list[Case]
    points: Points
    nearness: Vector
    """Each case's kernel with the task."""
    spelling: Vector
    """Each case's likeness to the task in spelling alone."""


@dataclass(frozen=True)
class _Searched:
    index: Index[Case]
    likeness: Likeness
    in_setting: NDArray[np.bool_]
    """For each case: it has the task's system prompt, context and pictures, and the request may use it."""

    def nearest_rows(self, kernel: Vector, count: int) -> NDArray[np.intp]:
        rows = highest(np.where(self.in_setting, kernel, -np.inf), count)
        return rows[self.in_setting[rows]]


class Search:
    """One task's likeness to every case in its setting, which is worked out once for all that is asked of it."""

    def __init__(
        self,
        task: Points,
        indexes: Sequence[Index[Case]],
        match_access_keys: Callable[[NDArray[np.int64]], NDArray[np.bool_]],
    ) -> None:
        """Only the cases that `match_access_keys` admits are found."""
        self._searched = []
        for index in filter(len, indexes):
            is_usable = index.in_setting_of(task) & match_access_keys(index.access_keys)
            if is_usable.any():
                self._searched.append(_Searched(index, index.likeness_to(task), is_usable))

    def meaning_in(self, wanted: Index[Case]) -> Vector:
        """The cosine with each case of one of the indexes, or minus infinity for a case in another setting."""
        for searched in self._searched:
            if searched.index is wanted:
                return np.where(searched.in_setting, searched.likeness.meaning, -np.inf)
        return np.zeros(0, dtype=np.float32)

    def in_order(self, spelling_weight: float) -> Iterator[Case]:
        """Every case: each index in turn, and the nearest first."""
        for searched in self._searched:
            rows = searched.nearest_rows(searched.likeness.kernel(spelling_weight), len(searched.index))
            yield from (searched.index.items[row] for row in rows)

    def nearest(self, spelling_weight: float, only: Index[Case] | None = None) -> Neighbourhood | None:
        cases: list[Case] = []
        points = []
        nearness = []
        spelling = []
        for searched in self._searched:
            if only is not None and searched.index is not only:
                continue
            kernel = searched.likeness.kernel(spelling_weight)
            rows = searched.nearest_rows(kernel, NEIGHBOURS)
            cases += [searched.index.items[row] for row in rows]
            points.append(searched.index.points(rows))
            nearness.append(kernel[rows])
            spelling.append(searched.likeness.spelling[rows])
        if not cases:
            return None
        kernel = np.concatenate(nearness)
        rows = highest(kernel, NEIGHBOURS)
        nearest = [cases[row] for row in rows]
        return Neighbourhood(nearest, Points.joined(points).rows(rows), kernel[rows], np.concatenate(spelling)[rows])


@dataclass(frozen=True)
class Poll:
    """What the voters near a task say, the nearest first, and how much each counts."""

    near: Neighbourhood
    speakers: list[Case]
    weights: list[float]

    @property
    def task_count(self) -> int:
        return sum(not speaker.label for speaker in self.speakers)


@dataclass(frozen=True)
class Electorate:
    """Who may vote on one task, and for what."""

    is_allowed: Callable[[str], bool]
    """Takes an answer's key."""
    basis: str | None
    """Only a correction that was made on this basis says what the model now gets wrong."""
    stale_before: int

    def vote(self, search: Search, spelling_weight: float) -> Vote | None:
        poll = self.poll(search, spelling_weight, lambda case: self._has_answer(case) or _only_warns(case))
        if poll is None:
            return None
        speakers = poll.speakers
        ballots = [None if _only_warns(speaker) else speaker.ballot for speaker in speakers]
        scores = _scores(speakers, poll.weights)
        ranked = sorted(filter(None, dict.fromkeys(ballots)), key=scores.__getitem__, reverse=True)
        if not ranked or scores[ranked[0]] <= 0:
            return self._untried(search, spelling_weight, scores)
        best = ranked[0]
        runner_up = max(scores[ranked[1]], 0) if len(ranked) > 1 else 0
        gap = round(scores[best] - runner_up, 4)
        # A correction that speaks for many voters is still one supporter.
        supporters = list(dict.fromkeys(speakers[row] for row, ballot in enumerate(ballots) if ballot == best))
        return Vote(supporters[0].present_answer, scores[best], gap, supporters, poll.task_count)

    def poll(self, search: Search, spelling_weight: float, may_vote: Callable[[Case], bool]) -> Poll | None:
        near = search.nearest(spelling_weight)
        if near is None:
            return None
        rows = [row for row, case in enumerate(near.cases) if may_vote(case)]
        voters = [near.cases[row] for row in rows]
        likeness = near.points.rows(rows).likeness_within()
        kernel = likeness.kernel(spelling_weight)
        weights = np.linalg.solve(kernel + np.diag([self._penalty(case) for case in voters]), near.nearness[rows])
        return Poll(near, self._speakers(voters, kernel, likeness), weights.tolist())

    def _untried(self, search: Search, spelling_weight: float, scores: dict[str, float]) -> Vote | None:
        """Where nothing nearby speaks for any answer: the nearest case with the answer that has least against it."""
        candidates = [case for case in search.in_order(spelling_weight) if self._has_answer(case)]
        if not candidates:
            return None
        case = max(candidates, key=lambda case: scores.get(case.ballot, 0))
        return Vote(case.present_answer, score=0, gap=0, supporters=[case])

    def _has_answer(self, case: Case) -> bool:
        return (case.weak or case.cohort is not None) and self.is_allowed(case.ballot)

    def _are_alike(self, first: str, second: str) -> bool:
        """With no model to ask, the nearest answer is the best guess even for other numbers or names."""
        return Statement(first).matches(Statement(second)) if self.basis else wording.negated_alike(first, second)

    def _penalty(self, case: Case) -> float:
        if case.weak:
            return WEAK_PENALTY
        return STALE_PENALTY if case.serial < self.stale_before else PENALTY

    def _speakers(self, voters: list[Case], kernel: Vector, likeness: Likeness) -> list[Case]:
        """For each voter, the case whose answer it votes for. That is its own, unless feedback has outdated it."""
        speakers = list(voters)
        are_duplicates = _are_duplicates(likeness)
        are_close = (kernel >= RELABEL_WITHIN) & (likeness.spelling > SOME_SPELLING)
        has_other_duplicate = (are_duplicates & ~np.eye(len(voters), dtype=bool)).any(axis=1).tolist()
        judged = [
            row
            for row, case in enumerate(voters)
            if case.cohort and not case.label and (has_other_duplicate[row] or case.corrects(self.basis))
        ]
        # The newest comes last, and so has the last word.
        for row in sorted(judged, key=lambda row: voters[row].serial):
            case = voters[row]
            outdated = np.flatnonzero(are_duplicates[row]).tolist()
            if case.corrects(self.basis):
                nearby = np.flatnonzero(are_close[row]).tolist()
                outdated += [other for other in nearby if voters[other].weak and voters[other].ballot == case.mistake]
            for other in outdated:
                if other == row or self._are_alike(case.task, voters[other].task):
                    speakers[other] = case
        return speakers


def _only_warns(case: Case) -> bool:
    return case.answer is None and bool(case.wrong)


def _scores(speakers: list[Case], weights: list[float]) -> dict[str, float]:
    """By each answer's key."""
    scores: dict[str, float] = defaultdict(float)
    for speaker, weight in zip(speakers, weights, strict=True):
        if _only_warns(speaker):
            for answer in speaker.wrong:
                scores[key(answer)] -= AGAINST * weight
        else:
            scores[speaker.ballot] += weight
    return scores


def _are_duplicates(likeness: Likeness) -> Any:
    return (likeness.meaning > NEAR_DUPLICATE) & (likeness.spelling > SAME_SPELLING)


class KernelRecord:
    """Which of the two kernels has been right more often of late."""

    FADE = 0.998
    HEAD_START = 3

    def __init__(self) -> None:
        self._right = np.zeros(len(SPELLING_WEIGHTS))

    @property
    def leader(self) -> int:
        """A position in `SPELLING_WEIGHTS`."""
        return 1 if self._right[1] > self._right[0] + self.HEAD_START else 0

    def learn(self, picks: list[int], truth: int) -> None:
        """Both are digests. A vote that was stored in format 1 has three picks, of other methods."""
        if len(picks) == len(SPELLING_WEIGHTS):
            self._right = self.FADE * self._right + np.equal(picks, truth)
