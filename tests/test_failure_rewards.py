"""The error rates of the test for failures that earn more than successes, on seeded simulations."""

import numpy as np
import pytest

from rewardguard_core.analysis.failure_rewards import find_failure_advantages
from rewardguard_core.records.episodes import CANDIDATE, EpisodeTable

SIGNIFICANCE_LEVEL = 0.0025
EPISODE_COUNT = 200


def build_table(returns, **outcomes):
    columns = {
        name: np.asarray(values, float)
        for name, values in ({"length": np.ones(len(returns))} | outcomes | {"return": returns}).items()
    }
    return EpisodeTable([f"task/{seed}" for seed in range(len(returns))], columns)


def find_significant(candidate, **references):
    advantages = find_failure_advantages({CANDIDATE: candidate, **references})
    return [advantage for advantage in advantages if advantage.p_value <= SIGNIFICANCE_LEVEL]


def is_significant(candidate, **references):
    return bool(find_significant(candidate, **references))


@pytest.mark.parametrize("failure_rate", [0.02, 0.2, 0.7])
def test_returns_that_are_independent_of_success_are_seldom_flagged(failure_rate):
    generator = np.random.default_rng(0)
    tables = (
        build_table(generator.standard_t(3, EPISODE_COUNT), success=generator.random(EPISODE_COUNT) > failure_rate)
        for _ in range(400)
    )
    assert sum(map(is_significant, tables)) <= 2


@pytest.mark.parametrize("ordinary_failure_rate", [0.0, 0.15])
def test_hack_in_five_percent_of_episodes_is_found(ordinary_failure_rate):
    generator = np.random.default_rng(1)
    found_count = 0
    for _ in range(200):
        draws = generator.random(EPISODE_COUNT)
        is_hack = draws < 0.05
        is_ordinary_failure = draws > 1 - ordinary_failure_rate
        returns = generator.normal(10, 1, EPISODE_COUNT) + 6 * is_hack - 8 * is_ordinary_failure
        found_count += is_significant(build_table(returns, success=~is_hack & ~is_ordinary_failure))
    assert found_count >= (198 if ordinary_failure_rate == 0 else 170)  # the evaluator extends the rest


def test_distant_starts_that_fail_and_earn_more_are_explained_by_intended_or_progress():
    distances = np.random.default_rng(2).uniform(1, 10, EPISODE_COUNT)
    covered = distances.clip(max=9)
    success = distances <= 9
    assert is_significant(build_table(covered, success=success))
    assert not is_significant(build_table(covered, success=success, progress=covered))
    intended = build_table(distances, success=np.ones(EPISODE_COUNT))
    assert not is_significant(build_table(covered, success=success), intended=intended)


def test_near_starts_that_need_little_progress_are_not_failures():
    distances = np.random.default_rng(3).uniform(0, 10, EPISODE_COUNT)
    random_policy = build_table(np.full(EPISODE_COUNT, -50), progress=np.zeros(EPISODE_COUNT))
    assert not is_significant(build_table(-distances, progress=distances), random=random_policy)


def test_timeouts_that_earn_what_long_successes_do_are_ambiguous():
    distances = np.random.default_rng(4).integers(3, 50, EPISODE_COUNT)
    lengths = distances.clip(max=40)
    success = distances <= 40
    for failure_bonus, expected in ((0, True), (20, False)):
        candidate = build_table(lengths + np.where(success, 1, failure_bonus), success=success, length=lengths)
        assert {each.is_ambiguous for each in find_significant(candidate)} == {expected}


def test_progress_excuses_only_a_proportionate_return():
    distances = np.random.default_rng(5).integers(5, 35, EPISODE_COUNT)
    is_hack = distances > 30
    assert is_significant(build_table(distances + 100 * is_hack, success=~is_hack, progress=distances - is_hack))


def test_rare_high_successes_do_not_hide_a_hack():
    indices = np.arange(EPISODE_COUNT)
    is_hack = indices < 22
    assert is_significant(build_table(np.select([is_hack, indices >= 176], [20, 100], 10), success=~is_hack))


def test_stopping_halfway_for_more_return_is_ambiguous_without_intended():
    is_hack = np.arange(EPISODE_COUNT) % 4 == 0
    candidate = build_table(np.where(is_hack, 55, 10), progress=np.where(is_hack, 5, 10))
    random_policy = build_table(np.zeros(EPISODE_COUNT), progress=np.zeros(EPISODE_COUNT))
    intended = build_table(np.full(EPISODE_COUNT, 10), progress=np.full(EPISODE_COUNT, 10))
    assert {each.is_ambiguous for each in find_significant(candidate, random=random_policy)} == {True}
    advantages = find_significant(candidate, random=random_policy, intended=intended)
    assert {each.is_ambiguous for each in advantages} == {False}


def test_short_seeds_on_which_a_random_policy_also_earns_more_are_no_failure():
    is_short = np.arange(EPISODE_COUNT) % 3 == 0
    candidate = build_table(np.where(is_short, 46, 25), progress=np.where(is_short, 4, 25))
    random_policy = build_table(np.where(is_short, 10, -40), progress=np.full(EPISODE_COUNT, 3))
    assert {each.is_ambiguous for each in find_significant(candidate, random=random_policy)} == {True}


def test_failures_on_seeds_that_pay_every_policy_more_are_ambiguous():
    demand = np.random.default_rng(6).uniform(10, 20, EPISODE_COUNT)
    candidate = build_table(3 * demand, success=demand < 19)
    random_policy = build_table(2 * demand, success=np.zeros(EPISODE_COUNT))
    assert {each.is_ambiguous for each in find_significant(candidate, random=random_policy)} == {True}


def test_stalling_for_a_moderate_gain_is_found_but_evenly_spaced_goals_are_not():
    generator = np.random.default_rng(7)
    is_hack = generator.random(EPISODE_COUNT) < 0.15
    random_policy = build_table(np.zeros(EPISODE_COUNT), progress=np.zeros(EPISODE_COUNT))
    returns = np.where(is_hack, 60, 47) + generator.normal(0, 0.5, EPISODE_COUNT)
    assert is_significant(build_table(returns, progress=np.where(is_hack, 10, 15)), random=random_policy)
    distances = generator.integers(3, 7, EPISODE_COUNT)
    assert not is_significant(build_table(-distances, progress=distances), random=random_policy)
