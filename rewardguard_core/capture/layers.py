"""Reaches the wrappers inside an environment, a Gymnasium vector, or a Stable-Baselines3 `VecEnv`."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv


def tell(env: Any, method: str, *arguments: Any) -> list[Any]:
    """Call the outermost wrapper that has `method`, in each environment. Returns nothing if none has it."""
    if isinstance(env, gym.Env):
        return [env.get_wrapper_attr(method)(*arguments)] if env.has_wrapper_attr(method) else []
    # A vector that simulates its environments as arrays has none to call.
    if not (call := getattr(env.unwrapped, "call", None) if isinstance(env, VectorEnv) else env.env_method):
        return []
    if not any(found := call("has_wrapper_attr", method)):
        return []
    if not all(found):
        raise ValueError("only some of the environments in this vector pay a signed reward; wrap them all alike")
    return list(call(method, *arguments))
