"""How an evaluation calls models: its runs share one budget, and none pays for a reply that an earlier one got."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from safla.config import Budget
from safla.models.chain import Chain, Sender
from safla.models.protocol import Meter, Reply, Request, Unavailable, Unusable
from safla.records import codec
from safla.runtime.setup import Setup
from safla.service.results import RunResult

OUTAGE = 5
"""This many failed calls in a row are no accident of one row, and end the evaluation."""


@dataclass(frozen=True)
class _PaidReply:
    reply: Reply
    model: str


_Replies = dict[tuple[Chain, str], _PaidReply]
"""By who was asked, and what."""


class Purse:
    """What the runs of one evaluation have spent, and the replies that it bought."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.runs: list[RunResult] = []
        self.failed_calls = 0
        self.earlier_replies: _Replies = {}
        self.new_replies: _Replies = {}
        """Those of the run at hand. It does not reuse them, so a row that is repeated is asked again."""

    @property
    def model_calls(self) -> int:
        return sum(run.model_calls for run in self.runs)

    @property
    def tokens(self) -> int:
        return sum(run.tokens for run in self.runs)

    @property
    def cost_usd(self) -> float | None:
        if any(run.cost_usd is None for run in self.runs):
            return None
        return round(sum(run.cost_usd or 0 for run in self.runs), 9)

    def close_run(self, result: RunResult) -> None:
        self.runs.append(result)
        self.earlier_replies.update(self.new_replies)

    def spent_limit(self) -> str | None:
        """The limit that forbids another run."""
        if self._budget.max_cost_usd and self.cost_usd is None:
            return "cost_unknown"
        return next((name for name, amount in self._amounts_left().items() if amount <= 0), None)

    def paying_for(self, setup: Setup) -> Setup:
        """The set-up of the next run, with the budget that is left."""
        models = setup.models
        in_use = [*models.tiers.values(), models.reflector]
        chains: dict[str, Chain] = {
            name: _ExamChain(chain, self) for name, chain in setup.chains.items() if chain in in_use
        }
        budget = self._budget.model_dump() | self._amounts_left()
        return replace(setup.changed({"budget": budget}), chains=chains)

    def _amounts_left(self) -> dict[str, float]:
        used = {
            "max_model_calls": self.model_calls,
            "max_tokens": self.tokens,
            "max_cost_usd": self.cost_usd or 0,
            "max_seconds": sum(run.seconds for run in self.runs),
        }
        return {name: limit - amount for name, amount in used.items() if (limit := getattr(self._budget, name))}


class _ExamChain(Chain):
    """A call that fails costs its row the score, where in another run it would stop the run."""

    def __init__(self, chain: Chain, purse: Purse) -> None:
        super().__init__(chain.models)
        self._chain = chain
        self._purse = purse
        self._failures_in_a_row = 0
        self._counting = threading.Lock()

    def call[T](
        self,
        request: Request,
        parse: Callable[[Reply], T],
        meter: Meter,
        *,
        sleep: Callable[[float], None] = time.sleep,
        sender: Sender | None = None,
    ) -> tuple[T, str]:
        asked = (self._chain, codec.dumps([request.messages, request.schema]))
        if paid := self._purse.earlier_replies.get(asked):
            return parse(paid.reply), paid.model
        try:
            (parsed, reply), model = self._chain.call(
                request, lambda reply: (parse(reply), reply), meter, sleep=sleep, sender=sender
            )
        except Unavailable as error:
            if self._count_failure() >= OUTAGE:
                raise
            raise Unusable(f"the call failed: {error}") from None
        self._failures_in_a_row = 0
        self._purse.new_replies[asked] = _PaidReply(reply, model)
        return parsed, model

    def _count_failure(self) -> int:
        with self._counting:
            self._purse.failed_calls += 1
            self._failures_in_a_row += 1
            return self._failures_in_a_row
