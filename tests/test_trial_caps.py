"""When a lesson's trial ends, and how its live samples and its duels add up."""

import random

import pytest
from worlds import shouter, shouting

from safla.learning.duels import MAX_LABELS
from safla.learning.trials import ACCEPT_AT, MAX_SAMPLES, Draw, Trial


def add_duel(trial, difference):
    """A `difference` of None leaves the duel open."""
    duel_id = trial.duels.count
    trial.duels.add_contested(duel_id)
    if difference is not None:
        trial.duels.settle(duel_id, difference, "person")
    trial.judge()


def add_sample(trial, *, is_shown, reward):
    trial.add_draw("episode", Draw(is_shown, odds=0.5, baseline=0.5, deadline=0, reward=reward))
    trial.advance(0)


def add_neutral_samples(trial, count):
    for index in range(count):
        add_sample(trial, is_shown=index % 2 == 0, reward=0.5)


def test_a_lesson_with_no_live_draws_passes_on_its_duels_at_25():
    trial = Trial(replayable=True)
    while not trial.verdict:
        add_duel(trial, 1)
    assert (trial.verdict, trial.duels.count) == ("helps", 8)
    assert trial.evidence == trial.duels.proven().wealth >= ACCEPT_AT


@pytest.mark.parametrize(("sample_count", "expected"), [(0, "unproven"), (10, None), (MAX_SAMPLES, "unproven")])
def test_used_up_duels_end_a_trial_unless_its_live_samples_are_under_way(sample_count, expected):
    trial = Trial(replayable=True)
    add_neutral_samples(trial, sample_count)
    for _ in range(MAX_LABELS):
        assert trial.verdict is None
        add_duel(trial, 0.01)
    assert trial.verdict == expected


def test_the_sample_cap_does_not_end_a_trial_whose_duels_have_no_verdict():
    trial = Trial(replayable=True)
    add_neutral_samples(trial, MAX_SAMPLES + 50)
    assert (trial.verdict, trial.progress()) == (None, 0)
    while not trial.verdict:
        add_duel(trial, 1)
    assert trial.verdict == "helps"


def test_the_sample_cap_ends_a_trial_that_has_no_duels():
    trial = Trial()
    add_neutral_samples(trial, MAX_SAMPLES)
    assert trial.verdict == "unproven"


def test_the_first_live_draw_leaves_the_evidence_unchanged():
    trial = Trial(replayable=True)
    for difference in (-1, 1, -1):
        add_duel(trial, difference)
    evidence_before = trial.evidence
    add_neutral_samples(trial, 1)
    assert trial.evidence == pytest.approx(evidence_before)


def test_unlabelled_duels_do_not_keep_the_live_trial_from_passing():
    trial = Trial(replayable=True)
    for _ in range(50):
        add_duel(trial, None)
    for index in range(60):
        add_sample(trial, is_shown=index % 2 == 0, reward=float(index % 2 == 0))
    assert trial.verdict == "helps"


@pytest.mark.slow
@pytest.mark.parametrize("duels_before_first_draw", [0, 5, MAX_LABELS])
def test_a_useless_lesson_passes_within_the_error_bound_whenever_its_live_draws_begin(duels_before_first_draw):
    rng = random.Random(0)
    trials = [Trial(replayable=True) for _ in range(300)]
    for trial in trials:
        while not trial.verdict:
            if trial.duels.count >= duels_before_first_draw:
                add_sample(trial, is_shown=rng.random() < 0.5, reward=float(rng.random() < 0.5))
            if not trial.verdict and not trial.duels.is_used_up:
                add_duel(trial, rng.choice([-1, 1]))
    assert sum(trial.verdict == "helps" for trial in trials) / len(trials) <= 0.05


def test_the_age_cap_waits_for_pending_duels(make, monkeypatch):
    monkeypatch.setattr("safla.learning.lessons.MAX_TRIAL_AGE", 5)
    agent = make(model=shouter(None), learning={"cases": False})
    rows = shouting(30)
    for row in rows[:10]:
        agent.ask(row["text"])
    agent.teach("Shout the word.", trial=True)
    for row in rows[10:20]:
        agent.feedback(agent.ask(row["text"]).id, 1)
    assert agent.lessons()[0].status == "trial"

    agent.learn()
    for row in rows[20:]:
        agent.feedback(agent.ask(row["text"]).id, 1)
    assert (agent.candidates()[0].status, agent.candidates()[0].open) == ("trial", 20)


def test_the_age_cap_ends_a_trial_that_has_no_task_left_to_duel_on(make, monkeypatch):
    monkeypatch.setattr("safla.learning.lessons.MAX_TRIAL_AGE", 5)
    agent = make(model=shouter(None), learning={"cases": False})
    agent.teach("Be brief.", trial=True)
    agent.ask("word")
    agent.learn()
    for _ in range(6):
        agent.feedback(agent.ask("word").id, 1)
    assert (agent.lessons()[0].status, agent.lessons()[0].reason) == ("retired", "unproven")
