"""What memory has to say about a task: an answer of its own, and the cases to show a model."""

from collections.abc import Container
from dataclasses import dataclass
from itertools import compress

import numpy as np

from safla.config import Learning
from safla.learning.answers import same_answer
from safla.learning.cases import NEAR_DUPLICATE, Case, Cases
from safla.learning.index import Points
from safla.learning.labels import is_label
from safla.learning.vote import Search
from safla.policy.question import Question
from safla.policy.suggestion import Suggestion, find_own_case, suggest
from safla.projections.policy import Policy

CANDIDATES = 30
WARNINGS = 3
FEW_CASES = 10

Neighbours = list[tuple[Case, float]]
"""Cases with their similarity to the task, the most similar first."""


@dataclass(frozen=True)
class Recall:
    cases: list[str]
    suggestion: Suggestion | None


def recall(policy: Policy, learning: Learning, question: Question, task: Points) -> Recall:
    search = search_cases(policy, question, task)
    return Recall(cases_for(policy, learning, question, search), suggest(policy, question, search))


def search_cases(policy: Policy, question: Question, task: Points) -> Search:
    """Search the cases that the question's audience may use."""
    indexes = [policy.memory.cases.index]
    if question.audience.labels_only and not question.hide_own:
        indexes.append(policy.stand_ins.on(question.basis).weak_cases.index)
    return Search(task, indexes, question.audience.match_access_keys)


def cases_for(policy: Policy, learning: Learning, question: Question, search: Search) -> list[str]:
    """Those to show a model."""
    cases = policy.memory.cases
    if not learning.cases or not len(cases):
        return []
    similarities = search.meaning_in(cases.index)
    in_setting = similarities[np.isfinite(similarities)]
    if not len(in_setting):
        return []
    nearest = cases.nearest(similarities, min(CANDIDATES + learning.examples, len(in_setting)))
    neighbours = _drop_repeated_tasks([(case, near) for case, near in nearest if not case.held])
    if question.hide_own:
        neighbours = [
            (case, near) for case, near in neighbours if near < NEAR_DUPLICATE and case.task.strip() != question.text
        ]
    elif own := find_own_case(cases, question):
        neighbours = _drop_repeated_tasks([(own, 1.0), *neighbours])
    typical = float(in_setting.mean())
    return _cases_to_show(cases, neighbours, typical, question, learning.examples)


def _drop_repeated_tasks(neighbours: Neighbours) -> Neighbours:
    """Of several owners' cases for one task, keep the first."""
    by_task: dict[str, tuple[Case, float]] = {}
    for case, near in neighbours:
        by_task.setdefault(case.id if case.label else case.task.strip(), (case, near))
    return list(by_task.values())


def _cases_to_show(cases: Cases, neighbours: Neighbours, typical: float, question: Question, count: int) -> list[str]:
    """Examples of good answers, and warnings of bad ones."""
    usable = [(case, near) for case, near in neighbours if not case.label and not case.moved]
    answered = [case for case, _ in usable if case.answer is not None]
    fitting = [case for case in answered if case.procedure or question.takes(case.answer) or _is_prose(case)]
    examples = _uncorrected(cases, fitting[: 2 * count], question.labels)[:count]
    # Any example shows the form of an answer, but a warning only helps about a task that is truly alike.
    truly_alike = typical + 0.3 * (1 - typical) if len(cases) > FEW_CASES else 0.4
    warnings = [case for case, near in usable if case.answer is None and near >= truly_alike][:WARNINGS]
    return [case.id for case, _ in usable if case in examples or case in warnings]


def _is_prose(case: Case) -> bool:
    """Such a correction is no example of a label, but is shown as feedback."""
    return case.corrected_on is not None and not is_label(case.answer)


def _uncorrected(cases: Cases, examples: list[Case], labels: Container[str]) -> list[Case]:
    """Leave out a case where a newer one with almost the same task has another answer."""
    vectors = cases.vectors(examples)
    kept = []
    for case, is_alike in zip(examples, (vectors @ vectors.T >= NEAR_DUPLICATE).tolist(), strict=True):
        newer = [other for other in compress(examples, is_alike) if other.serial > case.serial]
        if all(_agree(case, other, labels) for other in newer):
            kept.append(case)
    return kept


def _agree(case: Case, other: Case, labels: Container[str]) -> bool:
    if case.cohort is not other.cohort:
        return False
    # Steps that worked, and redacted answers, are in no cohort and contradict nothing.
    return case.cohort is None or same_answer(case.answer, other.answer, labels)
