"""How well each kernel and each strategy have done in one scope, and how often answers were right."""

from collections import defaultdict

from safla.learning.calibration import Calibration
from safla.learning.strategies import Strategies
from safla.learning.vote import KernelRecord
from safla.projections.judged import JudgedEpisode
from safla.records.iterations import DecisionEntry, ObservationEntry
from safla.records.words import GOOD


class RoutingRecord:
    def __init__(self) -> None:
        self.strategies = Strategies()
        self.kernels: dict[str, KernelRecord] = defaultdict(KernelRecord)
        """By the task's script."""
        self.calibration = Calibration()

    def note_answer(self, observation: ObservationEntry, decision: DecisionEntry) -> None:
        """The best model's answer shows which kernel reads these tasks better, with no label."""
        vote = observation.vote
        if vote and decision.chance is not None and decision.digest is not None and not decision.overruled:
            self.kernels[vote.script or ""].learn(vote.picks, decision.digest)

    def measure(self, judged: JudgedEpisode) -> None:
        """Take in feedback from a fair sample."""
        decision = judged.decision
        vote = judged.observation.vote
        if decision.strategy and judged.score is not None and judged.observation.vector is not None:
            self.strategies.learn(decision.strategy, judged.observation.vector, judged.score, judged.feedback.before)
        if decision.source in ("model", "memory") and decision.position and judged.outcome is not None:
            self.calibration.learn(decision.position, decision.support_from(vote), decision.guess, judged.outcome)
        truth = _right_answer(judged)
        if vote and truth is not None and not judged.feedback.known:
            self.kernels[vote.script or ""].learn(vote.picks, truth)


def _right_answer(judged: JudgedEpisode) -> int | None:
    """Its digest, if it is known."""
    scored_well = judged.outcome is not None and judged.outcome >= GOOD
    if judged.feedback.truth is None and scored_well:
        return judged.decision.digest
    return judged.feedback.truth
