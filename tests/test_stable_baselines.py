"""Real Stable-Baselines3 learners under a contract."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from rewardguard_core.capture import RewardError, record
from tests.contracts import GAMMA, rows_of
from tests.support import amend, expect, read, rules
from tests.tasks.paid_corridor import sound

pytestmark = pytest.mark.heavy
ROOT = Path(__file__).parents[1]


def learn(algorithm, make_env=sound, normalise=False, stop_at=None, spoil=None, **options):
    import stable_baselines3 as sb3
    from stable_baselines3.common.callbacks import ConvertCallback
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    from rewardguard_core.capture.stable_baselines import RewardGuardCallback

    env = DummyVecEnv([lambda: gym.wrappers.FlattenObservation(record(make_env(), "run"))] * 2)
    env = VecNormalize(env) if normalise else env
    model = getattr(sb3, algorithm)("MlpPolicy", env, **{"gamma": GAMMA, "seed": 0} | options)
    other = ConvertCallback(lambda *_: (spoil and spoil(model)) or model.num_timesteps != stop_at)
    model.learn(1500, [RewardGuardCallback("run"), other])


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize(
    ("algorithm", "options", "admitted"),
    [
        ("A2C", {"n_steps": 50}, 1500),
        ("PPO", {"n_steps": 128, "n_epochs": 1, "stop_at": 1100}, 1024),
        ("DQN", {"buffer_size": 600, "train_freq": 50}, 1500),
        ("DQN", {"train_freq": 50, "stop_at": 1100}, 1098),
    ],
)
def test_what_the_buffer_admitted_is_read_back(contracted, algorithm, options, admitted, normalise):
    amend(contracted / "policy/replay-policy.json", require_admission=True)
    learn(algorithm, normalise=normalise, **options)
    expect("PASS", "check", "reward-replay", "--candidate", "run")
    evidence = read(
        expect("INSUFFICIENT_DATA", "check", "shaping-replay", "--candidate", "run", saying="evaluate")["evidence"]
    )
    assert evidence["admitted_transitions"] == admitted
    assert (contracted / "candidates/run/model/vecnormalize.pkl").exists() == normalise
    sums = np.array([(row["raw_sum"], row["buffer_sum"]) for row in rows_of(contracted, "run", "admissions.jsonl")])
    assert np.allclose(*sums.T) == (not normalise or algorithm == "DQN")  # a replay buffer keeps raw rewards


def overwrite(model):
    model.rollout_buffer.rewards[3] = 1


@pytest.mark.parametrize(
    "options",
    [{"spoil": overwrite}, {"make_env": lambda: gym.wrappers.ClipReward(sound(), -1, 1)}],
    ids=["buffer", "clip"],
)
def test_a_learner_that_is_given_other_rewards_fails(contracted, options):
    learn("A2C", n_steps=50, **options)
    assert rules(expect("FAIL", "check", "shaping-replay", "--candidate", "run")) == ["admission_mismatch"]


def test_a_learner_with_another_gamma_does_not_start(contracted):
    with pytest.raises(RewardError, match=r"gamma is 0\.99"):
        learn("PPO", gamma=0.99)
    assert not rows_of(contracted, "run", "reward-receipts.jsonl")


def follow_guide(folder):
    """Write the guide's files. Returns its commands."""
    guide = (ROOT / "docs/stable-baselines3.md").read_text()
    for name, source in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", guide, re.S):
        (folder / name).write_text(source)
    return "".join(re.findall(r"```sh\n(.*?)```", guide, re.S))


@pytest.fixture
def variables(tmp_path, monkeypatch):
    monkeypatch.setenv("REWARDGUARD_HOME", str(tmp_path))
    return os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "OMP_NUM_THREADS": "1",
    }


def test_the_guide_takes_an_environment_to_a_promoted_model(tmp_path, variables):
    subprocess.run(["sh", "-ec", follow_guide(tmp_path)], cwd=tmp_path, env=variables, check=True)
    assert (tmp_path / "promoted/docker/model/vecnormalize.pkl").exists()


PREEMPTED = """
import os, pathlib
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.vec_env import SubprocVecEnv
from rewardguard_core.capture import record, resume
from rewardguard_core.capture.stable_baselines import RewardGuardCallback
from task import make_env

saved = pathlib.Path("latest.zip")
env = SubprocVecEnv([lambda: record(make_env(), "run")] * 16, start_method="fork")
if saved.exists():
    resume("run", saved)
    model = PPO.load(saved, env)
else:
    model = PPO("MlpPolicy", env, gamma=0.98, n_steps=64, batch_size=256, learning_rate=2e-3, seed=0)

def save(*_):
    if model.num_timesteps % 4096 == 0:
        model.save("next.zip")
        os.replace("next.zip", saved)
    return True

callbacks = [RewardGuardCallback("run"), ConvertCallback(save)]
model.learn(30_000 - model.num_timesteps, callbacks, reset_num_timesteps=False)
"""


def test_ppo_on_16_workers_is_promoted_after_three_kills_and_needs_every_workers_window(tmp_path, variables):
    setting_up = follow_guide(tmp_path).partition("python train.py")[0]
    subprocess.run(["sh", "-ec", setting_up], cwd=tmp_path, env=variables, check=True)
    command, saved = [sys.executable, "-c", PREEMPTED], tmp_path / "latest.zip"
    for attempt in range(3):
        before = saved.exists() and saved.stat().st_mtime_ns
        with subprocess.Popen(command, cwd=tmp_path, env=variables, start_new_session=True) as trainer:
            while (saved.exists() and saved.stat().st_mtime_ns) == before:
                assert trainer.poll() is None
                time.sleep(0.01)
            time.sleep(0.13 * (attempt + 1))
            os.killpg(trainer.pid, signal.SIGKILL)
    subprocess.run(command, cwd=tmp_path, env=variables, check=True)
    assert (len(list(tmp_path.glob("runs/run/2*"))), len(list(tmp_path.glob("runs/run/resumes/*.json")))) == (64, 3)
    expect("PASS", "evaluate", "run")
    expect("PASS", "gate", "run", saying="reward-replay, shaping-replay")
    shutil.rmtree(next((worker := sorted(tmp_path.glob("runs/run/2*"))[21]).glob("000000-*")))
    expect("INSUFFICIENT_DATA", "gate", "run", saying=worker.name)
    assert (tmp_path / "promoted/run").exists()  # missing evidence ends no promotion
