"""What a model's answers rest on. After any of it changes, memory and the cheaper models earn their places again."""

import hashlib
import json
from collections.abc import Iterable

from safla.learning.lessons import Lesson
from safla.models.answer_form import Form
from safla.projections.renames import Names


def basis_of(charter: str, form: Form, tiers: Iterable[str], lessons: Iterable[Lesson], names: Names) -> str:
    # A label that was only renamed is still the same choice.
    choices = sorted(map(names.first_key_of, form.choices or ()))
    accepted = [[lesson.id, lesson.text] for lesson in lessons if lesson.accepted]
    material: list[object] = [charter.split(), choices, form.schema, list(tiers), sorted(accepted)]
    if form.multi_label:
        material.append("multi_label")
    return hashlib.sha256(json.dumps(material, sort_keys=True).encode()).hexdigest()[:12]
