"""The gate's rules: pure code over proposed calls. Nothing that a model wrote can change them."""

import copy
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from safla.config import Effect, Safety
from safla.records.words import GateVerdict
from safla.safety import destructive

BLAST = {"low": 1, "medium": 10, "high": 100}
"""The most things that an action may change at each blast radius."""


@dataclass(frozen=True)
class Call:
    """One call that an action would make, as the gate and your own rules see it.

    Args:
        name: The tool, or the environment's name for its actions.
        args: The arguments that it would be given.
        effect: `read_only`, `reversible` or `irreversible`.
        affects: How many things it changes.
        cost_usd: What it costs.
        inert: Its arguments are only ever text, such as a file's content, and never a command.
        implied: The environment makes it on the policy's behalf, so the allow list need not name it.

    Example:
        >>> Call("close_tickets", {"queue": "billing"}, affects=40).blast_radius
        'high'
    """

    name: str
    args: dict[str, Any]
    effect: Effect = "reversible"
    affects: int = 1
    cost_usd: float = 0.0
    inert: bool = False
    implied: bool = False

    @property
    def blast_radius(self) -> str:
        return blast_radius(self.affects)


class Objection(NamedTuple):
    verdict: GateVerdict
    reason: str


Rule = Callable[[Call], Any]
"""A user's own rule. It returns a verdict, a verdict and a reason, or None to allow the call."""


def blast_radius(count: int) -> str:
    return next((level for level, most in BLAST.items() if count <= most), "critical")


def objections(calls: Sequence[Call], safety: Safety, own: Sequence[Rule]) -> Iterator[Objection]:
    """Every reason to deny the action or to ask a person. No rule can lift another's."""
    for call in calls:
        yield from (Objection("deny", reason) for reason in _reasons_to_deny(call, safety))
        yield from (Objection("ask", reason) for reason in _reasons_to_ask(call, safety))
        yield from filter(None, (_objection_of(rule, call) for rule in own))
    # Summed, or a large change could pass as many small ones.
    count = sum(call.affects for call in calls if call.effect != "read_only")
    if count > BLAST[safety.max_blast]:
        yield Objection("ask", f"its blast radius is {blast_radius(count)} ({count:,} things)")


def in_scope(name: str, safety: Safety) -> bool:
    return not listed(name, safety.deny) and (safety.allow is None or listed(name, safety.allow))


def listed(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name.casefold(), pattern.strip().casefold()) for pattern in patterns)


def _reasons_to_deny(call: Call, safety: Safety) -> Iterator[str]:
    if listed(call.name, safety.deny):
        yield f"{call.name} is on the deny list"
    elif not (call.implied or in_scope(call.name, safety)):
        yield f"{call.name} is not on the allow list"
    if safety.deny_destructive and not call.inert and (kind := destructive.found_in(call.args)):
        yield f"{call.name} holds a destructive command ({kind})"
    for pattern in safety.deny_patterns:
        if any(re.search(pattern, text, re.IGNORECASE) for text in _spellings(call.args)):
            yield f"{call.name} matches the deny pattern {pattern!r}"


def _reasons_to_ask(call: Call, safety: Safety) -> Iterator[str]:
    if listed(call.name, safety.ask):
        yield f"{call.name} always needs a person"
    if call.effect == "irreversible":
        yield f"{call.name} is irreversible"


def _spellings(args: Any) -> Iterator[str]:
    """The arguments in their plainest spelling, and then each value just as it was written."""
    yield from destructive.texts(args)
    pending = [args]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list):
            pending += value
        else:
            yield str(value)


def _objection_of(rule: Rule, call: Call) -> Objection | None:
    name = getattr(rule, "__name__", "a rule")
    try:
        verdict = rule(copy.deepcopy(call))
    except Exception as error:
        return Objection("deny", f"the rule {name} raised {type(error).__name__}: {error}")
    reason = None
    if isinstance(verdict, tuple) and len(verdict) == 2:
        verdict, reason = verdict
    if verdict is None or verdict is True or verdict == "allow":
        return None
    if verdict == "ask":
        return Objection("ask", str(reason or f"the rule {name} asks for a person"))
    # Any other text is taken as the reason, so that a slip in a rule never lets an action through.
    if isinstance(verdict, str) and verdict != "deny":
        reason = reason or verdict
    return Objection("deny", str(reason or f"the rule {name} denies {call.name}"))
