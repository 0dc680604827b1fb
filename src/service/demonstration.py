"""The agent of `safla demo --serve`: a scripted model, a history, and work that waits for a reviewer."""

import json
import random
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from safla.config import loopfile
from safla.demo import routing
from safla.models.protocol import Reply, Request
from safla.models.usage import with_estimated_usage
from safla.records.tasks import Task
from safla.service import agents, answering, candidates, feedback, lessons, queue, runs
from safla.service.agents import OpenAgent, PathLike
from safla.service.answering import Answer
from safla.service.queue_items import Ruling
from safla.service.remarks import Remark
from safla.storage import backdating

NAME = "support-demo"
USD_PER_TOKEN = 2e-5
"""Made up."""
HISTORY = timedelta(days=13)
DIFFERENT_TICKETS = 180
FREQUENT_TICKETS = 30
REPEATS = 140
"""How many more tickets ask one of the frequent questions again, which is where memory would save calls."""
GREETINGS = ("Hi. ", "Hello. ", "Hi there. ", "Good morning. ")
ENDINGS = ("", " Thanks.", " Thank you.", " Please help.")
ROUNDS = 10
LABELS_IN_A_ROUND = 10
CALLS_FOR_DUELS = 320
"""The server answers the rest in the background. Reaching this budget also leaves an alert to look at."""
LESSON = "When a message raises two matters, route it by the one that the customer asks about."
COMPLAINTS = {
    "My receipt has the wrong date on it. Could you send a new one?": ("invoices", "I was passed between two teams."),
    "The lid of my new teapot is cracked.": ("faulty goods", "I don't want to return it. I want one that is whole."),
    "My parcel is a week late.": ("discounts", "Just give me a voucher."),
}
"""What end users said of these tickets: the team that they wanted, and a note. The last is one to reject."""


class ScriptedRouter:
    name = "scripted-demo-model"

    def complete(self, request: Request) -> Reply:
        text = json.dumps(self._reply_to(request))
        reply = with_estimated_usage(Reply(text, 0, 0), request, text)
        return replace(reply, cost_usd=(reply.input_tokens + reply.output_tokens) * USD_PER_TOKEN)

    def _reply_to(self, request: Request) -> dict[str, Any]:
        if request.role != "policy":
            return {"critique": "A scripted model writes no lessons.", "lesson": None, "only_like": None}
        # The list of choices names every team, and is no rule.
        rules = re.sub(r"The answer must be one of: .*", "", request.messages[0]["content"])
        team = routing.route(request.task, rules)
        return {"rationale": f"It reads like a matter for the {team} team.", "answer": team, "confidence": 0.8}


def open_agent(db: PathLike, changes: Mapping[str, Any]) -> OpenAgent:
    settings = {
        "name": NAME,
        "instructions": routing.INSTRUCTIONS,
        "choices": [team.name for team in routing.TEAMS],
        "model": ScriptedRouter(),
    }
    return agents.from_arguments(loopfile.merged(settings, changes), db)


def is_seeded(agent: OpenAgent) -> bool:
    return bool(candidates.candidates(agent))


def seed(agent: OpenAgent) -> None:
    """Hold some complaints, answer tickets with some labelling in between, and put better instructions on trial."""
    lessons.curator(agent).teach(LESSON)
    # These come first, since a label on a similar ticket would correct their answers.
    for ticket, (team, note) in COMPLAINTS.items():
        feedback.give(agent, Remark(id=_ask(agent, ticket).id, score=0, expected=team, note=note, trusted=False))
    stream = _tickets()
    size = len(stream) // ROUNDS
    labelled: list[str] = []
    for start in range(0, len(stream), size):
        for ticket in stream[start : start + size]:
            _ask(agent, ticket)
        labelled += _label_some(agent)
    # No duel uses a source. Otherwise those labels would settle the trial, and leave a visitor nothing to do.
    candidates.propose(agent, instructions=routing.BETTER_INSTRUCTIONS, sources=labelled)
    runs.learn(agent, None, runs.RunOptions(settings={"budget": {"max_model_calls": CALLS_FOR_DUELS}}))


def backdate(agent: OpenAgent) -> None:
    """Make the seeded answers look like two weeks' work. It changes every entry in the database, whoever's it is."""
    backdating.spread_answers(agent.ledger.database, since=datetime.now(UTC) - HISTORY)


def _ask(agent: OpenAgent, ticket: str) -> Answer:
    return answering.ask(agent, Task.plain(ticket))


def _label_some(agent: OpenAgent) -> list[str]:
    """Returns the ids of the answers that got a label."""
    items = queue.items(agent, LABELS_IN_A_ROUND, kind="label")
    for item in items:
        queue.resolve(agent, item.id, Ruling(expected=routing.right_team(item.task)), wait=False)
    return [item.answer_id for item in items if item.answer_id]


def _tickets() -> list[str]:
    dice = random.Random(0)
    different = list(routing.tickets())[:DIFFERENT_TICKETS]
    frequent = dice.choices(different[-FREQUENT_TICKETS:], k=REPEATS)
    stream = different + [dice.choice(GREETINGS) + ticket + dice.choice(ENDINGS) for ticket in frequent]
    dice.shuffle(stream)
    return stream
