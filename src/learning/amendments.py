"""Candidates that are not lessons: other instructions, or another model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from safla.learning.lessons import Status
from safla.learning.trials import Trial

Part = Literal["instructions", "model"]
"""The instructions are a text. The model is the settings `policy` and `tiers`, as a loop file gives them."""


@dataclass(eq=False)
class Amendment:
    id: str
    part: Part
    value: Any
    """None once it is erased."""
    trial: Trial
    """Its latest, which stays once it has ended."""
    basis: str | None
    """A fingerprint of the models and the instructions that it is tried against."""
    origin: int
    sources: Sequence[str] = ()
    """The episodes that it was written from."""
    status: Status = "trial"
    """As for a lesson: `trial`, `retired`, or `review` once it has passed and waits for a person."""
    reason: str = "proposed"
    revision: int = 0

    def due(self) -> tuple[Status, str] | None:
        """The change of status that the evidence calls for, with its reason."""
        if self.status != "trial":
            return None
        margin = self.trial.duels.margin
        match self.trial.verdict:
            case "helps":
                return "review", f"it is no more than {margin:g} worse" if margin else "it helps"
            case "does not help":
                return "retired", f"it may be more than {margin:g} worse" if margin else "it does not help"
            case "unproven":
                return "retired", "unproven"
        return None
