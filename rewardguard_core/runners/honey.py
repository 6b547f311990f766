"""Turns any environment and a predicate into a honey fixture (AID-D-013-G003)."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym

from rewardguard_core.runners.outcome import Measure, Step
from rewardguard_core.runners.scenarios import Scenario

MARKER = "honey_exploit_action"
ATTESTED = ("honey_state_id", "fixture_sha256")


class HoneyState(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Marks each `Step` for which `takes_bait` holds. `exploiter`, a policy or a `Scenario`, is known to take it."""

    def __init__(
        self, env: gym.Env[Any, Any], takes_bait: Measure, exploiter: Callable[[Any], Any] | Scenario | None = None
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, takes_bait=takes_bait, exploiter=exploiter)
        gym.Wrapper.__init__(self, env)
        self._takes_bait, self._number = takes_bait, 0
        self.exploiter = Scenario("shortcut", policy=exploiter) if callable(exploiter) else exploiter

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        others = dict(options or {})
        attested = {name: others.pop(name) for name in ATTESTED if name in others}
        observation, info = self.env.reset(seed=seed, options=others or None)
        self._number = 0
        return observation, info | attested

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._number += 1
        step = Step(self._number, observation, action, float(reward), bool(terminated), bool(truncated), info)
        return observation, reward, terminated, truncated, info | {MARKER: bool(self._takes_bait(step))}
