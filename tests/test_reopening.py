"""Taking back a decision in the queue, and counting what waits there."""

import pytest
from test_candidates import SHOUT, label_duels, passed, served
from test_snapshots import from_snapshots, held, replayed
from worlds import TOPICS, Switch, model, shouter, shouting

from safla import InputError
from safla.projections import snapshots
from safla.service import queue
from safla.service.agents import held_by

pytestmark = pytest.mark.both(slow=True)

NOTHING = {"action": 0, "duel": 0, "feedback": 0, "lesson": 0}


@pytest.fixture
def agent(make):
    return make(model=model("cards"), choices=list(TOPICS), learning={"lessons": False})


def reopen(agent, item_id, **options):
    return queue.reopen(held_by(agent), item_id, **options)


def waiting(agent, scope=None):
    return queue.waiting(held_by(agent), scope)


def listed(agent, kind):
    return [item.id for item in agent.queue(99, kind=kind)]


def learned(agent):
    """The right answers that memory holds, by task."""
    with held_by(agent).context(None).reading() as now:
        cases = now.policy.memory.cases
        return {task: case.answer for task in ("my loan", "word0") for case in cases.list_for_task(task)}


def duelling(make, count=12, proposals=(SHOUT,), **settings):
    agent, _ = served(make, count, **settings)
    for instructions in proposals:
        agent.propose(instructions=instructions)
    agent.learn()
    return agent


def pick_shouted(agent, item):
    return agent.resolve(item.id, best=item.options.index(f"{item.task.upper()}!"))


def statuses(agent):
    return [candidate.status for candidate in agent.candidates()]


def labels(agent):
    with held_by(agent).context(None).reading() as now:
        return [amendment.trial.duels.labels for amendment in now.policy.candidates.amendments.values()]


@pytest.mark.parametrize("ruling", [{"expected": "loans"}, {"approve": True}, {"unsure": True}])
def test_a_label_returns_with_all_that_it_taught_and_can_be_given_again(agent, ruling):
    agent.ask("my loan")
    [item_id] = listed(agent, "label")
    before = agent.performance()
    assert not reopen(agent, item_id)
    for _ in range(2):
        assert agent.resolve(item_id, **ruling)
        assert listed(agent, "label") == []
        assert [reopen(agent, item_id), reopen(agent, item_id)] == [True, False]
        assert (listed(agent, "label"), agent.performance(), learned(agent)) == ([item_id], before, {})
    assert agent.resolve(item_id, expected="fees")
    assert learned(agent) == {"my loan": "fees"}


def test_other_feedback_on_the_answer_outlives_its_label(agent):
    answer = agent.ask("my loan")
    agent.feedback(answer.id, expected="loans")
    agent.resolve(f"label-{answer.id}", expected="fees")
    reopen(agent, f"label-{answer.id}")
    assert learned(agent) == {"my loan": "loans"}


@pytest.mark.parametrize(("ruling", "is_flagged"), [({"unsure": True}, False), ({"approve": False}, True)])
def test_only_a_lesson_that_was_written_with_withdrawn_feedback_is_flagged(make, ruling, is_flagged):
    agent = make("Say the word.", model=shouter())
    answer = agent.ask("word0")
    agent.resolve(f"label-{answer.id}", **ruling)
    for other in (answer, agent.ask("word1"), agent.ask("word2")):
        agent.feedback(other.id, 0)
    reopen(agent, f"label-{answer.id}")
    assert [lesson.flagged for lesson in agent.lessons()] == [is_flagged]


@pytest.mark.parametrize("key", [None, "thumb"])
@pytest.mark.parametrize("ruling", [{"approve": True}, {"approve": False}, {"expected": "fees"}])
def test_held_feedback_returns_to_its_place_and_can_be_decided_again(agent, ruling, key):
    for task in ("my loan", "my fee"):
        agent.feedback(agent.ask(task).id, 0, expected="loans", trusted=False, key=key)
    both = listed(agent, "feedback")
    assert not reopen(agent, both[0])
    for _ in range(2):
        assert agent.resolve(both[0], **ruling)
        assert [reopen(agent, both[0]), reopen(agent, both[0])] == [True, False]
        assert (listed(agent, "feedback"), learned(agent), agent.performance()["scored"]) == (both, {}, 0)
    assert agent.resolve(both[0], approve=True)
    assert learned(agent) == {"my loan": "loans"}


def test_a_held_comparison_is_taken_back_from_both_answers(agent):
    better, worse = agent.ask("my loan"), agent.ask("my fee")
    agent.feedback(better.id, better_than=worse.id, trusted=False)
    [item_id] = listed(agent, "feedback")
    agent.resolve(item_id, approve=True)
    assert agent.performance()["scored"] == 2
    reopen(agent, item_id)
    assert agent.performance()["scored"] == 0


def test_trusted_feedback_that_an_approval_only_repeated_stays(agent):
    answer = agent.ask("my loan")
    agent.feedback(answer.id, expected="loans", trusted=False)
    agent.feedback(answer.id, expected="loans", wait=False)
    [item_id] = listed(agent, "feedback")
    agent.resolve(item_id, approve=True)
    assert reopen(agent, item_id)
    assert learned(agent) == {"my loan": "loans"}


def test_an_approval_that_replaced_feedback_or_was_overtaken_is_not_taken_back(agent):
    answer = agent.ask("my loan")
    agent.feedback(answer.id, expected="loans", key="thumb")
    agent.feedback(answer.id, expected="fees", key="thumb", trusted=False)
    [item_id] = listed(agent, "feedback")
    agent.resolve(item_id, approve=True)
    with pytest.raises(InputError, match="replaced earlier feedback"):
        reopen(agent, item_id)
    assert learned(agent) == {"my loan": "fees"}
    agent.withdraw(answer.id)
    with pytest.raises(InputError, match="withdrawn or replaced since"):
        reopen(agent, item_id)


def test_a_decision_of_an_earlier_release_is_not_taken_back_by_guessing(make, agent, sql):
    agent.feedback(agent.ask("my loan").id, 0, trusted=False)
    [item_id] = listed(agent, "feedback")
    agent.resolve(item_id, approve=True)
    sql("""UPDATE safla_entries SET data = substr(data, 1, length(data) - 1) || ',"ruled_after":null}'
        WHERE kind = 'resolution'""")
    with pytest.raises(InputError, match="earlier release"):
        reopen(make(), item_id)


def test_a_duel_returns_with_its_twins(make):
    agent = duelling(make, 3, [SHOUT, "Shout it."])
    before = listed(agent, "duel")
    first, second, _ = agent.queue(kind="duel")
    assert not reopen(agent, first.id)
    pick_shouted(agent, first)
    pick_shouted(agent, second)
    assert labels(agent) == [2, 2]
    assert [reopen(agent, first.id), reopen(agent, first.id)] == [True, False]
    assert (labels(agent), listed(agent, "duel")) == ([1, 1], [before[0], before[2]])
    assert pick_shouted(agent, first)


def test_a_twin_that_was_decided_by_itself_stays_decided(make):
    agent = duelling(make, 1)
    pick_shouted(agent, agent.queue(kind="duel")[0])
    agent.propose(instructions="Shout it.")
    agent.learn()
    [later] = agent.queue(kind="duel")
    pick_shouted(agent, later)
    reopen(agent, later.id)
    assert labels(agent) == [1, 0]


@pytest.mark.parametrize("also", [{}, {"best": 0}])
def test_a_duel_that_a_right_answer_settled_returns_without_that_answer(make, also):
    agent = duelling(make, 1, learning={"lessons": False})
    [item_id] = listed(agent, "duel")
    agent.resolve(item_id, expected="WORD0!", **also)
    assert learned(agent) == {"word0": "WORD0!"}
    assert reopen(agent, item_id)
    agent.learn()
    assert (listed(agent, "duel"), learned(agent), labels(agent)) == ([item_id], {}, [0])


def test_a_pass_is_taken_back_with_its_last_label_until_it_is_promoted(make):
    agent = duelling(make)
    while statuses(agent) != ["passed"]:
        last = agent.queue(1, kind="duel")[0]
        pick_shouted(agent, last)
    assert reopen(agent, last.id)
    assert listed(agent, "duel")[0] == last.id
    with pytest.raises(InputError, match="has not passed"):
        agent.promote("C1")

    assert label_duels(agent) == 1
    agent.promote("C1")
    with pytest.raises(InputError, match=r"trial of C1 .* is over"):
        reopen(agent, last.id)
    assert statuses(agent) == ["active"]


def test_a_discarded_candidates_duel_stays_decided(make, sql):
    agent = passed(make)
    agent.discard("C1")
    [(episode, duel)] = sql("SELECT episode, id FROM safla_entries WHERE kind = 'duel' ORDER BY id LIMIT 1")
    with pytest.raises(InputError, match="propose it again"):
        reopen(agent, f"duel-{episode}-{duel}")


def test_what_was_forgotten_cannot_return(make):
    agent = duelling(make, 1)
    [duel] = agent.queue(kind="duel")
    agent.feedback(duel.answer_id, 0, trusted=False)
    rulings = {"duel": {"best": 0}, "feedback": {"approve": False}, "label": {"unsure": True}}
    decided = [item.id for item in agent.queue() if agent.resolve(item.id, **rulings[item.kind])]
    agent.forget(duel.answer_id)
    assert len(decided) == 3
    for item_id in decided:
        with pytest.raises(InputError, match="has been erased"):
            reopen(agent, item_id)


def test_an_action_and_a_lesson_say_what_to_do_instead(make):
    agent = make("Answer.", model=shouter(), learning={"review": True}, safety={"ask": ["flip"]})
    agent.run(shouting(30))
    agent.run(Switch())
    assert waiting(agent) == NOTHING | {"action": 1, "lesson": 1}
    for item, advice in zip(agent.queue(), ["start a new run", "safla lessons retire L1"], strict=True):
        agent.resolve(item.id, approve=True)
        with pytest.raises(InputError, match=advice):
            reopen(agent, item.id)
    assert waiting(agent) == NOTHING


def test_a_tenant_takes_back_only_its_own(agent):
    item_id = f"label-{agent.ask('my loan', scope='north').id}"
    agent.resolve(item_id, unsure=True)
    for wrong_id, scope in [(item_id, "south"), ("label-none", None), ("nonsense", None)]:
        with pytest.raises(InputError, match="has no item"):
            reopen(agent, wrong_id, scope=scope)
    assert reopen(agent, item_id)
    assert [item.id for item in agent.queue(scope="north")] == [item_id]


def test_snapshots_and_another_process_agree_on_what_was_taken_back(make, monkeypatch):
    monkeypatch.setattr(snapshots, "LEAST_ENTRIES", 1)
    monkeypatch.setattr(snapshots, "BYTES_FOR_AN_ENTRY", 10**9)
    agent = duelling(make, 2)
    other = make("Say the word.", model=shouter(None))
    agent.feedback(agent.queue(kind="duel")[0].answer_id, 0, trusted=False)
    rulings = {"duel": {"best": 0}, "feedback": {"approve": True}, "label": {"unsure": True}}
    decided = [item.id for item in agent.queue() if agent.resolve(item.id, **rulings[item.kind])]
    assert waiting(other) == NOTHING
    for item_id in decided:
        assert reopen(agent, item_id)
        assert from_snapshots(agent) == replayed(agent) == held(held_by(other).setup.journal())
    assert {item.id for item in other.queue()} == set(decided)


def test_counting_agrees_with_the_listing_and_writes_nothing(make):
    agent = duelling(make, 3, [SHOUT, "Shout it."])
    agent.feedback(agent.ask("word9", scope="north").id, 0, trusted=False)
    last_entry = held_by(agent).ledger.last_entry_id()
    assert waiting(agent) == NOTHING | {"duel": 3}
    assert waiting(agent, "north") == NOTHING | {"feedback": 1}
    assert held_by(agent).ledger.last_entry_id() == last_entry
    assert len(listed(agent, "duel")) == 3
