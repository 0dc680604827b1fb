"""Two runs side by side."""

from dataclasses import dataclass
from typing import Any

from safla.learning.answers import same_answer
from safla.learning.intervals import mean_interval, mean_or_none
from safla.records.iterations import ObservationEntry
from safla.records.runs import Run
from safla.service import iterations, results
from safla.service.iterations import Iteration
from safla.service.results import RunResult
from safla.storage.ledger import Ledger

DIFFERENCES_KEPT = 200

Episode = list[Iteration]


@dataclass(frozen=True)
class Difference:
    """An iteration at which the runs acted differently. Each list has the first run's, and then the second's."""

    iteration: int
    task: str | None
    actions: list[Any]
    rewards: list[float | None]


@dataclass(frozen=True)
class Comparison:
    runs: list[RunResult]
    shared_iterations: int
    """Those that a fork took over from its parent."""
    paired: int
    """Tasks that both runs worked on for themselves, and that were scored in both."""
    difference: float | None
    """The second run's mean reward on those, less the first's."""
    interval: tuple[float, float] | None
    differing: int
    differences: list[Difference]


def compare(ledger: Ledger, first: Run, second: Run) -> Comparison:
    ours = iterations.of_run(ledger, first)
    theirs = iterations.of_run(ledger, second)
    shared = set(map(_identity, ours)) & set(map(_identity, theirs))
    pairs = [
        (episode, other)
        for episode, other in zip(_episodes(ours), _episodes(theirs), strict=False)
        if not {_identity(episode[-1]), _identity(other[-1])} <= shared
    ]
    our_tasks = _tasks_by_iteration(ledger, first)
    their_tasks = _tasks_by_iteration(ledger, second)
    alike = [pair for pair in pairs if our_tasks[pair[0][0].iteration] == their_tasks[pair[1][0].iteration]]
    gains = [gain for pair in alike if (gain := _gain(*pair)) is not None]
    differences = [difference for pair in pairs for difference in _differences(*pair)]
    return Comparison(
        runs=[results.read(ledger, first), results.read(ledger, second)],
        shared_iterations=len(shared),
        paired=len(gains),
        difference=mean_or_none(gains),
        interval=mean_interval(gains),
        differing=len(differences),
        differences=differences[:DIFFERENCES_KEPT],
    )


def _tasks_by_iteration(ledger: Ledger, run: Run) -> dict[int | None, str | None]:
    """As memory knows them. Two tasks that read the same can have other pictures or contexts."""
    return {entry.iteration: entry.text for entry in ledger.of_run(run, ObservationEntry)}


def _identity(iteration: Iteration) -> tuple[str, int, str]:
    return iteration.id, iteration.iteration, iteration.at


def _episodes(in_order: list[Iteration]) -> list[Episode]:
    episodes: dict[str, Episode] = {}
    for iteration in in_order:
        episodes.setdefault(iteration.id, []).append(iteration)
    return list(episodes.values())


def _gain(episode: Episode, other: Episode) -> float | None:
    """None unless both were finished and scored."""
    last = episode[-1]
    other_last = other[-1]
    if not last.done or not other_last.done:
        return None
    if last.reward is None or other_last.reward is None:
        return None
    return other_last.reward - last.reward


def _differences(episode: Episode, other: Episode) -> list[Difference]:
    return [
        Difference(step.iteration, step.gist, [step.action, other_step.action], [step.reward, other_step.reward])
        for step, other_step in zip(episode, other, strict=False)
        if not same_answer(step.action, other_step.action)
    ]
