"""Evaluating a frozen agent on labelled rows, alone or against another version."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from safla.config import ToolsSettings
from safla.errors import InputError
from safla.runtime import adoption
from safla.runtime.setup import Setup
from safla.service import breakdown
from safla.service.agents import OpenAgent
from safla.service.arguments import checked_lanes, settings_from
from safla.service.driving import ProgressListener
from safla.service.evaluation_calls import Purse
from safla.service.evaluation_figures import Evaluation, Sitting, difference_between, figures_of
from safla.service.evaluation_rows import Exam, read_exam
from safla.service.evaluation_runs import Examiner
from safla.service.evaluation_subjects import OtherVersion, Subject, as_it_serves, other_version


@dataclass(frozen=True)
class EvaluationOptions:
    scope: str | None = None
    concurrency: int = 1
    on_progress: ProgressListener | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Changes for this evaluation alone."""
    reading: Mapping[str, Any] = field(default_factory=dict)
    """Arguments of `Dataset`, for the data."""


def evaluate(agent: OpenAgent, data: Any, against: OtherVersion | None, options: EvaluationOptions) -> Evaluation:
    """All that can be refused is refused before the first call is paid for."""
    setup = agent.setup.changed(settings_from(options.settings, agent.setup.objects))
    setup = as_it_serves(setup, options.scope)
    exam = read_exam(setup, data, options.reading)
    subjects = [Subject(setup)]
    if against is not None:
        subjects.append(other_version(setup, against, options.scope))
    for subject in subjects:
        _check_can_answer(subject.setup)
    if exam.scoring == "judge":
        subjects = _with_one_judge(subjects)

    purse = Purse(setup.settings.budget)
    examiner = Examiner(exam, purse, agent.seed, checked_lanes(options.concurrency), options.on_progress)
    sittings = [examiner.examine(subject) for subject in subjects]
    evaluation = _summed_up(exam, purse, *sittings)
    for gap in evaluation.gaps:
        logging.getLogger("safla").warning(gap)
    return evaluation


def _check_can_answer(setup: Setup) -> None:
    if isinstance(setup.settings.environment, ToolsSettings):
        raise InputError(
            f"Agent {setup.settings.name!r} works with tools, and an evaluation only asks questions. "
            "To measure it, run it with learning.enabled = false."
        )
    if not adoption.is_at_hand(setup, setup.part("model")):
        raise InputError(
            f"The model of agent {setup.settings.name!r}, or of that version of it, was given as a Python object. "
            "Evaluate it from Python, and pass the object again."
        )


def _with_one_judge(subjects: list[Subject]) -> list[Subject]:
    """The first one's, since two judges would put their own disagreement into the difference."""
    judge = subjects[0].setup.models.reflector
    if judge is None:
        raise InputError("The judge scorer needs a model. Set models.policy or models.reflector, or use --model.")
    judged = []
    for subject in subjects:
        changes = settings_from({"reflector": judge.models}, subject.setup.objects)
        judged.append(replace(subject, setup=subject.setup.changed(changes)))
    return judged


def _summed_up(exam: Exam, purse: Purse, ours: Sitting, theirs: Sitting | None = None) -> Evaluation:
    figures = partial(figures_of, answers_are_labels=exam.scoring == "exact", multi_label=exam.multi_label)
    marked = [breakdown.Marked(row.answer, row.expected) for row in ours.served.values()]
    sittings = [ours] if theirs is None else [ours, theirs]
    return Evaluation(
        **vars(figures(ours)),
        rows=len(exam.rows),
        unlabelled=exam.unlabelled,
        against=figures(theirs) if theirs else None,
        difference=difference_between(ours.served, theirs.served) if theirs else None,
        difference_without_stand_ins=difference_between(ours.alone, theirs.alone) if theirs else None,
        gaps=list(_gaps(exam, purse, sittings)),
        model_calls=purse.model_calls,
        tokens=purse.tokens,
        cost_usd=purse.cost_usd,
        by_field=breakdown.by_field(marked),
        by_label=breakdown.by_label(marked) if exam.multi_label else [],
    )


def _gaps(exam: Exam, purse: Purse, sittings: list[Sitting]) -> Iterator[str]:
    if purse.failed_calls:
        yield f"Model calls that failed after their retries: {purse.failed_calls:,}. A row with no answer scores 0."
    for whose, sitting in zip(("the model", "the other version's model"), sittings, strict=False):
        if failure := _why_no_reply_was_usable(sitting):
            yield f"No reply of {whose} was usable. The last: {failure}"
    counts = [
        len(answers) for sitting in sittings for answers in (sitting.served, sitting.alone) if answers is not None
    ]
    if min(counts) == len(exam.rows):
        return
    stopped = next((run.stop_reason for run in purse.runs if run.status == "stopped"), None)
    limit = stopped or purse.spent_limit()
    cause = f"the budget is spent ({limit})" if limit else "the scorer gave no score for the others"
    yield f"A figure rests on only {min(counts):,} of the {len(exam.rows):,} rows: {cause}."


def _why_no_reply_was_usable(sitting: Sitting) -> str | None:
    """A score of 0 then says nothing of the model, and the other version would beat it whatever it did."""
    failures = [answered.failure for answered in (sitting.alone or {}).values() if answered.source != "memory"]
    return failures[-1] if failures and all(failures) else None
