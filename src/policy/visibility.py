"""The sharing rule: which cases and lessons a request may use. docs/privacy.md states it for users.

Retrieval, memory's answers, prompts, advice and duels all take their cases and lessons through an `Audience`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from safla.learning.cases import ANONYMOUS, ANONYMOUS_RATING, SHARED, Case
from safla.learning.lessons import Lesson


@dataclass(frozen=True)
class Audience:
    """The receiver of one reply."""

    user_key: int | None = None
    """None for a request that names no user, which is a stranger to every other."""
    labels_only: bool = False
    """The reply is checked to be a label before it is released, so the model may read other users' text."""
    is_environment: bool = False
    """The developer's own dataset or environment gets the reply, so lessons may be tried on it."""
    has_model: bool = True
    is_local: bool = False
    """Its `Origin` is not `end_user`."""

    def match_access_keys(self, access_keys: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return, for each `Case.access_key`, whether the request may use a case that has it."""
        usable = [SHARED] if self.user_key is None else [SHARED, self.user_key, -self.user_key]
        if not self.has_model:
            # There is no prompt, and a rating can only rule an answer out.
            usable.append(ANONYMOUS_RATING)
        is_usable = np.isin(access_keys, usable)
        return is_usable | (access_keys >= ANONYMOUS_RATING) if self.labels_only else is_usable

    def can_use_case(self, case: Case) -> bool:
        return bool(self.match_access_keys(np.array([case.access_key]))[0])

    def can_read(self, owner: int) -> bool:
        """Whether text of this `Case.owner` may appear in the reply."""
        return owner in (SHARED, self.user_key)

    def is_bound_by(self, case: Case) -> bool:
        """Whether the case's wrong answers are ruled out for this request. Another user's rating is only a hint."""
        return self.can_read(case.owner) or (self.is_local and case.owner == ANONYMOUS)

    def can_use_lesson(self, lesson: Lesson) -> bool:
        if not lesson.is_unapproved:
            return True
        return (lesson.is_public or self.labels_only) and (lesson.has_passed or self.is_environment)

    def must_not_repeat(self, case: Case) -> bool:
        """Whether the case, as `mask_case` returns it, holds another user's unshared text."""
        return not self.can_read(case.owner) or (case.note is not None and not self.can_read(case.note_owner))

    def mask_case(self, case: Case, is_label: Callable[[Any], bool]) -> Case:
        """Return the parts of a usable case that the prompt may hold."""
        if not self.labels_only and not self.can_read(case.note_owner):
            case = replace(case, note=None)
        if case.owner == self.user_key or (case.is_shared and case.public_task is None):
            return case
        # Tool results never cross users, and a model's free text may repeat those of any request by the same user.
        return replace(
            case,
            task=case.task if case.public_task is None else case.public_task,
            answer=case.answer if case.verified or is_label(case.answer) else None,
            wrong=list(filter(is_label, case.wrong)),
        )
