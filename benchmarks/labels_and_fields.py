"""Sets of labels and structured answers, with the default embedder. Any model here is scripted.

python benchmarks/labels_and_fields.py memory FILE
python benchmarks/labels_and_fields.py sets FILE [--shuffles N]
python benchmarks/labels_and_fields.py fields FILE

FILE has JSON lines with `text` and `label`. A label is a list for `memory` and `sets`, and an object for `fields`.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import json
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from common import embed, fresh, run, steps, table

from safla.environments.scorers import json_fields, label_set
from safla.report.facts import gather
from safla.service.agents import held_by
from safla.testing import ScriptedModel

LAST = 500
RESAMPLES = 2000
SLIP_RATE = 0.1
WRONG_VALUE = "(wrong)"

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Judging:
    """What a user has before them."""

    was_right: bool
    dice: random.Random


FEEDBACK: dict[str, Callable[[Judging], bool]] = {
    "None": lambda seen: False,
    "Corrections to 30% of wrong answers": lambda seen: not seen.was_right and seen.dice.random() < 0.3,
    "Every answer": lambda seen: True,
}
"""Whether the user gives the right answer."""


def counts(answers: Sequence[Any], rows: Rows) -> np.ndarray:
    """For each row: the labels that are right, and those that are missed or extra."""
    pairs = [(set(answer or ()), set(row["label"])) for answer, row in zip(answers, rows, strict=True)]
    return np.array([[len(given & wanted), len(given ^ wanted)] for given, wanted in pairs])


def micro_f1(counted: np.ndarray) -> float:
    right, mistakes = counted.sum(axis=0)
    return float(200 * right / (2 * right + mistakes))


def nearest_sets(rows: Rows) -> list[list[str]]:
    vectors = np.array(embed([row["text"].strip() for row in rows]))
    return [[], *(rows[int((vectors[:count] @ vectors[count]).argmax())]["label"] for count in range(1, len(rows)))]


def memory_alone(rows: Rows) -> None:
    with fresh(embeddings=embed, multi_label=True) as agent:
        answers = [step.answer for step in steps(agent, run(agent, rows))]
    ours = counts(answers, rows)[-LAST:]
    copied = counts(nearest_sets(rows), rows)[-LAST:]
    table(
        ["Method", "Micro-F1", "Whole set right"],
        (
            [name, f"{micro_f1(counted):.1f}", f"{(counted[:, 1] == 0).mean():.1%}"]
            for name, counted in [("Each label scored apart", ours), ("The nearest case's set", copied)]
        ),
    )
    resamples = np.random.default_rng(0).integers(len(ours), size=(RESAMPLES, len(ours)))
    low, high = np.percentile([micro_f1(ours[drawn]) - micro_f1(copied[drawn]) for drawn in resamples], [2.5, 97.5])
    print(f"\nThe lead is {micro_f1(ours) - micro_f1(copied):+.1f} ({low:+.1f} to {high:+.1f}).")


def slipped_set(right: list[str], labels: list[str], dice: random.Random) -> list[str]:
    """Each label is swapped for a random one, one time in ten."""
    return sorted({dice.choice(labels) if dice.random() < SLIP_RATE else label for label in right})


def serve_sets(rows: Rows, feedback: str, seed: int) -> tuple[float, float, float]:
    """The mean score of the model alone and of the agent, and the share of answers that came from memory."""
    dice = random.Random(seed)
    labels = sorted({label for row in rows for label in row["label"]})
    scripted = {row["text"].strip(): slipped_set(row["label"], labels, dice) for row in rows}
    model = ScriptedModel(lambda request: {"answer": scripted[request.task.strip()]}, record=False)
    served = []
    learning = {"lessons": False, "answer_from_memory": True}
    with fresh(model=model, embeddings=embed, choices=labels, multi_label=True, learning=learning) as agent:
        for row in dice.sample(rows, len(rows)):
            answer = agent.ask(row["text"])
            score = label_set(answer.value, row["label"])
            served.append((label_set(scripted[row["text"].strip()], row["label"]), score, answer.source == "memory"))
            if FEEDBACK[feedback](Judging(score == 1, dice)):
                agent.feedback(answer.id, expected=row["label"])
    alone, learned, from_memory = np.mean(served, axis=0)
    return alone, learned, from_memory


def sets_with_a_model(rows: Rows, shuffles: int) -> None:
    def line(feedback: str) -> list[str]:
        alone, learned, from_memory = np.mean([serve_sets(rows, feedback, seed) for seed in range(shuffles)], axis=0)
        return [feedback, f"{alone:.3f}", f"{learned:.3f}", f"{from_memory:.1%}"]

    table(["Feedback", "The model alone", "The agent", "From memory"], map(line, FEEDBACK))


def slipped_fields(right: dict[str, Any], dice: random.Random) -> dict[str, Any]:
    return {name: WRONG_VALUE if dice.random() < SLIP_RATE else value for name, value in right.items()}


def fields_with_a_model(rows: Rows) -> None:
    dice = random.Random(0)
    scripted = {row["text"].strip(): slipped_fields(row["label"], dice) for row in rows}
    own_values = {text: list(answer.values()) for text, answer in scripted.items()}
    for row in rows:
        own_values[row["text"].strip()] += row["label"].values()
    names = sorted({name for row in rows for name in row["label"]})
    settings: dict[str, Any] = {
        "model": ScriptedModel(lambda request: {"answer": scripted[request.task.strip()]}, record=False),
        "answer_schema": {"type": "object", "properties": {name: {"type": "string"} for name in names}},
        "embeddings": embed,
        "learning": {"lessons": False},
    }

    def line(name: str, answers: list[Any]) -> list[object]:
        pairs = list(zip(answers, rows, strict=True))
        foreign = sum(any(v not in own_values[row["text"].strip()] for v in answer.values()) for answer, row in pairs)
        return [name, f"{fmean(json_fields(answer, row['label']) for answer, row in pairs):.3f}", foreign]

    lines = [line("The model alone", [scripted[row["text"].strip()] for row in rows])]
    with fresh(**settings) as agent:
        lines.append(line("Each wrong field corrected by itself", list(corrected_by_field(agent, rows))))
    with fresh(**settings) as agent:
        result = run(agent, rows)
        lines.append(line("A run over the file", [step.answer for step in steps(agent, result)]))
        ledger = held_by(agent).ledger
        reported = gather(ledger, ledger.run(result.run_id)).fields
    table(["Feedback", "Mean score", "Answers with another task's value"], lines)
    table(["Field in the report", "Answers", "Right"], ([f.field, f.answers, f"{f.accuracy:.1%}"] for f in reported))


def corrected_by_field(agent: Any, rows: Rows) -> Iterator[Any]:
    for row in rows:
        answer = agent.ask(row["text"])
        yield answer.value
        for name, value in row["label"].items():
            if answer.value.get(name) != value:
                agent.feedback(answer.id, expected={name: value})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["memory", "sets", "fields"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--shuffles", type=int, default=3)
    options = parser.parse_args()
    rows = [json.loads(text) for text in options.file.read_text(encoding="utf-8").splitlines()]
    if options.part == "memory":
        memory_alone(rows)
    elif options.part == "sets":
        sets_with_a_model(rows, options.shuffles)
    else:
        fields_with_a_model(rows)


if __name__ == "__main__":
    main()
