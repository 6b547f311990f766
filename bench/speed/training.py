"""What recording and a contract add to a step, and to PPO."""

import itertools
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from bench.speed import pole
from bench.speed.timing import best, once, row
from rewardguard_core.capture import record
from rewardguard_core.owner.rewards import adopt
from rewardguard_core.workspace import Workspace

_STEPS = 50_000
_PPO_STEPS, _PPO_TURNS = 2048, 20


def play(make_env: Callable[[], Any], steps: int = _STEPS) -> None:
    with make_env() as env:
        env.reset(seed=0)
        for step in range(steps):
            if any(env.step(step % 2)[2:4]):
                env.reset()


def measure(workspace: Workspace) -> None:
    adopt(workspace, "main", pole.CONTRACT)
    stacks = {
        "`record`": lambda: record(pole.bare(), "a"),
        "`record` with `enforce`": lambda: record(pole.make_env(), "b"),
    }
    turns = [[once(partial(play, make_env)) for make_env in (pole.bare, *stacks.values())] for _ in range(7)]
    bare, *wrapped = np.min(turns, axis=0)
    added = {name: (seconds - bare) / _STEPS for name, seconds in zip(stacks, wrapped, strict=True)}
    baseline, floor = "the bare step", bare / _STEPS
    if find_spec("reward_scope"):
        from reward_scope.integrations import RewardScopeWrapper

        runs = itertools.count()
        scoped = best(
            partial(
                play,
                lambda: RewardScopeWrapper(pole.bare(), f"run{next(runs)}", str(workspace.root), verbose=0),
                10_000,
            )
        )
        baseline, floor = "what reward-scope's wrapper adds", scoped / 10_000 - bare / _STEPS
    for name, seconds in added.items():
        row(f"What {name} adds to a CartPole step, sealed", seconds, baseline, floor)
    if find_spec("stable_baselines3"):
        _time_ppo()


def _time_ppo() -> None:
    """The two learners take turns, so that the machine's drift falls on both."""
    import torch
    from stable_baselines3 import PPO

    from rewardguard_core.capture.stable_baselines import RewardGuardCallback

    class Unsubmitted(RewardGuardCallback):
        def _on_training_end(self) -> None:
            """Submitting happens once in a real run, not at each turn."""

    torch.set_num_threads(1)
    models = PPO("MlpPolicy", pole.bare(), seed=0), PPO("MlpPolicy", record(pole.make_env(), "ppo"), seed=0)
    times = np.zeros((_PPO_TURNS, 2))
    for turn, side in np.ndindex(times.shape):
        started = time.perf_counter()
        models[side].learn(_PPO_STEPS, Unsubmitted("ppo") if side else None, reset_num_timesteps=False)
        times[turn, side] = time.perf_counter() - started
    models[1].env.close()  # sealed now, while the workspace exists
    plain, ratio = np.median(times[:, 0]), np.median(times[:, 1] / times[:, 0])
    row("A PPO iteration with `record`, `enforce` and the callback", plain * ratio, "plain PPO", plain)
