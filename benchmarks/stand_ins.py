"""Memory alone, a cheaper model, a swapped model and handing off, on public data and recorded answers.

python benchmarks/stand_ins.py DATA [--only NAME ...]
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import json
import random
from pathlib import Path
from statistics import fmean
from typing import Any

from common import embed, fresh, rewards_of, right, run, share, table

from safla.testing import ScriptedModel

LAST = 1000
CHEAP = "gpt-4o-mini-2024-07-18"
BEST = "o1-mini-2024-09-12"
SWAP_AT = 1500
STRETCH = 250
SHUFFLES = 5


def read(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def shuffled(rows: list[dict[str, Any]], seed: int = 0) -> list[dict[str, Any]]:
    return random.Random(seed).sample(rows, len(rows))


def replaying(answers: dict[str, str], name: str) -> ScriptedModel:
    return ScriptedModel(lambda request: {"answer": answers[request.task.strip()]}, name=name, record=False)


def answers_of(rows: list[dict[str, Any]], model: str) -> dict[str, str]:
    return {row["text"].strip(): row["answers"][model] or "none" for row in rows}


def arabic(data: Path) -> None:
    rows = [{"text": row["text"], "label": row["label"]} for row in read(data / "arabic_banking/test.jsonl")]
    with fresh(embeddings=embed) as agent:
        table(["Arabic Banking77", "Right"], [["No model", right(rewards_of(agent, run(agent, rows)))]])


def cheaper(data: Path) -> None:
    rows = read(data / "math_recorded/gsm8k.jsonl") + read(data / "math_recorded/math5.jsonl")
    runs = [spare_the_best(shuffled(rows, seed)) for seed in range(SHUFFLES)]
    means = [fmean(column) for column in zip(*runs, strict=True)]
    table(
        ["Shuffle", "Never reached the best model, last 1,000", "Right", "The best model alone"],
        ([name, *(f"{figure:.1%}" for figure in figures)] for name, figures in [*enumerate(runs), ("Mean", means)]),
    )


def spare_the_best(rows: list[dict[str, Any]]) -> list[float]:
    best = replaying(answers_of(rows, BEST), BEST)
    tiers = [replaying(answers_of(rows, CHEAP), CHEAP), best]
    spared = []
    scores = []
    with fresh(tiers=tiers, embeddings=embed, learning={"cases": False, "lessons": False}) as agent:
        for row in rows:
            calls = best.calls
            answer = agent.ask(row["text"])
            spared.append(best.calls == calls)
            scores.append(float(answer.text == row["label"]))
            agent.feedback(answer.id, score=scores[-1])
    alone = fmean(row["answers"][BEST] == row["label"] for row in rows[-LAST:])
    return [fmean(spared[-LAST:]), fmean(scores[-LAST:]), alone]


def swap(data: Path) -> None:
    rows = shuffled(read(data / "banking77_recorded/test.jsonl"))
    answers = answers_of(rows[:SWAP_AT], "gpt-4") | answers_of(rows[SWAP_AT:], "gpt-4-nonrep")
    settings = {"choices": sorted(set(answers.values())), "learning": {"lessons": False, "answer_from_memory": True}}
    with fresh(model=replaying(answers, "recorded"), embeddings=embed, **settings) as agent:
        served = [(agent.ask(row["text"]), answers[row["text"].strip()]) for row in rows]

    def line(start: int) -> list[object]:
        stretch = served[start : start + STRETCH]
        differed = [answer.text != recorded for answer, recorded in stretch if answer.source == "memory"]
        return [start - SWAP_AT, len(differed), sum(differed)]

    starts = range(SWAP_AT - STRETCH, len(rows) - STRETCH, STRETCH)
    table([f"{STRETCH} tasks from, since the swap", "From memory", "Differed from the model"], map(line, starts))


def hand_off(data: Path) -> None:
    rows = shuffled(
        [{"text": row["text"], "label": row["label"]} for row in read(data / "banking77_recorded/test.jsonl")]
    )
    unseen = set(random.Random(0).sample(sorted({row["label"] for row in rows}), 10))
    with fresh(embeddings=embed, learning={"hand_off": 0.6}) as agent:
        run(agent, [row for row in rows[:-LAST] if row["label"] not in unseen])
        handed = [(row["label"] in unseen, agent.ask(row["text"]).needs_person) for row in rows[-LAST:]]
    new = [needs_person for is_new, needs_person in handed if is_new]
    known = [needs_person for is_new, needs_person in handed if not is_new]
    table(["Handed over: intents left out", "The others"], [[share(sum(new), len(new)), share(sum(known), len(known))]])


def main() -> None:
    parts = {part.__name__: part for part in (cheaper, arabic, swap, hand_off)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="*", choices=list(parts), default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        parts[name](options.data)


if __name__ == "__main__":
    main()
