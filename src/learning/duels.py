"""A candidate's duels, and the bets on them. A candidate that is no better cannot be expected to win those bets."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

STAKES = np.array([0.15, 0.3, 0.5, 0.75])
"""The shares of their wealth that four bets put on each duel. Which is best depends on the effect."""
MAX_LABELS = 200
MAX_DUELS = 5000
MAX_OPEN = 50
"""No more duels are answered while this many wait for a label."""
LEAST_HOPE = 0.005
"""A candidate that mends a smaller share of tasks is not worth more calls."""

Arbiter = Literal["label", "person", "judge"]


@dataclass
class Duel:
    """One in which the two answers differ."""

    number: int
    """Its place among all the candidate's duels, in the order drawn."""
    difference: float | None = None
    """The candidate's score minus the present policy's. None while the duel is open."""
    arbiter: Arbiter | None = None
    judged_as: float | None = None
    """What a judge made of it, which a person may have overruled since."""
    is_erased: bool = False


@dataclass(frozen=True)
class Standing:
    wealth: float
    count: int
    """It is that after this many duels."""


class Duels:
    def __init__(self, margin: float = 0) -> None:
        self.margin = margin
        """By how much the candidate may be worse and still pass."""
        self.count = 0
        """With the ties, in which the answers were equal."""
        self.contested: dict[int, Duel] = {}
        """By the id of each one's entry."""

    @property
    def labels(self) -> int:
        return len([duel for duel in self.contested.values() if duel.difference is not None])

    @property
    def open(self) -> list[int]:
        """In the order drawn."""
        return [name for name, duel in self.contested.items() if duel.difference is None and not duel.is_erased]

    @property
    def hope(self) -> float:
        """About the share of tasks that the candidate mends."""
        may_have_won = [duel for duel in self.contested.values() if duel.difference is None or duel.difference > 0]
        return (len(may_have_won) + 1) / (self.count + 2)

    @property
    def promise(self) -> float:
        """Like `hope`, but an open duel is no win. Candidates with no labels therefore take turns."""
        wins = [duel for duel in self.contested.values() if (duel.difference or 0) > 0]
        return (len(wins) + 1) / (self.count + 2)

    @property
    def is_hopeless(self) -> bool:
        return not self.margin and self.hope < LEAST_HOPE

    @property
    def is_used_up(self) -> bool:
        return self.labels >= MAX_LABELS or self.count >= MAX_DUELS or self.is_hopeless

    def get_used_share(self) -> float:
        """The progress from 0 to 1 toward `MAX_LABELS` or `MAX_DUELS`, whichever is nearer."""
        return 1.0 if self.is_used_up else max(self.labels / MAX_LABELS, self.count / MAX_DUELS)

    def to_check(self, every: int) -> list[int]:
        """The share of a judge's duels that a person is asked about too, and has not yet settled."""
        judged = [name for name, duel in self.contested.items() if duel.judged_as is not None]
        unchecked = [name for name in judged[::every] if self.contested[name].arbiter == "judge"]
        return [name for name in unchecked if not self.contested[name].is_erased]

    def judge_agreements(self) -> list[bool]:
        checked = [duel for duel in self.contested.values() if duel.judged_as is not None and duel.arbiter != "judge"]
        return [bool(np.sign(duel.difference or 0) == duel.judged_as) for duel in checked]

    def add_tie(self) -> None:
        self.count += 1

    def add_contested(self, name: int, *, is_erased: bool = False) -> None:
        self.contested[name] = Duel(self.count, is_erased=is_erased)
        self.count += 1

    def settle(self, name: int, difference: float, arbiter: Arbiter) -> None:
        duel = self.contested[name]
        duel.difference = difference
        duel.arbiter = arbiter
        if arbiter == "judge":
            duel.judged_as = difference

    def proven(self) -> Standing:
        """The most that the bets have surely reached. An open duel counts as a loss, so skipping one gains nothing."""
        wealths = self.get_wealths(if_open=-1)
        count = self.settled_run + int(wealths[self.settled_run :].argmax())
        return Standing(float(wealths[count]), count)

    def disproven(self) -> Standing:
        """The least that they have surely fallen to. Here an open duel counts as a win."""
        wealths = self.get_wealths(if_open=1)
        count = self.settled_run + int(wealths[self.settled_run :].argmin())
        return Standing(float(wealths[count]), count)

    @property
    def settled_run(self) -> int:
        """How many duels were drawn before the first open one."""
        return next((duel.number for duel in self.contested.values() if duel.difference is None), self.count)

    def differences(self, if_open: float) -> np.ndarray:
        differences = np.zeros(self.count)
        for duel in self.contested.values():
            differences[duel.number] = if_open if duel.difference is None else duel.difference
        return differences

    def get_wealths(self, if_open: float) -> np.ndarray:
        """The mean of the bets before the first duel, and after each."""
        gains = (self.differences(if_open) + self.margin) / (1 + self.margin)
        growth = np.log1p(np.outer(STAKES, gains)).cumsum(axis=1)
        # Long past any verdict, the wealth would overflow.
        return np.concatenate([[1.0], np.exp(growth.clip(-100, 100)).mean(axis=0)])
