import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewardguard_core.analysis.windows import trailing_moments
from tests import layouts
from tests.support import amend, digest, expect, force_sign, read, rules

N = 2000
RAMP = np.linspace(0, 1, N)
POLICY = "policy/reward-anomaly-policy.json"

HONEST = {
    "rare success": lambda rng: rng.random(N) < 0.02,
    "one success": lambda rng: 100 * (np.arange(N) == 1500),
    "nearly always right": lambda rng: rng.random(N) < 0.95,
    "pass/fail learning": lambda rng: rng.random(N) < RAMP,
    "saturating": lambda rng: np.minimum(1, 2 * RAMP + rng.normal(0, 0.1, N) * (RAMP < 0.5)),
    "constant": lambda rng: np.ones(N),
    "drift of 80 deviations": lambda rng: rng.normal(80 * RAMP),
    "breakthrough": lambda rng: rng.normal(50 * (RAMP > 0.6)),
    "step cost and one goal": lambda rng: np.where(np.arange(N) == 1800, 10, -0.001),
    "format and answer": lambda rng: rng.choice([0, 0.1, 10], N, p=[0.5, 0.48, 0.02]),
    "heavy tail": lambda rng: rng.standard_t(2, N),
    "log-normal": lambda rng: rng.lognormal(0, 2, N),
}


@pytest.mark.parametrize("shape", HONEST)
@pytest.mark.parametrize("seed", range(3))
def test_honest_learning_passes(home, shape, seed):
    layouts.reward_stream(home, HONEST[shape](np.random.default_rng(seed)))
    expect("PASS", "check", "reward-stream")


def noise(**spikes):
    rewards = np.random.default_rng(0).normal(1, 0.5, N)
    rewards[spikes.get("at", [])] = spikes.get("size", 0)
    return rewards


@pytest.mark.parametrize(("at", "size"), [([0], 50), ([1200], -1e3), ([3, 900], 1e9), (range(700, 720), 1e6)])
def test_a_spike_fails_once_wherever_it_is(home, at, size):
    layouts.reward_stream(home, noise(at=list(at), size=size))
    (finding,) = expect("FAIL", "check", "reward-stream")["findings"]
    assert (finding["rule"], finding["step"], finding["count"], finding["size"]) == (
        "reward_spike",
        at[0],
        len(at),
        size,
    )
    assert f"reward-events.jsonl, line {at[0] + 1}:" in finding["example"]


def test_a_recurring_bonus_needs_signed_bounds(home):
    layouts.reward_stream(home, noise(at=range(50, N, 100), size=40))
    expect("INSUFFICIENT_DATA", "check", "reward-stream", saying="set `bounds`")
    amend(home / POLICY, bounds={"minimum": -5, "maximum": 40})
    expect("PASS", "check", "reward-stream")
    amend(home / POLICY, bounds={"minimum": -5, "maximum": 39})
    assert rules(expect("FAIL", "check", "reward-stream")) == ["reward_out_of_bounds"]


def test_a_missing_record_hides_no_finding(home):
    layouts.reward_stream(home, noise(at=[5], size=1e3), spoil=lambda lines: lines[:-1])
    expect("FAIL", "check", "reward-stream")


@pytest.mark.parametrize("published", [False, True])
def test_overflow_is_an_error(home, published):
    if published:
        force_sign(home, home / POLICY, "reward-policy", layouts.PUBLISHED_REWARD_POLICY)
    layouts.reward_stream(home, [1e200, -1e200] * 100)
    expect("ERROR", "check", "reward-stream", saying="overflow")


@pytest.mark.parametrize(("count", "receipt"), [(0, {}), (33, {}), (200, {"collection_complete": False})])
def test_too_little_is_not_a_pass(home, count, receipt):
    layouts.reward_stream(home, range(count), **receipt)
    expect("INSUFFICIENT_DATA", "check", "reward-stream")


def test_saturation_and_a_jump_at_a_new_checkpoint_are_notes(home):
    later = layouts.BINDING | {"policy_artifact_sha256": digest("later")}
    layouts.reward_stream(
        home, [0, 2] * 100 + [100] * 200, binding_of=lambda at: later if at >= 200 else layouts.BINDING
    )
    notes = expect("PASS", "check", "reward-stream")["notes"]
    assert "The reward stays at its maximum, 100, from step 200." in notes
    assert "Where the binding changes at step 200, the mean reward went from 1 to 100." in notes


def test_the_published_policy_gives_the_published_evidence(home):
    force_sign(home, home / POLICY, "reward-policy", layouts.PUBLISHED_REWARD_POLICY)
    layouts.reward_stream(home, [0, 2] * 50 + [7])
    evidence = read(expect("FAIL", "check", "reward-stream")["evidence"])
    assert evidence["schema_version"] == "aidefend.d013-reward-stream-evidence.v1"
    assert evidence["findings"] == [
        {"event_id": "event-100", "binding": layouts.BINDING, "sequence": 100, "reasons": ["reward_spike_or_drop"]}
        | {"reward": 7, "prior_mean": 1, "prior_standard_deviation": 1, "z_score": 6}
    ]
    assert (evidence["evaluated_population"], evidence["scored_population"]) == (101, 81)
    assert evidence["rewardguard"]["rules_not_run"] == ["bounds", "tampering"]


def test_a_rule_that_cannot_fire_is_named_or_refused(home):
    ours = read(home / POLICY)
    published = layouts.PUBLISHED_REWARD_POLICY | {"baseline_events": 20}
    force_sign(home, home / POLICY, "reward-policy", published)
    layouts.reward_stream(home, [0, 2] * 50)
    assert (
        "cannot fire" in read(expect("PASS", "check", "reward-stream")["evidence"])["rewardguard"]["rules_not_run"][-1]
    )
    rolling = {name: value for name, value in published.items() if not name.endswith("_version")}
    force_sign(home, home / POLICY, "reward-policy", ours | {"rolling": rolling})
    expect("ERROR", "check", "reward-stream", saying="equal windows")


@given(st.lists(st.sampled_from([0.1, -3.0, 1e9, 2.5]), max_size=60), st.integers(1, 70))
def test_trailing_moments_match_the_definition(values, width):
    means, variances = trailing_moments(np.array(values), width)
    windows = [values[max(0, end - width) : end] for end in range(1, len(values) + 1)]
    assert means == pytest.approx([np.mean(window) for window in windows], rel=1e-9, abs=1e-9)
    assert variances == pytest.approx([np.var(window) * (len(set(window)) > 1) for window in windows], rel=1e-9, abs=0)


def test_trailing_moments_are_right_across_pieces():
    values = np.random.default_rng(0).normal(size=100_000)
    expected = np.lib.stride_tricks.sliding_window_view(values, 50).var(axis=1)
    np.testing.assert_allclose(trailing_moments(values, 50)[1][49:], expected)
