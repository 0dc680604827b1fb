"""Which answers of one scope a person should label next, and the random sample that their labels make.

Each answer has a lot, and the queue draws the lowest lots first. So once a drawn answer is labelled, the sample has
*reached* every answer that existed when it was offered and has no higher lot. Those answers are the sample, whatever
led to their labels, and whether or not they have one. Taking only those that were offered as drawn would leave out the
doubtful ones, which get their labels sooner.
"""

from bisect import bisect_right, insort
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from safla.learning.sampling import Stratum, lot_of, without_thin_end
from safla.projections.answer_pool import ERASED_TASK, EXPIRED_TASK, AnswerPool, Answers
from safla.projections.judged import JudgedEpisode
from safla.records.expiry import ExpiryEntry
from safla.records.queue import OfferEntry, UnsureEntry
from safla.records.words import GOOD

COMPLAINT = 2
"""The doubt that a complaint adds, which puts it before every answer without one."""
RECENT = 5000
"""Older answers say little of what the agent now gets wrong, so only a complaint or the draw brings one up."""


@dataclass(frozen=True)
class _Reach:
    """The sample holds each answer from before this entry whose lot is no higher."""

    entry: int
    lot: float


@dataclass(frozen=True)
class Wanted:
    """The answers that lack a label, by their first decisions. Each list is in the order to offer them."""

    owed: NDArray[np.int64]
    """The sample has reached them, and they were passed over."""
    drawn: NDArray[np.int64]
    doubted: NDArray[np.int64]


class Labelling:
    def __init__(self) -> None:
        self.pool = AnswerPool()
        self.offers: dict[int, int] = {}
        """For each answer that is offered as drawn: the entry that says so."""
        self.labels: dict[int, bool | None] = {}
        """Whether each answer that a person has resolved was right. None where they could not tell."""
        self.verdicts: dict[int, bool | None] = {}
        """The same, with the answers that their own runs scored, which need no person."""
        self._reaches: list[_Reach] = []
        """From the earliest entry to the latest, and so from the highest lot to the lowest."""
        self._complaints: set[int] = set()
        self._corrected: set[int] = set()
        self._unreached: list[tuple[float, JudgedEpisode]] = []
        """The labels that are not in the sample yet, by their lots."""

    def note_offer(self, entry: OfferEntry) -> None:
        if entry.reason == "drawn":
            self.offers[entry.decision] = entry.id
        else:
            self.offers.pop(entry.decision, None)

    def note_unsure(self, entry: UnsureEntry) -> None:
        self._resolve(entry.decision, entry.episode, None)

    def note_expiry(self, entry: ExpiryEntry) -> None:
        """The answers that the sample was drawn from stay in it, so that its accuracy does not move."""
        if self._reaches:
            decisions = self.pool.answers().decisions
            were_sampled = _among(decisions, entry.entries) & (decisions < self._reaches[-1].entry)
            self.pool.mark_expired(np.flatnonzero(were_sampled))

    def note_feedback(self, judged: JudgedEpisode) -> list[JudgedEpisode]:
        """Returns the labels that join the sample with it."""
        feedback = judged.feedback
        self._note_complaint(judged)
        if not feedback.late and judged.outcome is not None:
            self.verdicts.setdefault(feedback.decision, judged.outcome >= GOOD)
        if not feedback.is_label:
            return []
        self._resolve(feedback.decision, feedback.episode, None if feedback.score is None else feedback.score >= GOOD)
        insort(self._unreached, (lot_of(feedback.episode), judged), key=_lot)
        return self._newly_reached()

    def wanted(self) -> Wanted:
        answers = self.pool.answers()
        is_open = ~np.isin(answers.tasks, [ERASED_TASK, EXPIRED_TASK]) & ~_among(answers.decisions, self.verdicts)
        is_reached = answers.lots <= self._reach_at(answers.decisions)
        return Wanted(
            owed=_by_lot(answers, is_open & is_reached),
            drawn=_by_lot(answers, is_open & ~is_reached),
            doubted=self._by_doubt(answers, is_open),
        )

    def strata(self, among: Collection[int]) -> Sequence[Stratum]:
        """The sample of these answers, in order of time. It leaves out the latest until labels have reached them."""
        return without_thin_end(list(self._strata(among)))

    def sample_from(self, first_decision: int) -> Labelling:
        """A copy of all that the accuracy of that answer and the later ones rests on, to be read without the lock."""
        sample = Labelling()
        sample.pool = self.pool.copy_from(first_decision)
        sample.labels = self.labels.copy()
        sample.verdicts = self.verdicts.copy()
        sample._reaches = self._reaches.copy()
        return sample

    def _strata(self, among: Collection[int]) -> Iterator[Stratum]:
        answers = self.pool.answers()
        can_be_known = (answers.tasks != ERASED_TASK) | _among(answers.decisions, self.verdicts)
        chosen = can_be_known & _among(answers.decisions, among)
        decisions = answers.decisions[chosen]
        lots = answers.lots[chosen]
        stretches = self._stretch_of(decisions)
        size = 0
        for number, reach in enumerate(self._reaches):
            is_inside = stretches == number
            size += int(is_inside.sum())
            verdicts = [self.verdicts.get(decision) for decision in decisions[is_inside & (lots <= reach.lot)].tolist()]
            # A stretch from which nothing was drawn joins the next.
            if verdicts:
                yield Stratum(size, verdicts.count(True), verdicts.count(False), verdicts.count(None))
                size = 0

    def _note_complaint(self, judged: JudgedEpisode) -> None:
        feedback = judged.feedback
        if feedback.truth is not None:
            self._corrected.add(feedback.decision)
        elif feedback.late and (feedback.score is None or feedback.score < GOOD):
            self._complaints.add(feedback.decision)

    def _resolve(self, decision: int, episode: str, verdict: bool | None) -> None:
        self.verdicts[decision] = verdict
        self.labels[decision] = verdict
        if offer := self.offers.pop(decision, None):
            self._extend(_Reach(offer, lot_of(episode)))

    def _extend(self, new: _Reach) -> None:
        if any(reach.entry >= new.entry and reach.lot >= new.lot for reach in self._reaches):
            return
        kept = [reach for reach in self._reaches if reach.entry > new.entry or reach.lot > new.lot]
        self._reaches = sorted([*kept, new], key=lambda reach: reach.entry)

    def _newly_reached(self) -> list[JudgedEpisode]:
        if not self._reaches:
            return []
        end = bisect_right(self._unreached, self._reaches[0].lot, key=_lot)
        low_lots = self._unreached[:end]
        reaches = self._reach_at(np.array([judged.decision.id for _, judged in low_lots], dtype=np.int64))
        pairs = list(zip(low_lots, reaches, strict=True))
        self._unreached[:end] = [label for label, reach in pairs if _lot(label) > reach]
        return [judged for (lot, judged), reach in pairs if lot <= reach]

    def _stretch_of(self, decisions: NDArray[np.int64]) -> NDArray[np.intp]:
        """For each answer, the first reach that came after it."""
        return np.searchsorted([reach.entry for reach in self._reaches], decisions)

    def _reach_at(self, decisions: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.array([*(reach.lot for reach in self._reaches), -1.0])[self._stretch_of(decisions)]

    def _by_doubt(self, answers: Answers, is_open: NDArray[np.bool_]) -> NDArray[np.int64]:
        """Each task once, and none whose right answer is known or that a person has seen. The newer of two equals."""
        has_complaint = _among(answers.decisions, self._complaints)
        is_recent = np.arange(len(is_open)) >= len(is_open) - RECENT
        is_settled = ~is_open | _among(answers.decisions, self._corrected)
        is_new_task = ~np.isin(answers.tasks, answers.tasks[is_settled])
        newest_first = np.flatnonzero(~is_settled & (has_complaint | (is_recent & is_new_task)))[::-1]
        doubts = answers.doubts + np.where(has_complaint, COMPLAINT, 0)
        ranked = newest_first[np.argsort(-doubts[newest_first], kind="stable")]
        _, first_of_each_task = np.unique(answers.tasks[ranked], return_index=True)
        decisions: NDArray[np.int64] = answers.decisions[ranked[np.sort(first_of_each_task)]]
        return decisions


def _lot(label: tuple[float, JudgedEpisode]) -> float:
    return label[0]


def _among(decisions: NDArray[np.int64], chosen: Collection[int]) -> NDArray[np.bool_]:
    return np.isin(decisions, np.fromiter(chosen, dtype=np.int64, count=len(chosen)))


def _by_lot(answers: Answers, chosen: NDArray[np.bool_]) -> NDArray[np.int64]:
    return answers.decisions[chosen][np.argsort(answers.lots[chosen])]
