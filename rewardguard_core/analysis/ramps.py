"""Fits a curve as straight ramps between level stretches, and says how surprising a change in it is.

Ramps cover a step and a slow slide alike. Every position of their corners is tried, by least squares.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from rewardguard_core.records.columns import Array

_MOST_CORRELATION = 0.8
_PRECISION = 1e-3  # of the values' range: a perfect fit is not infinitely sure


@dataclass(frozen=True)
class Change:
    """The fitted curve is level from point `end` on, having changed by `size` since point `start`."""

    start: int
    end: int
    size: float
    fitted: Array
    noise: float
    surprise: float  # -log10 of the chance that noise alone changes this much at one given place


@cache
def _ramps(count: int) -> tuple[Array, Array, Array]:
    """Each ramp's first and last point, and its shape, centred and of length 1."""
    starts, ends = np.triu_indices(count, 1)
    shapes = np.clip((np.arange(count) - starts[:, None]) / (ends - starts)[:, None], 0, 1)
    shapes -= shapes.mean(axis=1, keepdims=True)
    return starts, ends, shapes / np.linalg.norm(shapes, axis=1, keepdims=True)


def fit_rise(values: Array) -> Change:
    """The one ramp upward that fits best."""
    starts, ends, shapes = _ramps(len(values))
    best = int((shapes @ values).argmax())
    return _measure(values, shapes[[best]], int(starts[best]), int(ends[best]))


def fit_fall(values: Array) -> Change:
    """The last fall, allowing for one ramp before it, such as the rise of learning."""
    starts, ends, shapes = _ramps(len(values))
    along = shapes @ values
    alone = int(along.argmin())
    simple = _measure(values, shapes[[alone]], int(starts[alone]), int(ends[alone]))
    earlier = np.flatnonzero((starts == 0) | (starts == ends // 2) | (starts == ends // 4))
    overlap = shapes[earlier] @ shapes.T
    fall = (along - overlap * along[earlier, None]) / np.sqrt(np.maximum(1 - overlap**2, 1e-12))
    explained = np.where((fall < 0) & (ends[earlier, None] <= starts), along[earlier, None] ** 2 + fall**2, -1)
    first, second = np.unravel_index(explained.argmax(), explained.shape)
    if explained[first, second] < 0:
        return simple
    # Two ramps downward are one fall.
    rises = along[earlier[first]] > overlap[first, second] * along[second]
    start = starts[second] if rises else starts[earlier[first]]
    double = _measure(values, shapes[[earlier[first], second]], int(start), int(ends[second]))
    if simple.size < 0 and simple.noise < 1.5 * double.noise and simple.surprise > double.surprise:
        return simple
    return double


def _measure(values: Array, shapes: Array, start: int, end: int) -> Change:
    design = np.column_stack([np.ones(len(values)), *shapes])
    solver = np.linalg.pinv(design)
    fitted = design @ (solver @ values)
    residuals = values - fitted
    freedom = max(1, len(values) - 2 * len(shapes))  # a ramp's corners are chosen too
    floor = _PRECISION * (float(np.ptp(values)) or 1.0)
    noise = max(math.sqrt(residuals @ residuals / freedom), floor)
    # Neighbouring points that err together are worth fewer. The fit has absorbed some of that, which is added back.
    together = float(residuals[1:] @ residuals[:-1]) / (noise**2 * freedom) + len(shapes) / len(values)
    together = min(max(together, 0.0), _MOST_CORRELATION)
    error = (
        noise
        * float(np.linalg.norm((design[end] - design[start]) @ solver))
        * math.sqrt((1 + together) / (1 - together))
    )
    size = float(fitted[end] - fitted[start])
    return Change(start, end, size, fitted, noise, _surprise(size / error, freedom))


def _surprise(t: float, freedom: int) -> float:
    """Student's tail through Wallace's normal approximation, which spares importing SciPy for one number."""
    z = math.sqrt(freedom * math.log1p(t * t / freedom)) * (8 * freedom + 1) / (8 * freedom + 3)
    return -math.log10(max(math.erfc(z / math.sqrt(2)) / 2, 1e-300))
