"""SAFLA against the classic rule and GEPA, on tasks whose rule is not stated, with a real model.

python benchmarks/hidden_rules.py DATA/hidden_rules --model openai/NAME --api-base URL
"""

import argparse
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import real_model
from common import Rows, embed, fresh, lead, read, rewards_of, run, table
from real_model import CachedModel

from safla import Agent, Dataset, Lesson
from safla.models.protocol import Request, Role, Unusable

INSTRUCTIONS = "Give the output for the user's input. Reply with the output only."
LEARN_ON = 80
GEPA_VALIDATES_ON = 20
COSTS = {"calls": "Calls to learn", "tokens": "Tokens to learn", "cut_off": "Cut off", "answering": "Tokens to test"}


def match(answer: str, expected: str) -> float:
    def plain(text: str) -> list[str]:
        return re.sub(r"[^\w\s]", "", text.strip().split("\n")[0].lower().replace("-", " ")).split()

    return float(plain(answer) == plain(expected))


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    train: Rows
    test: Rows
    model: Callable[[], CachedModel]


@dataclass(frozen=True)
class Learned:
    scores: list[float]
    """On the test rows."""
    answering: int
    """The tokens that those took."""
    calls: int = 0
    tokens: int = 0
    """Like the calls, those spent on learning."""
    cut_off: int = 0
    """Replies that reached `--max-tokens`."""
    lessons: list[Lesson] = field(default_factory=list)


def new_agent(model: CachedModel, instructions: str = INSTRUCTIONS, **learning: Any) -> AbstractContextManager[Agent]:
    return fresh(instructions, model=model, embeddings=embed, models={"rationale": False}, learning=learning)


def tested(agent: Agent, task: Task) -> Learned:
    """With nothing yet counted as spent on learning."""
    result = run(agent, Dataset(task.test, scorer=match), learning={"enabled": False})
    return Learned(rewards_of(agent, result), result.tokens)


def untaught(task: Task, instructions: str = INSTRUCTIONS, lesson: str | None = None) -> Learned:
    with new_agent(task.model(), instructions) as agent:
        if lesson:
            agent.teach(lesson)
        return tested(agent, task)


@cache
def safla(task: Task, **learning: Any) -> Learned:
    model = task.model()
    with new_agent(model, **learning) as agent:
        result = run(agent, Dataset(task.train, scorer=match))
        test = tested(agent, task)
        return replace(
            test, calls=result.model_calls, tokens=result.tokens, cut_off=model.cut_off, lessons=agent.lessons()
        )


def gepa(task: Task) -> Learned:
    """With its defaults. It finishes the step in which it reaches SAFLA's calls, so it gets a few more."""
    from gepa import optimize
    from gepa.adapters.default_adapter.default_adapter import EvaluationResult

    model = task.model()
    budget = safla(task, cases=False).calls

    def ask(role: Role, asked: Any) -> str:
        try:
            messages = [{"role": "user", "content": asked}] if isinstance(asked, str) else list(asked)
            return model.complete(Request(role, messages)).text
        except Unusable:
            return ""

    def evaluate(row: Any, answer: str) -> EvaluationResult:
        score = match(answer, row["answer"])
        return EvaluationResult(score, f"{'Right' if score else 'Wrong'}. The right output is: {row['answer']}")

    rows = [{"input": row["text"], "answer": row["label"], "additional_context": {}} for row in task.train]
    best = optimize(
        {"instructions": INSTRUCTIONS},
        trainset=rows[:-GEPA_VALIDATES_ON],
        valset=rows[-GEPA_VALIDATES_ON:],
        task_lm=partial(ask, "policy"),
        reflection_lm=partial(ask, "reflector"),
        evaluator=evaluate,
        stop_callbacks=lambda state: model.calls >= budget,
        logger=SimpleNamespace(log=lambda message: None),
    ).best_candidate
    return replace(untaught(task, best["instructions"]), calls=model.calls, tokens=model.tokens, cut_off=model.cut_off)


@dataclass(frozen=True)
class Method:
    title: str
    learn: Callable[[Task], Learned]


METHODS = {
    "defaults": Method("SAFLA", safla),
    "lessons": Method("SAFLA, cases off", partial(safla, cases=False)),
    "none": Method("No learning", untaught),
    "gepa": Method("GEPA", gepa),
    "classic": Method("The classic rule, cases off", partial(safla, cases=False, evidence="step")),
}


def method_rows(by_method: dict[str, list[Learned]]) -> Iterator[list[Any]]:
    pooled = {name: [score for task in tasks for score in task.scores] for name, tasks in by_method.items()}
    for name, tasks in by_method.items():
        leads = [
            lead(pooled[ours], pooled[name]) if ours in by_method and ours != name else ""
            for ours in ("defaults", "lessons")
        ]
        spent = [f"{sum(getattr(task, cost) for task in tasks):,}" for cost in COSTS]
        each = ", ".join(f"{sum(task.scores):.0f}" for task in tasks)
        yield [METHODS[name].title, f"{sum(pooled[name]):.0f}", each, *leads, *spent]


def lesson_rows(task: Task) -> list[list[Any]]:
    return [
        [
            task.name,
            lesson.text,
            lesson.status,
            "" if lesson.effect is None else f"{lesson.effect:+.2f}",
            f"{lesson.samples} + {lesson.pairs}",
            f"{sum(untaught(task, lesson=lesson.text).scores):.0f}",
        ]
        for lesson in safla(task, cases=False).lessons
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", nargs="*")
    parser.add_argument("--methods", nargs="*", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--each-lesson", action="store_true", help="also test each lesson alone, with cases off")
    parser.add_argument("--brief", action="store_true", help="stop an answer once it is longer than any right one")
    real_model.add_arguments(parser)
    options = parser.parse_args()
    tasks = []
    for name in options.tasks or sorted(path.stem for path in options.data.glob("*.csv")):
        rows = read(options.data / f"{name}.csv")
        cap = 3 + max(len(row["label"]) for row in rows) // 3 if options.brief else None
        tasks.append(Task(name, rows[:LEARN_ON], rows[LEARN_ON:], partial(CachedModel, options, answer_tokens=cap)))
    with ThreadPoolExecutor(options.jobs) as pool:
        by_method = {name: list(pool.map(METHODS[name].learn, tasks)) for name in options.methods}
        print("The tasks, in order:", ", ".join(task.name for task in tasks))
        right = f"Test rows right, of {sum(len(task.test) for task in tasks)}"
        leads = ["SAFLA's lead, points", "Its lead with cases off"]
        table(["Method", right, "By task", *leads, *COSTS.values()], method_rows(by_method))
        if options.each_lesson:
            headings = ["Task", "Lesson", "Verdict", "Effect in the trial", "Samples + pairs", "Alone, test rows right"]
            table(headings, (row for rows in pool.map(lesson_rows, tasks) for row in rows))


if __name__ == "__main__":
    main()
