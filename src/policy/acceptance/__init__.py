"""The acceptance rules, which measure whether a lesson improved the reward. `rule.py` has their interface."""

from typing import assert_never

from safla.config import Learning
from safla.policy.acceptance.classic import ClassicRule
from safla.policy.acceptance.rule import AcceptanceRule
from safla.policy.acceptance.trial import TrialRule


def rule_for(learning: Learning, basis: str | None) -> AcceptanceRule:
    """The rule that `learning.evidence` names. A name that is added there fails mypy until it has a case here."""
    match learning.evidence:
        case "trial":
            return TrialRule(learning, basis)
        case "step":
            return ClassicRule(learning, basis)
        case _:
            assert_never(learning.evidence)
