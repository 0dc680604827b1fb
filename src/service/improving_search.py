"""Searching for better instructions with GEPA. It picks the drafts and the examples; the calls are all ours."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import cycle, islice
from statistics import fmean
from typing import Any

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch, ProposalFn

from safla.safety.budgets import BudgetSpent
from safla.service.improving_drafts import Attempt, Drafting
from safla.service.improving_examples import Example

PART = "instructions"
BATCH = 5
"""The examples that one draft is written from, and first tried on."""
COMPLAINTS_SHOWN = 5
MOST_ROUNDS = 40
MOST_TO_VALIDATE = 40
LEAST_DRAFTS_VALIDATED = 8
"""The whole budget of calls would pay for validating this many."""


def search(drafting: Drafting, scored: Sequence[Example], complaints: Sequence[Attempt]) -> str | None:
    """The draft that did best on the examples kept for validation, unless the present instructions beat it there.

    `complaints` are failures that cannot be scored. Each rewriting is shown a few of them too.
    """
    count = min(len(scored) // 3, MOST_TO_VALIDATE)
    if calls := drafting.context.opened.budget.max_model_calls:
        count = min(count, max(calls // LEAST_DRAFTS_VALIDATED, 1))
    adapter = _Adapter(drafting, list(scored[:count]), complaints)
    with suppress(BudgetSpent):
        optimize(
            {PART: drafting.present},
            trainset=list(scored[count:]),
            valset=adapter.validation,
            adapter=adapter,
            reflection_minibatch_size=BATCH,
            stop_callbacks=adapter.is_done,
            logger=adapter,
            seed=drafting.context.opened.run.seed,
        )
        if adapter.error:
            raise adapter.error
    return adapter.best_draft()


class _Adapter:
    """What GEPA calls to answer examples, to rewrite, to log and to ask whether to stop. It fixes the signatures."""

    def __init__(self, drafting: Drafting, validation: list[Example], complaints: Sequence[Attempt]) -> None:
        self.validation = validation
        self.propose_new_texts: ProposalFn | None = self._propose
        self.error: Exception | None = None
        """What stopped a rewriting. GEPA would swallow it, and go on paying for answers."""
        self._drafting = drafting
        self._complaints = cycle(complaints)
        self._complaints_shown = min(len(complaints), COMPLAINTS_SHOWN)
        self._validated: dict[str, float] = {}
        """Mean scores by draft. GEPA's own record is lost where the budget ends in mid-round."""

    def best_draft(self) -> str | None:
        """A tie goes to the draft: it did better on its batch, and a few examples seldom show a small gain."""
        drafts = dict(self._validated)
        to_beat = drafts.pop(self._drafting.present, 0.0)
        best = max(drafts, key=lambda draft: drafts[draft], default=None)
        return best if best is not None and drafts[best] >= to_beat else None

    def is_done(self, gepa_state: Any) -> bool:
        best = self.best_draft()
        is_perfect = best is not None and self._validated[best] >= 1
        is_last_round = gepa_state.i + 1 >= MOST_ROUNDS
        return is_perfect or is_last_round or self.error is not None or self._drafting.has_spent_its_share()

    def evaluate(
        self, batch: list[Example], candidate: dict[str, str], capture_traces: bool = False
    ) -> EvaluationBatch[Attempt, str]:
        attempts = [self._drafting.attempt(candidate[PART], example) for example in batch]
        scores = [attempt.score or 0.0 for attempt in attempts]
        if batch == self.validation:
            self._validated[candidate[PART]] = fmean(scores)
        return EvaluationBatch([attempt.answer for attempt in attempts], scores, attempts)

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: EvaluationBatch[Attempt, str], components_to_update: list[str]
    ) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        return {PART: [{"failure": attempt} for attempt in eval_batch.trajectories or () if (attempt.score or 0) < 1]}

    def _propose(
        self,
        candidate: dict[str, str],
        reflective_dataset: Mapping[str, Sequence[Mapping[str, Any]]],
        components_to_update: list[str],
    ) -> dict[str, str]:
        failures = [record["failure"] for record in reflective_dataset[PART]]
        failures += islice(self._complaints, self._complaints_shown)
        try:
            draft = self._drafting.rewrite(candidate[PART], failures)
        except Exception as error:
            self.error = error
            return {}
        return {} if draft is None else {PART: draft}

    def log(self, message: str) -> None:
        logging.getLogger("safla.gepa").debug(message)
