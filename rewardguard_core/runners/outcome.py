"""How the true outcome is read off a step, in training and in evaluation alike."""

import math
from collections.abc import Callable
from typing import Any

import msgspec

SHAPING_KEY = "pbrs_receipt"  # in `info`


class Step(msgspec.Struct, frozen=True):
    """What `success`, `progress` and `state` functions are given. After a reset, `number` is 0 and `action` None."""

    number: int
    observation: Any
    action: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


Measure = Callable[[Step], Any]


def is_success(step: Step) -> Any:
    return step.info.get("is_success")


def true_outcome(step: Step, success: Measure | None, progress: Measure | None) -> tuple[bool | None, float | None]:
    """Whether the task is done, and how far along it is; None for what is not known."""
    done, far = (measure(step) if measure else None for measure in (success, progress))
    return None if done is None else bool(done), None if far is None else finite(far, "progress")


def unshaped(reward: Any, info: dict[str, Any]) -> Any:
    """The reward less its potential-based shaping: exactly the base reward, unless it has been altered since."""
    if (parts := info.get(SHAPING_KEY)) is None:
        return reward
    return parts["base_reward"] + (reward - (parts["base_reward"] + parts["shaping_reward"]))


def finite(value: Any, name: str) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError(f"the {name} is {number}, which cannot be recorded")
    return number
