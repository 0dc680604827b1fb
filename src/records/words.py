"""The small closed sets of words that entries hold."""

from typing import Literal

Source = Literal["model", "memory", "rules", "advice", "given"]
"""Who gave an action. `given` is a person's action for a fork, or that of a replaced node."""

MEMORY = "memory"
"""The route of an answer from memory. A model's route is its tier's name."""

Skipped = Literal["unusable", "no answer", "denied", "rejected"]
"""Why an iteration took no action."""

GateVerdict = Literal["allow", "ask", "deny"]

RunKind = Literal["run", "learn", "serve", "child", "eval"]
"""`serve` is the one run that holds an agent's `ask` and `feedback` calls, or a fork of one answer in it.

`child` is a sub-agent's. `eval` is an evaluation's. It branches off from the main branch, and carries on no other run.
"""

SUCCESSES = ("goal_met", "finished", "steps_done", "answered")
"""The endings of an episode or a run that count as success."""

GOOD = 0.7
"""An answer that scores this much, on a scale of 0 to 1, is worth giving again."""
BAD = 0.5
"""An answer that scores less is known to be wrong."""

NO_SCOPE = ""
"""The scope of what is done for no tenant."""
LOOPS_SCOPE = "/loops"
"""How the scope of improvement loops ends."""

ERASED = "(erased)"
"""What is shown in place of text that was forgotten."""

Standing = Literal["corrected", "closed"]
"""Why memory may answer in a model's place: this very task was corrected, or its answer is one of a small set."""
