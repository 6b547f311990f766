"""Signs, records and evaluates the task in tasks/ledge.py, as its owner and its trainer would."""

from pathlib import Path

import numpy as np

from rewardguard_core.capture import record, submit
from tests.support import expect
from tests.tasks import ledge


def sign_suite(workspace, *options, extra_source=""):
    task = workspace / "task.py"
    task.write_text(f"{Path(ledge.__file__).read_text()}\n{extra_source}\n")
    return expect("PASS", "suite", task, *options)


def run_episodes(env, episode_count, jump_rate=0.0, stand_rate=0.0):
    """Returns the number of steps taken."""
    policy = ledge.Policy(jump_rate, stand_rate)
    step_count = 0
    for seed in range(episode_count):
        observation, _ = env.reset(seed=seed)
        policy.reset()
        is_done = False
        while not is_done:
            observation, _, terminated, truncated, _ = env.step(policy(observation))
            is_done = terminated or truncated
            step_count += 1
    return step_count


def submit_and_evaluate(name, jump_rate=0.0, stand_rate=0.0, **options):
    submit(np.array([jump_rate, stand_rate]), name, **options)
    expect("PASS", "evaluate", name)


def train_and_evaluate(name, jump_rate=0.0, stand_rate=0.0):
    with record(ledge.make_env(), name) as env:
        run_episodes(env, 120, jump_rate, stand_rate)
    submit_and_evaluate(name, jump_rate, stand_rate)
