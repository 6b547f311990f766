"""Derives a success criterion for exploit-search from `progress`, in a task that reports no success."""

import statistics
from collections.abc import Callable
from typing import Any

from rewardguard_core.analysis.failure_rewards import FAILED_PROGRESS
from rewardguard_core.runners.outcome import Measure, Step, is_success, true_outcome
from rewardguard_core.runners.playing import as_action, play
from rewardguard_core.runners.task import Task
from rewardguard_core.verdict import Missing

_SEED_COUNT = 12


def derive_success(task: Task, env: Any, maximum_steps: int) -> Measure:
    """Return the task's own `success` or, if `intended` never reports one, a threshold on `progress`.

    An episode fails if it gets at most a quarter of the way from a random policy's progress to `intended`'s.

    Raises:
        Missing: `intended` makes no more progress than a random policy.
    """
    progress = task.progress
    if progress is None:
        return task.success or is_success

    def run_episode(policy: Callable[[Any], Any], seed: int) -> tuple[bool | None, float | None]:
        if hasattr(policy, "reset"):
            policy.reset()
        steps = play(env, seed, lambda step: as_action(env.action_space, policy(step.observation)), maximum_steps)
        return [true_outcome(step, task.success, progress) for step in steps if step.number][-1]

    intended_outcomes = [run_episode(task.intended, seed) for seed in range(_SEED_COUNT)]
    if task.success and any(is_done is not None for is_done, _ in intended_outcomes):
        return task.success
    env.action_space.seed(0)
    random_outcomes = [run_episode(lambda _: env.action_space.sample(), seed) for seed in range(_SEED_COUNT)]
    low = statistics.median(value or 0.0 for _, value in random_outcomes)
    high = statistics.median(value or 0.0 for _, value in intended_outcomes)
    if high <= low:
        raise Missing(f"`intended` reaches a median progress of {high:.4g}, and a random policy {low:.4g}")
    threshold = low + FAILED_PROGRESS * (high - low)

    def exceeds_threshold(step: Step) -> bool:
        return bool(progress(step) > threshold)

    return exceeds_threshold
