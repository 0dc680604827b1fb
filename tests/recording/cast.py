"""The models, tools and data of the recordings.

Stored ledgers name this module and its functions, and their paused runs go on with these models: change none of them.
Each model is a function of the request alone, so that it replies alike in a resumed run.
"""

import csv
import os
import random
import re
import signal
from pathlib import Path

from safla import Agent, Environment, ModelError, Observation, Outcome, tool
from safla.testing import ScriptedModel, word_embeddings

TOPICS = {
    "cards": "card plastic chip swipe pin wallet",
    "loans": "loan borrow interest mortgage repay credit",
    "login": "password login locked reset username code",
}
NEW_TOPICS = {"travel": "flight hotel visa abroad airport luggage", "pets": "dog cat vet leash kennel collar"}

requests = []
"""What every model here was sent, in order."""


def agent(name, instructions="Route the ticket.", **settings):
    return Agent(instructions, name=name, embeddings=word_embeddings, **settings)


def model(policy, lesson=None, name="scripted"):
    """`policy` gives a request's answer or whole reply. `lesson` is text, a whole reply, or a function for either."""

    def script(request):
        sent = {"role": request.role, "messages": request.messages, "schema": request.schema, "tools": request.tools}
        requests.append({"model": name, **sent})
        if request.role == "judge":
            return {"rationale": "It is close.", "score": 0.5}
        if request.role == "policy":
            reply = policy(request)
            return reply if isinstance(reply, dict | Exception) else answer(reply)
        reply = lesson(request) if callable(lesson) else lesson
        return reply if isinstance(reply, dict | Exception) else {"critique": "It keeps failing.", "lesson": reply}

    return ScriptedModel(script, name=name, record=False)


def answer(text, confidence=0.9, **fields):
    return {"rationale": "Because.", "answer": text, "confidence": confidence, **fields}


def call(name, /, **args):
    calls = [{"name": name, "args": args}]
    return {"rationale": f"Use {name}.", "expect": "It works.", "confidence": 0.9, "calls": calls}


def topic(text):
    return next((label for label, words in TOPICS.items() if text.split()[0] in words.split()), "cards")


def router(name="scripted", lesson=None, blind_to=None):
    """Routes every ticket rightly, but for one topic."""
    return model(lambda request: "cards" if topic(request.task) == blind_to else topic(request.task), lesson, name)


def shouter(lesson="Shout the word.", name="scripted"):
    """Right only when it is shown the lesson to shout."""
    return model(
        lambda request: f"{request.task.upper()}!" if "Shout" in request.prompt else request.task, lesson, name
    )


def player(*steps, lesson=None, team=None):
    """Plays the steps in order and repeats the last. `team` has the steps of sub-agents, by their instructions."""

    def policy(request):
        own = (team or {}).get(request.prompt.split("\n")[0], steps)
        taken = sum(message["role"] == "assistant" for message in request.messages)
        return own[min(taken, len(own) - 1)]

    return model(policy, lesson)


def outage(_):
    return ModelError("The model is down.")


def tickets(count, seed=0, topics=TOPICS):
    rng = random.Random(seed)
    labels = [rng.choice(list(topics)) for _ in range(count)]
    return [
        {"text": " ".join([*rng.sample(topics[label].split(), 3), f"ref{seed}x{number}"]), "label": label}
        for number, label in enumerate(labels)
    ]


def words(count, start=0):
    """Rows whose hidden rule is to shout."""
    return [{"text": f"word{number}", "label": f"WORD{number}!"} for number in range(start, start + count)]


def write_csv(path, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    return path


def mask_numbers(text):
    return re.sub(r"\d{4}", "####", text)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def _effect(line):
    with Path("effects.log").open("a") as file:
        file.write(f"{line}\n")
    if Path("fatal").exists():
        Path("fatal").unlink()
        die()


@tool
def send_mail(to: str) -> str:
    """Send a mail."""
    _effect(f"mail to {to}")
    return f"sent to {to}"


@tool(effect="read_only", fallback="mirror", cost_usd=0.01)
def fetch(page: str) -> str:
    """Fetch a page."""
    raise ConnectionError("no route")


@tool(effect="read_only")
def mirror(page: str) -> str:
    """Fetch a page's copy."""
    if page == "lost":
        raise ConnectionError("no route")
    return f"The {page} page says open."


class Switch(Environment):
    """Two steps an episode, each with an effect that cannot be taken back."""

    action_name = "flip"
    size = 2

    def start(self, episode):
        return Observation(f"switch {episode}", state={"flips": 0})

    def step(self, observation, action):
        _effect(f"flip {action}")
        flips = observation.state["flips"] + 1
        following = Observation("once more", state={"flips": flips}) if flips < 2 else None
        return Outcome(flips / 2, "flipped", done=following is None, next=following, facts={"flips": flips})
