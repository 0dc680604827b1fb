"""Memory, routing, drift and strategies on Banking77, through the real graph. Any model here is scripted.

python benchmarks/banking.py DATA/banking77 [--only NAME ...]
"""

import argparse
import random
import statistics
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import Rows, embed, fresh, nearest_case, read, right, run, steps, table

from safla.learning.strategies import BUILT_IN
from safla.testing import ScriptedModel

DETECTORS = ("input_drift", "answer_drift", "reward_drift")


@dataclass(frozen=True)
class Streamed:
    rewards: list[float]
    sources: list[str]
    """Who answered each row."""
    alerts: list[dict[str, Any]]


def stream(rows: Rows, **settings: Any) -> Streamed:
    with fresh(embeddings=embed, **settings) as agent:
        result = run(agent, rows)
        iterations = steps(agent, result)
    return Streamed([step.reward or 0.0 for step in iterations], [step.source for step in iterations], result.alerts)


def shuffled(rows: Rows, seed: int) -> Rows:
    return random.Random(seed).sample(rows, len(rows)) if seed else rows


def memory(test: Rows, train: Rows) -> None:
    labels = sorted({row["label"] for row in test})
    truth = {row["text"].strip(): row["label"] for row in test}

    def three_in_four(task: str) -> str:
        rng = random.Random(task)
        label = truth[task]
        return label if rng.random() < 0.75 else rng.choice([other for other in labels if other != label])

    def script(request: Any) -> Any:
        return three_in_four(request.task) if request.role == "policy" else {"critique": "Scripted.", "lesson": None}

    def lines() -> Any:
        methods: dict[str, dict[str, Any]] = {
            "SAFLA, no model": {},
            "SAFLA, no model, `choices = false`": {"choices": False},
            "SAFLA with the 75% model": {
                "model": ScriptedModel(script, record=False),
                "learning": {"answer_from_memory": True},
            },
        }
        for name, settings in methods.items():
            streamed = stream(test, **settings)
            from_memory = streamed.sources[-1000:].count("memory") / 1000
            yield name, right(streamed.rewards), right(streamed.rewards[-1000:]), f"{from_memory:.1%}"
        rewards = nearest_case(test)
        yield "The nearest case", right(rewards), right(rewards[-1000:]), "100%"
        rewards = [float(three_in_four(row["text"].strip()) == row["label"]) for row in test]
        yield "The 75% model alone", right(rewards), right(rewards[-1000:]), "0%"

    table(["Test split", "Right", "Right, last 1,000", "No model call, last 1,000"], lines())


def steady(test: Rows, train: Rows) -> None:
    def lines() -> Any:
        for seed in range(2):
            rows = shuffled(train, seed)
            streamed = stream(rows)
            alarms = Counter(alert["kind"] for alert in streamed.alerts)
            yield seed, right(streamed.rewards), right(nearest_case(rows)), *(alarms[kind] for kind in DETECTORS)

    table(["Train split, shuffle", "SAFLA, no model", "The nearest case", *DETECTORS], lines())


def first_lags(alerts: list[dict[str, Any]], switch_at: int) -> dict[str, int]:
    """For each kind of alert, the rows from the switch until it was first raised."""
    lags: dict[str, int] = {}
    for alert in alerts:
        if alert["iteration"] > switch_at:
            lags.setdefault(alert["kind"], alert["iteration"] - switch_at)
    return lags


def switch(test: Rows, train: Rows) -> None:
    def lines() -> Any:
        for seed in range(1, 4):
            rows = shuffled(train, seed)
            unseen = set(random.Random(seed).sample(sorted({row["label"] for row in rows}), 17))
            before = [row for row in rows if row["label"] not in unseen][: 900 + 7 * seed]
            alerts = stream(before + [row for row in rows if row["label"] in unseen][:200]).alerts
            lags = first_lags(alerts, len(before))
            yield seed, *(lags.get(kind, "none") for kind in DETECTORS)

    table(["Rows until a switch is flagged, shuffle", *DETECTORS], lines())


def relabel(test: Rows, train: Rows) -> None:
    start = 1500
    window = 40

    def recovery(rows: Rows, rewards: list[float], moved: set[str]) -> tuple[str, str]:
        """Rows until the last 40 of those intents are 90% as often right as the 100 before the change."""
        own = [
            (number, rewards[number]) for number, row in enumerate(rows) if row["label"].removeprefix("new ") in moved
        ]
        level = statistics.mean([reward for number, reward in own if number < start][-100:])
        numbers = [number for number, _ in own if number >= start]
        later = [rewards[number] for number in numbers]
        next_200 = f"{statistics.mean(later[:200]):.1%}"
        for end in range(window, len(later) + 1):
            if sum(later[end - window : end]) >= 0.9 * level * window:
                return f"{numbers[end - 1] - start:,}", next_200
        return f"over {len(rows) - start:,}", next_200

    def lines() -> Any:
        for seed in range(1, 4):
            rows = shuffled(train, seed)
            moved = set(random.Random(seed).sample(sorted({row["label"] for row in rows}), 10))
            rows = rows[:start] + [
                row | {"label": f"new {row['label']}"} if row["label"] in moved else row for row in rows[start:]
            ]
            # With `choices`, the new labels' names would be known from the first row.
            ours = recovery(rows[: start + 1600], stream(rows[: start + 1600], choices=False).rewards, moved)
            yield seed, *ours, *recovery(rows, nearest_case(rows), moved)

    headings = ["SAFLA: rows to recover", "right on their next 200", "Nearest case: rows", "right on their next 200"]
    table(["10 intents relabelled, shuffle", *headings], lines())


def strategies(test: Rows, train: Rows) -> None:
    def picked_right(seed: int, good: float, bad: float) -> int:
        rng = random.Random(seed)
        best = dict(zip(rng.sample(sorted({row["label"] for row in train}), 4), BUILT_IN, strict=True))
        rows = rng.choices([row for row in train if row["label"] in best], k=400)
        settings = {"strategies": list(BUILT_IN), "learning": {"cases": False, "lessons": False}, "seed": seed}
        with fresh(model=ScriptedModel("An answer.", record=False), embeddings=embed, **settings) as agent:
            for row in rows[:300]:
                answer = agent.ask(row["text"])
                chance = good if answer.strategy == best[row["label"]] else bad
                agent.feedback(answer.id, float(rng.random() < chance))
            return sum(agent.ask(row["text"]).strategy == best[row["label"]] for row in rows[300:])

    def lines() -> Any:
        for good, bad in ((0.9, 0.2), (0.8, 0.4)):
            counts = [picked_right(seed, good, bad) for seed in range(5)]
            yield f"{good} against {bad}", f"{sum(counts) / 500:.1%}", ", ".join(map(str, counts))

    table(["Chance of a good score", "Right strategy after 300 scores", "Of 100, by seed"], lines())


def main() -> None:
    parts = {part.__name__: part for part in (memory, steady, switch, relabel, strategies)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="*", choices=list(parts), default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        parts[name](read(options.data / "test.csv"), read(options.data / "train.csv"))


if __name__ == "__main__":
    main()
