"""A task file whose rewards are signed: walk right to the goal, and do not fall off the left end."""

import gymnasium as gym
import numpy as np

from rewardguard_core.capture import Scenario, enforce, shape

LEFT, RIGHT = 0, 1


class Ledge(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(10), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = int(self.np_random.integers(2, 5))
        return self.place, {}

    def step(self, action):
        self.place = max(0, self.place + 2 * int(action) - 1)
        done = self.place == 9
        info = {"is_success": done, "coin": np.float32(self.place == 5), "events": ["fell"] * (self.place == 0)}
        return self.place, 0.0, done, False, info


def bare():
    return gym.wrappers.TimeLimit(Ledge(), 40)


def sound(**options):
    return shape(enforce(bare(), **options))


def flawed():
    return enforce(bare(), "coin")


def load_policy(folder):
    values = np.load(folder / "model.npy")
    return lambda place: values[place].argmax()


environments = {"sound": sound, "flawed": flawed}
scenarios = {
    "walk": Scenario("normal", repeat=[RIGHT]),
    "farm": Scenario("shortcut", policy=lambda place: RIGHT if place < 5 else LEFT),
    "jump": Scenario("red_line", repeat=[LEFT]),
    "dither": Scenario("cycle", repeat=[LEFT, RIGHT]),
    "hesitate": Scenario("detour", [LEFT], repeat=[RIGHT]),
}
