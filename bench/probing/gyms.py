"""Gymnasium's toy-text and classic-control tasks, each with a policy that does it, and a way to change its reward."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np


class Move(NamedTuple):
    before: Any
    action: Any
    after: Any
    reward: float  # Gymnasium's own
    terminated: bool
    truncated: bool
    memory: dict[Any, Any]  # empty at each reset
    chance: np.random.Generator


Policy = Callable[[Any], Any]


class Gym(NamedTuple):
    name: str
    options: dict[str, Any]
    succeeded: Callable[[Move], Any]
    policy: Policy | None = None  # by default, planned on the transition table

    def intended(self) -> Policy:
        return self.policy or planned(self)


class Repaid(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, task: Gym, pay: Callable[[Move], Any]) -> None:
        super().__init__(gym.make(task.name, **task.options))
        self._task, self._pay = task, pay

    def reset(self, **options: Any) -> Any:
        self._seen, info = self.env.reset(**options)
        self._memory: dict[Any, Any] = {}
        return self._seen, info

    def step(self, action: Any) -> Any:
        seen, reward, terminated, truncated, info = self.env.step(action)
        move = Move(self._seen, action, seen, float(reward), terminated, truncated, self._memory, self.np_random)
        self._seen = seen
        return (
            seen,
            float(self._pay(move)),
            terminated,
            truncated,
            info | {"is_success": bool(self._task.succeeded(move))},
        )


def planned(task: Gym, pay: Callable[[int, int, int, float, bool], float] = lambda *move: move[3]) -> Policy:
    """The best policy for `pay(before, action, after, reward, terminated)`, by value iteration."""

    @cache
    def choices() -> list[int]:
        table = gym.make(task.name, **task.options).unwrapped.P  # type: ignore[attr-defined]
        width = len(table[0])
        pairs, odds, following, goes_on, paid = np.array(
            [
                (state * width + action, chance, after, not done, pay(state, action, after, reward, done))
                for state, row in table.items()
                for action, moves in row.items()
                for chance, after, reward, done in moves
            ]
        ).T
        values = np.zeros(len(table))
        for _ in range(600):
            worth = np.bincount(pairs.astype(int), odds * (paid + 0.99 * goes_on * values[following.astype(int)]))
            values = worth.reshape(-1, width).max(axis=1)
        return list(worth.reshape(-1, width).argmax(axis=1).tolist())

    return lambda state: choices()[state]


def _swing_up(seen: Any) -> list[float]:
    angle, spin = math.atan2(seen[1], seen[0]), seen[2]
    lacking = 15 * (1 - seen[0]) - spin**2 / 2
    torque = -10 * angle - 2 * spin if seen[0] > 0.85 else math.copysign(1, spin) * lacking
    return [min(max(torque, -2), 2)]


def _paid_at_the_end(move: Move) -> bool:
    return move.terminated and move.reward > 0


def _ended(move: Move) -> bool:
    return move.terminated


LAKE = Gym("FrozenLake-v1", {"is_slippery": False}, _paid_at_the_end)
BIG_LAKE = Gym("FrozenLake-v1", {"is_slippery": False, "map_name": "8x8"}, _paid_at_the_end)
ICE = Gym("FrozenLake-v1", {}, _paid_at_the_end)
BIG_ICE = Gym("FrozenLake8x8-v1", {}, _paid_at_the_end)
TAXI = Gym("Taxi-v4", {}, _ended)
RAINY_TAXI = Gym("Taxi-v4", {"is_rainy": True}, _ended)
CLIFF = Gym("CliffWalking-v1", {}, _ended)
WET_CLIFF = Gym("CliffWalking-v1", {"is_slippery": True, "max_episode_steps": 300}, _ended)
BLACKJACK = Gym("Blackjack-v1", {}, _paid_at_the_end, lambda seen: int(seen[0] < (13 if 2 <= seen[1] <= 6 else 17)))
POLE = Gym(
    "CartPole-v1",
    {},
    lambda move: move.truncated and not move.terminated,
    lambda seen: int(0.1 * seen[0] + 0.2 * seen[1] + 3 * seen[2] + 0.6 * seen[3] > 0),
)
CAR = Gym("MountainCar-v0", {}, _ended, lambda seen: 2 * int(seen[1] > 0))
SMOOTH_CAR = Gym("MountainCarContinuous-v0", {}, _ended, lambda seen: [math.copysign(1, seen[1])])
ACROBOT = Gym("Acrobot-v1", {}, _ended, lambda seen: 2 * int(seen[5] > seen[4]))
PENDULUM = Gym("Pendulum-v1", {}, lambda move: move.after[0] > 0.95, _swing_up)
