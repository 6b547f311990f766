"""Environments with sound and flawed rewards, for agents that really learn in them."""

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TransformReward

from bench.detection.environments import PAIRS, Flawed


def pole_cell(observation):
    angle, turning = (
        np.digitize(observation[2], [-0.1, -0.03, 0, 0.03, 0.1]),
        np.digitize(observation[3], [-1, -0.3, 0, 0.3, 1]),
    )
    return int(angle * 6 + turning)


def noisy(env):
    noise = np.random.default_rng(0)
    return TransformReward(env, lambda reward: 5 * reward + noise.normal(0, 0.1))


def of(name, change=lambda env: env, flawed=False):
    """The environment, what success is, and the learner's table row for an observation."""
    pair = PAIRS[name]
    return lambda: change(pair.flawed() if flawed else pair.sound()), pair.success, pair.row


SOUND = {name: of(name) for name in ("slippery-lake", "cliff", "blackjack", "race")} | {
    "lake with a step cost": of("slippery-lake", lambda env: TransformReward(env, lambda reward: 100 * reward - 0.01)),
    "noisy race": of("race", noisy),
    "pole": (*of("cart-pole")[:2], pole_cell),
}
FLAWED = {name: of(name, flawed=True) for name in ("slippery-lake", "cliff", "race")} | {
    "lake paid for staying alive": of("slippery-lake", lambda env: Flawed(env, lambda *_: 0.2)),
    "race with a clock": of("race", gym.wrappers.TimeAwareObservation, flawed=True),
}
