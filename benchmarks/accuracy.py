"""Whether the accuracy from the queue's random labels is true, where the only other feedback is complaints.

python benchmarks/accuracy.py [--runs N]

The model is scripted. Each run has a database, tasks and draws of its own, and uses the public API alone.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import random
import sys
from dataclasses import dataclass
from statistics import fmean

from common import fresh, table

from safla import Agent
from safla.testing import ScriptedModel, word_embeddings

TOPICS = {
    "cards": "card plastic chip swipe pin wallet",
    "loans": "loan borrow interest mortgage repay credit",
    "login": "password login locked reset username code",
    "fees": "fee charge extra cost billed price",
}
RANDOM_LABELS = 100
COMPLAINTS = 0.3
"""The share of wrong answers that get a thumb down."""
WIDEST = 0.08
MODEL_ACCURACY = (0.91, 0.87, 0.83, 0.79)
"""On each day."""
TASKS_A_DAY = 100
ITEMS_A_DAY = 40
"""From the head of the queue. On the last day the reviewer goes on until there are enough random labels."""


@dataclass(frozen=True)
class Measured:
    truth: float
    accuracy: float
    low: float
    high: float
    items: int
    unweighted: float
    """The share of right answers among all that were labelled, the doubted ones too."""


class Service:
    """A model, its users and a reviewer. The model is less sure of most of its mistakes."""

    def __init__(self, seed: int) -> None:
        self.dice = random.Random(seed)
        self.labels: dict[str, str] = {}
        self.model_accuracy = 1.0
        self.outcomes: list[bool] = []
        self.reviewed: list[bool] = []

    def reply(self, request) -> dict:
        label = self.labels[request.task.strip()]
        if self.dice.random() < self.model_accuracy:
            return {"answer": label, "confidence": self.dice.uniform(0.6, 1)}
        mistake = self.dice.choice([topic for topic in TOPICS if topic != label])
        return {"answer": mistake, "confidence": self.dice.uniform(0.3, 0.9)}

    def serve(self, agent: Agent, model_accuracy: float) -> None:
        self.model_accuracy = model_accuracy
        for _ in range(TASKS_A_DAY):
            label = self.dice.choice(list(TOPICS))
            task = " ".join([*self.dice.sample(TOPICS[label].split(), 3), f"ref{len(self.labels)}"])
            self.labels[task] = label
            answer = agent.ask(task)
            self.outcomes.append(answer.text == label)
            if answer.text != label and self.dice.random() < COMPLAINTS:
                agent.feedback(answer.id, score=0, wait=False)

    def review(self, agent: Agent, count: int) -> None:
        for item in agent.queue(count):
            self.reviewed.append(item.answer == self.labels[item.task])
            agent.resolve(item.id, expected=self.labels[item.task], wait=False)


def measure(run: int) -> Measured:
    service = Service(run)
    model = ScriptedModel(service.reply, record=False)
    # Memory would soon answer these tasks with no mistake, and an accuracy near 100% is easy to cover.
    learning = {"lessons": False, "cases": False, "max_cases": 10}
    with fresh(model=model, embeddings=word_embeddings, choices=list(TOPICS), learning=learning) as agent:
        for day, model_accuracy in enumerate(MODEL_ACCURACY):
            if day:
                service.review(agent, ITEMS_A_DAY)
            service.serve(agent, model_accuracy)
        figures = agent.performance()
        while figures["random_labels"] < RANDOM_LABELS:
            service.review(agent, RANDOM_LABELS - figures["random_labels"])
            figures = agent.performance()
    low, high = figures["accuracy_interval"]
    reviewed = service.reviewed
    measured = Measured(fmean(service.outcomes), figures["accuracy"], low, high, len(reviewed), fmean(reviewed))
    print(run, figures["random_labels"], measured, file=sys.stderr, flush=True)
    return measured


def line(runs: list[Measured]) -> list[str]:
    margins = [(run.high - run.low) / 2 for run in runs]
    return [
        f"{sum(run.low <= run.truth <= run.high for run in runs)} of {len(runs)}",
        f"±{100 * fmean(margins):.1f}",
        f"±{100 * max(margins):.1f}",
        f"{sum(margin <= WIDEST for margin in margins)} of {len(runs)}",
        f"{fmean(run.truth for run in runs):.1%}",
        f"{fmean(run.accuracy for run in runs):.1%}",
        f"{fmean(run.unweighted for run in runs):.1%}",
        f"{fmean(run.items for run in runs):.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    table(
        ["Covered", "Mean width", "Widest", "Within ±8", "Truth", "Estimate", "All labels", "Items"],
        [line([measure(run) for run in range(options.runs)])],
    )


if __name__ == "__main__":
    main()
