"""Small scripted worlds that tests share."""

import base64
import csv
import multiprocessing
import random
import socket
import time
from contextlib import suppress
from pathlib import Path

import httpx

from safla import Environment, Observation, Outcome, tool
from safla.testing import ScriptedModel

ROOT = Path(__file__).parents[1]
WORDS = "--set=models.embeddings=safla.testing:word_embeddings"
TOPICS = {
    "cards": "card plastic chip swipe pin wallet",
    "loans": "loan borrow interest mortgage repay credit",
    "login": "password login locked reset username code",
    "fees": "fee charge extra cost billed price",
}
EVENTS = """SELECT iteration, state_repr, state_embedding, state_jsd, action_text, rationale_text, result_repr, reward,
    result_jsd, token_usage_policy, token_usage_reflection FROM events ORDER BY iteration"""

# A child of the fork server is a real process that starts with the heavy imports done.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["safla.service.local_lanes", "safla.agent", "safla.cli", "worlds"])


def tickets(count, seed=0, topics=TOPICS):
    rng = random.Random(seed)
    labels = [rng.choice(list(topics)) for _ in range(count)]
    return [
        {"text": " ".join([*rng.sample(topics[label].split(), 3), f"ref{seed}x{number}"]), "label": label}
        for number, label in enumerate(labels)
    ]


def topic(text):
    return next(label for label, words in TOPICS.items() if text.split()[0] in words.split())


def chat(*turns, system=None):
    messages = [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(turns)]
    return [{"role": "system", "content": system}, *messages] if system else messages


def url_of(content, media_type="image/png"):
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def picture(url, question="What is the total?"):
    content = [{"type": "text", "text": question}, {"type": "image_url", "image_url": {"url": url}}]
    return [{"role": "user", "content": content}]


def write_csv(path, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def model(policy, lesson=None, **options):
    """`policy` and `lesson` are values, or functions of the request."""

    def script(request):
        chosen = policy if request.role == "policy" else lesson
        said = chosen(request) if callable(chosen) else chosen
        if isinstance(said, dict | Exception):
            return said
        if request.role == "policy":
            return {"rationale": "Because.", "answer": said, "confidence": 0.9}
        return {"critique": "It keeps failing.", "lesson": said}

    return ScriptedModel(script, **options)


def shouting(count, start=0):
    """Rows whose hidden rule is to answer in capitals."""
    return [{"text": f"word{number}", "label": f"WORD{number}!"} for number in range(start, start + count)]


def shouter(lesson="Shout the word.", **options):
    """Right only when it is shown the lesson to shout."""
    return model(lambda ask: f"{ask.task.upper()}!" if "Shout" in ask.prompt else ask.task, lesson, **options)


def prompts(scripted, role="policy"):
    return [request.prompt for request in scripted.requests if request.role == role]


def stored_bytes(db):
    if str(db).startswith("postgres"):
        from servers import query

        query(db, "CHECKPOINT")
        own = (
            "SELECT unnest(ARRAY[oid, reltoastrelid]) FROM pg_class WHERE relnamespace = current_schema()::regnamespace"
        )
        files = query(db, f"SELECT pg_read_binary_file(pg_relation_filepath(id)) FROM ({own}) AS own (id)")
        return b"".join(file or b"" for (file,) in files)
    return b"".join(path.read_bytes() for path in Path(db).parent.glob(f"{Path(db).name}*") if path.is_file())


class Switch(Environment):
    """Acting has an effect: a line in a file."""

    action_name = "flip"

    def __init__(self, episodes=1, log="effects.log"):
        self.size, self.log = episodes, Path(log)

    def start(self, episode):
        return Observation(f"switch {episode}")

    def step(self, observation, action):
        with self.log.open("a") as file:
            file.write(f"{action}\n")
        return Outcome(1.0, "flipped")

    def effects(self):
        return self.log.read_text().split() if self.log.exists() else []


def call(name, /, confidence=0.9, **args):
    """A scripted step with one tool call."""
    return {"rationale": f"Use {name}.", "confidence": confidence, "calls": [{"name": name, "args": args}]}


def together(*steps):
    return steps[0] | {"calls": [one for step in steps for one in step["calls"]]}


def answer(text, confidence=0.9, **rest):
    return {"rationale": "Done.", "answer": text, "confidence": confidence, **rest}


def worker(*steps, lesson=None):
    """Plays the steps in order, and repeats the last."""
    script = iter(steps)
    return model(lambda _: next(script, steps[-1]), lesson)


def last_seen(scripted):
    """All that followed the policy's latest turn."""
    messages = [request for request in scripted.requests if request.role == "policy"][-1].messages
    since = max(number for number, one in enumerate(messages) if one["role"] in ("system", "assistant"))
    return "\n".join(one["content"] for one in messages[since + 1 :])


@tool
def send_mail(to: str) -> str:
    """Undeclared, and so irreversible. A file named `hold` keeps it from returning."""
    with Path("sent.log").open("a") as file:
        file.write(f"{to}\n")
    while Path("hold").exists():
        time.sleep(0.01)
    return f"sent to {to}"


def sent():
    return Path("sent.log").read_text().split() if Path("sent.log").exists() else []


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until_up(url, process):
    while process.poll() is None:
        with suppress(httpx.TransportError):
            return httpx.get(url)
        time.sleep(0.1)
    raise AssertionError(f"The server ended with {process.returncode}.")
