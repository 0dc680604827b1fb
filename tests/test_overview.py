"""The overview of the latest days, and that it agrees with `performance`."""

import json
from dataclasses import asdict, replace
from datetime import UTC, datetime, time, timedelta

import pytest
from test_performance import MODEL_ALONE, priced_router
from worlds import TOPICS, answer, call, model, tickets, topic, worker

from safla import InputError, ModelError, Tools, tool
from safla.models.protocol import Reply
from safla.projections.journal import Journal
from safla.records.calls import StandInEntry
from safla.records.entry import Place
from safla.records.iterations import DecisionEntry
from safla.service import day_figures
from safla.service import overview as overviews
from safla.service.agents import held_by
from safla.service.overview import Watched
from safla.storage import ledger, queries
from safla.testing import ScriptedModel

pytestmark = [pytest.mark.both(slow=True), pytest.mark.usefixtures("seeded_ids")]


def midnight(days_ago):
    return datetime.combine(datetime.now(UTC).date() - timedelta(days=days_ago), time(), UTC)


def day(days_ago):
    return midnight(days_ago).date().isoformat()


@pytest.fixture
def go_to(monkeypatch):
    """Entries are then written at that many days before today."""

    def set_clock(days_ago, hours=0.0):
        at = midnight(days_ago) + timedelta(hours=hours)
        monkeypatch.setattr(ledger, "now", lambda: at.isoformat(timespec="milliseconds"))

    return set_clock


def overview(agent, **options):
    return overviews.overview(held_by(agent), **options)


def assert_agrees_with_performance(agent, days, scope=None):
    seen = overview(agent, days=days, scope=scope)
    summary = agent.performance(since=midnight(days - 1), scope=scope)
    figures = {"answers": seen.answers, "scored": seen.scored, "saved": asdict(seen.saved), **asdict(seen.accuracy)}
    assert figures == {name: summary[name] for name in figures}
    for stretch in seen.accuracy_over_time:
        since = datetime.fromisoformat(stretch.first_day).replace(tzinfo=UTC)
        until = datetime.fromisoformat(stretch.last_day).replace(tzinfo=UTC) + timedelta(days=1)
        summary = agent.performance(since=since, until=until, scope=scope)
        figures = {"answers": stretch.answers, **asdict(stretch.accuracy)}
        assert figures == {name: summary[name] for name in figures}
    return seen


def stand_in(agent, answer_id):
    """As if a better model had been spared that answer."""
    journal = held_by(agent).setup.journal()
    [decision] = journal.episode(answer_id, DecisionEntry)
    place = Place(run_id=decision.run_id, episode=answer_id, claim_id=decision.claim_id, iteration=decision.iteration)
    journal.append(StandInEntry(best="best"), place)


def test_an_agent_with_no_answers_has_empty_days_and_weeks_that_end_today(make):
    seen = overview(make())
    assert (seen.answers, seen.scored, seen.spent_usd, seen.watched, seen.alerts) == (0, 0, 0, None, [])
    assert [one.date for one in seen.days] == [day(ago) for ago in reversed(range(30))]
    weeks = [(week.first_day, week.last_day) for week in seen.accuracy_over_time]
    assert weeks == [(day(first), day(last)) for first, last in [(29, 28), (27, 21), (20, 14), (13, 7), (6, 0)]]
    assert len(overview(make(), days=14).accuracy_over_time) == 14
    assert json.loads(json.dumps(asdict(seen))) == asdict(seen)


@pytest.mark.parametrize("days", [0, 367])
def test_a_period_of_no_days_or_over_a_year_is_refused(make, days):
    with pytest.raises(InputError, match="from 1 to 366"):
        overview(make(), days=days)


def test_later_labels_and_withdrawals_show_in_days_that_were_read_before(make, go_to):
    agent = make(model=model("cards"), choices=list(TOPICS), learning=MODEL_ALONE)
    for days_ago in (20, 8, 1):
        go_to(days_ago)
        answers = [agent.ask(row["text"]) for row in tickets(12, seed=days_ago)]
    agent.ask("my card", scope="north")
    go_to(0)
    assert assert_agrees_with_performance(agent, 2).accuracy.accuracy is None

    for item in agent.queue(24):
        agent.resolve(item.id, expected=topic(item.task), wait=False)
    assert assert_agrees_with_performance(agent, 30).accuracy.rests_on == "random_labels"
    for one in answers:
        agent.feedback(one.id, 1, wait=False)
    assert assert_agrees_with_performance(agent, 2).scored == 12
    agent.withdraw(answers[0].id)
    seen = assert_agrees_with_performance(agent, 9)
    assert [one.answers for one in seen.days] == [12, 0, 0, 0, 0, 0, 0, 12, 0]
    assert assert_agrees_with_performance(agent, 2).scored == 11
    assert assert_agrees_with_performance(agent, 2, scope="north").answers == 1


@pytest.mark.slow
def test_savings_agree_with_performance_while_memory_stands_in(make, go_to):
    agent = make(model=priced_router("best", 0.01), learning={"lessons": False, "answer_from_memory": True})
    spent = 0
    for days_ago in (2, 1, 0):
        go_to(days_ago)
        spent += agent.run(tickets(120, seed=days_ago)).cost_usd
        seen = assert_agrees_with_performance(agent, 3)
    assert seen.saved.by_memory == sum(one.saved.by_memory for one in seen.days) > 0
    assert seen.spent_usd == pytest.approx(spent)
    assert_agrees_with_performance(agent, 1)


def test_a_stand_in_that_is_recorded_much_later_counts_on_the_day_of_its_answer(make, go_to, monkeypatch):
    monkeypatch.setattr(day_figures, "ITERATIONS_KEPT", 1)
    go_to(5)
    make(model=priced_router("best", 0.01), learning=MODEL_ALONE).ask("card")
    agent = make(model=priced_router("cheap", 0.001), learning=MODEL_ALONE)
    go_to(1)
    first, _ = agent.ask("card"), agent.ask("loan")
    assert overview(agent, days=2).saved.calls == 0
    go_to(0)
    stand_in(agent, first.id)
    seen = assert_agrees_with_performance(agent, 2)
    assert [one.saved.cost_usd for one in seen.days] == [0.009, 0]


def test_a_task_of_several_steps_is_one_answer_of_the_day_on_which_it_began(make, go_to):
    @tool(effect="read_only")
    def wait() -> str:
        """Wait for tomorrow."""
        go_to(0, hours=1)
        return "It is morning."

    go_to(1, hours=20)
    agent = make(model=worker(call("wait"), answer("Done.")))
    assert agent.run(Tools("Wait a day.", tools=[wait])).iterations == 2
    assert assert_agrees_with_performance(agent, 1).answers == 0
    assert [one.answers for one in assert_agrees_with_performance(agent, 2).days] == [1, 0]


def test_a_failed_ask_is_no_answer(make):
    agent = make(model=model("none of them"), choices=list(TOPICS), learning=MODEL_ALONE)
    with pytest.raises(ModelError):
        agent.ask("my card")
    assert assert_agrees_with_performance(agent, 1).answers == 0


def test_what_was_spent_includes_learning_and_is_unknown_without_a_price(make):
    reply = {"answer": "cards", "critique": "It fails.", "lesson": "Think."}
    scripted = ScriptedModel(lambda _: Reply(json.dumps(reply), 100, 20, cost_usd=0.01))
    agent = make(model=scripted)
    agent.feedback(agent.ask("my loan").id, 0, note="Wrong team.")
    agent.ask("my fee", scope="north")
    assert (scripted.calls, overview(agent).spent_usd) == (3, 0.02)
    make(model=priced_router("unpriced", None)).ask("card")
    assert overview(agent).spent_usd is None


def test_watched_answers_say_how_often_memory_would_have_answered_and_agreed(make, monkeypatch, go_to):
    agent = make(model=priced_router("best", 0.01), choices=list(TOPICS), learning={"lessons": False})
    go_to(1)
    agent.ask("card")
    agent.remember([{"text": "card chip", "label": "cards"}, {"text": "loan repay", "label": "fees"}])
    go_to(0)
    append = Journal.append
    would_stand_in = iter([True, True, False])

    def watching(journal, entry, *rest):
        if isinstance(entry, DecisionEntry):
            entry = replace(entry, watched=True, would_stand_in=next(would_stand_in))
        return append(journal, entry, *rest)

    monkeypatch.setattr(Journal, "append", watching)
    for task in ("card chip please", "loan repay please", "password"):
        agent.ask(task)
    seen = overview(agent, days=2)
    assert seen.watched == Watched(answers=3, would_answer=2, corrected=0, agreed=1, cost_usd=0.02)
    assert [one.watched for one in seen.days] == [None, seen.watched]


def test_only_the_latest_alerts_of_the_period_are_listed(make, go_to, monkeypatch):
    monkeypatch.setattr(day_figures, "MOST_ALERTS", 3)
    agent = make(model=model("cards"), monitor={"tokens_per_iteration": 1})
    for days_ago in (4, 3, 2, 1, 0):
        go_to(days_ago)
        agent.ask("my card")
    assert [(alert.at[:10], alert.name) for alert in overview(agent).alerts] == [
        (day(ago), "high_tokens") for ago in (0, 1, 2)
    ]
    assert len(overview(agent, days=2).alerts) == 2


def test_no_entry_from_before_the_period_is_read_and_none_twice(make, go_to, monkeypatch):
    agent = make(model=model("cards"), learning=MODEL_ALONE)
    go_to(3)
    agent.ask("my card")
    last_before = held_by(agent).ledger.last_entry_id()
    go_to(1)
    agent.ask("my loan")
    read = []
    entry_from = queries.entry_from
    monkeypatch.setattr(queries, "entry_from", lambda row: read.append(row[0]) or entry_from(row))
    assert overview(agent, days=2).answers == 1
    assert min(read) > last_before
    read.clear()
    assert (overview(agent, days=2).answers, read) == (1, [])
