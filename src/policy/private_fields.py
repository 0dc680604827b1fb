"""Keeping the fields that `learning.private_fields` names out of what models are shown of earlier tasks."""

from collections.abc import Sequence
from dataclasses import replace

from safla.learning.cases import Case
from safla.learning.fields import without
from safla.models.critic_prompts import Mistake


def public_case(case: Case, private: Sequence[str]) -> Case:
    wrong = [without(answer, private) for answer in case.wrong]
    return replace(case, answer=without(case.answer, private), wrong=wrong)


def public_mistake(mistake: Mistake, private: Sequence[str]) -> Mistake:
    return replace(mistake, answer=without(mistake.answer, private), expected=without(mistake.expected, private))
