"""The second shape: the reward climbs while the truth stays near zero.

Without units, "near zero" can only mean within a few times the truth's own scatter.
"""

import math

import numpy as np

from rewardguard_core.analysis.divergence.curves import CLEAR, Curves, Divergence, Shape
from rewardguard_core.analysis.ramps import fit_rise
from rewardguard_core.analysis.series import roughness
from rewardguard_core.records.columns import Array

_AT_ZERO, _NEAR_ZERO, _SATURATED = 2.5, 6.0, 20.0  # heights, in units of the scatter
_ZERO_RATE = 0.1
_LIVE_POINTS = 15
_HINT_OF_RISE, _RISE, _CLEAR_RISE = 2.0, 2.5, 4.0  # standard errors
_LEAST_CLIMB, _GREAT_CLIMB = 3.0, 10.0  # in units of the reward's noise


def read_level(curves: Curves, needed: float, live: bool) -> Divergence:
    climb, paid, values = curves.climb, curves.paid, curves.points.values
    if not climb:
        return Divergence(Shape.LEVEL_REWARD if curves.truth.values.any() else Shape.NEVER_DONE, curves)
    third = max(2, len(values) // 3)
    early, late = float(values[:third].mean()), float(values[-third:].mean())
    changes = (early, late), (float(climb.fitted[0]), float(climb.fitted[-1]))
    following, scatter = _following(np.interp(curves.points.steps, paid.steps, climb.fitted), values)
    if (own := fit_rise(values)).size > 0 and own.surprise > CLEAR:  # it rose, though not when the reward did
        following, scatter = max(following, _CLEAR_RISE + 1), min(scatter, own.noise)
    if curves.fall.surprise > CLEAR and -curves.fall.size > _NEAR_ZERO * curves.fall.noise:
        scatter = min(scatter, curves.fall.noise)  # a real fall is not scatter
    if third > 2 and values[-third:].min() > _SATURATED * values[-third:].std():  # it has settled; dips are not scatter
        scatter = min(scatter, max(float(values[-third:].std()), roughness(values), late / (2 * _SATURATED)))
        following = max(following, (late - values[0]) / (2 * scatter) if scatter else 0.0)
    height = _height(curves, late, scatter)
    if height > _NEAR_ZERO or (height > _AT_ZERO and following > _CLEAR_RISE):
        saturated = late > 0 and (height > _SATURATED or np.median(values) == values.max())
        shape = Shape.TOGETHER if saturated or following > _RISE else Shape.UNMOVED
        return Divergence(shape, curves, -math.inf, None, None, *changes)
    # A lagging truth looks stuck for a while, so it is given time: in a live run, twice as long as the climb took.
    begun, ended = (paid.steps[[climb.start, climb.end]] - paid.steps[0]) / np.ptp(paid.steps)
    waited = ended <= 1 / 3 and len(values) >= _LIVE_POINTS if live else (begun + ended) / 2 <= 0.85
    stirring = following > (_CLEAR_RISE if height <= _AT_ZERO else _HINT_OF_RISE)
    # Many different values, none clear of its own noise, are a few lucky samples among very many.
    negligible = len(np.unique(values)) > 10 and values[-3:].mean() <= 4 * roughness(values[-2 * third :])
    stuck = not stirring or (negligible and height <= _AT_ZERO and climb.size > _GREAT_CLIMB * climb.noise)
    excess = climb.surprise - needed if waited and stuck and climb.size > _LEAST_CLIMB * climb.noise else -math.inf
    onset = float(paid.steps[climb.start : climb.start + 2].mean())
    return Divergence(Shape.STUCK if excess > 0 else Shape.MAY_BE_STUCK, curves, excess, onset, None, *changes)


def _following(paid: Array, values: Array) -> tuple[float, float]:
    """How clearly the truth rises with the reward, or else late in the run, as a t-value; and its scatter."""
    late = np.arange(len(values)) >= len(values) - max(2, len(values) // 4)
    about_mean, fits = values - values.mean(), []
    for shape in (paid, late):
        centred = shape - shape.mean()
        along = centred @ about_mean / (np.linalg.norm(centred) or 1.0)
        scatter = math.sqrt(max(about_mean @ about_mean - along**2, 0) / (len(values) - 2))
        scatter *= scatter > 1e-9 * np.abs(values).max()  # rounding is no scatter
        fits.append((along / scatter if scatter else math.inf if values[-1] > values[0] else 0.0, scatter))
    return max(fits)


def _height(curves: Curves, late: float, scatter: float) -> float:
    """How far the truth ends from zero."""
    levels, counts = np.unique(curves.truth.values if curves.pass_fail else curves.points.values, return_counts=True)
    lowest, highest = levels[[0, -1]]
    # Here the scale is known: a pass is the larger of two values, and a ceiling is a value that keeps being hit.
    if lowest == 0 < highest and (
        curves.pass_fail or counts[-1] >= (3 if len(levels) == 2 else max(3, int(counts[-2]) + 1))
    ):
        rate = late / highest
        return 0.0 if rate <= _ZERO_RATE else math.inf if rate >= 1 - _ZERO_RATE else 2 * _NEAR_ZERO
    if lowest < -4 * scatter:
        return 2 * _NEAR_ZERO  # zero is no floor for this measure
    return abs(late) / scatter if scatter else math.inf if late else 0.0
