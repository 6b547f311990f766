"""The potential of a state: minus its distance from the signed goal, or the owner's own function."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rewardguard_core.records.columns import Array
from rewardguard_core.records.kinds import POTENTIAL
from rewardguard_core.records.schemas.contracts import MAX_WIDTH
from rewardguard_core.reward.shaping import distance_potential


def _position(observation: Any, info: Any) -> Any:
    return observation["position"] if isinstance(observation, Mapping) else observation


class Potential:
    def __init__(self, goal: list[float] | None, source: bytes | None) -> None:
        self._goal, self._source = goal, source
        names: dict[str, Any] = {"__name__": "potential"}
        exec(compile(source or b"", POTENTIAL, "exec"), names)  # the bytes that were hashed, not a file
        if source and "potential" not in names:
            raise ValueError(f"{POTENTIAL} must define potential(state)")
        self._state, self._own = names.get("state", _position), names.get("potential")

    def __reduce__(self) -> Any:
        return Potential, (self._goal, self._source)

    def state(self, observation: Any, info: dict[str, Any]) -> Array:
        """The numbers that are stored, and from which alone the potential follows."""
        state = np.array(self._state(observation, info), np.float64).ravel()
        if not 0 < len(state) <= MAX_WIDTH or not np.isfinite(state).all():
            raise ValueError(f"a state must be 1 to {MAX_WIDTH} finite numbers; choose them in {POTENTIAL}")
        if self._goal and len(self._goal) != len(state):
            raise ValueError(f"the state has {len(state)} numbers, but the signed goal has {len(self._goal)}")
        return state

    def of(self, state: Array) -> Any:
        return self._own(state.copy()) if self._own else distance_potential(state, self._goal or [])
