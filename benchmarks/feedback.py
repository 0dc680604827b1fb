"""What an agent gains from the feedback that its users really give. It replays recorded answers of strong models.

python benchmarks/feedback.py FILE [--model NAME] [--shuffles N] [--only NAME ...] [--memory]

FILE has JSON lines with `text`, `label`, and `answers` by the model's name. This uses `ask` and `feedback` alone.
`--model label` plays a model that is always right. `--memory` sets `answer_from_memory = true`.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import json
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from common import embed, fresh, table

from safla.testing import ScriptedModel

LAST = 1000
UNREADABLE = "none"


@dataclass(frozen=True)
class Judging:
    """What a user has before them."""

    label: str
    was_right: bool
    labels: list[str]
    dice: random.Random

    def with_label(self, label: str | None = None) -> dict[str, Any]:
        return {"expected": label or self.label}


def random_share(seen: Judging) -> dict[str, Any] | None:
    return seen.with_label() if seen.dice.random() < 0.05 else None


def corrections(seen: Judging) -> dict[str, Any] | None:
    return {"score": 0, "expected": seen.label} if not seen.was_right and seen.dice.random() < 0.3 else None


def thumbs_down(seen: Judging) -> dict[str, Any] | None:
    return {"score": 0} if not seen.was_right and seen.dice.random() < 0.3 else None


def noisy_share(seen: Judging) -> dict[str, Any] | None:
    if seen.dice.random() >= 0.05:
        return None
    return seen.with_label(seen.dice.choice(seen.labels) if seen.dice.random() < 0.1 else None)


FEEDBACK: dict[str, Callable[[Judging], dict[str, Any] | None]] = {
    "none": lambda seen: None,
    "random": random_share,
    "corrections": corrections,
    "thumbs": thumbs_down,
    "noisy": noisy_share,
    "every": lambda seen: {"score": float(seen.was_right), "expected": seen.label},
}


@dataclass(frozen=True)
class Served:
    was_right: bool
    from_memory: bool
    differs_from_model: bool
    confidence: float


def serve(
    rows: list[dict[str, Any]], model: str, feedback: str, seed: int, *, from_memory: bool = False
) -> list[Served]:
    dice = random.Random(seed)
    labels = sorted({row["label"] for row in rows})
    recorded = {row["text"].strip(): row["answers"][model] or UNREADABLE for row in rows}
    script = ScriptedModel(lambda request: {"answer": recorded[request.task.strip()]}, record=False)
    # A few recorded answers are none of the labels, and an agent would ask again for those.
    choices = sorted({*labels, *recorded.values()})
    served = []
    # A recording cannot follow a lesson.
    learning = {"lessons": False} | ({"answer_from_memory": True} if from_memory else {})
    with fresh(model=script, embeddings=embed, choices=choices, learning=learning) as agent:
        for row in dice.sample(rows, len(rows)):
            answer = agent.ask(row["text"])
            was_right = answer.text == row["label"]
            differs = answer.text != recorded[row["text"].strip()]
            served.append(Served(was_right, answer.source == "memory", differs, answer.confidence or 0))
            if given := FEEDBACK[feedback](Judging(row["label"], was_right, labels, dice)):
                agent.feedback(answer.id, **given)
    print(f"Shuffle {seed}:", *line(feedback, [served]), file=sys.stderr, flush=True)
    return served


def disagreement(served: list[Served]) -> float:
    return fmean([answer.differs_from_model for answer in served if answer.from_memory] or [0])


def calibration_error(served: list[Served]) -> float:
    """Over ten bins of equal width."""
    excess = [0.0] * 10
    for answer in served:
        excess[min(int(answer.confidence * 10), 9)] += answer.confidence - answer.was_right
    return sum(map(abs, excess)) / len(served)


def surer_half(served: list[Served]) -> float:
    by_confidence = sorted(served, key=lambda answer: answer.confidence)
    return fmean(answer.was_right for answer in by_confidence[len(served) // 2 :])


def line(name: str, shuffles: list[list[Served]]) -> list[str]:
    ends = [served[-LAST:] for served in shuffles]
    figures = [
        name,
        f"{fmean(answer.was_right for served in shuffles for answer in served):.2%}",
        f"{fmean(answer.was_right for served in ends for answer in served):.2%}",
        f"{fmean(answer.from_memory for served in ends for answer in served):.1%}",
        " ".join(f"{disagreement(served):.1%}" for served in shuffles),
    ]
    if name != "every":
        return [*figures, "", ""]
    return [*figures, f"{fmean(map(calibration_error, ends)):.3f}", f"{fmean(map(surer_half, ends)):.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="gpt-4")
    parser.add_argument("--shuffles", type=int, default=10)
    parser.add_argument("--only", nargs="+", choices=FEEDBACK, default=list(FEEDBACK))
    parser.add_argument("--memory", action="store_true")
    options = parser.parse_args()
    rows = [json.loads(text) for text in options.file.read_text(encoding="utf-8").splitlines()]
    for row in rows:
        row["answers"]["label"] = row["label"]
    print(f"The model alone: {fmean(row['answers'][options.model] == row['label'] for row in rows):.1%}")
    table(
        [
            "Feedback",
            "Right",
            "Right, last 1,000",
            "No call",
            "Memory's disagreement",
            "Calibration error",
            "Surer half right",
        ],
        (
            line(
                name,
                [
                    serve(rows, options.model, name, seed, from_memory=options.memory)
                    for seed in range(options.shuffles)
                ],
            )
            for name in options.only
        ),
    )


if __name__ == "__main__":
    main()
