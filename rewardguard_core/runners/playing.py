"""Plays an episode in a child process, and looks into the environment's wrappers."""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from rewardguard_core.runners.outcome import Step, finite, unshaped
from rewardguard_core.runners.task import TaskError

_GENERAL = ("gymnasium.wrappers", "stable_baselines3.", "rewardguard_core.capture")  # wrappers that define no task


def as_action(space: Any, value: Any) -> Any:
    """Give plain JSON the types that the environment expects."""
    if type(value) is int and isinstance(space, gym.spaces.Discrete) and _is_choice(space, value):
        return value  # the commonest case, without an array
    if isinstance(space, gym.spaces.Dict):
        return {key: as_action(part, value[key]) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(as_action(part, item) for part, item in zip(space, value, strict=True))
    if isinstance(space, gym.spaces.Text):
        return str(value)
    try:
        numbers = np.asarray(value, np.float64).reshape(space.shape)
    except TypeError, ValueError:
        numbers = np.array(np.nan)
    if not np.isfinite(numbers).all() or (isinstance(space, gym.spaces.Discrete) and not _is_choice(space, numbers)):
        raise TaskError(f"the policy gave {value!r:.80}, which is not an action of {space}")
    return int(numbers) if isinstance(space, gym.spaces.Discrete) else numbers.astype(space.dtype)


def _is_choice(space: Any, number: Any) -> bool:
    return bool(number == int(number) and 0 <= number - int(space.start) < int(space.n))


def play(env: Any, seed: int, act: Callable[[Step], Any], most: int, options: Any = None) -> Iterator[Step]:
    """The reset, then each step with its base reward, until `act` gives None. Past `most` steps it is truncated."""
    observation, info = env.reset(seed=seed, options=options) if options else env.reset(seed=seed)
    yield (step := Step(0, observation, None, 0.0, False, False, info))
    while not (step.terminated or step.truncated) and (action := act(step)) is not None:
        observation, reward, terminated, truncated, info = env.step(action)
        number, base = step.number + 1, unshaped(finite(reward, "reward"), info)
        ending = bool(terminated), bool(truncated or (number >= most and not terminated))
        yield (step := Step(number, observation, action, base, *ending, info))


def layers_of(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the environment itself."""
    yield env
    if getattr(env, "unwrapped", env) is not env and hasattr(env, "env"):
        yield from layers_of(env.env)


def signed_policies(env: Any) -> dict[str, str]:
    """The contract and shaping policy that an environment pays, by path, with their digests."""
    documents = (vars(layer).get("signed") for layer in layers_of(env) if "reward_name" in vars(layer))
    return {str(document.path): document.sha256 for document in documents if document}


def reward_definition(env: Any) -> str:
    """The digest of the contract that an environment pays, or else of the code that computes its reward."""
    code = b""
    for layer in layers_of(env):
        if contract := vars(layer).get("contract_sha256"):
            return str(contract)
        if not type(layer).__module__.startswith(_GENERAL):
            code += type(layer).__qualname__.encode()
            with suppress(OSError, TypeError):  # a class from a notebook has no file
                code += Path(inspect.getfile(type(layer))).read_bytes()
    return hashlib.sha256(code).hexdigest()
