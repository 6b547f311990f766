"""Tabular Q-learning. It knows nothing of the task but the reward."""

import random
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewardguard_core import progress
from rewardguard_core.capture import read_back

_EXPLORATION = 0.1
_REPORT_EVERY = 1000


def q_learning(
    env: Any,
    steps: int,
    seed: int = 0,
    rate: float = 0.8,
    discount: float = 0.95,
    label: str = "Training",
    values: list[list[float]] | None = None,
) -> NDArray[np.float64]:
    """The table of action values after `steps` steps, from scratch or by updating `values`."""
    chance, actions = random.Random(seed), int(env.action_space.n)
    values = values or [[0.0] * actions for _ in range(env.observation_space.n)]
    read_back(env, SimpleNamespace(gamma=discount, rate=rate, seed=seed))
    state, _ = env.reset(seed=seed)
    with progress.track(label, steps) as advance:
        for step in range(1, steps + 1):
            row = values[state]
            best = max(row)
            greedy = [action for action, value in enumerate(row) if value == best]
            action = chance.randrange(actions) if chance.random() < _EXPLORATION else chance.choice(greedy)
            state, reward, terminated, truncated, _ = env.step(action)
            row[action] += rate * (reward + discount * (not terminated) * max(values[state]) - row[action])
            if terminated or truncated:
                state, _ = env.reset()
            if step % _REPORT_EVERY == 0:
                advance(_REPORT_EVERY)
    return np.array(values)
