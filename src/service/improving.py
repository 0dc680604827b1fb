"""Writing new instructions from failures, and putting them on trial. One `learn` run pays for both."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from typing import Any

from safla.config import DatasetSettings
from safla.environments.protocol import Scorer
from safla.environments.single import Idle
from safla.errors import InputError
from safla.records.entry import Place
from safla.records.runs import StopEntry
from safla.runtime import duelling, lanes, opening
from safla.runtime.context import Context
from safla.runtime.open_run import OpenRun
from safla.runtime.scoring import duel_scorer, scorer
from safla.safety.budgets import BudgetSpent
from safla.safety.daily_budget import DailyBudgetSpent
from safla.service import candidates, improving_examples, memory, results
from safla.service.agents import OpenAgent
from safla.service.arguments import settings_from
from safla.service.candidate_views import Candidate
from safla.service.driving import Driver, ProgressListener, ProgressReporter, drive
from safla.service.evaluation_rows import Exam, read_exam
from safla.service.improving_drafts import Attempt, Drafting
from safla.service.improving_examples import Example, Material
from safla.service.results import RunResult

FEWEST_TO_SEARCH = 12
"""With fewer examples that can be scored, a search would choose among its drafts by chance."""
FAILURES_SHOWN = 10
WITHOUT_GEPA = "The instructions are rewritten once. To search among many drafts: pip install 'safla-graph[gepa]'"


@dataclass(frozen=True)
class Improvement:
    run: RunResult
    candidate: Candidate | None = None
    reason: str | None = None
    """Why there is no candidate."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def improve(
    agent: OpenAgent,
    data: Any,
    *,
    scope: str | None,
    settings: Mapping[str, Any],
    on_progress: ProgressListener | None = None,
    reading: Mapping[str, Any] | None = None,
) -> Improvement:
    changes = settings_from(settings if scope is None else {**settings, "scope": scope}, agent.setup.objects)
    # The candidate must be proposed against the very model and instructions that its duels will have.
    agent = OpenAgent(agent.setup.changed(changes), agent.seed, becomes_default=False)
    outside = agent.context(None)
    _check_can_judge(outside)
    exam = None if data is None else read_exam(agent.setup, data, reading or {})
    if exam is None:
        _validate_stored_tasks(outside)
    material = improving_examples.from_file(outside, exam) if exam else improving_examples.from_ledger(outside)
    opened = opening.start_run(agent.setup, _without_tasks(exam), "learn", agent.seed)
    with agent.ledger.database.holding(opened.run.id):
        reporter = ProgressReporter(opened, on_progress or (lambda _: None))
        drafting = Drafting(Context(opened, {}), _scorer(opened), reporter.report)
        try:
            instructions = _write(drafting, material.examples)
            candidate = None if instructions is None else _propose(agent, drafting, material, instructions)
        except Exception as error:
            _stop(opened, lanes.stop_for(error))
            raise
        if candidate is None:
            ending = _ending_without_candidate(drafting)
            _stop(opened, ending)
            return Improvement(results.of_open_run(opened, live=False), reason=ending.message or _why_none(drafting))
        run = drive(Driver(), opened, 1, on_progress)
    return Improvement(run, candidates.find(agent, candidate.id))


def candidate_of(improvement: Improvement) -> Candidate | None:
    """For a caller who gets only the candidate. Why there is none goes to the log."""
    if improvement.reason:
        logging.getLogger("safla").warning(improvement.reason)
    return improvement.candidate


def _check_can_judge(context: Context) -> None:
    reason = duelling.why_impossible(context)
    if reason is None and not isinstance(context.settings.environment, DatasetSettings | None):
        reason = "only the agent's environment can score its answers"
    if reason:
        raise InputError(f"New instructions must be judged by duels, but {reason}.")


def _validate_stored_tasks(context: Context) -> None:
    with context.reading() as now:
        if reason := duelling.get_untestable_reason(now, "instructions"):
            raise InputError(f"The instructions cannot be tried by duels: {reason}.")


def _without_tasks(exam: Exam | None) -> Idle:
    """It lends the file's scorer to the duels."""
    environment = Idle()
    environment.scorer = exam.scorer if exam else None
    return environment


def _scorer(opened: OpenRun) -> Scorer | None:
    """None for free text that nothing says how to score."""
    form = Context(opened, {}).form()
    if form.choices or form.schema:
        return duel_scorer(opened) or scorer("json" if form.schema else "exact", opened.setup.plugins)
    return duel_scorer(opened)


def _write(drafting: Drafting, examples: Sequence[Example]) -> str | None:
    scored = [example for example in examples if drafting.can_score(example)]
    complaints = [Attempt(example, example.wrong or "", None) for example in examples if example.has_failed]
    if len(scored) >= FEWEST_TO_SEARCH and _has_gepa():
        from safla.service.improving_search import search

        unscored = [complaint for complaint in complaints if not drafting.can_score(complaint.example)]
        draft = search(drafting, scored, unscored)
        if drafting.drafts_asked:
            return draft
    # A search that met no failure wrote nothing, and has left the complaints unread.
    try:
        noted_first = sorted(complaints, key=lambda complaint: not complaint.example.note)
        if failures := noted_first[:FAILURES_SHOWN] or _first_failures(drafting, scored):
            return drafting.rewrite(drafting.present, failures)
    except DailyBudgetSpent:
        raise
    except BudgetSpent:
        pass
    return None


def _has_gepa() -> bool:
    if find_spec("gepa") is None:
        logging.getLogger("safla").warning(WITHOUT_GEPA)
        return False
    return True


def _first_failures(drafting: Drafting, examples: Sequence[Example]) -> list[Attempt]:
    failures: list[Attempt] = []
    for example in examples:
        if len(failures) == FAILURES_SHOWN or drafting.has_spent_its_share():
            break
        attempt = drafting.attempt(drafting.present, example)
        if (attempt.score or 0) < 1:
            failures.append(attempt)
    return failures


def _propose(agent: OpenAgent, drafting: Drafting, material: Material, instructions: str) -> Candidate:
    context = drafting.context
    memory.remember_tasks(agent.context(None), (memory.Known(row.task, row.expected) for row in material.held_out))
    sources = improving_examples.sources_of(context, drafting.seen, material)
    return candidates.propose(agent, instructions=instructions, sources=sources)


def _stop(opened: OpenRun, entry: StopEntry) -> None:
    """A run whose lane never stopped would read as killed."""
    opened.journal.append(entry, Place(run_id=opened.run.id, lane=0))


def _ending_without_candidate(drafting: Drafting) -> StopEntry:
    if failure := drafting.why_no_answer_was_usable():
        return StopEntry(reason="unusable_replies", message=f"No reply of the model was usable. The last: {failure}")
    return StopEntry(reason="finished")


def _why_none(drafting: Drafting) -> str:
    if drafting.drafts_asked:
        setback = f" Once at least, {drafting.setback}." if drafting.setback else ""
        return f"No draft did better than the present instructions ({drafting.drafts_asked} tried).{setback}"
    if drafting.has_spent_its_share():
        return "Half of the budget was spent before a draft could be written. Raise it."
    return "The present instructions got every example right."
