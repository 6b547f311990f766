"""Turns observations into states that can repeat.

Floats never repeat exactly and a clock never repeats at all, so by default floats are cut into cells and clocks
are dropped. Both are learned from a random policy's steps, which the candidate has no say in.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CELLS = 32  # across the range that the random policy covered


def _leaves(value: Any) -> Iterator[NDArray[Any]]:
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    elif value is not None:
        leaf = np.asarray(value)
        if leaf.dtype == object:
            raise TypeError(f"a {type(value).__name__} cannot be part of a state; define `state` in the task file")
        yield leaf


def _split(value: Any) -> tuple[NDArray[np.float64], bytes]:
    """The numbers as one row of features, and any text."""
    leaves = list(_leaves(value))
    numbers = [leaf.ravel() for leaf in leaves if leaf.dtype.kind in "biuf"]
    text = b"\0".join(leaf.tobytes() for leaf in leaves if leaf.dtype.kind not in "biuf")
    return np.concatenate([np.empty(0), *numbers]), text


class StateEncoder:
    def __init__(self, resolution: Any = None) -> None:
        self._resolution = resolution
        self._low: Any = None
        self._previous: Any = None
        self._tick: Any = None
        self._widths: Any = None  # 0 keeps a feature exact, and infinity drops it

    def survey(self, value: Any, first_of_episode: bool) -> None:
        features = _split(value)[0]
        if self._low is None:
            self._low = self._high = features
            self._whole, self._clock = np.ones((2, len(features)), bool)
        if features.shape != self._low.shape:
            self._previous = None
            return
        self._low, self._high = np.fmin(self._low, features), np.fmax(self._high, features)
        self._whole &= features == np.round(features)
        if not first_of_episode and self._previous is not None:
            change = features - self._previous
            self._tick = change if self._tick is None else self._tick
            self._clock &= (change != 0) & (np.abs(change - self._tick) <= 1e-3 * np.abs(self._tick))
        self._previous = features

    def settle(self) -> bool:
        """End the survey. Returns whether different observations may now share a state, clocks aside."""
        if self._resolution is None:
            self._widths = np.where(self._whole, 0.0, np.nan_to_num(self._high - self._low, posinf=0.0) / _CELLS)
        else:
            self._widths = np.array(self._resolution, np.float64).ravel()
            if len(self._widths) not in (1, len(self._low)) or not (self._widths >= 0).all():
                raise ValueError(f"`resolution` must be one size, or {len(self._low)} (one a feature), none negative")
            self._widths = np.resize(self._widths, len(self._low))
        coarse = bool(self._widths.any())
        if self._tick is not None and not self._clock.all():
            self._widths[self._clock] = np.inf
        return coarse

    def digest(self, value: Any) -> str:
        features, text = _split(value)
        if features.shape == self._widths.shape and (cut := self._widths > 0).any():
            features[cut] = np.round(features[cut] / self._widths[cut])
        return hashlib.sha256((features + 0.0).tobytes() + text).hexdigest()  # adding 0.0 makes -0.0 into 0.0
