import numpy as np
import pytest
from scipy import stats

from safla.learning.intervals import (
    difference_margin,
    mean_interval,
    paired_interval,
    score_interval,
    share_interval,
    t_margin,
)
from safla.learning.trials import Draw, Trial


def sample(size, seed, spread=1.0):
    return np.random.default_rng(seed).normal(0.5, spread, size).tolist()


def trial_with(shown=(), hidden=(), pairs=()):
    trial = Trial(replayable=bool(pairs))
    for was_shown, rewards in ((True, shown), (False, hidden)):
        for reward in rewards:
            trial.waiting["episode"] = Draw(was_shown, odds=0.5, baseline=reward, deadline=0, reward=reward)
            trial.advance(now=0)
    for difference in pairs:
        trial.add_pair(difference)
    return trial


@pytest.mark.parametrize("degrees_of_freedom", [1, 2.5, 30, 10_000])
def test_a_margin_is_half_of_the_t_interval(degrees_of_freedom):
    _, high = stats.t.interval(0.95, degrees_of_freedom, scale=0.2)
    assert t_margin(0.04, degrees_of_freedom) == pytest.approx(high)


@pytest.mark.parametrize("size", [2, 5, 400])
def test_the_interval_of_a_mean_is_that_of_a_t_test(size):
    values = sample(size, seed=size)
    assert mean_interval(values) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))


def test_a_mean_needs_two_values_for_an_interval():
    assert mean_interval([]) is None
    assert mean_interval([0.3]) is None
    assert mean_interval([0.3, 0.3]) == (0.3, 0.3)


@pytest.mark.parametrize(("first_size", "second_size"), [(2, 2), (3, 40), (100, 100)])
def test_the_margin_of_a_difference_is_welchs(first_size, second_size):
    first = sample(first_size, seed=1, spread=3)
    second = sample(second_size, seed=2)
    low, high = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert difference_margin(first, second) == pytest.approx((high - low) / 2)


def test_a_sample_without_variance_adds_nothing_to_a_margin():
    varied = sample(6, seed=3)
    low, high = mean_interval(varied)
    assert difference_margin([0.1] * 3, varied) == pytest.approx((high - low) / 2)
    assert difference_margin([0.1] * 3, [0.7] * 5) == 0


def test_a_trial_has_no_effect_until_there_is_something_to_compare():
    trial = trial_with(shown=[1, 1])
    assert not trial.measured
    assert trial.effect() is None


def test_one_sample_gives_an_effect_that_could_be_anything():
    assert trial_with(pairs=[1]).effect() == (1, -1, 1)
    assert trial_with(shown=[1], hidden=[0]).effect() == (1, -1, 1)


def test_a_trials_interval_is_a_t_interval_with_one_imagined_sample():
    trial = trial_with(pairs=[0.1] * 9)
    low, high = stats.t.interval(0.95, 9, loc=0.1, scale=0.5**0.5 / 9)
    assert trial.measured
    assert trial.effect() == pytest.approx((0.1, low, high))


def test_a_long_trials_interval_is_close_to_welchs():
    shown = np.random.default_rng(4).random(200).tolist()
    hidden = np.random.default_rng(5).random(300).tolist()
    expected = stats.ttest_ind(shown, hidden, equal_var=False).confidence_interval()
    effect = trial_with(shown, hidden).effect()
    assert (effect.low, effect.high) == pytest.approx(tuple(expected), abs=0.001)


@pytest.mark.parametrize(("hits", "count"), [(0, 1), (0, 20), (17, 20), (20, 20), (850, 1000)])
def test_the_interval_of_a_share_is_wilsons(hits, count):
    wilson = stats.binomtest(hits, count).proportion_ci(method="wilson")
    assert share_interval(hits, count) == pytest.approx(tuple(wilson))


def test_a_share_of_nothing_could_be_anything():
    assert share_interval(0, 0) == (0.0, 1.0)


def test_scores_get_wilsons_interval_only_where_each_is_right_or_wrong():
    assert score_interval([1.0, 1.0, 0.0]) == share_interval(2, 3)
    assert score_interval([0.4, 0.5, 0.6]) == mean_interval([0.4, 0.5, 0.6])
    assert score_interval([0.9, 1.0])[1] == 1
    assert score_interval([0.5]) == (0, 1)


def test_a_few_pairs_that_went_the_same_way_prove_nothing():
    assert paired_interval([-1, -1])[1] > 0
    assert paired_interval([-1] * 10 + [0] * 90)[1] < 0
    low, high = paired_interval([0] * 20)
    assert low < 0 < high


@pytest.mark.parametrize(("pairs", "wins", "losses"), [(20, 0.05, 0.05), (100, 0.05, 0.02), (30, 0.4, 0.1)])
def test_a_paired_interval_covers_the_true_difference(pairs, wins, losses):
    samples = np.random.default_rng(0).choice([1, -1, 0], (1000, pairs), p=[wins, losses, 1 - wins - losses])
    intervals = [paired_interval(gains) for gains in samples.tolist()]
    assert sum(low <= wins - losses <= high for low, high in intervals) >= 930
