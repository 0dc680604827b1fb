"""A piece of feedback, together with the episode that it is about."""

from dataclasses import dataclass
from typing import Any

from safla.projections.provenance import Provenance
from safla.records.feedback import FeedbackEntry
from safla.records.iterations import DecisionEntry, ObservationEntry
from safla.records.words import BAD, GOOD


@dataclass(frozen=True)
class JudgedEpisode:
    """Its comparisons rest on digests and flags alone, so they come out the same after the texts are erased."""

    observation: ObservationEntry
    decision: DecisionEntry
    feedback: FeedbackEntry
    provenance: Provenance

    @property
    def score(self) -> float | None:
        """The episode's mean score, if this feedback changed it."""
        return None if self.feedback.score is None else self.feedback.mean

    @property
    def outcome(self) -> float | None:
        """How good the answer was: its mean score, or else whether it was the expected one."""
        if self.feedback.mean is not None or self.feedback.truth is None:
            return self.feedback.mean
        return 0.0 if self.was_corrected else 1.0

    @property
    def is_complaint(self) -> bool:
        """A correction with no score is one, however much of the answer was right."""
        is_bare_correction = self.feedback.is_implied and self.was_corrected
        return is_bare_correction or (self.outcome is not None and self.outcome < BAD)

    @property
    def models_outcome(self) -> float | None:
        """How good the model's own answer was. Where it was overruled, only the right answer tells."""
        if not self.decision.overruled:
            return self.outcome
        return None if self.feedback.truth is None else float(self.feedback.truth == self.decision.models_digest)

    @property
    def model_was_wrong(self) -> bool:
        """A stand-in can do worse than an answer that is partly right, so such an answer does not count as wrong."""
        is_partly_right = self.was_corrected and bool(self.outcome)
        return self.models_outcome is not None and self.models_outcome < BAD and not is_partly_right

    @property
    def memory_was_right(self) -> bool | None:
        """None where the feedback does not say."""
        if self.feedback.truth is not None:
            return self.memory_had_expected
        if self.outcome is not None and self.outcome >= GOOD:
            return self.memory_agreed
        if self.outcome is not None and self.outcome < BAD and self.memory_agreed:
            return False
        return None

    @property
    def answer(self) -> Any:
        """What was answered. After advice, only the user can say."""
        if self.feedback.answer is not None or self.decision.source == "advice":
            return self.feedback.answer
        return self.decision.action

    @property
    def was_corrected(self) -> bool:
        """The feedback gives a right answer, and it is not the one that was given."""
        if self.feedback.truth is None:
            return False
        return self.feedback.truth != self.decision.digest or self.feedback.unlike_answer

    @property
    def memory_agreed(self) -> bool:
        """Memory suggested the answer that was given."""
        return self.decision.agrees_with(self.observation.vote)

    @property
    def memory_had_expected(self) -> bool:
        """Memory suggested the answer that the feedback expects."""
        vote = self.observation.vote
        return vote is not None and vote.digest == self.feedback.truth and not self.feedback.unlike_suggestion

    @property
    def can_be_remembered(self) -> bool:
        """It was neither forgotten nor spoiled by an outage."""
        return self.observation.vector is not None and self.observation.text is not None and not self.feedback.outage
