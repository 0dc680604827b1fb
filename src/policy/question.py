"""A task as it is put to memory, with what its answer may be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from safla.learning import fields, label_sets, marks
from safla.learning.answers import key
from safla.learning.cases import Case
from safla.learning.labels import KnownLabels, is_label
from safla.policy.visibility import Audience


@dataclass(frozen=True)
class Question:
    text: str
    """Unredacted, since two tasks that redaction made alike are not the same one."""
    labels: Mapping[str, str]
    """Each choice by its key."""
    labels_are_learned: bool
    """They come from earlier datasets, and not from the settings, so a correction may go beyond them."""
    basis: str | None
    is_read_whole: bool
    """All of the text went into its vector."""
    hide_own: bool
    """A duel must not be shown its own case."""
    audience: Audience
    known_labels: KnownLabels | None
    """Set where the reply is only labels."""
    correction_basis: str | None
    """See `ObservationEntry.correction_basis`."""
    instructions: str = ""
    multi_label: bool = False
    private_fields: Sequence[str] = ()

    def allows(self, answer_key: str) -> bool:
        return not self.labels or answer_key in self.labels

    def takes(self, answer: Any) -> bool:
        return not self.labels or label_sets.is_among(answer, self.labels, multi_label=self.multi_label)

    @property
    def is_comparable(self) -> bool:
        """There is a model, and the similarity of two tasks' words covers all that the answer rests on."""
        return (
            self.basis is not None and bool(self.text) and self.is_read_whole and marks.is_told_by_its_words(self.text)
        )

    def can_give(self, case: Case) -> bool:
        return self.takes(case.present_answer) or (case.held and self.labels_are_learned)

    def may_release(self, case: Case, answer: Any) -> bool:
        """Whether memory may give `answer` from `case`. Another user's new label must not look like a name."""
        if self.audience.can_read(case.owner) or self.is_known_label(answer):
            return True
        return is_label(answer) and isinstance(answer, str) and answer.split() == [answer.lower()]

    def is_known_label(self, answer: Any) -> bool:
        return self.known_labels is not None and self.known_labels.contains(answer)

    def is_label(self, answer: Any) -> bool:
        return is_label(answer) or self.is_known_label(answer)

    def is_label_correction(self, case: Case) -> bool:
        """Whether `case` replaces a label with a label, on the present basis."""
        if (
            not case.corrects(self.correction_basis)
            or not case.is_reusable
            or case.moved
            or not self.is_label(case.answer)
        ):
            return False
        is_declared = self.known_labels is not None and not self.known_labels.is_inferred
        return is_declared or self.is_label(fields.structure_in(case.mistake)) or self.is_label(case.mistake)

    def spelled(self, answer: Any) -> Any:
        if self.multi_label:
            return label_sets.read(label_sets.labels_in(answer), self.labels)
        return self.labels.get(key(answer), answer)
