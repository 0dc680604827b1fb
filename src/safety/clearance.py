"""The gate's answer about a set of calls."""

from collections.abc import Iterable
from dataclasses import dataclass

from safla.records.words import GateVerdict


@dataclass(frozen=True)
class Clearance:
    verdict: GateVerdict
    reason: str = ""

    @classmethod
    def because(cls, verdict: GateVerdict, reasons: Iterable[str]) -> Clearance:
        return cls(verdict, "; ".join(dict.fromkeys(reasons)))

    @classmethod
    def from_objections(cls, objections: Iterable[tuple[GateVerdict, str]], *, approved: bool) -> Clearance:
        """A person's approval answers the questions, and lifts no denial."""
        reasons: dict[GateVerdict, list[str]] = {"allow": [], "ask": [], "deny": []}
        for verdict, reason in objections:
            reasons[verdict].append(reason)
        if reasons["deny"]:
            return cls.because("deny", reasons["deny"])
        if reasons["ask"] and not approved:
            return cls.because("ask", reasons["ask"])
        return cls("allow")
