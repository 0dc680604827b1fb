"""Single passes through the graph, for a caller who waits: one question, or feedback one piece after another."""

from collections.abc import Iterable, Iterator
from typing import Any, cast

from safla.projections.backlog import Backlog
from safla.records.feedback import FeedbackEntry
from safla.records.state import Input, State
from safla.runtime.open_run import OpenRun
from safla.safety import budgets


def one_pass(opened: OpenRun, given: Input) -> State:
    """Its caller is not there after a crash, so it needs no lane and no checkpoints."""
    from safla.runtime.tracing import apart_from_host
    from safla.service.compiling import graph_without_checkpoints

    request: Any = {"run_id": opened.run.id, "lane": None, **given}
    with apart_from_host():
        return cast(State, graph_without_checkpoints().invoke(request, context=opened, output_keys=["episode", "step"]))


def reflect_on(opened: OpenRun, feedback_ids: Iterable[int]) -> None:
    """The one reflection loop: each piece of recorded feedback goes through `audit`, `reflect` and the rest."""
    for feedback_id in feedback_ids:
        one_pass(opened, {"recorded": feedback_id})


def settle_duels(opened: OpenRun, scope: str) -> None:
    """Give each candidate the verdict that its labels call for. No model is called."""
    one_pass(opened, {"scope": scope, "duelling": True})


def left_for_learn(opened: OpenRun) -> Iterator[int]:
    """The feedback that did not wait, and then that of failures, for as long as reflecting on them gets anywhere."""
    max_trials = opened.setup.settings.learning.max_trials
    with opened.reading() as now:
        failures_at_start = now.progress.reflections.failures
    reflections_at_last_try = None
    while True:
        with opened.reading() as now:
            reflections = now.progress.reflections
            if budgets.spent(opened.budget, now.spending) or reflections.failures > failures_at_start:
                return
            backlog = now.policy.backlog
            if now.branch.waiting_feedback:
                feedback_id = next(iter(now.branch.waiting_feedback))
            elif backlog.reflection_is_due(max_trials) and reflections.count != reflections_at_last_try:
                feedback_id = latest_failure(opened, backlog)
                reflections_at_last_try = reflections.count
            else:
                return
        yield feedback_id


def latest_failure(opened: OpenRun, backlog: Backlog) -> int:
    """Its feedback. Taking that through the graph again brings on a reflection that is due."""
    return opened.journal.episode(backlog.failures[-1].episode, FeedbackEntry)[-1].id
