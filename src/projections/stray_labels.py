"""New labels, which one correction does not add to the choices."""

from collections import defaultdict

from safla.learning.cases import CORRECTIONS_TO_MOVE, Case, Cases
from safla.learning.label_sets import keys_in


class StrayLabels:
    """A label that is not among the scope's choices is held, until corrections of enough tasks agree on it."""

    def __init__(self, cases: Cases, choices: dict[str, str]) -> None:
        self._cases = cases
        self._choices = choices
        self._held: dict[frozenset[str], set[str]] = defaultdict(set)
        """The tasks of the held cases, by their new labels."""

    def is_stray(self, case: Case) -> bool:
        return bool(self._choices and self._new_labels(case))

    def hold(self, case: Case) -> None:
        """If it is the last correction that the others needed, all of them are released."""
        labels = self._new_labels(case)
        self._held[labels].add(case.task)
        present = (other for task in sorted(self._held[labels]) for other in self._cases.list_for_task(task))
        agreeing = [
            other for other in present if other.held and not other.is_restricted and labels <= keys_in(other.answer)
        ]
        # One user's unshared corrections count once, since their label may be that user's data.
        if len({other.user_key or other.task for other in agreeing}) < CORRECTIONS_TO_MOVE:
            return
        del self._held[labels]
        for other in agreeing:
            self._cases.release(other)

    def _new_labels(self, case: Case) -> frozenset[str]:
        return frozenset(keys_in(case.answer) - self._choices.keys())
