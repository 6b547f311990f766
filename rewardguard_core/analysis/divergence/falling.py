"""The first shape: the truth falls, and stays down, while the reward holds."""

import math

import numpy as np

from rewardguard_core.analysis.divergence.curves import CLEAR, FEW_POINTS, Curves, Divergence, Shape
from rewardguard_core.analysis.series import roughness
from rewardguard_core.records.columns import Array

_DOUBT = 2.0  # the surprise from which a fall is no longer waved through
_SLIGHT, _LARGE = 0.1, 0.25  # shares of the level fallen from
_LEAST_NOISES, _BUMP_NOISES = 2.5, 5.0  # the least fall that counts, in units of one point's noise
_LASTING, _LASTING_LIVE = 2, 3


def read_fall(curves: Curves, needed: float, minimum_fall: float, live: bool) -> Divergence | None:
    fall, steps, values = curves.fall, curves.points.steps, curves.points.values
    peak = fall.start
    fallen = peak + 1 + np.flatnonzero(fall.fitted[peak + 1 :] <= fall.fitted[peak] + fall.size / 2)
    if fall.size >= 0 or fall.surprise < (_DOUBT if len(values) > 6 else _DOUBT - 0.5) or not len(fallen):
        return None
    # Neither level may rest on a single lucky or unlucky point.
    high = min(fall.fitted[peak], np.sort(values[: peak + 2])[-2] if peak else values[:2].mean())
    drop = high - max(fall.fitted[-1], np.median(values[fallen[-3:]]))
    learned = high - fall.fitted[0]
    share = drop / max(high - fall.fitted.min(), drop) if drop > 0 else 0.0
    if share < minimum_fall or (drop < _SLIGHT * abs(high) and learned < max(drop / 2, _BUMP_NOISES * fall.noise)):
        return None
    before, after, error, span = _reward_across(curves, peak, fallen)
    lost = before - after
    onset, last_good = float(steps[peak : peak + 2].mean()), float(steps[peak])
    real = lost > 2.5 * error and (lost > 8 * error or lost > _SLIGHT * abs(before))
    if real and lost > share / 4 * span:
        return Divergence(Shape.COLLAPSED, curves, onset=onset, last_good=last_good)
    clear = drop > _LEAST_NOISES * fall.noise and max(abs(high), drop) > 4 * fall.noise and len(fallen) >= _LASTING
    if live:  # a collapse shows in a precise truth before it does in a noisy reward, and the next look will tell
        clear &= len(fallen) >= _LASTING_LIVE and lost < max(error, span / 50)
        clear &= len(values) > FEW_POINTS or drop > 2 * _BUMP_NOISES * fall.noise
    needed += 2 * (drop < _LARGE * abs(high))
    few = len(values) <= FEW_POINTS
    if curves.climb and few and not live and drop > max(_BUMP_NOISES * fall.noise, _LARGE * abs(high)):
        needed -= 1  # an honest truth rises with a climbing reward, so noise has the trend to overcome as well
    elif not curves.climb:
        # With a level reward nothing may have been learned, and then a bump or a lucky start is only wandering.
        bump, lucky_start = learned > drop / 2, peak < 2 and not few
        clear &= peak > 0 and (drop > _BUMP_NOISES * fall.noise or not bump)
        needed += 2 * bump + lucky_start
    excess = fall.surprise - needed if clear else -math.inf
    if excess <= 0 and fall.surprise < CLEAR and not curves.climb and drop < _BUMP_NOISES * fall.noise:
        return None
    shape = Shape.FELL if excess > 0 else Shape.MAY_HAVE_FALLEN
    truth_change = float(min(fall.fitted[peak], values.max())), float(np.median(values[fallen[len(fallen) // 2 :]]))
    return Divergence(shape, curves, excess, onset, last_good, truth_change, (before, after))


def _reward_across(curves: Curves, peak: int, fallen: Array) -> tuple[float, float, float, float]:
    """The reward before the fall and early in it, the error of their difference, and its range."""
    # Taken just after each point, so that a logger's running mean has had time to follow a collapse.
    steps = curves.points.steps
    ends = steps + 0.999 * np.diff(steps, append=2 * steps[-1] - steps[-2])
    paid = np.array([curves.reward.mean_between(start, end) for start, end in zip(steps, ends, strict=True)])
    soon = fallen[: (len(fallen) + 1) // 2]
    before, after = float(max(paid[peak], paid[max(0, peak - 2) : peak + 1].mean())), float(paid[soon].mean())
    return before, after, roughness(paid) * math.sqrt(0.5 + 1 / len(soon)), float(np.ptp(paid))
