"""Observe-only mode: records the numbers in `info` beside each reward, so that a contract can be drafted from them."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from rewardguard_core.capture.chain import chain_for, own_chain
from rewardguard_core.capture.receipted import FLAGS, REALS
from rewardguard_core.records.kinds import OBSERVED_TERMS
from rewardguard_core.records.schemas.receipts import Observation
from rewardguard_core.workspace import Folder, Workspace

_NUMBERS = REALS | FLAGS


def _numbers(source: Mapping[Any, Any], prefix: str = "") -> dict[str, float]:
    found = {}
    for name, value in source.items():
        if type(value) in _NUMBERS and isinstance(name, str) and math.isfinite(value):
            found[prefix + name] = float(value)
        elif isinstance(value, Mapping) and not prefix:
            found |= _numbers(value, f"{name}.")
    return found


class ObserveTerms(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Changes nothing. `rewardguard draft RUN` writes the contract."""

    def __init__(self, env: gym.Env[Any, Any], run: str, *, workspace: Folder = None) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, run=run, workspace=workspace)
        gym.Wrapper.__init__(self, env)
        self._where, self._steps = (str(Workspace.at(workspace).root), run), 0
        chain_for(*self._where)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._steps = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._steps += 1
        if math.isfinite(reward := float(result[1])):
            chain_for(*self._where).attach(OBSERVED_TERMS, Observation(self._steps, reward, _numbers(result[4])))
        return result

    def close(self) -> None:
        if chain := own_chain(*self._where):
            chain.seal()
        super().close()


observe = ObserveTerms
