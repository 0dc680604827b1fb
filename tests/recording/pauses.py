"""Runs that were left unfinished: how each was paused, and how it is taken up again from its stored ledger."""

import multiprocessing
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from recording import cast
from recording.cast import agent, answer, call, model, player, router, shouter, tickets, words, write_csv
from recording.reading import command, query
from recording.scenarios import COUNTER, TEAM, team_lead
from safla import Agent, ModelError, Tools

NODES = ("goals", "perceive", "select_action", "gate", "execute", "audit", "reflect", "update_policy", "monitor")
SWITCH = {"kind": "recording.cast:Switch"}


@dataclass(frozen=True)
class Pause:
    agent: Callable[[], Agent]
    start: Callable[[Agent], object]
    answers: tuple[dict, ...] = ({},)
    """The arguments of each `resume` in turn."""
    killed: bool = False

    def make(self):
        if not self.killed:
            self._start()
            return
        child = multiprocessing.get_context("fork").Process(target=self._start)
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL, child.exitcode

    def _start(self):
        with self.agent() as starting:
            self.start(starting)

    def resume(self):
        with self.agent() as resuming:
            results = [resuming.resume(**arguments).to_dict() for arguments in self.answers]
            lessons = [[lesson.id, lesson.text, lesson.status] for lesson in resuming.lessons()]
        effects = Path("effects.log").read_text() if Path("effects.log").exists() else ""
        return {"results": results, "lessons": lessons, "effects": effects}


def killed_before(node, when=lambda: True, environment=lambda: None):
    """A start that dies as the node begins."""

    def watch(frame, event, _):
        if event == "call" and frame.f_code.co_name == node and "nodes" in frame.f_code.co_filename and when():
            cast.die()

    def start(starting):
        threading.setprofile(watch)
        sys.setprofile(watch)
        starting.run(environment())

    return start


def stored(kind, count):
    return lambda: len(query("SELECT id FROM safla_entries WHERE kind = ?", kind)) >= count


def word_file():
    return write_csv("words.csv", words(17))


def learner():
    return agent("learner", model=shouter())


def mailer(**settings):
    mails = [call("send_mail", to=name) for name in ("ann 4929", "bob")]
    return agent("mailer", model=player(*mails, answer("Sent.")), **settings)


def flipper(**settings):
    return agent("flipper", model=model(lambda _: "on"), environment=SWITCH, **settings)


def ticket_router():
    return agent("router", model=router(blind_to="loans", lesson="Loans go to the lending desk."))


def start_mail(starting):
    return starting.run(Tools("Write to both.", tools=[cast.send_mail]))


def start_team(starting, **settings):
    return starting.run(Tools("Do both.", team=TEAM, tools=[cast.send_mail]), **settings)


def die_in_mail(starting):
    start_mail(starting)
    Path("fatal").touch()
    starting.resume(approve=True)


def die_in_flip(starting):
    Path("fatal").touch()
    starting.run()


def spend_budget(starting):
    starting.run(write_csv("tickets.csv", tickets(12)), budget={"max_model_calls": 5})


def spend_budget_in_fork(starting):
    starting.run(write_csv("tickets.csv", tickets(8)))
    starting.fork(at=2, action="login", budget={"max_iterations": 5})


def fork_and_wait(starting):
    starting.run()
    starting.fork(at=1, action="off")


def forget_while_waiting(starting):
    starting.run()
    starting.forget(starting.queue(kind="action")[0].answer_id)


def fail_on_the_model(starting):
    down = model(lambda request: cast.outage(request) if request.task == "word2" else request.task)
    with agent("learner", model=down) as failing:
        try:
            failing.run(write_csv("words.csv", words(4)))
        except ModelError:
            return
    raise AssertionError("The run did not fail.")


def leave_feedback_waiting(starting):
    for row in words(16):
        starting.feedback(starting.ask(row["text"]).id, 0, expected=row["label"], wait=False)
    starting.learn(scorer="exact", budget={"max_model_calls": 7})


def ship_to_workers(_):
    """Workers spend a budget on PostgreSQL. The run is taken from them, and copied back without its data file."""
    import servers

    rows = write_csv("tickets.csv", tickets(12))
    settings = ["--set=models.embeddings=safla.testing:word_embeddings", "--set=name=shipped"]
    settings += ["--set=redact=recording.cast:mask_numbers", "--set=budget.max_iterations=5"]
    with Path(rows).open("a") as file:
        file.write("card 4929 chip,cards\n")
    with servers.Postgres() as postgres, servers.temporal() as address:
        url = postgres.fresh()
        with servers.Cluster(url, address) as cluster:
            [worker] = cluster.workers(1, lanes=1)
            cluster.submit("run", rows, *settings, "--concurrency", 1).communicate()
            worker.terminate()
            worker.wait()
            submitter = cluster.submit("resume", "--set=budget.max_iterations=6")
            servers.until(lambda: cluster.count("dispatch") == 2)
            submitter.send_signal(signal.SIGINT)
            submitter.wait()
            command("resume", "--db", url, "--set=budget.max_iterations=8")
        command("copy", ".safla/safla.db", "--db", url)
    Path(rows).unlink()


APPROVE = {"approve": True}
MORE = {"budget": {"max_model_calls": 99, "max_iterations": 99}}
ALL = {
    "waiting": Pause(mailer, start_mail, (APPROVE, {"reject": "Not Bob."}, {})),
    "waiting_redacted": Pause(partial(mailer, redact=cast.mask_numbers), start_mail, ({"edit": {"to": "di"}}, APPROVE)),
    "waiting_in_team": Pause(team_lead, start_team, (APPROVE, {"edit": {"to": "di"}})),
    "waiting_forgotten": Pause(
        partial(flipper, safety={"ask": ["flip"]}), forget_while_waiting, ({}, APPROVE, APPROVE)
    ),
    "waiting_fork": Pause(flipper, fork_and_wait, (APPROVE,)),
    "spent": Pause(ticket_router, spend_budget, (MORE,)),
    "spent_in_team": Pause(team_lead, partial(start_team, budget={"max_model_calls": 1}), (MORE, APPROVE, APPROVE)),
    "spent_fork": Pause(ticket_router, spend_budget_in_fork, (MORE,)),
    "spent_learning": Pause(learner, leave_feedback_waiting, (MORE,)),
    "spent_on_workers": Pause(partial(agent, "shipped"), ship_to_workers, (MORE,)),
    "failed": Pause(learner, fail_on_the_model),
    "killed_in_tool": Pause(mailer, die_in_mail, ({}, {"reject": "It arrived."}, APPROVE), killed=True),
    "killed_in_step": Pause(flipper, die_in_flip, ({}, APPROVE), killed=True),
    "killed_in_replay": Pause(learner, killed_before("audit", stored("replay", 10), word_file), killed=True),
    "killed_with_verdict": Pause(learner, killed_before("update_policy", environment=word_file), killed=True),
} | {
    f"killed_before_{node}": Pause(
        partial(agent, "counter", "", **COUNTER),
        killed_before(node, stored("audit", 0 if node == "goals" else 1)),
        killed=True,
    )
    for node in NODES
}
