"""`improve` on tasks whose rule is not stated, with a real model and cases off.

python benchmarks/improve.py DATA/hidden_rules --model openai/NAME --api-base URL
"""

import argparse
import logging
from functools import partial
from pathlib import Path
from typing import Any

import real_model
from common import lead, read, table
from hidden_rules import LEARN_ON, Task, match, new_agent, untaught
from real_model import CachedModel

from safla import Dataset

HEADINGS = ["Task", "New instructions", "Verdict", "Effect in the duels", "Labels", "Calls", "Test rows right", "Gain"]


def improved(task: Task, calls: int) -> list[Any]:
    """The test rows are answered with the new instructions whatever the verdict, to show whether it was right."""
    model = task.model()
    with new_agent(model, cases=False) as agent:
        candidate = agent.improve(Dataset(task.train, scorer=match), budget={"max_model_calls": calls})
    before = untaught(task).scores
    if candidate is None:
        return [task.name, "", "none written", "", "", model.calls, f"{sum(before):.0f} of {len(before)}", ""]
    after = untaught(task, candidate.text).scores
    effect = ""
    if candidate.interval:
        effect = f"{candidate.effect:+.2f} ({candidate.interval[0]:+.2f} to {candidate.interval[1]:+.2f})"
    return [
        task.name,
        " ".join(candidate.text.split()),
        candidate.status,
        effect,
        candidate.labels,
        model.calls,
        f"{sum(before):.0f} → {sum(after):.0f} of {len(after)}",
        lead(after, before),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", nargs="*", default=["antonyms", "first_word_letter"])
    parser.add_argument("--calls", type=int, default=140, help="the budget of each `improve`")
    parser.add_argument("--brief", action="store_true", help="stop an answer once it is longer than any right one")
    real_model.add_arguments(parser)
    options = parser.parse_args()
    # It says why no instructions were written.
    logging.getLogger("safla").setLevel(logging.WARNING)
    tasks = []
    for name in options.tasks:
        rows = read(options.data / f"{name}.csv")
        cap = 3 + max(len(row["label"]) for row in rows) // 3 if options.brief else None
        tasks.append(Task(name, rows[:LEARN_ON], rows[LEARN_ON:], partial(CachedModel, options, answer_tokens=cap)))
    table(HEADINGS, (improved(task, options.calls) for task in tasks))


if __name__ == "__main__":
    main()
