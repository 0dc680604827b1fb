"""Summing up the answers of a period: how they were scored, and what standing in has saved."""

from collections.abc import Container, Iterable
from dataclasses import asdict
from functools import partial
from typing import Any

from safla.projections.accuracy import accuracy_of
from safla.projections.performance import Origin, Scoreboard
from safla.records.iterations import DecisionEntry
from safla.runtime import learning_budget
from safla.service import savings
from safla.service.agents import OpenAgent
from safla.service.periods import Period, PointInTime, period_between


def summary(
    agent: OpenAgent, *, scope: str | None = None, since: PointInTime | None = None, until: PointInTime | None = None
) -> dict[str, Any]:
    """An answer belongs to the period in which it was given, whenever its feedback came."""
    period = period_between(since, until)
    context = agent.context(scope)
    with context.reading() as now:
        changes = list(now.policy.performance.changes)
    line = context.journal.line
    decisions = (entry for entry in agent.ledger.search(line, DecisionEntry) if entry.scope == context.scope)
    answers = _answers(decisions, period, scored={change.decision for change in changes})
    spending = (entry for entry in agent.ledger.search(line, *savings.READ) if entry.scope == context.scope)
    with context.reading() as now:
        gauge = partial(accuracy_of, now.policy.performance.was_right, now.policy.labelling)
        scores = Scoreboard(answers, changes).summary(gauge)
        budget_status = learning_budget.get_status(context.opened, now)
    return scores | {"saved": asdict(savings.savings_of(spending, period)), "learning_budget": asdict(budget_status)}


def _answers(decisions: Iterable[DecisionEntry], period: Period, scored: Container[int]) -> dict[int, Origin]:
    """By the id of each one's first decision. Replays are no answers."""
    answers: dict[int, Origin] = {}
    episodes: set[str] = set()
    for decision in decisions:
        if decision.iteration is None or decision.episode in episodes:
            continue
        episodes.add(decision.episode)
        # `ask` raises on a reply that cannot be used, so nobody gets an id to score it by.
        was_refused = decision.skipped == "unusable" and decision.id not in scored
        if period.holds(decision) and not was_refused:
            answers[decision.id] = Origin(decision.route, decision.strategy)
    return answers
