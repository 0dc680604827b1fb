import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from worlds import model, shouter, shouting, tickets

from safla.learning import drift
from safla.learning.divergence import jsd
from safla.records.feedback import AlertEntry
from safla.service.agents import held_by

counts = st.lists(st.integers(0, 50), min_size=4, max_size=4).filter(sum)
NEW_TOPICS = {"travel": "flight hotel visa abroad airport luggage", "pets": "dog cat vet leash kennel collar"}


@settings(derandomize=True, database=None, deadline=None)
@given(counts, counts)
def test_jsd_is_symmetric_bounded_and_zero_for_equals(first, second):
    assert 0 <= jsd(first, second) == pytest.approx(jsd(second, first)) and jsd(first, second) <= 1
    assert jsd(first, [2 * count for count in first]) == pytest.approx(0)


def test_jsd_is_in_bits():
    assert (jsd([1, 0], [0, 1]), round(jsd([0, 1], [0.7, 0.3]), 3)) == (1, 0.493)


def test_bursty_but_steady_traffic_rarely_alarms():
    streams = [np.repeat(np.random.default_rng(seed).integers(20, size=300), 4) for seed in range(200)]
    assert sum(drift.shift(stream) is not None for stream in streams) <= 2


def test_steady_reward_rarely_alarms_and_a_drop_soon_does():
    rng, decline = np.random.default_rng(0), drift.Decline()
    for reward in rng.random(3000) < 0.8:
        decline.add(float(reward))
    assert not decline.alarmed
    for reward in rng.random(100) < 0.5:
        decline.add(float(reward))
    assert decline.alarmed


@pytest.mark.slow
def test_new_kinds_of_task_raise_input_and_answer_drift(make):
    agent = make()
    for row in tickets(675) + tickets(100, seed=1, topics=NEW_TOPICS):
        agent.feedback(agent.ask(row["text"]).id, expected=row["label"], wait=False)
    alerts = {alert["kind"]: alert["iteration"] for alert in agent.result().alerts}
    assert set(alerts) == {"input_drift", "answer_drift"}
    assert all(675 < iteration <= 775 for iteration in alerts.values())


@pytest.mark.slow
@pytest.mark.parametrize(("is_served", "expected_status"), [(False, "provisional"), (True, "trial")])
def test_an_alarm_retries_accepted_lessons_and_lets_new_ones_into_runs_alone(make, caplog, is_served, expected_status):
    from pathlib import Path

    lessons = itertools.chain([None], (f"Adapt in way {number}." for number in itertools.count()))
    scripted = model("x", lambda _: next(lessons) if "reward_drift" in caplog.text else None)
    agent = make(model=scripted, choices=False, learning={"cases": False, "replay": False})
    Path("lessons.json").write_text('{"lessons": [{"text": "An old truth.", "status": "active"}]}')
    for numbers, label in ((range(50), "x"), (range(50, 75), "y")):
        if label == "y":
            agent.policy().load("lessons.json")
        if not is_served:
            agent.run([{"text": f"task {number}", "label": label} for number in numbers])
        for number in numbers if is_served else ():
            agent.feedback(agent.ask(f"task {number}").id, label == "x")
    assert [alert["kind"] for alert in agent.result().alerts] == ["reward_drift"]
    old, new, *_ = agent.lessons()
    assert (old.status, old.reason, new.status) == ("trial", "a drift alarm", expected_status)
    assert not any(new.id in agent.advise(f"probe {number}").lessons for number in range(20))


@pytest.mark.parametrize("alarm", ["input_drift", "answer_drift"])
def test_a_shift_with_no_fall_in_reward_leaves_accepted_lessons_in_every_prompt(make, alarm):
    agent = make(model=shouter())
    agent.run(shouting(20))
    held_by(agent).context(None).recorder.append(AlertEntry(name=alarm, message="The mix has changed.", jsd=0.3))
    agent.run(shouting(3, start=20))
    assert [lesson.status for lesson in agent.lessons()] == ["active"]
