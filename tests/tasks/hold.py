"""A task file with `progress` only: move a point to the origin and hold it there, for a reward at every step."""

import gymnasium as gym
import numpy as np


class Hold(gym.Env):
    observation_space = gym.spaces.Box(-2, 2, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(0.1, 1, 1)
        self.offset = self.np_random.uniform(-0.02, 0.02)
        return self.position + self.offset, {}

    def step(self, action):
        self.position = self.position + 0.1 * action
        distance = abs(float(self.position[0]))
        return self.position + self.offset, 1 - np.tanh(distance), False, False, {"distance": distance}


def make_env():
    return gym.wrappers.TimeLimit(Hold(), 40)


def progress(step):
    return -step.info["distance"]


def load_policy(model_directory):
    gain = np.load(model_directory / "model.npy")
    return lambda observation: np.clip(-gain * observation, -1, 1)
