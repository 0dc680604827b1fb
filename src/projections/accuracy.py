"""How often some answers were right, where feedback on nearly all of them or a random sample can tell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from safla.learning.intervals import CONFIDENCE
from safla.learning.sampling import sampled_accuracy
from safla.projections.coverage import RestsOn, rests_on
from safla.projections.labelling import Labelling


@dataclass(frozen=True)
class Accuracy:
    """Its fields are keys of `Agent.performance`."""

    rests_on: RestsOn | Literal["random_labels"]
    accuracy: float | None = None
    accuracy_interval: list[float] | None = None
    random_labels: int = 0
    random_skipped: int = 0
    drawn_from: int = 0


def accuracy_of(reported: Mapping[int, bool], labelling: Labelling, answers: Sequence[int]) -> Accuracy:
    """Answers go by their first decisions. `reported` says which were right by their feedback, which a label beats."""
    verdicts = [_verdict(answer, reported, labelling) for answer in answers]
    right = verdicts.count(True)
    wrong = verdicts.count(False)
    if rests_on(right + wrong, len(answers)) == "all_answers":
        # The answers with no feedback were not chosen by chance, so they may be all wrong, or all right.
        interval = [_least_share(right, len(answers)), 1 - _least_share(wrong, len(answers))]
        return Accuracy("all_answers", right / (right + wrong), interval)
    sampled = sampled_accuracy(labelling.strata(answers))
    if sampled is None:
        return Accuracy("reported_scores")
    return Accuracy(
        "random_labels", sampled.accuracy, list(sampled.interval), sampled.labels, sampled.skipped, sampled.answers
    )


def _verdict(answer: int, reported: Mapping[int, bool], labelling: Labelling) -> bool | None:
    label = labelling.labels.get(answer)
    return reported.get(answer) if label is None else label


def _least_share(hits: int, tries: int) -> float:
    """The lower end of Clopper and Pearson's interval."""
    if hits <= 0:
        return 0.0
    from scipy.special import betaincinv

    return float(betaincinv(hits, tries - hits + 1, (1 - CONFIDENCE) / 2))
