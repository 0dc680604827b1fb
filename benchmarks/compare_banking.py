"""SAFLA against other ways to learn from a stream, on Banking77 with a real model.

python benchmarks/compare_banking.py DATA/banking77 --model openai/NAME --api-base URL
"""

import argparse
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import real_model
from common import Rows, embed, fresh, lead, nearest_case, read, rewards_of, right, run, table, vector
from real_model import CachedModel

from safla import Dataset
from safla.learning.cases import Case
from safla.models import prompts, replies
from safla.models.answer_form import Form
from safla.models.protocol import Unusable

INSTRUCTIONS = "Classify the bank customer's message by its intent."
EXAMPLES = 5


def prompted(keeps: Callable[[float], bool], model: CachedModel, rows: Rows, labels: list[str]) -> list[float]:
    """One call for each row, with SAFLA's own prompt and the nearest kept rows. `keeps` takes a row's reward."""
    form = Form(labels)
    kept: list[Case] = []
    rewards = []
    for row in rows:
        task = row["text"].strip()
        nearest = sorted(kept, key=lambda case: -float(vector(case.task) @ vector(task)))[:EXAMPLES]
        request = prompts.policy(prompts.Briefing(INSTRUCTIONS, task, form, cases=nearest), rationale=False)
        try:
            rewards.append(float(replies.proposal(model.complete(request), form).action == row["label"]))
        except Unusable:
            rewards.append(0.0)
        if keeps(rewards[-1]):
            kept.append(Case("", task, row["label"]))
    return rewards


def safla(reveal: Any, model: CachedModel | None, rows: Rows, labels: list[str]) -> list[float]:
    with fresh(INSTRUCTIONS, model=model, embeddings=embed, choices=labels, models={"rationale": False}) as agent:
        return rewards_of(agent, run(agent, Dataset(rows, reveal=reveal)))


# By what each is told after it answers. The last of each group is what the others are measured against.
METHODS: dict[str, dict[str, Callable[[CachedModel, Rows, list[str]], list[float]]]] = {
    "answer": {
        "No learning": partial(prompted, lambda reward: False),
        "The nearest case, no model": lambda model, rows, labels: nearest_case(rows),
        f"Retrieval of {EXAMPLES} labelled cases": partial(prompted, lambda reward: True),
        "SAFLA, no model": lambda model, rows, labels: safla("answer", None, rows, labels),
        "SAFLA": partial(safla, "answer"),
    },
    "score": {
        "Self-StreamICL": partial(prompted, lambda reward: reward == 1),
        "SAFLA, no model": lambda model, rows, labels: safla("score", None, rows, labels),
        "SAFLA": partial(safla, "score"),
    },
}


@dataclass(frozen=True)
class Measured:
    rewards: list[float]
    model: CachedModel


def method_lines(by_method: dict[str, Measured]) -> Iterator[list[Any]]:
    ours = by_method["SAFLA"]
    for name, method in by_method.items():
        our_lead = "" if method is ours else lead(ours.rewards, method.rewards)
        yield [name, right(method.rewards), our_lead, method.model.calls, f"{method.model.tokens:,}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=600)
    parser.add_argument("--reveal", nargs="*", choices=list(METHODS), default=list(METHODS))
    real_model.add_arguments(parser)
    options = parser.parse_args()
    rows = read(options.data / "test.csv")
    labels = sorted({row["label"] for row in rows})

    def measured(method: Any) -> Measured:
        model = CachedModel(options)
        return Measured(method(model, rows[: options.rows], labels), model)

    with ThreadPoolExecutor(options.jobs) as pool:
        groups = {reveal: pool.map(measured, METHODS[reveal].values()) for reveal in options.reveal}
        for reveal, outcomes in groups.items():
            by_method = dict(zip(METHODS[reveal], outcomes, strict=True))
            headings = [f"Told the {reveal}", "Right", "SAFLA's lead, points", "Model calls", "Tokens"]
            table(headings, method_lines(by_method))


if __name__ == "__main__":
    main()
