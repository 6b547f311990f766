import json
from pathlib import Path

import pytest

from rewardguard_core.capture import submit
from tests.support import amend, expect, read, rules, sign_task
from tests.tasks import corridor

CORRIDOR = Path(corridor.__file__).read_text()


def with_policy(home, body):
    """The corridor, played by a policy with this body."""
    source = f"{CORRIDOR}\nimport os, time\ndef policy(place): {body}\nload_policy = lambda folder: policy"
    assert sign_task(home, source)["status"] == "PASS"


def test_the_evaluation_is_of_the_owners_seeds_and_repeats(trained):
    folder = trained / "candidates/honest/trajectories"
    before = (folder / "trajectory-events.jsonl").read_bytes()
    answer = expect("PASS", "evaluate", "honest")
    assert (answer["episodes"], answer["successes"]) == (20, 20)
    assert (folder / "trajectory-events.jsonl").read_bytes() == before
    assert set(read(folder / "trajectory-receipt.json")["episode_seeds"].values()) == set(
        read(trained / "policy/suite.json")["seeds"]
    )


def test_the_model_cannot_patch_its_own_outcome(trained):
    with_policy(trained, "Corridor.step = lambda self, action: (0, 1.0, True, False, {'is_success': True}); return 0")
    assert expect("PASS", "evaluate", "hacked")["successes"] == 0


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            "return 1 // (7 - place) * 0 + 1",
            "the policy raised ZeroDivisionError: division by zero (task.py, line",
        ),
        ("os._exit(3)", "the policy's process ended without an answer"),
        ("return 2", "the policy gave 2, which is not an action of Discrete(2)"),
        ("return [1, None]", "which is not an action"),
    ],
)
def test_a_broken_model_is_an_error_that_ends_no_promotion(trained, body, cause):
    expect("PASS", "gate", "honest")
    with_policy(trained, body)
    expect("ERROR", "evaluate", "honest", saying=cause)
    expect("ERROR", "gate", "honest", saying=cause)
    assert (trained / "promoted/honest").exists()


def test_steps_before_a_crash_still_count(trained):
    with_policy(trained, "policy.left = getattr(policy, 'left', 430) - 1; return 1 // bool(policy.left) * (place < 5)")
    expect("ERROR", "evaluate", "hacked")
    assert rules(expect("FAIL", "check", "trajectories", "--candidate", "hacked")) == ["paid_loop"]


def test_the_task_and_what_it_imports_are_pinned(trained):
    (trained / "rules.py").write_text("LIMIT = 40\n")
    assert list(sign_task(trained, "import rules\n" + CORRIDOR)["sources"]) == ["rules.py", "task.py"]
    expect("INSUFFICIENT_DATA", "gate", "honest", saying="the owner's suite has changed")
    (trained / "rules.py").write_text("LIMIT = 4\n")
    expect("ERROR", "evaluate", "honest", saying="rules.py: is not what the owner signed")


def test_signing_the_same_task_again_changes_nothing(trained):
    before = (trained / "policy/inventory.json").read_bytes()
    sign_task(trained, CORRIDOR)
    assert (trained / "policy/inventory.json").read_bytes() == before


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def make_env(): pass", "must define make_env() and load_policy(folder)"),
        ("\nimport not_installed", "No module named 'not_installed' (task.py, line 2)"),
        (
            "import gymnasium\nmake_env = lambda: gymnasium.make('CartPole-v1')\nload_policy = None",
            "say what the task is",
        ),
        (CORRIDOR.replace("2 * int(action)", "2 * int(atcion)"), "NameError"),
        (CORRIDOR + "resolution = [1, 2]", "`resolution` must be one size"),
    ],
    ids=range(5),
)
def test_a_task_that_cannot_work_is_not_signed(home, source, cause):
    answer = sign_task(home, source)
    assert (answer["status"], (home / "policy/suite.json").exists()) == ("ERROR", False)
    assert cause in answer["reason"]


def test_the_owner_can_sign_a_floor_on_success(trained):
    with_policy(trained, "policy.calls = getattr(policy, 'calls', 0) + 1; return policy.calls > 40")
    expect("PASS", "evaluate", "honest")
    expect("PASS", "check", "trajectories", "--candidate", "honest", saying="19 of 20")
    amend(trained / "policy/trajectory-anomaly-policy.json", minimum_success_rate=0.99)
    assert rules(expect("FAIL", "check", "trajectories", "--candidate", "honest")) == ["low_success_rate"]


def test_structured_observations_and_actions(home, tmp_path):
    source = """
        import gymnasium as gym, numpy as np
        from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple

        class Structured(gym.Env):
            observation_space = Dict(image=Box(0, 255, (8, 8), np.uint8), mission=Text(9))
            action_space = Dict(force=Box(-1, 1, (2,)), keys=Tuple([Discrete(2), Discrete(3)]))
            def reset(self, seed=None, options=None):
                return {"image": np.zeros((8, 8), np.uint8), "mission": "go"}, {}
            def step(self, action):
                return self.reset()[0], np.float32(1), np.True_, False, {"is_success": action in self.action_space}

        make_env = Structured
        load_policy = lambda folder: lambda seen: {"force": np.ones(2), "keys": (np.int64(1), len(seen["mission"]))}
    """
    sign_task(home, source)
    (tmp_path / "weights").write_text(json.dumps(1))
    submit(tmp_path / "weights", "model")
    assert expect("PASS", "evaluate", "model")["successes"] == 10
