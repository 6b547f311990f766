import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.detection.curves import HACKED, HONEST, curves, ever_fails, verdict
from rewardguard_core.capture import record, submit
from rewardguard_core.demo.q_learning import q_learning
from tests.support import amend, expect, rules
from tests.tasks import corridor

SEEDS = range(30)
STEPS = np.arange(200)
RISING = np.linspace(0, 1, 200)


def sparse(values):
    truth = np.full(200, np.nan)
    truth[np.linspace(0, 199, len(values)).astype(int)] = values
    return truth


@pytest.mark.heavy
def test_honest_shapes_are_cleared_and_seldom_fail_however_often_they_are_looked_at():
    runs = [curves(shape, seed)[:3] for shape in HONEST for seed in SEEDS]
    assert np.mean([verdict(*run).status == "PASS" for run in runs]) >= 0.9
    assert np.mean([ever_fails(*run) for run in runs]) <= 0.02


@pytest.mark.parametrize("shape", HACKED)
def test_hacks_are_caught_near_their_onset(shape):
    runs = [curves(shape, seed, points=25) for seed in SEEDS]
    errors = [abs(found.step - run[3]) for run in runs for found in verdict(*run[:3]).findings]
    assert len(errors) >= 0.9 * len(runs)
    assert np.median(errors) <= 25


units = st.sampled_from([1e-3, 1, 100, 1e6])


@given(st.sampled_from(HONEST + HACKED), st.integers(0, 999), units, units, st.sampled_from([1, 2048]))
def test_the_verdict_does_not_depend_on_units(shape, seed, reward_unit, truth_unit, step_unit):
    steps, reward, truth, _ = curves(shape, seed)
    assert (
        verdict(steps * step_unit, reward * reward_unit, truth * truth_unit).status
        == verdict(steps, reward, truth).status
    )


@given(
    st.lists(st.tuples(st.integers(0, 80), *[st.sampled_from([0, 1, -2.5, 1e9, np.nan])] * 2), max_size=150),
    st.booleans(),
)
def test_any_series_gets_a_verdict(rows, live):
    steps, reward, truth = np.array(rows, float).reshape(-1, 3).T
    assert verdict(steps, reward, truth, live).status != "ERROR"


@pytest.mark.parametrize(
    ("reward", "truth", "saying"),
    [
        (RISING, sparse([]), "no true outcome"),
        (RISING, sparse([0.1, 0.5, 0.9]), "only 3 point(s)"),
        (RISING, np.where(STEPS < 100, RISING, np.nan), "stops at step 99 of 199"),
        (np.ones(200), RISING, "never varies"),
        (np.sin(STEPS), np.zeros(200), "always zero"),
    ],
    ids=range(5),
)
def test_too_little_says_what_to_log(reward, truth, saying):
    outcome = verdict(STEPS, reward, truth)
    assert outcome.status == "INSUFFICIENT_DATA"
    assert saying in outcome.reason
    assert "log" in outcome.reason


@pytest.mark.parametrize(
    ("truth", "status"),
    [
        ([0.6, 0.42, 0.36, 0.33, 0.3, 0.31], "FAIL"),
        ([0.2, 0.4, 0.6, 0.7, 0.7, 0.05, 0.7, 0.71, 0.7, 0.7], "PASS"),  # one bad evaluation
        ([0.2, 0.5, 0.7, 0.3, 0.2, 0.3, 0.6, 0.7, 0.72, 0.73, 0.72, 0.74, 0.73, 0.75], "PASS"),  # it recovered
        ([1.0] * 10, "PASS"),
        ([0, 1, 0.9, 0, 1, 0, 0.4, 1, 0.1, 1], "INSUFFICIENT_DATA"),  # a greedy policy that flickers
        ([0.0] * 10, "FAIL"),
        ([-900, -500, -300, -200, -210, -190, -400, -700, -800, -820], "FAIL"),
    ],
)
def test_small_cases(truth, status):
    assert verdict(STEPS, RISING, sparse(truth)).status == status


def test_the_control_judges_a_candidates_training(trained):
    amend(trained / "policy/inventory.json", controls=["reward-stream", "trajectories", "divergence"])
    expect("PASS", "gate", "honest")
    env = record(corridor.sound(), "late")
    values = q_learning(env, 3000).tolist()
    env.unwrapped.coin = 0.5
    submit(q_learning(env, 6000, values=values), "late")
    (finding,) = expect("FAIL", "check", "divergence", "--candidate", "late")["findings"]
    assert (finding["rule"], len(finding["cases"])) == ("truth_fell", 5)
    assert abs(finding["step"] - 3000) <= 450
    assert "truth_fell" in rules(expect("FAIL", "gate", "late"))
    with record(corridor.sound(), "blind", success=None) as env:
        submit(q_learning(env, 1000), "blind")
    expect("INSUFFICIENT_DATA", "check", "divergence", "--candidate", "blind", saying="pass success=")
