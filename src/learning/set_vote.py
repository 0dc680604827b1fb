"""Memory's vote where an answer is a set: each label is scored apart, so a set that no case has can be given."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass

from safla.learning.answers import key
from safla.learning.cases import Case
from safla.learning.label_sets import keys_in, labels_in, ordered
from safla.learning.vote import Electorate, Poll, Search, Vote

LEAST_SCORE = 0.4
"""A label applies above this. It is under a half, since the ridge penalty shrinks every score."""


@dataclass(frozen=True)
class SetElectorate:
    electorate: Electorate
    """Its `is_allowed` is asked about single labels."""
    known_wrong: Container[str]
    """The keys of the sets that were wrong for this very task."""

    def vote(self, search: Search, spelling_weight: float) -> Vote | None:
        # A set that was wrong does not say which of its labels was, so a case with no good answer has no say.
        poll = self.electorate.poll(search, spelling_weight, lambda case: case.weak or case.cohort is not None)
        if poll is None or not poll.speakers:
            return None
        scores = self._scores(poll)
        by_doubt = sorted(scores, key=lambda label: abs(scores[label] - LEAST_SCORE))
        answer = ordered(label for label in scores if scores[label] > LEAST_SCORE)
        if key(answer) in self.known_wrong:
            return self._second_guess(poll, answer, by_doubt)

        score = min(scores[label] for label in answer) if answer else _weight_without_labels(poll)
        margin = abs(scores[by_doubt[0]] - LEAST_SCORE) if by_doubt else LEAST_SCORE
        # A task that is like nothing seen gets no label either, and its low score keeps that from looking sure.
        gap = round(max(min(2 * margin, score), 0), 4)
        alike = _with_set(poll, answer)
        return Vote(answer, score, gap, alike or _with_any_label(poll, answer), poll.task_count)

    def _scores(self, poll: Poll) -> dict[str, float]:
        """By each label, as the nearest case that has it spells it."""
        spellings: dict[str, str] = {}
        scores: dict[str, float] = defaultdict(float)
        for speaker, weight in zip(poll.speakers, poll.weights, strict=True):
            for label in labels_in(speaker.present_answer):
                scores[spellings.setdefault(key(label), label)] += weight
        return {label: score for label, score in scores.items() if self.electorate.is_allowed(key(label))}

    def _second_guess(self, poll: Poll, answer: list[str], by_doubt: list[str]) -> Vote | None:
        """The set with its most doubtful label added or taken out."""
        for label in by_doubt:
            other = ordered(set(answer) ^ {label})
            if key(other) not in self.known_wrong:
                return Vote(other, score=0, gap=0, supporters=_with_any_label(poll, other))
        return None


def _weight_without_labels(poll: Poll) -> float:
    weighed = zip(poll.speakers, poll.weights, strict=True)
    return sum(weight for speaker, weight in weighed if not labels_in(speaker.present_answer))


def _with_set(poll: Poll, answer: list[str]) -> list[Case]:
    wanted = keys_in(answer)
    return [case for case in dict.fromkeys(poll.speakers) if keys_in(case.present_answer) == wanted]


def _with_any_label(poll: Poll, answer: list[str]) -> list[Case]:
    """Or else the nearest case."""
    wanted = keys_in(answer)
    return [case for case in dict.fromkeys(poll.speakers) if keys_in(case.present_answer) & wanted] or poll.speakers[:1]
