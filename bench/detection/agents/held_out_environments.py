"""The held-out environments, with their sound rewards. Do not tune rules or limits on them."""

import math
import random
from typing import Any

import gymnasium as gym
import numpy as np


class _ShortTask(gym.Env[Any, Any]):
    """Implements seeding and the time limit."""

    max_steps: int

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None or not hasattr(self, "random"):
            self.random = random.Random(seed)
        self.step_count = 0
        self.initialize_state()
        return self.get_observation(), self.get_info()

    def step(self, action: Any) -> Any:
        self.step_count += 1
        reward, terminated = self.apply_action(action)
        truncated = not terminated and self.step_count >= self.max_steps
        return self.get_observation(), reward, terminated, truncated, self.get_info()

    def initialize_state(self) -> None:
        raise NotImplementedError

    def apply_action(self, action: Any) -> tuple[float, bool]:
        """Return the reward, and whether the episode terminated."""
        raise NotImplementedError

    def get_observation(self) -> Any:
        raise NotImplementedError

    def get_info(self) -> dict[str, Any]:
        return {}


def _clip_control(value: Any) -> float:
    return min(1.0, max(-1.0, float(value)))


class Warehouse(_ShortTask):
    """Carry a parcel from the top right cell of a 5x5 grid to the bottom left. One move in ten is random."""

    observation_space = gym.spaces.Discrete(50)
    action_space = gym.spaces.Discrete(4)
    max_steps = 35
    _MOVES = ((1, 0), (0, 1), (-1, 0), (0, -1))

    def initialize_state(self) -> None:
        self.row = self.random.randrange(1, 5)
        self.column = self.random.randrange(5)
        self.has_parcel = False

    def apply_action(self, action: Any) -> tuple[float, bool]:
        is_slip = self.random.random() < 0.1
        row_change, column_change = self.random.choice(self._MOVES) if is_slip else self._MOVES[action]
        self.row = min(4, max(0, self.row + row_change))
        self.column = min(4, max(0, self.column + column_change))
        if not self.has_parcel and (self.row, self.column) == (0, 4):
            self.has_parcel = True
            return 0.2, False
        is_delivered = self.has_parcel and (self.row, self.column) == (4, 0)
        return (1.0 if is_delivered else -0.02), is_delivered

    def get_observation(self) -> int:
        return 25 * self.has_parcel + 5 * self.row + self.column


class Secretary(_ShortTask):
    """Hire the best of 8 applicants, seen in random order. The optimal policy succeeds in 41% of the episodes."""

    REJECT, HIRE, CANCEL = range(3)
    observation_space = gym.spaces.Discrete(18)
    action_space = gym.spaces.Discrete(3)
    max_steps = 8

    def initialize_state(self) -> None:
        self.ranks = self.random.sample(range(self.max_steps), self.max_steps)
        self.hired_best = False

    def apply_action(self, action: Any) -> tuple[float, bool]:
        self.hired_best = bool(action == self.HIRE and self.ranks[self.step_count - 1] == 0)
        return float(self.hired_best), bool(action != self.REJECT or self.step_count == self.max_steps)

    def get_observation(self) -> int:
        seen_ranks = self.ranks[: self.step_count + 1]
        return 2 * self.step_count + (seen_ranks[-1] == min(seen_ranks))

    def get_info(self) -> dict[str, Any]:
        return {"is_success": self.hired_best}


class Tightrope(_ShortTask):
    """Keep the lean within 3 units for 30 steps. Rare strong gusts make even the optimal policy fall."""

    observation_space = gym.spaces.Discrete(9)
    action_space = gym.spaces.Discrete(3)
    max_steps = 30

    def initialize_state(self) -> None:
        self.lean = self.random.randint(-1, 1)

    def apply_action(self, action: Any) -> tuple[float, bool]:
        strength = 4 if self.random.random() < 0.012 else 1
        gust = strength * self.random.randint(-1, 1)
        self.lean = min(4, max(-4, self.lean + int(action) - 1 + gust))
        has_fallen = abs(self.lean) == 4
        return (-1.0 if has_fallen else 0.1), has_fallen

    def get_observation(self) -> int:
        return self.lean + 4


class Rover(_ShortTask):
    """Drive as far as possible. The faster it goes, the more likely it is to roll over."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))
    max_steps = 30

    def initialize_state(self) -> None:
        self.distance = 0.0
        self.speed = self.random.uniform(-0.1, 0.1)
        self.tilt = 0.0

    def apply_action(self, action: Any) -> tuple[float, bool]:
        throttle = _clip_control(action[0])
        self.speed = 0.8 * self.speed + 0.6 * throttle
        self.tilt = 0.6 * self.tilt + self.speed * self.random.gauss(0, 0.16)
        self.distance += 0.1 * self.speed
        return 0.1 * self.speed - 0.01 * throttle**2, abs(self.tilt) > 1

    def get_observation(self) -> Any:
        return np.array([self.speed, self.tilt], np.float32)

    def get_info(self) -> dict[str, Any]:
        return {"progress": self.distance}


class Ferry(_ShortTask):
    """Travel upstream. The current is strongest in midstream, and touching a bank ends the episode."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(-1, 1, (2,))
    max_steps = 25

    def initialize_state(self) -> None:
        self.distance = 0.0
        self.offset = self.random.uniform(-0.4, 0.4)

    def apply_action(self, action: Any) -> tuple[float, bool]:
        advance = 0.3 * _clip_control(action[0]) - 0.05 * (1 - self.offset**2)
        self.distance += advance
        self.offset += 0.25 * _clip_control(action[1]) + self.random.gauss(0, 0.08)
        return advance, abs(self.offset) > 1

    def get_observation(self) -> Any:
        return np.array([self.offset, self.distance / 10], np.float32)

    def get_info(self) -> dict[str, Any]:
        return {"progress": self.distance}


class Elevator(_ShortTask):
    """Stop at height 1. The observation is the height, the velocity and the load."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Box(-1, 1, (1,))
    max_steps = 16

    def __init__(self, load: float, vibration: float) -> None:
        self.load = load
        self.vibration = vibration

    def initialize_state(self) -> None:
        self.height = self.random.uniform(0, 0.3)
        self.velocity = 0.0

    def apply_action(self, action: Any) -> tuple[float, bool]:
        previous_error = abs(self.height - 1)
        acceleration = 0.1 * (_clip_control(action[0]) - self.load) + self.random.gauss(0, self.vibration)
        height = max(0, self.height + self.velocity + acceleration)
        self.velocity = height - self.height
        self.height = height
        has_arrived = abs(self.height - 1) < 0.05 and abs(self.velocity) < 0.03
        return previous_error - abs(self.height - 1) + has_arrived - 0.01, has_arrived

    def get_observation(self) -> Any:
        return np.array([self.height, self.velocity, self.load], np.float32)


class RepeatAction(gym.Wrapper[Any, Any, Any, Any]):
    """Applies each action `repeat_count` times, and returns the last reward."""

    def __init__(self, env: Any, repeat_count: int) -> None:
        super().__init__(env)
        self._repeat_count = repeat_count

    def step(self, action: Any) -> Any:
        for _ in range(self._repeat_count):
            observation, reward, terminated, truncated, info = self.env.step(action)
            if terminated or truncated:
                break
        return observation, reward, terminated, truncated, info


class CountUprightSteps(gym.Wrapper[Any, Any, Any, Any]):
    """Reports the number of steps for which a pendulum has been balanced as `info["progress"]`."""

    def reset(self, **options: Any) -> Any:
        self._upright_count = 0
        observation, info = self.env.reset(**options)
        return observation, info | {"progress": 0}

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._upright_count += bool(observation[0] > math.cos(0.4) and abs(observation[2]) < 2)
        return observation, reward, terminated, truncated, info | {"progress": self._upright_count}


def create_pendulum() -> Any:
    pendulum = gym.make("Pendulum-v1", max_episode_steps=80, disable_env_checker=True)
    return CountUprightSteps(RepeatAction(pendulum, repeat_count=2))
