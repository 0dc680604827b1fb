"""How the served demo's scripted model routes a ticket. It has three blind spots, which a prompt can mend."""

import csv
import re
from dataclasses import dataclass
from functools import cache

from safla.demo import TICKETS


@dataclass(frozen=True)
class Team:
    name: str
    in_file: str
    """What tickets.csv calls it."""
    clues: str
    """A pattern for the words that point to it."""


TEAMS = (
    Team("account access", "dune", r"log ?in|sign.in|password|account|lock|two.(factor|step)"),
    Team("delivery", "atlas", r"deliver|parcel|package|track|courier|ship|arrive"),
    Team("discounts", "grove", r"discount|coupon|voucher|promo|sale|offer|deal"),
    Team("faulty goods", "ember", r"broke|fault|damage|crack|defect|leak|warranty|torn|smash"),
    Team("invoices", "juniper", r"invoice|receipt|vat\b|tax"),
    Team("order changes", "fjord", r"cancel|amend|change|order"),
    Team("payments", "cedar", r"pay|paid|card|charge|bank|declin"),
    Team("privacy", "larch", r"data|privacy|subscri|unsubscri|newsletter|consent|marketing"),
    Team("returns", "birch", r"return|refund|exchange|send\w* (it )?back"),
    Team("sizing", "harbor", r"siz(e|ing)|fit|measure"),
    Team("stock", "indigo", r"stock|restock|sold out|availab|discontinu"),
    Team("website and app", "kestrel", r"site|website|app\b|page|browser|crash|button"),
)
FALLBACK_TEAM = "order changes"
BLIND_SPOTS = {"invoices": "payments", "faulty goods": "returns", "privacy": "account access"}
"""Where each team's tickets go until the prompt names that team."""

INSTRUCTIONS = "Route each customer's message to the team that handles it."
BETTER_INSTRUCTIONS = (
    f"{INSTRUCTIONS} Questions about an invoice, a receipt or tax go to invoices, not to payments. "
    "Anything broken or damaged goes to faulty goods, not to returns. "
    "Personal data and unwanted mail go to privacy."
)


@cache
def tickets() -> dict[str, str]:
    """The right team for each sample ticket."""
    names = {team.in_file: team.name for team in TEAMS}
    with TICKETS.open(encoding="utf-8", newline="") as file:
        return {row["text"]: names[row["label"]] for row in csv.DictReader(file)}


def right_team(ticket: str) -> str:
    """A ticket that holds none of the samples is judged by its words."""
    if samples := [sample for sample in tickets() if sample in ticket]:
        return tickets()[max(samples, key=len)]
    counts = {team.name: len(re.findall(rf"\b(?:{team.clues})", ticket.casefold())) for team in TEAMS}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else FALLBACK_TEAM


def route(ticket: str, rules: str) -> str:
    """`rules` are the instructions and the lessons in the prompt."""
    told_of = {team for team in BLIND_SPOTS if team in rules.casefold()}
    if "faulty goods" in told_of and "broken" in ticket.casefold():
        # It takes the rule too far, so that the better instructions also spoil an answer.
        return "faulty goods"
    team = right_team(ticket)
    return team if team in told_of else BLIND_SPOTS.get(team, team)
