"""Where memory's vote may take a model's place at all, however good its record is."""

from safla.learning import wording
from safla.learning.labels import is_label
from safla.learning.vote import Vote

LEAST_FAMILIAR_SCORE = 0.3
NEAREST_SUPPORTERS = 3


def fits_task(vote: Vote, task: str) -> bool:
    """The task is like some that were seen, and is not the opposite of those that vote for the answer."""
    if vote.score <= LEAST_FAMILIAR_SCORE:
        return False
    return any(wording.negated_alike(case.task, task) for case in vote.supporters[:NEAREST_SUPPORTERS])


def is_stock_answer(vote: Vote, task: str) -> bool:
    """Where no choices are given: the answer is a label that several tasks share, and holds nothing of theirs."""
    if not is_label(vote.answer) or len(vote.supporters) < NEAREST_SUPPORTERS:
        return False
    # A word that all of them have, such as a customer's name, may be what the answer rests on.
    shared = set.intersection(*(set(wording.words(case.task)) for case in vote.supporters))
    return shared <= set(wording.words(task))
