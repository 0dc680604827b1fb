"""The one place that builds a feedback entry. An environment's reward and a person's thumb take the same path."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, assert_never

from safla.config import Learning
from safla.learning.answers import digest, is_lookalike, same_answer
from safla.projections.journal import Journal
from safla.records.feedback import FeedbackEntry
from safla.records.iterations import DecisionEntry, ObservationEntry
from safla.records.revisions import Totals


@dataclass(frozen=True)
class Opinion:
    """What was said of an episode."""

    score: float | None
    """From 0 to 1."""
    expected: Any = None
    note: str | None = None
    answer: Any = None
    """What was answered, where that is not the episode's first action."""
    findings: str | None = None
    metadata: Mapping[str, Any] | None = None
    part: Mapping[str, Any] | None = None
    """As in `FeedbackEntry`, like `is_implied`."""
    is_implied: bool = False

    @property
    def given_score(self) -> float | None:
        return None if self.is_implied else self.score

    @property
    def given_expected(self) -> Any:
        return self.expected if self.part is None else self.part


@dataclass(frozen=True)
class FromEnvironment:
    """The feedback is the last reward of an episode that has just ended."""

    reward: float | None
    unanswered: bool
    rejected: bool
    outage: bool


@dataclass(frozen=True)
class FromOutside:
    """The feedback came later, from a person or a program."""

    reward_range: Sequence[float]
    types: Sequence[str]
    signal: str | None
    implicit: str | None
    compared: str | None


def to_score(reward: float, reward_range: Sequence[float]) -> float:
    lowest, highest = reward_range
    return (reward - lowest) / (highest - lowest)


def to_reward(score: float | None, reward_range: Sequence[float]) -> float | None:
    lowest, highest = reward_range
    return None if score is None else lowest + score * (highest - lowest)


def totals_after(earlier: Sequence[FeedbackEntry], latest: FeedbackEntry, reward_range: Sequence[float]) -> Totals:
    """What an episode's feedback adds up to, when `latest` follows the earlier entries."""
    frozen = latest.frozen
    # What a frozen policy was told taught nothing, so it is new to one that learns.
    alike = [entry for entry in earlier if entry.frozen == frozen]
    earlier_scores = _scores_of(alike)
    scores = _scores_of([*alike, latest])
    mean = fmean(scores) if scores else None
    before = fmean(earlier_scores) if earlier_scores else None
    known = any(entry.truth is not None for entry in alike)
    return Totals(
        mean=mean,
        before=before,
        known=known,
        first=latest.score is not None and not earlier_scores and not known,
        counted=not frozen and any(entry.frozen for entry in earlier),
        reward=to_reward(mean, reward_range),
        reward_before=to_reward(before, reward_range),
    )


def _scores_of(entries: Sequence[FeedbackEntry]) -> list[float]:
    """The latest correction stands for the earlier ones, and so does the score that it implies."""
    implied = [entry for entry in entries if entry.is_implied]
    counted = [entry for entry in entries if not entry.is_implied] + implied[-1:]
    return [entry.score for entry in counted if entry.score is not None]


@dataclass(frozen=True)
class FeedbackBuilder:
    journal: Journal
    learning: Learning
    labels: Container[str]
    """The keys of the choices, among which case does not count."""

    def build(
        self, decision: DecisionEntry, steps: int, opinion: Opinion, origin: FromEnvironment | FromOutside
    ) -> FeedbackEntry:
        """`decision` is the episode's first. The entry adds up the episode's feedback so far, so write it at once."""
        entry = self._on_its_own(decision, steps, opinion)
        match origin:
            case FromEnvironment():
                return replace(
                    entry,
                    reward=origin.reward,
                    unanswered=origin.unanswered,
                    rejected=origin.rejected,
                    outage=origin.outage,
                )
            case FromOutside():
                earlier = self.journal.episode(decision.episode, FeedbackEntry)
                return replace(
                    entry,
                    **totals_after(earlier, entry, origin.reward_range),
                    late=True,
                    unanswered=decision.skipped is not None,
                    types=origin.types,
                    signal=origin.signal,
                    implicit=origin.implicit,
                    compared=origin.compared,
                )
            case _:
                assert_never(origin)

    def _on_its_own(self, decision: DecisionEntry, steps: int, opinion: Opinion) -> FeedbackEntry:
        """The entry, as if it were the episode's only feedback."""
        return FeedbackEntry(
            decision=decision.id,
            steps=steps,
            score=opinion.score,
            mean=None if opinion.score is None else float(opinion.score),
            before=None,
            reward=None,
            truth=None if opinion.expected is None else digest(opinion.expected),
            unlike_answer=self._is_unlike_answer(opinion.expected, decision),
            unlike_suggestion=self._is_unlike_suggestion(opinion.expected, decision),
            known=False,
            first=opinion.score is not None,
            capacity=self.learning.max_cases,
            frozen=not self.learning.enabled,
            is_implied=opinion.is_implied,
            expected=opinion.expected,
            part=opinion.part,
            note=opinion.note,
            answer=opinion.answer,
            findings=opinion.findings,
            metadata=opinion.metadata,
        )

    def _is_unlike_answer(self, expected: Any, decision: DecisionEntry) -> bool:
        """Whether the expected answer has the digest of the one given, and yet differs from it."""
        given = self.journal.original(decision.id, DecisionEntry)
        if expected is None or given.action is None or digest(expected) != given.digest:
            return False
        comparable = self.journal.redact(expected) if given.action_is_masked else expected
        return not same_answer(comparable, given.action, self.labels)

    def _is_unlike_suggestion(self, expected: Any, decision: DecisionEntry) -> bool:
        observation = self.journal.original(decision.observation, ObservationEntry)
        if expected is None or observation.suggestion is None:
            return False
        return is_lookalike(expected, observation.suggestion, self.labels)
