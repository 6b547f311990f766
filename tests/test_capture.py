import json
import math
import os
import pickle
import shutil
import signal
import subprocess
import sys
from datetime import datetime, timedelta
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from rewardguard_core.capture import chain, record, resume, submit
from rewardguard_core.verdict import Refusal
from tests.support import expect, force_sign, read
from tests.tasks import corridor

MODEL = np.zeros(1)


def rows(home, run, name):
    paths = sorted(home.glob(f"runs/{run}/*/*/{name}.jsonl"))
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def wander(env, steps):
    env.action_space.seed(0)
    env.reset(seed=0)
    rewards = []
    for _ in range(steps):
        _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        rewards.append(reward)
        if isinstance(env, gym.Env) and (terminated or truncated):
            env.reset()
    return rewards


def check(status, saying=""):
    submit(MODEL, "run")
    return expect(status, "check", "reward-stream", "--candidate", "run", saying=saying)


def test_every_reward_and_outcome_is_recorded_and_nothing_changes(home):
    with record(corridor.flawed(), "run", progress=lambda step: step.observation) as env:
        paid = wander(env, 600)
    assert paid == wander(corridor.flawed(), 600) == [row["reward"] for row in rows(home, "run", "reward-events")]
    episodes = rows(home, "run", "episodes")
    assert {episode["success"] for episode in episodes} == {True, False}
    for episode in episodes:
        end = episode["last_sequence"] + 1
        assert episode["total_reward"] == pytest.approx(sum(paid[end - episode["steps"] : end]))
        assert episode["success"] == episode["terminated"] == (episode["progress"] == corridor.LENGTH - 1)
    check("PASS")


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_the_wrapper_keeps_the_standard_api(home):
    env = record(gym.make("CartPole-v1"), "run")
    check_env(env, skip_render_check=True)
    wander(pickle.loads(pickle.dumps(env)), 200)
    check("PASS")


@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_vector_records_what_its_environments_would_have(home, vector, mode):
    last_place = {"progress": lambda step: step.observation}
    inner = vector([lambda: record(corridor.flawed(), "inside", workspace=home, **last_place)] * 3, autoreset_mode=mode)
    wander(env := record(inner, "outside", **last_place), 300)
    env.close()

    def summary(run):
        episodes = [
            [row[name] for name in ("steps", "success", "progress", "total_reward")]
            for row in rows(home, run, "episodes")
        ]
        return sorted(row["reward"] for row in rows(home, run, "reward-events")), sorted(episodes)

    assert summary("outside") == summary("inside")
    assert {success for _, success, _, _ in summary("outside")[1]} == {True, False}
    assert len(list(home.glob("runs/inside/*/"))) == (3 if vector is AsyncVectorEnv else 1)


def test_a_natively_vectorised_environment(home):
    wander(record(gym.make_vec("CartPole-v1", 4), "run"), 200)
    assert {row["reward"] for row in rows(home, "run", "reward-events")} == {1.0}
    assert all(row["steps"] == row["total_reward"] for row in rows(home, "run", "episodes"))
    check("PASS")


def recorded_corridor(workspace):
    return record(corridor.sound(), "run", workspace=workspace)


@pytest.mark.parametrize("start", ["fork", "forkserver", "spawn"])
def test_submit_has_live_workers_seal_and_training_goes_on(home, start):
    env = AsyncVectorEnv([partial(recorded_corridor, home)] * 2, autoreset_mode=AutoresetMode.SAME_STEP, context=start)
    wander(env, 100)
    check("PASS", "200 rewards")
    wander(env, 50)
    expect("PASS", "check", "reward-stream", "--candidate", "run", saying="200 rewards")
    check("PASS", "300 rewards")
    env.close()


def test_windows_end_with_the_hour_and_a_clock_set_back_does_no_harm(home, monkeypatch):
    class Clock(datetime):
        offset = timedelta(hours=-3)

        @classmethod
        def now(cls, zone):
            return datetime.now(zone).replace(minute=30) + cls.offset

    monkeypatch.setattr(chain, "datetime", Clock)
    with record(corridor.sound(), "run") as env:
        for hours in (-3, -2, -3):
            Clock.offset = timedelta(hours=hours)
            wander(env, 100)
    assert [read(path)["event_count"] for path in sorted(home.glob("runs/run/*/*/*receipt.json"))] == [100, 200]
    check("PASS")


@pytest.fixture
def three_windows(home, monkeypatch):
    monkeypatch.setattr("rewardguard_core.capture.window.MAX_WINDOW_ROWS", 100)
    wander(record(corridor.sound(), "run"), 300)
    submit(MODEL, "run")
    return sorted(home.glob("runs/run/*/*/"))


@pytest.mark.parametrize("index", range(3))
def test_a_window_cannot_be_left_out(three_windows, index):
    shutil.rmtree(window := three_windows[index])
    expect(
        "INSUFFICIENT_DATA",
        "check",
        "reward-stream",
        "--candidate",
        "run",
        saying=f"{window.parent.name}: window {index} ",
    )


@pytest.mark.parametrize("index", range(3))
def test_a_window_cannot_be_rewritten_even_with_the_trainers_key(home, three_windows, index):
    link = three_windows[index] / "window.json"
    force_sign(home, link, "trainer", link.read_bytes() + b" ")
    expect("ERROR", "check", "reward-stream", "--candidate", "run", saying="window.json")


def test_a_whole_process_cannot_be_left_out(home, three_windows):
    path = home / "candidates/run/manifest.json"
    manifest = read(path)
    manifest["run"]["heads"] = {}
    force_sign(home, path, "trainer", manifest)
    expect("INSUFFICIENT_DATA", "check", "reward-stream", "--candidate", "run", saying="leaves it out")


TRAINER = """
import os, resource, sys
from rewardguard_core.capture import record
from tests.tasks import corridor
env = record(corridor.sound(), "run")
{}
for step in range(1, int(sys.argv[1]) + 1):
    env.reset()
    env.step(1)
    os.write(1, b"%d\\n" % step)
"""


def trainer(steps, prelude=""):
    command = [sys.executable, "-c", TRAINER.format(prelude), str(steps)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_trainer_that_forgets_to_close_is_sealed_on_exit(home):
    trainer(150).communicate()
    check("PASS", "150 rewards")


def test_a_killed_trainer_loses_nothing_is_incomplete_and_can_resume(home):
    with trainer(10**6) as process:
        while int(process.stdout.readline()) < 500:
            pass
        os.kill(process.pid, signal.SIGKILL)
        told = int(["500", *process.stdout.read().split()][-1])
    check("INSUFFICIENT_DATA", "the window is incomplete")
    assert len(rows(home, "run", "reward-events")) in (told, told + 1)
    (home / "checkpoint").write_text("weights")
    assert [resume("run", home / "checkpoint") for _ in range(2)] == [1, 0]
    trainer(100).communicate()
    assert "resume record" in check("PASS")["notes"][0]


def test_a_failed_write_stops_the_trainer_and_keeps_what_it_was_told(home):
    told, error = trainer(10**4, "resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))").communicate()
    assert "File too large" in error
    check("INSUFFICIENT_DATA", "the window is incomplete")
    assert len(rows(home, "run", "reward-events")) == int(told.split()[-1]) > 100


def test_an_edit_to_an_open_window_is_not_sealed_in(home):
    wander(record(corridor.sound(), "run"), 200)
    path = next(home.glob("runs/run/*/*/reward-events.jsonl"))
    path.write_text(path.read_text().replace("-0.01", "-0.02", 1))
    check("ERROR", "the signature is wrong")


def test_a_reward_that_is_not_a_number_stops_the_trainer(home):
    with pytest.raises(ValueError, match="the reward is nan"):
        wander(record(gym.wrappers.TransformReward(corridor.sound(), lambda reward: math.nan), "run"), 1)


def test_submit_takes_folders_and_loses_no_model(home, tmp_path):
    (tmp_path / "model/part").mkdir(parents=True)
    (tmp_path / "blob").write_text("weights")
    (tmp_path / "model/part/weights").symlink_to(tmp_path / "blob")
    assert [file.path for file in submit(tmp_path / "model", "name").files] == ["part/weights"]
    with pytest.raises(Refusal, match="no such run"):
        submit(MODEL, "name", run="mistyped")
    assert (home / "candidates/name/model/part/weights").exists()
    submit(MODEL, "name")
    assert next(home.glob("candidates/.superseded/*/model/part/weights")).read_text() == "weights"
