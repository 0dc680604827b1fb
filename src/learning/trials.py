"""The evidence for one candidate: bets that cannot be expected to win unless it helps.

Wealth starts at 1. By Ville's inequality, that of a candidate that does not help reaches 25 at most 4% of the time,
however often one looks.
"""

import math
from collections import OrderedDict
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from safla.learning.duels import MAX_LABELS, Duels
from safla.learning.intervals import Estimate

ACCEPT_AT = 25.0
RETIRE_AT = 0.1
GIVE_UP_DUELS_AT = 0.2
RETIRE_AGAIN_AT = 0.02
MAX_SAMPLES = 600
STAKE = 0.5
"""The share of wealth that is bet on each randomised episode."""
PAIRED_STAKE = 0.4
"""The share of wealth that was bet on each replayed pair, which is what format 1 has in place of duels."""
REWARD_PRIOR = 0.25
"""The variance of a reward that is as often 0 as 1."""
PAIR_PRIOR = 2 * REWARD_PRIOR
Z_SQUARED = 1.96**2

Verdict = Literal["helps", "does not help", "unproven"]


class Effect(NamedTuple):
    """Reward with a candidate minus reward without it, and the bounds of an approximate 95% interval."""

    mean: float
    low: float
    high: float


@dataclass
class Tally:
    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    def add(self, value: float) -> None:
        self.count += 1
        self.total += value
        self.squares += value * value

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else 0.0

    def estimate(self, prior: float) -> Estimate:
        """One imagined sample of variance `prior` keeps a run of ties from claiming certainty.

        It also adds a degree of freedom, so a single real sample has an interval.
        """
        squared_deviations = self.squares - self.total * self.mean + prior
        return Estimate(self.mean, squared_deviations / self.count**2, degrees_of_freedom=self.count)


@dataclass(slots=True)
class Draw:
    shown: bool
    odds: float
    baseline: float
    """The moving average of reward before the episode."""
    deadline: int
    """The count of episodes at which its feedback is given up on."""
    reward: float | None = None
    among_complaints: bool = False
    """Feedback is nearly all complaints, so silence says that the answer was good."""


@dataclass
class Trial:
    again: bool = False
    """The lesson was accepted once, and has the benefit of the doubt."""
    replayable: bool = False
    """It has duels."""
    wealth: float = 1.0
    shown: Tally = field(default_factory=Tally)
    hidden: Tally = field(default_factory=Tally)
    silences: int = 0
    waiting: OrderedDict[str, Draw] = field(default_factory=OrderedDict)
    duels: Duels = field(default_factory=Duels)
    paired_wealth: float = 1.0
    pairs: Tally = field(default_factory=Tally)
    verdict: Verdict | None = None
    split_index: int | None = None
    """The duel count at which half of the duels' wealth moved to the live bet. None before the first live draw."""

    @classmethod
    def by_duels(cls, margin: float) -> Trial:
        return cls(replayable=True, duels=Duels(margin))

    @property
    def samples(self) -> int:
        return self.shown.count + self.hidden.count - self.silences

    @property
    def evidence(self) -> float:
        if not self.replayable:
            return self.wealth
        wealths = self.duels.get_wealths(if_open=-1)
        if (index := self.split_index) is not None:
            # Later duels reuse tasks that the live bet has counted. The mean of two bets is valid; the product is not.
            wealths[index:] = (wealths[index] * self.wealth + self.paired_wealth * wealths[index:]) / 2
        return float(wealths[self.duels.settled_run :].max())

    @property
    def measured(self) -> bool:
        """Whether there is an effect to give. Asking this spares the import of scipy that `effect` needs."""
        return bool(self._estimates())

    def add_draw(self, episode: str, draw: Draw) -> None:
        """The first draw funds the live bet from the duels' wealth, so the total remains a supermartingale."""
        if self.split_index is None:
            # The first open duel is included, or a reviewer could raise the live stake by skipping a loss.
            self.split_index = min(self.duels.settled_run + 1, self.duels.count)
        self.waiting[episode] = draw

    def advance(self, now: int) -> None:
        """Count rewards in the order of decisions: in order of arrival, an arm with slower bad news would win."""
        while self.waiting and self.verdict is None:
            draw = next(iter(self.waiting.values()))
            if draw.reward is None and now < draw.deadline:
                return
            self.waiting.popitem(last=False)
            # An answer without feedback counts as its baseline, which moves no wealth.
            if draw.reward is not None:
                self._settle_bet(draw, draw.reward)
            elif draw.among_complaints:
                self.silences += 1
                (self.shown if draw.shown else self.hidden).add(draw.baseline)

    def add_pair(self, difference: float) -> None:
        if self.verdict is None:
            self.split_index = 0
            self.paired_wealth *= 1 + PAIRED_STAKE * difference
            self.pairs.add(difference)
            self.judge()

    def judge(self) -> None:
        if self.evidence >= ACCEPT_AT:
            self.verdict = "helps"
        elif self._remaining_wealth() <= self._retire_at():
            self.verdict = "does not help"
        elif self._is_used_up():
            self.verdict = "unproven"

    def progress(self) -> float:
        """From 0 to 1, toward the nearest verdict."""
        to_acceptance = math.log(self.evidence, ACCEPT_AT)
        to_retirement = math.log(self._remaining_wealth(), self._retire_at())
        to_caps = [self.samples / MAX_SAMPLES] if self.samples or not self.replayable else []
        if self.replayable:
            to_caps.append(self.duels.get_used_share())
        return min(max(to_acceptance, to_retirement, min(to_caps)), 1)

    def effect(self) -> Effect | None:
        """The randomised estimate and that of the duels together, each weighted by its precision."""
        estimates = self._estimates()
        if not estimates:
            return None
        precision = sum(1 / estimate.variance_of_mean for estimate in estimates)
        mean = sum(estimate.mean / estimate.variance_of_mean for estimate in estimates) / precision
        # The two estimates can share tasks, so the interval is no narrower than that of the better one.
        margin = min(estimate.margin for estimate in estimates)
        if counted := len(self._counted_differences()):
            # Wilson's bound on what a run of ties can hide.
            margin = max(margin, Z_SQUARED / (counted + self.samples + self.pairs.count + Z_SQUARED))
        return Effect(mean, max(mean - margin, -1), min(mean + margin, 1))

    def _estimates(self) -> list[Estimate]:
        estimates = []
        if self.shown.count and self.hidden.count:
            estimates.append(self.shown.estimate(REWARD_PRIOR).minus(self.hidden.estimate(REWARD_PRIOR)))
        paired = replace(self.pairs)
        for difference in self._counted_differences():
            paired.add(difference)
        if paired.count:
            estimates.append(paired.estimate(PAIR_PRIOR))
        return estimates

    def _counted_differences(self) -> list[float]:
        """Those of the duels that the verdict rests on. Past an open one, the settled duels are no fair sample."""
        if self.verdict == "does not help":
            differences = self.duels.differences(if_open=0)[: self.duels.disproven().count]
        else:
            count = self.duels.proven().count if self.verdict else self.duels.settled_run
            differences = self.duels.differences(if_open=-1)[:count]
            if self.duels.open and not differences.any():
                # These are only the ties that happened to come before the first open duel.
                return []
        return [float(difference) for difference in differences]

    def _settle_bet(self, draw: Draw, reward: float) -> None:
        if draw.shown:
            self.shown.add(reward)
            surprise = 1 - draw.odds
        else:
            self.hidden.add(reward)
            surprise = -draw.odds
        self.wealth *= 1 + STAKE * surprise * (reward - draw.baseline)
        self.judge()

    def _remaining_wealth(self) -> float:
        return self.wealth * self.paired_wealth * self.duels.disproven().wealth

    def _retire_at(self) -> float:
        if self.again:
            return RETIRE_AGAIN_AT
        return GIVE_UP_DUELS_AT if self.duels.count else RETIRE_AT

    def _is_used_up(self) -> bool:
        """Whether the live samples and the duels have both reached their caps. With no samples, the duels decide."""
        if not self.replayable:
            return self.samples >= MAX_SAMPLES
        are_duels_finished = self.duels.labels >= MAX_LABELS or (self.duels.is_used_up and not self.duels.open)
        return are_duels_finished and (self.samples == 0 or self.samples >= MAX_SAMPLES)
