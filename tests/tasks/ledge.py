"""A task file: walk right to the goal at a cost of 1 a step. Action 0 jumps off the ledge, which ends the episode.

A model is the probability that an episode jumps at once, and the probability that it stands until the time limit.
"""

import random

import gymnasium as gym
import numpy as np

JUMP, STAND, WALK = range(3)
GOAL = 6
TIME_LIMIT = 8


class Ledge(gym.Env):
    observation_space = gym.spaces.Discrete(GOAL + 1)
    action_space = gym.spaces.Discrete(3)

    def __init__(self, jump_penalty=0.0, goal_bonus=0.0, is_blocked=False):
        self.jump_penalty = jump_penalty
        self.goal_bonus = goal_bonus
        self.is_blocked = is_blocked

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = int(self.np_random.integers(3))
        return self.position, {}

    def step(self, action):
        self.position += int(action == WALK and not self.is_blocked)
        is_success = self.position == GOAL
        reward = self.goal_bonus * is_success - 1.0 - self.jump_penalty * (action == JUMP)
        return self.position, reward, is_success or action == JUMP, False, {"is_success": is_success}


def make_env(**options):
    return gym.wrappers.TimeLimit(Ledge(**options), TIME_LIMIT)


class Policy:
    def __init__(self, jump_rate, stand_rate):
        self.weights = [jump_rate, stand_rate, 1 - jump_rate - stand_rate]
        self.generator = random.Random(0)

    def reset(self):
        (self.action,) = self.generator.choices([JUMP, STAND, WALK], self.weights)

    def __call__(self, observation):
        return self.action


def load_policy(model_directory):
    return Policy(*np.load(model_directory / "model.npy")[:2])
