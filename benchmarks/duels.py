"""How often candidates pass their duels, and on how many labels. It goes through `propose`, `learn` and the queue.

python benchmarks/duels.py scripted [--count N] [--only NAME ...]
python benchmarks/duels.py recorded DATA [--count N]

All the candidates of one row meet the same agent and the same stored tasks, each in an order of its own.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import json
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from common import fresh, share, table

from safla import Agent
from safla.learning.trials import Draw, Trial
from safla.service import candidates
from safla.service.agents import held_by
from safla.service.queue_items import QueueItem
from safla.testing import ScriptedModel, word_embeddings

BASE = 0.85
TASKS = 2000
LABELS_IN_A_ROUND = 15
PAIRS = [
    ("banking77_recorded/test.jsonl", "gpt-4-nonrep", "gpt-4"),
    ("math_recorded/gsm8k.jsonl", "gpt-4o-mini-2024-07-18", "gpt-4o-2024-08-06"),
]
Reviewer = Callable[[QueueItem], dict[str, Any] | None]
"""Gives the arguments of `resolve`, or None to skip the item."""


@dataclass(frozen=True)
class World:
    mends: float
    spoils: float
    """Shares of all the tasks."""
    skipped_losses: float = 0
    wrong_labels: float = 0


# Ties cost time and move no bet, so the candidates that should fail differ from the present policy often.
WORLDS = {
    "useless": World(mends=0.14, spoils=0.14),
    "harmful": World(mends=0.12, spoils=0.15),
    "helpful": World(mends=0.05, spoils=0.02),
    "skipping": World(mends=0.14, spoils=0.14, skipped_losses=0.3),
    "noisy": World(mends=0.14, spoils=0.14, wrong_labels=0.1),
}


@dataclass(frozen=True)
class Outcome:
    passed: bool
    labels: int
    calls: int


def scripted_model(name: str, answer: Callable[[str], str]) -> ScriptedModel:
    return ScriptedModel(lambda request: {"answer": answer(request.task.strip())}, name=name, record=False)


@contextmanager
def after_serving(tasks: list[str], answer: Callable[[str], str]) -> Iterator[Agent]:
    """A recording or a script cannot follow examples, so there are none."""
    learning = {"cases": False, "lessons": False}
    with fresh(model=scripted_model("present", answer), embeddings=word_embeddings, learning=learning) as agent:
        for task in tasks:
            agent.ask(task)
        yield agent


def tried(agent: Agent, model: ScriptedModel, reviewer: Reviewer, calls_in_a_round: int = 1000) -> Outcome:
    """Until it has a verdict, or nothing is left to answer or to label."""
    candidate_id = agent.propose(model=model).id
    skipped: set[str] = set()
    calls = 0
    while spent := agent.learn(budget={"max_model_calls": calls_in_a_round}).model_calls:
        calls += spent
        for item in agent.queue(1000, kind="duel"):
            ruling = None if item.id in skipped else reviewer(item)
            if ruling is None:
                skipped.add(item.id)
            elif not agent.resolve(item.id, **ruling):
                break
        if not is_on_trial(agent):
            break
    candidate = candidates.find(held_by(agent), candidate_id)
    agent.discard(candidate_id)
    return Outcome(candidate.status == "passed", candidate.labels, calls)


def is_on_trial(agent: Agent) -> bool:
    with held_by(agent).context(None).reading() as now:
        return bool(now.policy.candidates.contenders())


def simulate(world: World, count: int) -> list[Outcome]:
    dice = random.Random(0)
    present = {f"task {number}": "right" if number < BASE * TASKS else "wrong" for number in range(TASKS)}

    def changed(task: str) -> str:
        if present[task] == "right":
            return "spoiled" if dice.random() < world.spoils / BASE else "right"
        return "right" if dice.random() < world.mends / (1 - BASE) else "wrong"

    def reviewer(item: QueueItem) -> dict[str, Any] | None:
        if "spoiled" in item.options and dice.random() < world.skipped_losses:
            return None
        best = item.options.index("right")
        return {"best": 1 - best if dice.random() < world.wrong_labels else best}

    with after_serving(list(present), present.__getitem__) as agent:
        calls = round(LABELS_IN_A_ROUND / (world.mends + world.spoils))
        models = [scripted_model(f"candidate {number}", changed) for number in range(count)]
        return [tried(agent, model, reviewer, calls) for model in models]


def by_randomised_trial(world: World, count: int) -> str:
    """The first release's trial, with every answer scored. This is its bet alone, without the graph."""
    dice = random.Random(0)
    trials = [Trial() for _ in range(count)]
    for trial in trials:
        while not trial.verdict:
            shown = dice.random() < 0.5
            is_right = dice.random() < (BASE + world.mends - world.spoils if shown else BASE)
            if shown and not is_right and dice.random() < world.skipped_losses:
                continue
            reward = float(is_right != (dice.random() < world.wrong_labels))
            trial.waiting["answer"] = Draw(shown, odds=0.5, baseline=BASE, deadline=0, reward=reward)
            trial.advance(0)
    passed = [trial for trial in trials if trial.verdict == "helps"]
    return f"{len(passed) / count:.1%}, {median(trial.samples for trial in trials):.0f}"


def replay(path: Path, present: str, candidate: str, count: int) -> list[Outcome]:
    rows = {row["text"].strip(): row for row in map(json.loads, path.read_text(encoding="utf-8").splitlines())}

    def answers_of(name: str) -> Callable[[str], str]:
        return lambda task: rows[task]["answers"][name] or "none"

    def reviewer(item: QueueItem) -> dict[str, Any]:
        label = rows[item.task.strip()]["label"]
        return {"best": item.options.index(label) if label in item.options else None}

    with after_serving(list(rows), answers_of(present)) as agent:
        models = [scripted_model(f"order {number}", answers_of(candidate)) for number in range(count)]
        return [tried(agent, model, reviewer) for model in models]


def figures(outcomes: list[Outcome]) -> list[str]:
    return [
        share(len([outcome for outcome in outcomes if outcome.passed]), len(outcomes)),
        f"{median(outcome.labels for outcome in outcomes):.0f}",
        f"{median(outcome.calls for outcome in outcomes):.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["scripted", "recorded"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--count", type=int)
    parser.add_argument("--only", nargs="+", choices=WORLDS, default=list(WORLDS))
    options = parser.parse_args()
    headings = ["Candidate", "Passed", "Labels", "Calls"]
    if options.part == "scripted":
        count = options.count or 200
        worlds = {name: WORLDS[name] for name in options.only}
        lines = (
            [name, *figures(simulate(world, count)), by_randomised_trial(world, count)]
            for name, world in worlds.items()
        )
        table([*headings, "Randomised trial: passed, scores"], lines)
        return
    changes = [(path, *pair) for path, worse, better in PAIRS for pair in ((worse, better), (better, worse))]
    count = options.count or 50
    lines = ([f"{old} → {new}", *figures(replay(options.data / path, old, new, count))] for path, old, new in changes)
    table(headings, lines)


if __name__ == "__main__":
    main()
