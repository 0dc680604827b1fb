"""A process that serves, learns and forgets, killed again and again. It tells its parent what it does and has done."""

import itertools
import random
import signal
import sqlite3
import time
from collections import Counter, defaultdict
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field

from worlds import model, processes, stored_bytes

from safla import Agent
from safla.projections import snapshots
from safla.testing import word_embeddings

ACTIVITIES = ["ask", "feedback", "duel", "snapshot", "erasure"]
TENANT = "north"
"""Erasure is tried here, so that it takes away none of the answers that are counted."""


def new_agent(db):
    """Whatever is proposed changes the answer, so that there are always duels to settle."""
    script = model(lambda request: f"{request.task}!" if "way number" in request.prompt else request.task)
    return Agent("Say the word.", model=script, embeddings=word_embeddings, learning={"lessons": False}, db=db)


@dataclass
class Record:
    """What the parent has been told."""

    acknowledged: dict = field(default_factory=lambda: defaultdict(list))
    unanswered_feedback: str | None = None
    """The id of an answer whose feedback was sent, with no word back. The next process sends it again."""
    hits: Counter = field(default_factory=Counter)
    """What the process was doing at each kill."""
    seconds: dict = field(default_factory=dict)
    """How long each activity last took."""


class Worker:
    def __init__(self, db, pipe, life):
        self.agent = new_agent(db)
        self.pipe = pipe
        self.words = (f"word{life}x{number}y" for number in itertools.count())
        self.verdicts = random.Random(life)

    @contextmanager
    def doing(self, activity):
        started = time.perf_counter()
        self.pipe.send(("began", activity))
        yield
        self.pipe.send(("ended", time.perf_counter() - started))

    def ask(self, task, scope=None):
        with self.doing("ask"):
            answer = self.agent.ask(task, scope=scope)
        self.pipe.send(("answer", answer.id))
        return answer

    def feedback(self, answer_id):
        self.pipe.send(("sent", answer_id))
        with self.doing("feedback"):
            self.agent.feedback(answer_id, 1, key="thumb")
        self.pipe.send(("feedback", answer_id))

    def duel(self):
        with self.doing("duel"):
            if all(candidate.status != "trial" for candidate in self.agent.candidates()):
                self.agent.propose(instructions=f"Say it in way number {next(self.words)}.")
            self.agent.learn()
            for item in self.agent.queue(2, kind="duel"):
                if self.agent.resolve(item.id, best=self.verdicts.choice([0, 1])):
                    self.pipe.send(("duel", int(item.id.rpartition("-")[2])))

    def erase(self):
        secret = next(self.words)
        answer = self.ask(f"My secret is {secret}", TENANT)
        with self.doing("erasure"):
            self.agent.forget(answer.id)
        self.pipe.send(("secret", secret))
        self.pipe.send(("erasure", answer.id))


def work(db, pipe, life, unanswered_feedback):
    snapshots.LEAST_ENTRIES = 20
    snapshots.BYTES_FOR_AN_ENTRY = 10**9
    write = snapshots.Snapshots._write

    def announced(*arguments):
        with worker.doing("snapshot"):
            write(*arguments)

    snapshots.Snapshots._write = announced
    worker = Worker(db, pipe, life)
    if unanswered_feedback:
        worker.feedback(unanswered_feedback)
    while True:
        worker.feedback(worker.ask(next(worker.words)).id)
        worker.ask(next(worker.words))
        worker.duel()
        worker.erase()


def hear(record, doing, kind, value):
    if kind == "began":
        doing.append(value)
    elif kind == "ended":
        record.seconds[doing.pop()] = value
    elif kind == "sent":
        record.unanswered_feedback = value
    else:
        record.acknowledged[kind].append(value)
        if kind == "feedback":
            record.unanswered_feedback = None


def kill_during(activity, db, record, rng):
    """At a random moment of its first or second time, going by how long it took before."""
    reader, writer = processes.Pipe(duplex=False)
    life = record.hits.total()
    child = processes.Process(target=work, args=(db, writer, life, record.unanswered_feedback))
    child.start()
    writer.close()
    doing = []
    beginnings_left = rng.randint(1, 2)
    try:
        while beginnings_left > 0 or doing[-1:] != [activity] or activity not in record.seconds:
            assert reader.poll(60), "The process is stuck."
            message = reader.recv()
            hear(record, doing, *message)
            if message == ("began", activity):
                beginnings_left -= 1
        time.sleep(rng.random() * record.seconds[activity])
    finally:
        child.kill()
        child.join()
    assert child.exitcode == -signal.SIGKILL
    with reader, suppress(EOFError):
        while True:
            hear(record, doing, *reader.recv())
    record.hits[doing[-1] if doing else "between"] += 1


def kill_often(db, times, seed=0):
    rng = random.Random(seed)
    record = Record()
    for activity in itertools.islice(itertools.cycle(ACTIVITIES), times):
        kill_during(activity, db, record, rng)
    return record


@dataclass(frozen=True)
class Tally:
    acknowledged: int
    lost: int
    twice: int


STORED = {
    "answer": "SELECT episode FROM safla_entries WHERE kind = 'result'",
    "feedback": "SELECT episode FROM safla_entries WHERE kind = 'feedback'",
    "duel": "SELECT data ->> 'duel' FROM safla_entries WHERE kind = 'duel_result'",
    "erasure": "SELECT value FROM safla_entries, json_each(data, '$.episodes') WHERE kind = 'erasure'",
}


def tallies(db, record):
    found = {}
    with closing(sqlite3.connect(db)) as connection:
        for name, query in STORED.items():
            stored = Counter(value for (value,) in connection.execute(query))
            promised = record.acknowledged[name]
            lost = sum(value not in stored for value in promised)
            found[name] = Tally(len(promised), lost, stored.total() - len(stored))
    return found


def other_faults(db, record):
    """The agent starts from whatever snapshots the kills have left, so its counts test those."""
    with closing(sqlite3.connect(db)) as connection:
        faults = [fault for (fault,) in connection.execute("PRAGMA integrity_check") if fault != "ok"]
        # An answer counts from its decision, even if its caller never got it.
        [(answers,)] = connection.execute("SELECT count(*) FROM safla_entries WHERE kind = 'decision' AND scope = ''")
        [(scored,)] = connection.execute(f"SELECT count(*) FROM ({STORED['feedback']})")
    files = stored_bytes(db)
    faults += [f"{secret} is still stored" for secret in record.acknowledged["secret"] if secret.encode() in files]
    with new_agent(db) as agent:
        counted = agent.performance()
    if (counted["answers"], counted["scored"]) != (answers, scored):
        faults.append(f"The ledger has {answers} answers and {scored} scores, but the agent says {counted}")
    return faults
