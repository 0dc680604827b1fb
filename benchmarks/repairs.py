"""Small repairs for `tool_loop.py`. Each is one module with one bug, and a test that fails because of it."""

import sys
from dataclasses import dataclass
from pathlib import Path

CHECK = f'PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 "{sys.executable}" -m pytest -qq --tb=short -p no:cacheprovider'


@dataclass(frozen=True)
class Repair:
    module: str
    function: str
    complaint: str
    source: str
    assertions: list[str]

    @property
    def task(self) -> str:
        return f"Fix the bug in {self.module}.py: {self.complaint}"

    def write_to(self, folder: Path) -> None:
        checks = "".join(f"    assert {assertion}\n" for assertion in self.assertions)
        test = f"from {self.module} import {self.function}\n\n\ndef test_{self.function}():\n{checks}"
        Path(folder, f"{self.module}.py").write_text(self.source, encoding="utf-8")
        Path(folder, f"test_{self.module}.py").write_text(test, encoding="utf-8")


MEASURED = [
    Repair(
        "shapes",
        "area",
        "area adds the sides of a rectangle, and should multiply them.",
        "def area(width, height):\n    return width + height\n",
        ["area(3, 4) == 12", "area(5, 1) == 5"],
    ),
    Repair(
        "parity",
        "is_even",
        "is_even gives True for odd numbers.",
        "def is_even(number):\n    return number % 2 == 1\n",
        ["is_even(4)", "not is_even(7)"],
    ),
    Repair(
        "greeting",
        "greet",
        "greet says Helo, and should say Hello.",
        'def greet(name):\n    return f"Helo, {name}!"\n',
        ['greet("Ann") == "Hello, Ann!"'],
    ),
    Repair(
        "scores",
        "best",
        "best returns the lowest score, and should return the highest.",
        "def best(scores):\n    return min(scores)\n",
        ["best([3, 9, 4]) == 9"],
    ),
    Repair(
        "clock",
        "to_seconds",
        "to_seconds takes a minute to have 100 seconds.",
        "def to_seconds(minutes):\n    return minutes * 100\n",
        ["to_seconds(2) == 120"],
    ),
    Repair(
        "voting",
        "may_vote",
        "may_vote turns away people who are exactly 18.",
        "def may_vote(age):\n    return age > 18\n",
        ["may_vote(18)", "may_vote(40)", "not may_vote(17)"],
    ),
    Repair(
        "cart",
        "total",
        "total always returns None.",
        "def total(prices):\n    result = 0\n    for price in prices:\n        result += price\n",
        ["total([2, 3]) == 5", "total([]) == 0"],
    ),
    Repair(
        "lists",
        "last",
        "last raises an IndexError.",
        "def last(items):\n    return items[len(items)]\n",
        ["last([1, 2, 3]) == 3"],
    ),
    Repair(
        "circle",
        "circumference",
        "circumference raises a NameError.",
        "def circumference(radius):\n    return 2 * math.pi * radius\n",
        ["round(circumference(1), 2) == 6.28"],
    ),
    Repair(
        "stats",
        "mean",
        "mean drops the fraction, so the mean of 1 and 2 comes out as 1.",
        "def mean(numbers):\n    return sum(numbers) // len(numbers)\n",
        ["mean([1, 2]) == 1.5", "mean([4]) == 4"],
    ),
]

PRACTICE = [
    Repair(
        "bank",
        "withdraw",
        "withdraw adds the amount to the balance, and should subtract it.",
        "def withdraw(balance, amount):\n    return balance + amount\n",
        ["withdraw(10, 3) == 7"],
    ),
    Repair(
        "text",
        "shout",
        "shout gives small letters, and should give capitals.",
        "def shout(words):\n    return words.lower()\n",
        ['shout("Hi") == "HI"'],
    ),
    Repair(
        "counting",
        "count_to",
        "count_to leaves out the last number.",
        "def count_to(limit):\n    return list(range(1, limit))\n",
        ["count_to(3) == [1, 2, 3]"],
    ),
    Repair(
        "powers",
        "square",
        "square returns the wrong number.",
        "def square(number):\n    return number * 2\n",
        ["square(3) == 9", "square(5) == 25"],
    ),
]
"""For trying out a change of prompts, so that nothing is tuned on the repairs that are measured."""
