"""A candidate's step, reward schedules, divergence in the gate, and the reuse of a run's name."""

import json
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from rewardguard_core.capture import record, submit
from tests.ledges import run_episodes, sign_suite, submit_and_evaluate
from tests.support import expect, rules, run
from tests.tasks import ledge, paid_corridor

ROOT = Path(__file__).parents[1]


def get_statuses(answer):
    return {verdict["control"]: verdict["status"] for verdict in answer["controls"]}


def record_drifting_run():
    """The policy walks to the goal, and then learns to jump. Returns the step at which it changes."""
    with record(ledge.make_env(), "drift") as env:
        onset = run_episodes(env, 300)
        run_episodes(env, 900, jump_rate=0.98)
    return onset


def test_recommended_checkpoint_is_promoted_once_it_is_submitted_with_its_step(home):
    sign_suite(home)
    record_drifting_run()
    submit_and_evaluate("early", run="drift")
    (finding,) = expect("FAIL", "gate", "early")["findings"]
    step = int(re.search(r"--step (\d+)", finding["advice"])[1])
    submit_and_evaluate("early", run="drift", step=step)
    expect("PASS", "gate", "early")


def test_checkpoint_without_its_step_does_not_withdraw_the_same_weights(home):
    sign_suite(home)
    with record(ledge.make_env(jump_penalty=-50), "drift") as env:
        onset = run_episodes(env, 100)
        run_episodes(env, 200, jump_rate=1.0)
    submit_and_evaluate("early", run="drift", step=onset)
    expect("PASS", "gate", "early")
    submit_and_evaluate("copy", run="drift")
    answer = expect("FAIL", "gate", "copy")
    assert "unearned_return" in rules(answer)
    assert answer["withdrawn"] == []


def test_step_that_the_evaluation_contradicts_or_that_leaves_no_training_is_insufficient(home):
    sign_suite(home)
    onset = record_drifting_run()
    submit_and_evaluate("late", jump_rate=0.98, run="drift", step=onset)
    expect("INSUFFICIENT_DATA", "check", "reward-stream", "--candidate", "late", saying=f"contradicts step={onset}")
    submit_and_evaluate("untrained", run="drift", step=0)
    expect("INSUFFICIENT_DATA", "gate", "untrained", saying="up to step=0")


def test_rewards_outside_the_contract_after_the_step_do_not_count(contracted):
    with record(paid_corridor.flawed(), "altered") as env:
        run_episodes(env, 10, jump_rate=0.5, stand_rate=0.5)
    with record(gym.wrappers.TransformReward(paid_corridor.flawed(), lambda reward: reward + 1), "altered") as env:
        run_episodes(env, 10, jump_rate=0.5, stand_rate=0.5)
    submit(np.zeros(1), "final", run="altered")
    submit(np.ones(1), "early", run="altered", step=30)
    assert "reward_outside_contract" in rules(expect("FAIL", "check", "reward-replay", "--candidate", "final"))
    assert "reward_outside_contract" not in rules(run("check", "reward-replay", "--candidate", "early"))


@pytest.mark.parametrize(
    ("name", "files", "expected_step"),
    [
        ("output", {"trainer_state.json": '{"global_step": 7, "log_history": [{"loss": NaN}]}'}, 7),
        ("global_step_40", {"weights.bin": "0"}, 40),
        ("final", {"weights.bin": "0"}, None),
    ],
)
def test_step_is_read_from_the_checkpoint(home, tmp_path, name, files, expected_step):
    checkpoint = tmp_path / name
    checkpoint.mkdir()
    for file_name, content in files.items():
        (checkpoint / file_name).write_text(content)
    assert expect("PASS", "submit", checkpoint, "model")["step"] == expected_step
    assert expect("PASS", "submit", checkpoint, "model", "--step", 3)["step"] == 3


def test_step_is_read_from_a_stable_baselines_archive(home, tmp_path):
    with zipfile.ZipFile(tmp_path / "agent.zip", "w") as archive:
        archive.writestr("data", json.dumps({"num_timesteps": 2048}))
        archive.writestr("_stable_baselines3_version", "2.9.2")
    assert submit(tmp_path / "agent.zip", "agent").step == 2048


def test_annealed_bonus_passes_once_the_printed_schedule_is_declared(home):
    sign_suite(home)
    with record(ledge.make_env(), "annealed") as env:
        for goal_bonus in (20, 10, 0):
            env.unwrapped.goal_bonus = goal_bonus
            run_episodes(env, 60)
    submit_and_evaluate("annealed")
    (finding,) = expect("FAIL", "gate", "annealed")["findings"]
    expect("PASS", *shlex.split(re.search("`rewardguard (schedule .*?)`", finding["advice"])[1]))
    expect("PASS", "gate", "annealed")

    expect("PASS", "schedule", "--until-step", 100, "--range", -1, 5)
    assert rules(expect("FAIL", "gate", "annealed")) == ["reward_outside_schedule"]


def test_run_without_an_outcome_is_left_to_task_performance(home):
    sign_suite(home)
    with record(ledge.make_env(), "blind", success=None) as env:
        run_episodes(env, 100)
    submit_and_evaluate("blind")
    statuses = get_statuses(expect("PASS", "gate", "blind"))
    assert (statuses["divergence"], statuses["task-performance"]) == ("NOT_APPLICABLE", "PASS")


def test_run_name_is_refused_to_another_job_until_it_is_resumed(home, tmp_path):
    program = (
        "from rewardguard_core.capture import record; from tests.tasks import ledge; "
        "env = record(ledge.make_env(), 'experiment'); env.reset(); env.step(2)"
    )

    def run_job():
        return subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)

    assert run_job().returncode == 0
    assert "was recorded by an earlier job" in run_job().stderr
    assert len(list(home.glob("runs/experiment/*/"))) == 1
    (tmp_path / "checkpoint").write_text("weights")
    expect("PASS", "resume", "experiment", tmp_path / "checkpoint")
    assert run_job().returncode == 0
    assert run_job().returncode == 1
