"""The thread that learns beside a server."""

import contextvars
import threading
import time

import pytest
from test_candidates import PLAIN, SHOUT, label_duels, served
from test_performance import priced_router
from worlds import model, prompts, shouter, shouting

from safla.learning.duels import MAX_OPEN
from safla.models.protocol import Refused
from safla.service import learner, learner_duels, learner_jobs, passes, queue
from safla.service.agents import held_by
from safla.service.learner import Learner
from safla.service.sole_charge import sole_charge_of

pytestmark = pytest.mark.both(slow=True)

A_FEW_ROUNDS = 0.3
NO_DUELS = {"replay": False}


@pytest.fixture
def start(make, monkeypatch):
    """Starts a learner whose clock runs fast. It is stopped before its agent is closed."""
    monkeypatch.setattr(learner, "BETWEEN_ROUNDS", 0.01)
    monkeypatch.setattr(learner, "LEAST_BETWEEN_ROUNDS", 0.01)
    monkeypatch.setattr(learner_duels, "SHORTEST_GAP", 0.05)
    monkeypatch.setattr(learner_jobs, "FIRST_PAUSE", 0.05)
    started = []

    def start_one(agent):
        started.append(Learner(held_by(agent)))
        started[-1].start()
        return started[-1]

    yield start_one
    for one in started:
        one.stop()


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.01)


def complain(agent, task="word0", **options):
    """With a note, which is enough for a reflection."""
    agent.feedback(agent.ask(task, **options).id, 0, note="Too quiet.", wait=False, **options)


def waiting_feedback(agent):
    with held_by(agent).setup.journal().reading() as branch:
        return list(branch.waiting_feedback)


def open_duels(agent, scope=None):
    return queue.waiting(held_by(agent), scope)["duel"]


def learn_runs(agent):
    return held_by(agent).ledger.runs(kind="learn")


def retries(caplog):
    return [record.getMessage() for record in caplog.records if "tried again" in record.getMessage()]


def shouting_with(before_shouting):
    """A model that does something first whenever it is told to shout. That may return its reply."""

    def reply(ask):
        return (before_shouting() or f"{ask.task.upper()}!") if "Shout" in ask.prompt else ask.task

    return model(reply)


def test_feedback_of_every_scope_becomes_lessons_with_no_run(make, start):
    agent = make("Say the word.", model=shouter(), learning=NO_DUELS)
    complain(agent, scope="north")
    start(agent)
    complain(agent, scope="south")
    until(lambda: agent.lessons(scope="north") and agent.lessons(scope="south"))
    assert (waiting_feedback(agent), learn_runs(agent)) == ([], [])


def test_waking_it_spares_the_wait_and_it_sees_the_starters_context(make, start, monkeypatch):
    monkeypatch.setattr(learner, "BETWEEN_ROUNDS", 600)
    lesson = contextvars.ContextVar("lesson", default="Whisper.")
    agent = make("Say the word.", model=shouter(lambda _: lesson.get()), learning=NO_DUELS)
    lesson.set(SHOUT)
    started = start(agent)
    time.sleep(A_FEW_ROUNDS)
    complain(agent)
    started.wake()
    until(agent.lessons)
    assert agent.lessons()[0].text == SHOUT


def test_an_idle_server_writes_nothing_and_calls_no_model_even_with_a_trial(make, start):
    scripted = shouter(None)
    agent, _ = served(make, 3, scripted)
    agent.propose(instructions=SHOUT)
    agent.learn()
    before = (held_by(agent).ledger.last_entry_id(), scripted.calls, learn_runs(agent))
    start(agent)
    time.sleep(A_FEW_ROUNDS)
    assert (held_by(agent).ledger.last_entry_id(), scripted.calls, learn_runs(agent)) == before


def test_a_frozen_policy_is_left_alone(make, start):
    complain(make(model=shouter()))
    frozen = make(model=shouter(), learning={"enabled": False})
    start(frozen)
    time.sleep(A_FEW_ROUNDS)
    assert (len(waiting_feedback(frozen)), frozen.lessons()) == (1, [])


def test_at_its_start_it_reads_only_the_tenants_that_have_trials(make, start):
    agent = make("Say the word.", model=shouter(None), learning=PLAIN)
    for scope in ("north", "south", "east"):
        agent.ask("word0", scope=scope)
    agent.discard(agent.propose(instructions=SHOUT, scope="south").id, scope="south")
    agent.propose(instructions=SHOUT, scope="north")
    server = make("Say the word.", model=shouter(None), learning=PLAIN)
    started = start(server)
    until(lambda: open_duels(agent, "north") == 1)
    started.stop()
    with held_by(server).setup.journal().reading() as branch:
        assert set(branch.policies._in_memory) <= {"", "north"}
    assert len(learn_runs(agent)) == 1


def test_a_trickle_of_tasks_makes_few_runs(make, start):
    agent, _ = served(make, 1)
    agent.propose(instructions=SHOUT)
    start(agent)
    until(lambda: open_duels(agent) == 1)
    for row in shouting(20, start=1):
        agent.ask(row["text"])
        time.sleep(0.02)
    until(lambda: open_duels(agent) == 21)
    assert len(learn_runs(agent)) <= 9


@pytest.mark.slow
def test_a_reviewer_who_runs_low_does_not_wait_for_the_next_run(make, start, monkeypatch):
    monkeypatch.setattr(learner_duels._Pace, "note_run", patient(learner_duels._Pace.note_run))
    agent, _ = served(make, 2)
    agent.propose(instructions=SHOUT)
    start(agent)
    until(lambda: open_duels(agent) == 2)
    time.sleep(A_FEW_ROUNDS)
    agent.ask("word7")
    time.sleep(A_FEW_ROUNDS)
    assert open_duels(agent) == 2
    label_duels(agent, 1)
    until(lambda: open_duels(agent) == 2)
    assert len(learn_runs(agent)) == 2


def patient(note_run):
    """As after a long trickle."""

    def with_longest_gap(pace, contenders):
        note_run(pace, contenders)
        pace.gap = learner_duels.LONGEST_GAP

    return with_longest_gap


def test_a_right_answer_settles_an_open_duel_with_no_run(make, start):
    agent, [answer] = served(make, 1, learning={"lessons": False})
    agent.propose(instructions=SHOUT)
    agent.learn()
    start(agent)
    agent.feedback(answer.id, expected="WORD0!", wait=False)
    until(lambda: open_duels(agent) == 0)
    assert len(learn_runs(agent)) == 1


def test_it_works_with_instructions_that_were_promoted_since_it_started(make, start):
    scripted = shouter("Be brief.")
    agent, _ = served(make, 12, scripted, learning={"cases": False})
    agent.propose(instructions=SHOUT)
    start(agent)
    until(lambda: open_duels(agent) == 12)
    label_duels(agent)
    agent.ask("word0", scope="north")
    agent.propose(instructions="Spell the word.", scope="north")
    agent.promote("C1")
    # The tenant's candidate answers as the first instructions did, so it differs only from the promoted ones.
    until(lambda: open_duels(agent, "north") == 1)
    complain(agent)
    until(agent.lessons)
    assert SHOUT in prompts(scripted, "reflector")[0]


def test_a_model_that_fails_is_tried_ever_less_often_in_one_run(make, start, caplog):
    is_down = threading.Event()
    scripted = model(lambda ask: Refused("No credit.") if is_down.is_set() else ask.prompt[:80])
    agent, _ = served(make, 2, scripted)
    agent.propose(instructions=SHOUT)
    is_down.set()
    began = time.monotonic()
    start(agent)
    until(lambda: len(retries(caplog)) >= 4)
    assert time.monotonic() - began > 0.05 + 0.1 + 0.2
    assert retries(caplog)[0].startswith("Answering duels for C1 failed")
    assert "No credit." in retries(caplog)[0]
    is_down.clear()
    until(lambda: open_duels(agent) == 2)
    assert len(learn_runs(agent)) == 1


def test_a_candidate_whose_model_is_misnamed_does_not_delay_the_next(make, start, caplog, monkeypatch):
    monkeypatch.setattr(learner_jobs, "FIRST_PAUSE", 600)
    agent, _ = served(make, 2)
    agent.propose(model=model(Refused("No such model."), name="misnamed"))
    start(agent)
    until(lambda: retries(caplog))
    agent.ask("word2")
    time.sleep(A_FEW_ROUNDS)
    assert (len(retries(caplog)), len(learn_runs(agent))) == (1, 1)
    agent.propose(instructions=SHOUT)
    until(lambda: open_duels(agent) == 3)


def test_failures_are_reflected_on_once_the_reflector_is_back(make, start, caplog):
    is_down = threading.Event()
    is_down.set()
    scripted = shouter(lambda _: Refused("No credit.") if is_down.is_set() else SHOUT)
    agent = make("Say the word.", model=scripted, learning=NO_DUELS)
    complain(agent)
    start(agent)
    until(lambda: retries(caplog))
    assert retries(caplog)[0].startswith("Reflecting on failures failed")
    is_down.clear()
    until(agent.lessons)
    assert learn_runs(agent) == []


def test_a_spent_day_starts_no_run_and_is_logged_once(make, start, caplog):
    priced = priced_router("best", 1.0)
    agent = make(model=priced, budget={"daily_cost_usd": 0.5})
    answer = agent.ask("card")
    agent.propose(instructions=SHOUT)
    start(agent)
    until(lambda: "wait until 00:00 UTC" in caplog.text)
    agent.feedback(answer.id, 0, note="Wrong.", wait=False)
    until(lambda: not waiting_feedback(agent))
    time.sleep(A_FEW_ROUNDS)
    assert (priced.calls, learn_runs(agent), caplog.text.count("wait until 00:00 UTC")) == (1, [], 1)


def test_feedback_that_cannot_be_taken_holds_up_neither_other_feedback_nor_duels(make, start, caplog, monkeypatch):
    agent, answers = served(make, 2)
    for answer in answers:
        agent.feedback(answer.id, 0, wait=False)
    agent.propose(instructions=SHOUT)
    bad = waiting_feedback(agent)[0]
    one_pass = passes.one_pass
    with monkeypatch.context() as patch:
        patch.setattr(passes, "one_pass", lambda run, given: 1 / 0 if bad in given.values() else one_pass(run, given))
        start(agent)
        until(lambda: open_duels(agent) == 2)
        assert waiting_feedback(agent) == [bad]
    until(lambda: not waiting_feedback(agent))
    assert retries(caplog)[0].startswith(f"Learning from feedback {bad} failed")


def test_it_outlives_a_failure_of_the_database(make, start, caplog, monkeypatch):
    agent = make("Say the word.", model=shouter(), learning=NO_DUELS)
    complain(agent)
    with monkeypatch.context() as patch:
        patch.setattr(learner, "sole_charge_of", lambda *_: 1 / 0)
        start(agent)
        until(lambda: retries(caplog))
    until(agent.lessons)
    assert retries(caplog)[0].startswith("Learning in the background failed")


def test_what_it_skips_while_another_process_is_at_work_is_done_later(make, start, caplog):
    agent, _ = served(make, 2)
    with sole_charge_of("learning", held_by(make()).setup):
        start(agent)
        agent.ask("word0", scope="north")
        agent.propose(instructions=SHOUT, scope="north")
        time.sleep(0.7)
        assert learn_runs(agent) == []
    until(lambda: open_duels(agent, "north") == 1)
    assert retries(caplog) == []


@pytest.mark.slow
def test_two_learners_on_one_database_do_each_thing_once(make, start, sql, caplog):
    models = [shouter(None), shouter(None)]
    agents = [make("Say the word.", model=one, learning={"cases": False}) for one in models]
    for agent in agents:
        start(agent)
    for number in range(10):
        complain(agents[number % 2], f"word{number}", scope=f"tenant{number}")
        agents[number % 2].ask(f"word{number}")
    agents[0].propose(instructions=SHOUT)
    until(lambda: open_duels(agents[1]) == 10 and not waiting_feedback(agents[1]))
    time.sleep(A_FEW_ROUNDS)
    counts = dict(sql("SELECT kind, count(*) FROM safla_entries GROUP BY kind"))
    assert [counts[kind] for kind in ("audit", "reflection", "duel")] == [10, 10, 10]
    assert sum(one.calls for one in models) == 20 + 10 + 10
    assert (len(learn_runs(agents[0])), retries(caplog)) == (1, [])


def test_stopping_ends_a_run_between_duels_and_the_next_process_carries_on(make, start):
    agent, _ = served(make, 8, shouting_with(lambda: time.sleep(0.1)))
    agent.propose(instructions=SHOUT)
    started = start(agent)
    until(lambda: open_duels(agent))
    started.stop()
    assert open_duels(agent) < 8
    assert agent.result(learn_runs(agent)[0].id).status == "interrupted"
    assert "safla-learner" not in [thread.name for thread in threading.enumerate()]
    start(make("Say the word.", model=shouter(None), learning=PLAIN))
    until(lambda: open_duels(agent) == 8)


def test_stopping_does_not_wait_for_ever_on_a_model_that_hangs(make, start, monkeypatch):
    monkeypatch.setattr(learner, "LONGEST_STOP", 0.1)
    was_called, may_reply = threading.Event(), threading.Event()
    agent, _ = served(make, 2, shouting_with(lambda: was_called.set() or (may_reply.wait(30) and None)))
    agent.propose(instructions=SHOUT)
    started = start(agent)
    assert was_called.wait(30)
    started.stop()
    assert open_duels(agent) == 0
    may_reply.set()
    until(lambda: "safla-learner" not in [thread.name for thread in threading.enumerate()])
    assert open_duels(agent) == 1


@pytest.mark.slow
def test_a_long_run_lets_feedback_through_and_then_goes_on(make, start, monkeypatch):
    monkeypatch.setattr(learner_duels, "STINT", 0.2)
    agent, answers = served(make, MAX_OPEN + 5, shouting_with(lambda: time.sleep(0.03)))
    agent.propose(instructions=SHOUT)
    start(agent)
    until(lambda: open_duels(agent))
    agent.feedback(answers[0].id, 0, wait=False)
    until(lambda: not waiting_feedback(agent))
    assert open_duels(agent) < MAX_OPEN
    until(lambda: open_duels(agent) == MAX_OPEN)
    assert len(learn_runs(agent)) == 1
