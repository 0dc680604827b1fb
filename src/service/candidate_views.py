"""Candidates of every kind, as people see them."""

from dataclasses import asdict, dataclass
from typing import Any

from safla.learning.amendments import Amendment
from safla.learning.intervals import mean_or_none
from safla.learning.lessons import UNREAD, Lesson
from safla.learning.trials import Trial
from safla.projections.candidates import Contender
from safla.projections.tasks import stored_task
from safla.projections.view import View
from safla.records.candidates import SideCost
from safla.runtime import adoption, duel_results, duelling
from safla.runtime.context import Context
from safla.service.lesson_views import DECIMALS, trial_to_show
from safla.service.version_views import part_as_text


@dataclass(frozen=True)
class ChangedAnswer:
    """A task that a candidate mended or spoiled."""

    id: str
    task: Any
    before: Any
    after: Any


@dataclass(frozen=True)
class TaskCost:
    """The mean over the tasks of a candidate's latest duels."""

    tokens: float | None
    usd: float | None
    """None where a price is unknown."""


@dataclass(frozen=True)
class Candidate:
    """A change on trial, with the evidence for it.

    Example:
        >>> candidate = agent.propose(instructions="Route each ticket. Refunds go to billing.")
        >>> candidate.id, candidate.kind, candidate.status
        ('C1', 'instructions', 'trial')
    """

    id: str
    kind: str
    """`lesson`, `instructions` or `model`."""
    text: str
    status: str
    """`trial`, `passed`, `failed`, `unproven` or `active`."""
    reason: str
    """Why it has that status. On trial, what it waits for."""
    margin: float
    effect: float | None
    """The score with it minus the score without, on a scale of 0 to 1."""
    interval: tuple[float, float] | None
    evidence: float
    """It passes when this reaches 25."""
    duels: int
    labels: int
    """The duels whose answers differed, and that were settled."""
    open: int
    """Those that wait for a label."""
    cost: TaskCost
    present_cost: TaskCost
    """Of the same tasks, without it."""
    mended: list[ChangedAnswer]
    spoiled: list[ChangedAnswer]
    judge_checks: int
    """The duels that both a judge and a person or a label settled."""
    judge_agreement: float | None
    """The share of those on which they agreed."""

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain JSON, which is what `--json` prints.

        Example:
            >>> agent.propose(lesson="Refunds go to billing.").to_dict()["kind"]
            'lesson'
        """
        return asdict(self)


def describe(context: Context, now: View, candidate: Lesson | Amendment) -> Candidate:
    trial = candidate.trial if isinstance(candidate, Amendment) else trial_to_show(candidate) or Trial()
    duels = trial.duels
    effect = trial.effect()
    status = _status(now, candidate)
    costs = now.policy.candidates.costs.get(candidate.id, [])
    agreements = duels.judge_agreements()
    return Candidate(
        id=candidate.id,
        kind=candidate.part if isinstance(candidate, Amendment) else "lesson",
        text=part_as_text(candidate.part, candidate.value) if isinstance(candidate, Amendment) else candidate.text,
        status=status,
        reason=_reason(context, now, candidate, status),
        margin=duels.margin,
        effect=round(effect.mean, DECIMALS) if effect else None,
        interval=(round(effect.low, DECIMALS), round(effect.high, DECIMALS)) if effect else None,
        evidence=round(trial.evidence, DECIMALS),
        duels=duels.count + trial.pairs.count,
        labels=duels.labels,
        open=len(duels.open) if status == "trial" else 0,
        cost=_mean_cost([with_it for _, with_it in costs]),
        present_cost=_mean_cost([without_it for without_it, _ in costs]),
        mended=[_changed(context, name) for name, duel in duels.contested.items() if (duel.difference or 0) > 0],
        spoiled=[_changed(context, name) for name, duel in duels.contested.items() if (duel.difference or 0) < 0],
        judge_checks=len(agreements),
        judge_agreement=mean_or_none(agreements),
    )


def _status(now: View, candidate: Lesson | Amendment) -> str:
    if isinstance(candidate, Amendment):
        latest = now.branch.versions.latest(candidate.part)
        if latest and latest.value == candidate.value and now.branch.versions.was_promoted(candidate.id):
            return "active"
    match candidate.status:
        case "trial" | "provisional":
            return "trial"
        case "review":
            return "trial" if candidate.reason == UNREAD else "passed"
        case "active" | "pinned":
            return "active"
        case "retired":
            return "unproven" if candidate.reason == "unproven" else "failed"


def _reason(context: Context, now: View, candidate: Lesson | Amendment, status: str) -> str:
    contender = now.policy.candidates.contender(candidate.id)
    if status == "unproven" and candidate.trial and candidate.trial.duels.is_hopeless:
        return "it mends almost no answer"
    if status == "passed" and isinstance(candidate, Amendment) and _is_outdated(context, candidate):
        return "it passed against other instructions or another model, so propose it again"
    if status != "trial" or contender is None:
        return candidate.reason or "proposed"
    return _what_it_waits_for(context, now, contender)


def _what_it_waits_for(context: Context, now: View, contender: Contender) -> str:
    candidate = contender.candidate
    if waiting := len(contender.trial.duels.open):
        return f"{waiting} of its duels wait in the queue, and count in the order given"
    if isinstance(candidate, Amendment) and not adoption.can_use(context.opened.setup, candidate):
        return "its model is a Python object: propose it again, and learn in that process"
    if not contender.pool.has_any(only_from_data=False):
        return _get_empty_pool_reason(now, candidate)
    if isinstance(candidate, Lesson) and not duelling.lesson_may_duel(context, now, contender):
        if context.settings.learning.lessons and not contender.trial.duels.is_used_up:
            return "its duels wait for `learn`, since background learning has used its budget.learning_share"
        return "it gets no more duels, and its live trial goes on"
    return "it waits for `learn` to answer its duels"


def _get_empty_pool_reason(now: View, candidate: Lesson | Amendment) -> str:
    if isinstance(candidate, Amendment):
        if reason := duelling.get_untestable_reason(now, candidate.part):
            return f"it gets no duels: {reason}"
        if not all(task.can_test(candidate.part) for task in now.policy.candidates.traffic.get_tasks()):
            excluded = "advice, or a task with its own system prompt" if candidate.part == "instructions" else "advice"
            return f"it has met every stored task that can test it, and waits for new ones: it gets no {excluded}"
    return "it has met every stored task, and waits for new ones"


def _is_outdated(context: Context, amendment: Amendment) -> bool:
    setup = context.opened.setup
    return adoption.is_at_hand(setup, setup.loop_values.get("models")) and amendment.basis != context.models.basis


def _mean_cost(costs: list[SideCost]) -> TaskCost:
    prices = [cost.usd for cost in costs]
    return TaskCost(mean_or_none(cost.tokens for cost in costs), None if None in prices else mean_or_none(prices))


def _changed(context: Context, entry_id: int) -> ChangedAnswer:
    duel = duel_results.duel_at(context, entry_id)
    task = stored_task(context.journal, duel.episode, with_pictures=False)
    return ChangedAnswer(duel.episode, task and task.value, duel.present_answer, duel.candidate_answer)
