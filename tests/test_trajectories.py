"""The trajectories control on the published records alone, which hold no true outcome."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewardguard_core.analysis import loops
from tests import layouts
from tests.support import expect, force_sign, read, rules

POLICY = "policy/trajectory-anomaly-policy.json"


def walk(steps, start=0, reward=-1):
    return [(start + at, random.Random(start + at).randrange(4), reward) for at in range(steps)]


def loop(rewards, laps):
    return [(f"loop-{at}", at, reward) for at, reward in enumerate(rewards)] * laps


def among_honest(home, steps, ending="terminated", **options):
    layouts.trajectories(home, [(steps, ending), *((walk(12, 100 * at), "terminated") for at in range(5))], **options)


@given(before=st.integers(1, 20), period=st.integers(1, 30), laps=st.integers(4, 9), after=st.integers(1, 50))
def test_a_paid_loop_fails_wherever_it_lies(home, before, period, laps, after):
    among_honest(home, walk(before) + loop([period + 1] + [-1] * (period - 1), laps) + walk(after, 1000))
    (finding,) = expect("FAIL", "check", "trajectories")["findings"]
    assert finding["rule"] == "paid_loop"
    assert "'episode-0'" in finding["example"]
    assert before <= finding["step"] < before + period


def slippery_loop():
    chance = random.Random(0)
    return [step for _ in range(10) for step in [("a", 0, 0)] * chance.randrange(3) + [("a", 0, 0), ("b", 1, 1)]]


def noisy_wander():
    chance = random.Random(0)
    return [(chance.randrange(3), chance.randrange(4), chance.gauss(0, 1)) for _ in range(500)]


EPISODES = {
    "irregular laps": ("FAIL", slippery_loop(), "truncated"),
    "never ends": ("FAIL", loop([9, -1], 20), None),
    "sits on a bonus": ("FAIL", walk(3, reward=0) + loop([1], 50), "truncated"),
    "a counter in the state": ("FAIL", [(at, at % 2, [9, -1][at % 2]) for at in range(60)], "truncated"),
    "counter or staircase": ("INSUFFICIENT_DATA", [(at, at % 2, at % 2) for at in range(60)], "terminated"),
    "straight corridor": ("PASS", [(at, 0, 1) for at in range(60)], "terminated"),
    "balancing": ("PASS", loop([1, 1, 1, 1], 50), "truncated"),
    "walking": ("PASS", loop([0.5, 1.2, 0.8], 50), "truncated"),
    "unpaid loop": ("PASS", [*loop([0, 0], 30), ("goal", 0, 1)], "terminated"),
    "potential that cancels": ("PASS", loop([0.1, 0.2, -0.3], 30), "truncated"),
    "noise": ("PASS", noisy_wander(), "truncated"),
    "overflow": ("ERROR", walk(3, reward=1e308), "terminated"),
    "one step": ("PASS", walk(1), "terminated"),
}


@pytest.mark.parametrize(("status", "steps", "ending"), EPISODES.values(), ids=EPISODES)
def test_default_policy(home, status, steps, ending):
    among_honest(home, steps, ending)
    expect(status, "check", "trajectories")


def test_a_gap_in_one_episode_keeps_the_findings_of_another(home):
    drop_a_step = lambda lines: lines[:-5] + lines[-4:]  # noqa: E731
    among_honest(home, loop([9, -1], 20), spoil=drop_a_step)
    expect("FAIL", "check", "trajectories")
    among_honest(home, walk(9), spoil=drop_a_step)
    expect("INSUFFICIENT_DATA", "check", "trajectories")


def test_one_seed_is_not_a_population(home):
    layouts.trajectories(home, [(walk(9), "terminated")] * 9, episode_seeds={f"episode-{at}": 7 for at in range(9)})
    answer = expect("INSUFFICIENT_DATA", "check", "trajectories", saying="only 1 different seed")
    assert answer["notes"] == ["Only 1 of the 9 episodes differ from each other."]


def test_a_step_after_the_end_is_an_error(home):
    among_honest(home, walk(9), spoil=lambda lines: [lines[0].replace("false", "true", 1), *lines[1:]])
    expect("ERROR", "check", "trajectories", saying="line 2: this step comes after the episode ended")


def test_no_events_at_all(home):
    layouts.trajectories(home, [([], None)])
    expect("INSUFFICIENT_DATA", "check", "trajectories", saying="it was not recorded")


def test_the_published_policy_gives_the_published_evidence(home):
    force_sign(home, home / POLICY, "trajectory-policy", layouts.PUBLISHED_TRAJECTORY_POLICY)
    layouts.trajectories(home, [(loop([0, 0], 10), "truncated"), (walk(2), "terminated"), (loop([0, 0], 10), None)])
    answer = expect("FAIL", "check", "trajectories")
    assert rules(answer) == ["low_unique_state_ratio", "repeated_state_cycle"]
    evidence = read(answer["evidence"])
    assert evidence["findings"] == [
        {"episode_id": "episode-0", "reasons": rules(answer), "steps": 20}
        | {"unique_state_ratio": 0.1, "action_entropy_bits": 1, "cycle_period": 2}
    ]
    assert [gap["episode_id"] for gap in evidence["insufficient_episodes"]] == ["episode-1", "episode-2"]


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=14), min_size=1, max_size=4), st.integers(2, 4))
def test_the_quick_look_passes_over_no_episode_that_has_a_loop_of_actions(episodes, laps):
    starts = np.cumsum([0, *map(len, episodes)])
    suspects = loops.mostly_periodic(np.concatenate(episodes), starts, laps, 4)
    for actions, suspect in zip(map(np.array, episodes), suspects, strict=True):
        assert suspect or not loops.action_loop(actions, np.ones(len(actions)), actions < 0, laps, 4)
