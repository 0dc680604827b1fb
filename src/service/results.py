"""What a run came to."""

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from safla.learning.intervals import mean_or_none
from safla.projections import dispatch
from safla.projections.coverage import rests_on
from safla.projections.lanes import Lanes
from safla.projections.outcomes import Outcomes
from safla.projections.progress import Progress
from safla.projections.revisions import Revisions
from safla.records import codec
from safla.records.approvals import RequestEntry
from safla.records.iterations import ResultEntry
from safla.records.runs import Run
from safla.records.words import SUCCESSES
from safla.storage.ledger import Ledger

# Only for types, so that listing runs does not load the settings and the models.
if TYPE_CHECKING:
    from safla.runtime.open_run import OpenRun

FAILURES = (
    "error",
    "model_error",
    "environment_error",
    "input_error",
    "storage_error",
    "unusable_replies",
    "no_policy",
    "reflector_failed",
)
RETRIED = ("model_error", "storage_error", "interrupted")
"""Stops after which workers try a lane again. When they give up, they take the run off their hands."""
HINTS = {
    "cost_unknown": "A budget in USD needs the model's price. Set models.input_price and models.output_price.",
    "daily_cost_usd": "Today's budget is spent. Resume after 00:00 UTC, or with a larger budget.daily_cost_usd.",
    "rate_limited": "The agent needs a call that is over its rate limit. Resume in a minute.",
}
LAST_WORDS = 300
"""Characters of a task's last result that explain why it stopped."""


@dataclass(frozen=True)
class RunResult:
    """Where a run stands: how it ended, what it scored, what it spent and what it learned.

    `Agent.run`, `resume`, `fork`, `learn` and `result` return one.

    Example:
        >>> from safla import Agent
        >>> from safla.testing import word_embeddings
        >>> rows = [{"text": "lost card", "label": "cards"}, {"text": "stolen card", "label": "cards"}]
        >>> result = Agent(embeddings=word_embeddings).run(rows)
        >>> result.status, result.iterations, result.mean_reward
        ('finished', 2, 0.5)
    """

    run_id: str
    agent: str
    status: str
    """`finished`, `stopped` (short of the goal), `waiting`, `interrupted`, `failed`, `running` or `serving`."""
    stop_reason: str | None
    message: str | None
    started_at: str
    seconds: float
    iterations: int
    episodes: int
    total_episodes: int | None
    scored: int
    mean_reward: float | None
    first_reward: float | None
    """The mean of the first 100 rewards, or of the first half where there are under 200."""
    last_reward: float | None
    rolling_reward: float | None
    from_memory: int
    unusable_replies: int
    goals_met: list[str]
    violations: int
    model_calls: int
    tokens: int
    tokens_estimated: bool
    cost_usd: float | None
    """None when any reply's price is unknown."""
    reflections: int
    reflector_failures: int
    reflector_error: str | None
    lessons: dict[str, int]
    budget: dict[str, float]
    alerts: list[dict[str, Any]]
    pending: dict[str, Any] | None
    """The action that waits for a person: its `id`, `reason` and `calls`."""
    parent_id: str | None
    success_rate: float | None
    """The share of judged episodes that met their goal, ended well or scored 0.7 or more."""
    iterations_to_finish: float | None
    """The mean, over those that succeeded."""
    endings: dict[str, int]
    answer: Any
    """The final answer of the latest task that was worked with tools."""
    verified: bool | None
    """A check or a scorer bore that task's result out."""
    sources: list[str]
    tool_calls: int
    tools: dict[str, int]
    """Calls by tool, the most used first."""
    children: list[str]
    threads: list[str]
    """The LangGraph thread of each lane."""
    rests_on: str = "reported_scores"
    """`all_answers` where at least 95% of the episodes are scored. Only then do the rewards say how the run did."""

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain JSON, which is what `--json` prints.

        Example:
            >>> from safla import Agent
            >>> from safla.testing import word_embeddings
            >>> Agent(environment={"kind": "counter"}, embeddings=word_embeddings).run().to_dict()["status"]
            'finished'
        """
        return asdict(self)


def is_over(result: RunResult) -> bool:
    """Resuming the run would change nothing."""
    if result.stop_reason == "unusable_replies":
        return result.episodes == result.total_episodes
    return result.status == "finished" or result.stop_reason in ("goal_not_met", *result.endings)


def read(ledger: Ledger, run: Run, *, live: bool | None = None) -> RunResult:
    """From the run's own entries, without loading what its agent has learned."""
    progress = Progress()
    own = ledger.lineage(run)
    team = [child.id for run_id in own for child in ledger.runs(parent_id=run_id, kind="child")]
    line = ledger.line(run)
    for entry in Revisions.for_history(ledger, line).standing(ledger.all_of_runs(line, [*own, *team])):
        if entry.run_id in own:
            dispatch.update_progress(progress, entry)
        elif entry.team:
            dispatch.charge_lead(progress, entry)
    if live is None:
        live = _is_live(ledger, run, progress)
    request = next(iter(progress.lanes.requests()), None)
    return _summary(run, progress, request, progress.outcomes.last_result, live=live)


def latest(ledger: Ledger, limit: int) -> list[RunResult]:
    """The latest first. Standing runs and those of sub-agents are left out."""
    runs = [run for run in ledger.runs() if run.kind not in ("serve", "child")]
    return [read(ledger, run) for run in runs[:limit]]


def of_open_run(opened: OpenRun, *, live: bool) -> RunResult:
    """The caller gets the answer and the waiting action as they were before redaction."""
    with opened.reading() as now:
        request = next(iter(now.progress.lanes.requests()), None)
        last = now.progress.outcomes.last_result
        if request:
            request = opened.journal.original(request.id, RequestEntry)
        if last:
            last = opened.journal.original(last.id, ResultEntry)
        return _summary(opened.run, now.progress, request, last, live=live)


@dataclass(frozen=True)
class _Standing:
    status: str
    reason: str | None = None
    message: str | None = None


def _is_live(ledger: Ledger, run: Run, progress: Progress) -> bool:
    if run.lead_id:
        return not progress.outcomes.ending and ledger.database.is_held(run.lead_id)
    return ledger.database.is_held(run.id)


def _summary(
    run: Run, progress: Progress, request: RequestEntry | None, last: ResultEntry | None, *, live: bool
) -> RunResult:
    standing = _standing(run, progress, live=live)
    spending = progress.spending
    outcomes = progress.outcomes
    reflections = progress.reflections
    first_rewards, last_rewards = outcomes.rewards.first_and_latest()
    return RunResult(
        run_id=run.id,
        agent=run.agent,
        status=standing.status,
        stop_reason=standing.reason,
        message=standing.message or _last_words(standing, progress, last),
        started_at=run.created_at,
        seconds=round(spending.seconds, 3),
        iterations=spending.finished_iterations,
        episodes=outcomes.episodes_finished,
        total_episodes=progress.settings.size if progress.settings else None,
        scored=outcomes.rewards.count,
        mean_reward=outcomes.rewards.mean,
        first_reward=mean_or_none(first_rewards),
        last_reward=mean_or_none(last_rewards),
        rolling_reward=mean_or_none(outcomes.rewards.latest),
        from_memory=outcomes.sources["memory"],
        unusable_replies=outcomes.unusable_replies,
        goals_met=outcomes.goals_met,
        violations=outcomes.violations,
        model_calls=spending.model_calls,
        tokens=spending.tokens,
        tokens_estimated=spending.tokens_estimated,
        cost_usd=spending.known_cost,
        reflections=reflections.count,
        reflector_failures=reflections.failures,
        reflector_error=reflections.error,
        lessons={
            "proposed": reflections.lessons_proposed,
            "accepted": reflections.lessons_accepted,
            "retired": reflections.lessons_retired,
        },
        budget=progress.settings.budget if progress.settings else {},
        alerts=[codec.data_of(alert) | {"iteration": alert.iteration} for alert in progress.alerts.latest],
        pending={"id": request.id, "reason": request.reason, "calls": request.calls} if request else None,
        parent_id=run.parent_id,
        success_rate=outcomes.successes / outcomes.judged_episodes if outcomes.judged_episodes else None,
        iterations_to_finish=outcomes.steps_to_success / outcomes.successes if outcomes.successes else None,
        endings=dict(outcomes.endings),
        answer=last.answer if last else None,
        verified=bool(last.verified and outcomes.succeeded) if last else None,
        sources=list(last.sources or ()) if last else [],
        tool_calls=spending.tool_calls.total(),
        tools=dict(spending.tool_calls.most_common()),
        children=list(progress.children),
        threads=progress.lanes.threads(run.id),
        rests_on=rests_on(outcomes.rewards.count, max(outcomes.episodes_finished, 1)),
    )


def _last_words(standing: _Standing, progress: Progress, last: ResultEntry | None) -> str | None:
    """Where a run stopped because its one task ended badly, the last result says how."""
    if last is None or standing.status != "stopped" or standing.reason != progress.outcomes.ending:
        return None
    return " ".join((last.text or "").split())[-LAST_WORDS:] or None


def _standing(run: Run, progress: Progress, *, live: bool) -> _Standing:
    if run.kind == "serve":
        return _Standing("serving")
    lanes = progress.lanes
    messages = {lane.stop.reason: lane.stop.message for lane in lanes.all() if lane.stop}
    if _is_running(lanes, live=live):
        return _Standing("running")
    for reason, message in messages.items():
        if reason in FAILURES:
            return _Standing("failed", reason, message or progress.reflections.error)
    if any(lane.is_answered for lane in lanes.all()):
        return _Standing("interrupted", "waiting_for_resume")
    if lanes.are_unfinished:
        return _Standing("interrupted", "killed")
    if lanes.requests():
        return _Standing("waiting", "waiting_for_approval")
    return _allowing_for_replies(_standing_when_stopped(messages), progress.outcomes)


def _allowing_for_replies(standing: _Standing, outcomes: Outcomes) -> _Standing:
    """A run can be too short for `monitor` to give up on its model. No one lane knows that all replies were useless."""
    if not outcomes.no_reply_was_usable or standing.message or standing.reason == "goal_met":
        return standing
    message = "No reply of the model was usable."
    if outcomes.why_unusable:
        message += f" The last: {outcomes.why_unusable}"
    if standing.status == "finished":
        return _Standing("failed", "unusable_replies", message)
    return replace(standing, message=message)


def _is_running(lanes: Lanes, *, live: bool) -> bool:
    if live and not lanes.remote:
        return True
    if lanes.dispatched and any(lane.stop and lane.stop.reason in RETRIED for lane in lanes.all()):
        return True
    # Under the LangGraph server and on workers, no lock shows whether anyone is still at it.
    return lanes.are_unfinished and not lanes.locked


def _standing_when_stopped(messages: dict[str, str | None]) -> _Standing:
    """From the reasons that its lanes gave, each with its message."""
    if "goal_met" in messages:
        return _Standing("finished", "goal_met")
    # Lanes that were told to stop because another ran out of budget say "interrupted".
    reason = min(messages, key=lambda name: (name in SUCCESSES, name == "interrupted"))
    if reason in SUCCESSES:
        return _Standing("finished", reason)
    if reason == "interrupted":
        return _Standing("interrupted", reason)
    return _Standing("stopped", reason, messages[reason] if reason == "blocked" else HINTS.get(reason))
