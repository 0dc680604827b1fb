"""Lessons as people see them."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from safla.learning import lessons
from safla.learning.measured import Measured
from safla.learning.trials import Trial
from safla.policy.visibility import Audience

DECIMALS = 4
Reach = Literal["all", "labels", "none"]


@dataclass(frozen=True)
class Lesson:
    """A sentence or two for the policy's prompt, with its status and the evidence for it.

    Example:
        >>> from safla import Agent
        >>> from safla.testing import word_embeddings
        >>> lesson = Agent(embeddings=word_embeddings).teach("Refunds go to billing.", trial=True)
        >>> lesson.id, lesson.status, lesson.effect
        ('L1', 'trial', None)
    """

    id: str
    text: str
    status: str
    """`trial`, `provisional`, `review`, `active`, `pinned` or `retired`."""
    reason: str
    scope: str
    general: bool
    """It goes with every task, and not only with those like its sources."""
    effect: float | None
    """Reward with it minus reward without, on a scale of 0 to 1."""
    interval: tuple[float, float] | None
    samples: int
    pairs: int
    """Duels."""
    evidence: float | None
    """It is accepted when this reaches 25."""
    progress: float | None
    """From 0 to 1, toward the nearest verdict of a trial under way."""
    flagged: bool
    """A case that it was drawn from was forgotten or lost feedback, or a label that it names was renamed."""
    measured_elsewhere: bool = False
    """The effect, the interval, the samples and the pairs came with an import."""
    approved: bool = True
    """A person wrote, pinned or approved it."""
    private: bool = False
    """A model wrote it from end users' requests and no person has approved it, so it may carry their data."""
    reach: Reach = "all"
    """The end users' requests whose prompts may hold it: `all`, `labels` (those whose reply is labels) or `none`."""

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain JSON, which is what `--json` prints.

        Example:
            >>> from safla import Agent
            >>> from safla.testing import word_embeddings
            >>> Agent(embeddings=word_embeddings).teach("Refunds go to billing.").to_dict()["status"]
            'pinned'
        """
        return asdict(self)


def describe(lesson: lessons.Lesson, scope: str) -> Lesson:
    trial = trial_to_show(lesson)
    estimate = trial.effect() if trial else None
    effect = None
    interval = None
    if estimate:
        effect, lowest, highest = (round(figure, DECIMALS) for figure in estimate)
        interval = (lowest, highest)
    described = Lesson(
        id=lesson.id,
        text=lesson.text,
        status=lesson.status,
        reason=lesson.reason or "proposed",
        scope=scope,
        general=lesson.radius is None,
        effect=effect,
        interval=interval,
        samples=trial.samples if trial else 0,
        pairs=trial.pairs.count + trial.duels.count - len(trial.duels.open) if trial else 0,
        evidence=round(trial.evidence, DECIMALS) if trial else None,
        progress=round(lesson.trial.progress(), DECIMALS) if lesson.trial else None,
        flagged=lesson.flagged,
        approved=not lesson.is_unapproved,
        private=not lesson.is_public,
        reach=_get_reach(lesson),
    )
    if lesson.elsewhere and not (trial and trial.measured):
        return _as_measured_elsewhere(described, lesson.elsewhere)
    return described


def _get_reach(lesson: lessons.Lesson) -> Reach:
    if lesson.status not in lessons.ODDS or not Audience(labels_only=True).can_use_lesson(lesson):
        return "none"
    return "all" if Audience().can_use_lesson(lesson) else "labels"


def _as_measured_elsewhere(lesson: Lesson, measured: Measured) -> Lesson:
    interval = (measured.interval[0], measured.interval[1]) if measured.interval else None
    return replace(
        lesson,
        effect=measured.effect,
        interval=interval,
        samples=measured.samples,
        pairs=measured.pairs,
        measured_elsewhere=True,
    )


def trial_to_show(lesson: lessons.Lesson) -> Trial | None:
    """The trial under way, unless it has measured nothing yet and an earlier one did."""
    if lesson.trial and lesson.trial.measured:
        return lesson.trial
    return lesson.proof or lesson.trial
