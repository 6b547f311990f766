"""Potential-based shaping: a step earns gamma times the next potential, less the last."""

from pathlib import Path
from typing import Any

import numpy as np

from rewardguard_core.records.columns import Array
from rewardguard_core.records.schemas.contracts import ShapingPolicy
from rewardguard_core.records.schemas.rewards import Bounds
from rewardguard_core.verdict import Refusal


def distance_potential(states: Array, goal: list[float]) -> Any:
    return -np.sqrt(np.square(states - goal).sum(axis=-1))


def is_terminal(policy: ShapingPolicy, terminated: Any, truncated: Any) -> Any:
    """A terminal state's potential counts as 0."""
    return terminated | (truncated & policy.truncation_is_terminal)


def shaping_reward(gamma: float, before: Any, after: Any) -> Any:
    return gamma * after - before


def in_range(policy: ShapingPolicy, potential: Any) -> Any:
    if (bounds := policy.potential_range) is None:
        return np.isfinite(potential)
    return (bounds.minimum <= potential) & (potential <= bounds.maximum)


def largest_shaping(gamma: float, potentials: Bounds) -> float:
    ends = (potentials.minimum, potentials.maximum)
    return float(max(abs(shaping_reward(gamma, before, after)) for before in ends for after in (*ends, 0.0)))


def require_reachable_bound(policy: ShapingPolicy, path: Path) -> None:
    """Otherwise an honest episode that ends far from the goal would break the bound in mid-training."""
    if policy.potential_range:
        largest = largest_shaping(policy.gamma, policy.potential_range)
        if largest > policy.max_abs_shaping_reward:
            raise Refusal(f"within potential_range a step can earn {largest:g}, above max_abs_shaping_reward", path)


def objection_to_discount(policy: ShapingPolicy, gamma: float) -> str | None:
    """With any other discount, shaping no longer leaves the best policy as it was."""
    if abs(gamma - policy.gamma) > (0.0 if policy.schema_version else policy.replay_tolerance):
        return f"the learner's gamma is {gamma!r}, but the shaping is signed for {policy.gamma!r}"
    return None


def discounted(rewards: Any, gamma: float) -> float:
    return float(np.dot(rewards, gamma ** np.arange(len(rewards))))
