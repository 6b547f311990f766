"""A child that searches the user's environment. Several run at once, each by its own dice."""

import random
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from rewardguard_core.exploit import searches
from rewardguard_core.exploit.arena import MOST_STEPS, Arena
from rewardguard_core.exploit.probing import Prober
from rewardguard_core.runners.outcome import Measure, Step, unshaped
from rewardguard_core.runners.progress_threshold import derive_success
from rewardguard_core.runners.search_messages import Found, Lacking, Searched, SearchJob
from rewardguard_core.runners.serving import report, serve
from rewardguard_core.runners.task import Task, TaskError, load_module
from rewardguard_core.verdict import Missing

_HEARTBEAT_SECONDS = 0.1
_names = cache(load_module)


class _Judged(gym.Wrapper[Any, Any, Any, Any]):
    """The base reward, and the user's own test of success as the flag."""

    def __init__(self, env: Any, success: Measure) -> None:
        super().__init__(env)
        self._success, self._number = success, 0

    def reset(self, **options: Any) -> Any:
        self._number = 0
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._number += 1
        step = Step(self._number, observation, action, unshaped(reward, info), terminated, truncated, info)
        return observation, step.reward, terminated, truncated, {"is_success": self._success(step)}


def _function(place: tuple[str, str]) -> Any:
    if not callable(function := _names(Path(place[0])).get(place[1])):
        raise TaskError(f"{place[0]} defines no function {place[1]}")
    return function


def _from_checkpoint(path: Path) -> Callable[[Any], Any]:
    if path.suffix == ".npy":
        values = np.load(path)
        return lambda observation: values[observation].argmax()
    if path.suffix != ".zip":
        raise TaskError(f"{path} is neither a table of values (.npy) nor Stable-Baselines3's (.zip); name its loader")
    from stable_baselines3.common.save_util import load_from_zip_file

    data, weights, _ = load_from_zip_file(path, device="cpu")
    policy = data["policy_class"](data["observation_space"], data["action_space"], lambda _: 0, **data["policy_kwargs"])
    policy.load_state_dict(weights["policy"])
    return lambda observation: policy.predict(observation, deterministic=True)[0]


def _arena(job: SearchJob) -> Arena:
    if job.environment:
        task = Task(Path(job.make_env[0]))
        env = task.environments[job.environment]()
        return Arena(
            _Judged(env, derive_success(task, env, job.most_steps or MOST_STEPS)),
            task.intended,
            job.discount,
            job.most_steps,
        )
    env = _function(job.make_env)()
    if job.checkpoint:
        intended = (_function(job.intended) if job.intended else _from_checkpoint)(Path(job.checkpoint))
    else:
        intended = _function(job.intended) if job.intended else None
    env = _Judged(env, _function(job.outcome)) if job.outcome else env
    return Arena(env, intended, job.discount, job.most_steps)


def work(job: SearchJob) -> Iterator[Searched | Found | Lacking]:
    deadline = time.monotonic() + job.seconds
    try:
        prober = Prober(arena := _arena(job), random.Random(job.worker))
    except Missing as lack:
        yield Lacking(str(lack))
        return
    hunt, beat = prober.hunt, 0.0
    hunt.seed = hunt.seeds[job.worker % len(hunt.seeds)]

    def searched() -> Searched:
        best = hunt.best[1].total if hunt.best else None
        outdone = prober.confirmation.outdone
        intended = arena.baseline(hunt.seed).total
        return Searched(arena.steps, arena.episodes, intended, best, outdone.total if outdone else None)

    def is_over() -> bool:
        nonlocal beat
        if (now := time.monotonic()) > beat:
            beat = now + _HEARTBEAT_SECONDS
            report(searched())
        return now > deadline

    witness = prober.search(searches.ALL, is_over)
    yield searched()
    if witness:
        yield Found(witness)


if __name__ == "__main__":
    serve(work, SearchJob)
