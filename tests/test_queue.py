"""The queue's order, its actions, lessons and labels, and several people or a kill in the middle of it."""

import os
import signal
from datetime import timedelta
from pathlib import Path

import pytest
from worlds import TOPICS, Switch, model, processes, shouter, shouting, tickets, topic

from safla import Agent, InputError
from safla.projections.journal import Journal
from safla.service import queue
from safla.service.agents import held_by
from safla.testing import word_embeddings

pytestmark = [pytest.mark.both(slow=True), pytest.mark.usefixtures("seeded_ids")]

PLAIN = {"lessons": False, "cases": False}


@pytest.fixture
def agent(make):
    return make(model=model("cards"), choices=list(TOPICS), learning=PLAIN)


def asked(agent, count, **options):
    return [agent.ask(row["text"], **options).id for row in tickets(count)]


def test_an_action_comes_first_and_runs_once_its_run_is_resumed(make, safla):
    switch = Switch(episodes=2)
    agent = make(model=model("on"), safety={"ask": ["flip"]})
    agent.feedback(agent.ask("my card").id, 0, trusted=False)
    run_id = agent.run(switch).run_id
    action, *others = agent.queue()
    assert [item.kind for item in others] == ["feedback", "label"]
    assert (action.kind, action.task) == ("action", "switch 0")
    assert action.answer == [{"name": "flip", "args": {"action": "on"}}]
    assert action.reason == agent.result(run_id).pending["reason"]
    with pytest.raises(InputError, match="has no item"):
        agent.resolve(action.id, approve=True, scope="other")
    assert agent.queue(scope="other") == []

    assert f"safla resume {run_id}" in safla("resolve", action.id, "--approve").stdout
    assert not agent.resolve(action.id, approve=False)
    assert (agent.result(run_id).stop_reason, switch.effects()) == ("waiting_for_resume", [])
    assert (agent.resume(run_id).status, switch.effects()) == ("waiting", ["on"])

    assert not agent.resolve(action.id, approve=True)
    assert agent.resolve(agent.queue(kind="action")[0].id, approve=False)
    agent.resume(run_id)
    assert switch.effects() == ["on"]


@pytest.mark.parametrize(("approve", "status"), [(True, "active"), (False, "retired")])
def test_a_lesson_under_review_is_let_in_or_retired(make, approve, status):
    agent = make("Answer.", model=shouter(), learning={"review": True})
    agent.run(shouting(30))
    # The run scored its own answers, so none of them wants a label.
    [item] = agent.queue()
    assert (item.kind, item.task) == ("lesson", "Shout the word.")
    assert "its effect is +" in item.reason
    with pytest.raises(InputError, match="resolved with `approve`"):
        agent.resolve(item.id, expected="Whisper.")
    with pytest.raises(InputError, match="has no item"):
        agent.resolve(item.id, approve=True, scope="other")
    assert [agent.resolve(item.id, approve=choice) for choice in (approve, not approve)] == [True, False]
    assert ([lesson.status for lesson in agent.lessons()], agent.queue()) == ([status], [])


@pytest.mark.parametrize(
    ("ruling", "accuracy"),
    [
        ({"expected": "Cards"}, 1),
        ({"expected": "loans"}, 0),
        ({"approve": True}, 1),
        ({"approve": False}, 0),
        ({"approve": True, "expected": "loans"}, 1),
        ({"unsure": True}, None),
    ],
)
def test_a_label_says_whether_the_answer_was_right_and_the_first_stands(agent, make, ruling, accuracy):
    [answer_id] = asked(agent, 1)
    [item] = agent.queue()
    assert (item.kind, item.answer_id, item.answer, item.options) == ("label", answer_id, "cards", list(TOPICS))
    assert agent.resolve(item.id, **ruling)
    assert not make().resolve(item.id, expected="fees")
    assert (agent.queue(), agent.performance()["accuracy"]) == ([], accuracy)


def test_a_label_teaches_beats_a_complaint_and_can_be_withdrawn(make):
    agent = make(model=model("cards"), score_range=(1, 5))
    wrong = agent.ask("my loan")
    right = agent.ask("my card")
    agent.feedback(right.id, 1)
    for item in agent.queue():
        agent.resolve(item.id, expected=item.task.removeprefix("my ") + "s")
    assert agent.performance()["accuracy"] == 0.5
    assert agent.withdraw(right.id, "queue/label").count == 1
    assert [item.answer_id for item in agent.queue()] == [right.id]
    assert agent.ask("my loan").text == "loans" != wrong.text


def test_a_scorer_judges_free_text_against_the_label(make):
    agent = make(model=model("It makes 42."), scorer="number")
    agent.ask("6 times 7?")
    agent.resolve(agent.queue()[0].id, expected="42")
    assert agent.performance()["accuracy"] == 1


@pytest.mark.parametrize(
    "ruling", [{}, {"best": None}, {"best": 2}, {"expected": "no choice"}, {"unsure": True, "approve": True}]
)
def test_a_bad_label_leaves_the_item_waiting(agent, ruling):
    asked(agent, 1)
    [item] = agent.queue()
    with pytest.raises(InputError):
        agent.resolve(item.id, **ruling)
    assert agent.queue() == [item]


def test_labels_keep_to_their_tenant_and_to_what_was_not_forgotten(agent):
    kept, forgotten = asked(agent, 2, scope="acme")
    items = {item.answer_id: item.id for item in agent.queue(scope="acme")}
    agent.forget(forgotten)
    assert ([item.answer_id for item in agent.queue(scope="acme")], agent.queue()) == ([kept], [])
    assert not agent.resolve(items[forgotten], approve=True)
    with pytest.raises(InputError, match="has no item"):
        agent.resolve(items[kept], approve=True, scope="other")
    assert agent.resolve(items[kept], approve=True)
    assert (agent.performance(scope="acme")["mean_reward"], agent.performance()["scored"]) == (1, 0)


def test_complaints_and_unsure_answers_are_offered_early_and_look_like_the_rest(make):
    def reply(request):
        return {"answer": "cards", "confidence": 0.1 if "puzzle" in request.task else 0.9}

    agent = make(model=model(reply), learning=PLAIN)
    doubted = [agent.ask("a puzzle").id, agent.ask("my card").id]
    agent.feedback(doubted[1], 0, note="No.")
    asked(agent, 20)
    items = agent.queue(4)
    assert set(doubted) <= {item.answer_id for item in items}
    assert [(item.id, item.feedback, item.reason) for item in items] == [
        (f"label-{item.answer_id}", {}, None) for item in items
    ]
    assert make().queue(4) == items


@pytest.mark.slow
def test_the_queue_alone_leads_to_an_accuracy_and_a_measured_confidence(agent, make, safla):
    asked(agent, 90)
    for _ in range(64):
        [item] = agent.queue(1)
        agent.resolve(item.id, expected=topic(item.task))
    summary = agent.performance()
    low, high = summary["accuracy_interval"]
    assert (summary["rests_on"], summary["random_skipped"], summary["drawn_from"]) == ("random_labels", 0, 90)
    assert 32 <= summary["random_labels"] <= 64
    assert low < summary["accuracy"] < high < 0.7
    assert make().performance() == summary
    assert agent.performance(since=timedelta(0))["accuracy"] is None

    sentence = f"rests on labels for {summary['random_labels']} of 90 answers, drawn at random"
    safla("report", "-o", "report.html")
    for shown in (safla("performance").stdout, safla("show").stdout, Path("report.html").read_text(encoding="utf-8")):
        assert sentence in shown
        assert f"{summary['accuracy']:.1%} ({low:.1%} to {high:.1%})" in shown
    # The model states 0.9, and is right on a quarter of the tasks.
    assert agent.ask("my card").confidence < 0.9


def test_right_answers_alone_give_an_accuracy_where_every_answer_has_one(agent):
    for task, label in [("my card", "cards"), ("my loan", "loans")]:
        agent.feedback(agent.ask(task).id, expected=label)
    agent.feedback(agent.advise("a fee").id, expected="fees", answer="fees")
    summary = agent.performance()
    assert (summary["scored"], summary["rests_on"], summary["accuracy"]) == (0, "all_answers", 2 / 3)
    agent.feedback(agent.advise("an answer that nobody recorded").id, expected="fees")
    assert agent.performance()["accuracy"] is None


def test_two_reviewers_get_different_items_until_one_lets_go(agent, make):
    asked(agent, 2)
    [first] = agent.queue(1, reviewer="ann")
    [second] = make().queue(reviewer="bo")
    assert first.id != second.id
    assert [item.id for item in agent.queue(reviewer="ann")] == [first.id]
    assert (agent.queue(reviewer="cy"), len(agent.queue())) == ([], 2)
    agent.queue(0, reviewer="ann")
    assert [item.id for item in agent.queue(reviewer="cy")] == [first.id]
    queue.items(held_by(agent), reviewer="cy", reserved_for=timedelta(0))
    assert len(agent.queue(reviewer="bo")) == 2


def resolve_until_killed(db, writes, confirmed):
    """Dies as soon as it has made this many entries, in the middle of whatever transaction is open."""
    agent = Agent(db=db, embeddings=word_embeddings)
    append = Journal.append
    left = iter(range(writes - 1))

    def append_and_die(*arguments):
        entry = append(*arguments)
        if next(left, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        return entry

    Journal.append = append_and_die
    for item in agent.queue():
        agent.resolve(item.id, approve=True)
        with confirmed.open("a") as file:
            file.write(f"{item.id}\n")


@pytest.mark.slow
def test_a_kill_at_any_write_of_a_resolve_loses_no_label_and_counts_none_twice(agent, db, sql, tmp_path):
    agent.feedback(asked(agent, 4)[0], 1, trusted=False)
    everything = {item.id for item in agent.queue()}
    confirmed = tmp_path / "confirmed"
    confirmed.touch()
    # Held feedback takes two entries and a label one. Each is then audited.
    for writes in (1, 2, 3, 1, 2, 3):
        child = processes.Process(target=resolve_until_killed, args=(db, writes, confirmed))
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        waiting = {item.id for item in agent.queue()}
        assert waiting.isdisjoint(confirmed.read_text().split())
        assert sql("SELECT count(*) FROM safla_entries WHERE kind = 'feedback'") == [(len(everything - waiting),)]
    assert [agent.resolve(item, approve=True) for item in sorted(everything)] == [
        item in waiting for item in sorted(everything)
    ]
    agent.learn()
    counts = "SELECT count(*) FROM safla_entries WHERE kind IN ('feedback', 'audit') GROUP BY kind"
    assert (sql(counts), agent.performance()["accuracy"]) == ([(5,), (5,)], 1)
