"""Which corrections of a label apply to a task that is worded differently."""

from dataclasses import dataclass, field

from safla.learning import boilerplate, marks
from safla.learning.answers import key
from safla.learning.cases import Case
from safla.learning.labels import is_named_in
from safla.learning.statements import Statement
from safla.learning.vote import Neighbourhood, Search, Vote
from safla.policy.question import Question
from safla.projections.policy import Policy

MIN_SIMILARITY = 0.3
"""Below this kernel value, a correction is only an example in the prompt."""
REWORDING_SIMILARITY = 0.75
UNSEEN_LABEL_SIMILARITY = 0.45
"""For a label that the model never gives. Its other answers then say nothing of where that label applies."""
MIN_VOTER_COUNT = 20
"""With fewer tasks around it, a correction wins the vote unopposed."""
KERNEL_OVER_SPELLING = 0.1
"""By about how much the kernel exceeds the spelling similarity, for tasks with no boilerplate."""
MIN_SPELLING_RATIO = 0.2
"""Of spelling to the whole kernel. An embedding model gives one vector to all the texts that it cannot read."""


@dataclass
class Corrections:
    overruling: list[Case] = field(default_factory=list)
    """They overrule a model that repeats their mistake. The nearest come first."""
    disputed: set[str] = field(default_factory=set)
    """The keys of the labels that were corrected on a similar task, which memory must leave to the model."""


def find_corrections(
    policy: Policy, question: Question, search: Search, vote: Vote | None, spelling_weight: float
) -> Corrections:
    """Return the corrections that apply to this task.

    One applies to a close rewording whatever the model answered elsewhere: only feedback on a nearer task stops it.
    Further away, `vote` must agree with it.
    """
    corrections = Corrections()
    neighbours = search.nearest(spelling_weight, only=policy.memory.cases.index) if question.is_comparable else None
    if neighbours is None:
        return corrections
    # Without known labels, the model's own answers have no vote.
    is_decisive = vote is not None and question.known_labels is not None and vote.voter_count >= MIN_VOTER_COUNT
    voted_key = key(vote.answer) if vote and is_decisive else None
    confirmed: set[str] = set()
    for case, similarity in _list_similar(neighbours, question.text):
        if not confirmed.issuperset(case.mistakes) and _can_overrule(case, question):
            _add_correction(corrections, case, similarity, voted_key, _get_rewording_threshold(policy, question, case))
        confirmed.add(case.ballot)
    return corrections


def _add_correction(
    corrections: Corrections, case: Case, similarity: float, voted_key: str | None, threshold: float
) -> None:
    if case.ballot == voted_key or similarity >= threshold:
        corrections.overruling.append(case)
    if similarity >= UNSEEN_LABEL_SIMILARITY:
        corrections.disputed.update(case.mistakes)


def select_correction(corrections: list[Case], answer_key: str) -> Case | None:
    """Return the correction of the model's answer, or the later one that corrected that in turn."""
    selected = next((case for case in corrections if answer_key in case.mistakes), None)
    for case in sorted(corrections, key=lambda case: case.serial):
        if selected and case.serial > selected.serial and selected.ballot in case.mistakes:
            selected = case
    return None if selected is None or selected.ballot == answer_key else selected


def _list_similar(neighbours: Neighbourhood, task: str) -> list[tuple[Case, float]]:
    """Return the answered cases that are near `task`, and have its numbers, names and negation.

    The nearest come first, and the newest among equals. With no correction among the neighbours, none is needed.
    """
    if not any(case.mistakes for case in neighbours.cases):
        return []
    statement = Statement(task)
    similar = []
    rows = zip(neighbours.cases, neighbours.nearness.tolist(), neighbours.spelling.tolist(), strict=True)
    for case, similarity, spelling in rows:
        is_near = similarity >= MIN_SIMILARITY and spelling > MIN_SPELLING_RATIO * similarity
        if is_near and case.answer is not None and not case.label and statement.matches(Statement(case.task)):
            similar.append((case, _discount_boilerplate(similarity, case.task, task)))
    similar = [(case, similarity) for case, similarity in similar if similarity >= MIN_SIMILARITY]
    return sorted(similar, key=lambda row: (-round(row[1], 3), -row[0].serial))


def _discount_boilerplate(similarity: float, first: str, second: str) -> float:
    """A template around two unrelated tasks makes them look alike."""
    spelling = boilerplate.compare_variable_parts(first, second)
    return similarity if spelling is None else min(similarity, spelling + KERNEL_OVER_SPELLING)


def _can_overrule(case: Case, question: Question) -> bool:
    if not question.is_label_correction(case) or not question.can_give(case):
        return False
    if _has_known_label(case, question):
        return True
    # Any other label may be a fact about whatever the task names, such as a street, and not a class of tasks.
    return question.audience.can_read(case.owner) and not Statement(case.task).replaces_words(Statement(question.text))


def _has_known_label(case: Case, question: Question) -> bool:
    return question.is_known_label(case.answer) or is_named_in(case.answer, question.instructions)


def _get_rewording_threshold(policy: Policy, question: Question, case: Case) -> float:
    if not question.is_known_label(case.answer) or isinstance(case.answer, dict):
        return REWORDING_SIMILARITY
    is_unseen = policy.replies.never_gives(marks.get_prompt_hash(question.text), case.answer)
    return UNSEEN_LABEL_SIMILARITY if is_unseen else REWORDING_SIMILARITY
