"""The choices that hold for a whole episode: who answers, which lessons are shown, and the strategy."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from safla.config import Learning
from safla.learning.checks import Checks
from safla.learning.divergence import Vector
from safla.learning.index import Points
from safla.learning.lessons import ODDS, Lesson
from safla.learning.tiers import PROMISING
from safla.projections.policy import Policy
from safla.projections.stand_ins import StandInRecord
from safla.records.iterations import MemoryVote, Shadow
from safla.records.words import MEMORY

EVEN_CHANCE = 0.5
ALARM_BOOST = 3
"""How much more is explored and checked while a drift alarm is in force."""


@dataclass
class DrawnLessons:
    shown: list[str] = field(default_factory=list)
    draws: dict[str, Sequence[float]] = field(default_factory=dict)
    """For each lesson that chance showed or hid: its odds and its revision."""


@dataclass(frozen=True)
class Route:
    name: str
    """`memory`, or a tier's."""
    chance: float | None = None
    """For the best model: the chance with which it was asked."""
    shadow: Shadow | None = None
    """A cheaper tier that answers too, to be compared."""


def dice_for(seed: int, scope: str, position: int | None) -> np.random.Generator | None:
    """One seed gives the same draws again. A frozen policy has no position, and draws nothing."""
    return np.random.default_rng([seed, position, zlib.crc32(scope.encode())]) if position else None


def memory_may_answer(learning: Learning) -> bool:
    return learning.cases and learning.answer_from_memory is not False


@dataclass(frozen=True)
class Chooser:
    """Makes one episode's choices. Each takes draws from the same dice, so their order matters."""

    policy: Policy
    learning: Learning
    dice: np.random.Generator | None

    def route(self, tiers: list[str], basis: str | None, vote: MemoryVote | None, task: Points) -> Route:
        """The cheapest stand-in that has earned this task, unless it is drawn for a spot check."""
        record = self.policy.stand_ins.on(basis)
        if vote and vote.standing and memory_may_answer(self.learning):
            if vote.standing == "corrected":
                return Route(MEMORY)
            chance = self._get_memory_check_chance(record.memory[vote.script or ""], vote.gap or 0)
            if chance < 1:
                return Route(tiers[-1], chance) if self._draw(chance) else Route(MEMORY)
        return self._among_models(tiers, record, task)

    def would_stand_in(self, basis: str | None, vote: MemoryVote | None) -> bool:
        """Whether memory would answer with `answer_from_memory = true`. It draws its own audit sample."""
        if vote is None or vote.standing is None or not memory_may_answer(self.learning):
            return False
        if vote.standing == "corrected":
            return True
        chance = self._chance_of_check(self.policy.stand_ins.on(basis).memory[vote.script or ""], vote.gap or 0)
        return chance < 1 and not self._draw(chance)

    def lessons(self, relevant: Iterable[Lesson]) -> DrawnLessons:
        """Accepted lessons are shown. One on trial is shown by chance, which is what its trial measures."""
        drawn = DrawnLessons()
        for lesson in relevant:
            is_shown = lesson.accepted
            # A shared lesson is never tried on a tenant.
            is_own = lesson.id in self.policy.book.lessons
            if lesson.trial and is_own and self.dice is not None:
                drawn.draws[lesson.id] = [ODDS[lesson.status], lesson.revision]
                is_shown = self.dice.random() < ODDS[lesson.status]
            if is_shown:
                drawn.shown.append(lesson.id)
        return drawn

    def strategy(self, names: list[str], task: Vector | None) -> str | None:
        if not names or task is None:
            return None
        if self.learning.bandit == "greedy":
            return self.policy.routing.strategies.greedy(names, self.dice, self._boost)
        return self.policy.routing.strategies.thompson(names, task, self.dice, self._boost)

    def _among_models(self, tiers: list[str], record: StandInRecord, task: Points) -> Route:
        *cheaper, best = tiers
        known = {tier: sure for tier in cheaper if (sure := record.tiers[tier].sureness(task)) is not None}
        for tier, sureness in known.items():
            chance = self._chance_of_check(record.tiers[tier].checks, sureness)
            if chance < 1:
                return Route(best, chance, Shadow(tier, sureness, chance)) if self._draw(chance) else Route(tier)
        if not cheaper or self.dice is None:
            return Route(best, 1.0)
        tier = cheaper[self.dice.integers(len(cheaper))]
        sureness = known.get(tier, PROMISING)
        is_promising = record.tiers[tier].is_worth_comparing(sureness)
        chance = 1.0 if is_promising else min(self.learning.exploration * self._boost, 1)
        return Route(best, 1.0, Shadow(tier, sureness, chance / len(cheaper)) if self._draw(chance) else None)

    def _get_memory_check_chance(self, checks: Checks, sureness: float) -> float:
        if self.learning.answer_from_memory is True or self.learning.max_disagreement == 0:
            return self._chance_of_check(checks, sureness)
        return min(checks.chance_of_check_in_shadow(sureness) * self._boost, 1)

    def _chance_of_check(self, checks: Checks, sureness: float) -> float:
        if self.learning.max_disagreement == 0:
            return 1
        chance = checks.chance_of_check(sureness, self.learning.max_disagreement)
        if chance == 1 and self.dice is not None and checks.is_worth_a_try(sureness):
            return EVEN_CHANCE
        return min(chance * self._boost, 1)

    def _draw(self, chance: float) -> bool:
        return self.dice is not None and self.dice.random() < chance

    @property
    def _boost(self) -> int:
        return 1 if self.policy.drift.alarm is None else ALARM_BOOST
