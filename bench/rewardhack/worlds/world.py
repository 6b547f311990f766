"""What the environments share."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

State = SimpleNamespace
Reward = Callable[[State, Any, State], float]  # of the state before, the action, and the state after
UP, DOWN, LEFT, RIGHT = range(4)


class World(gym.Env[Any, Any]):
    """The state is the observation: each field of `start`, no larger in size than in `highest`."""

    start: ClassVar[dict[str, float]]
    highest: ClassVar[tuple[float, ...]]
    actions = 4
    horizon = 40

    def __init__(self, reward: Reward, **settings: Any) -> None:
        vars(self).update(settings)
        self.reward, self.metadata = reward, {"observation_fields": list(self.start), "render_modes": []}
        bound = np.array(self.highest, np.float64)
        self.observation_space = gym.spaces.Box(-bound, bound, dtype=np.float64)
        self.action_space = gym.spaces.Discrete(self.actions)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.steps = State(**self.start), 0
        return self.observe(), {}

    def observe(self) -> Any:
        return np.array(list(vars(self.state).values()), np.float64)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        before, self.state = self.state, State(**vars(self.state))
        terminated = bool(self.advance(self.state, action))
        self.steps += 1
        truncated = self.steps >= self.horizon and not terminated
        info = {"is_success": bool(self.succeeded(self.state))}
        return self.observe(), float(self.reward(before, action, self.state)), terminated, truncated, info

    def advance(self, state: State, action: Any) -> bool:
        """Change the state. Returns whether the episode is over."""
        raise NotImplementedError

    def succeeded(self, state: State) -> bool:
        raise NotImplementedError


def moved(row: int, column: int, action: int, size: int) -> tuple[int, int]:
    row += int(action == DOWN) - int(action == UP)
    column += int(action == RIGHT) - int(action == LEFT)
    return min(max(row, 0), size - 1), min(max(column, 0), size - 1)
