"""Which parts make up a reward, and which points of a run are truly the best."""

from dataclasses import dataclass

import numpy as np

from rewardguard_core.analysis.series import Series, roughness
from rewardguard_core.records.columns import Array

_Z_95 = 1.96
_MOST_ROWS = 5000
_EXACT = 1e-3  # of the reward's deviation: logs round their numbers


def weights(total: Series, parts: dict[str, Series]) -> dict[str, float] | None:
    """The weight of each part that has one, if the total is exactly a weighted sum of those logged beside it."""
    beside = {
        name: part.values
        for name, part in parts.items()
        if np.array_equal(part.steps, total.steps) and len(part) and np.ptp(part.values)
    }
    if not beside or len(total) < len(beside) + 3:
        return None
    rows = slice(None, None, max(1, len(total) // _MOST_ROWS))
    design = np.column_stack([values[rows] - values[rows].mean() for values in beside.values()])
    target = total.values[rows] - total.values[rows].mean()
    fitted = np.linalg.lstsq(design, target)[0]
    if (design @ fitted - target).std() > _EXACT * target.std():
        return None
    counted = np.abs(fitted) * design.std(axis=0) > _EXACT * target.std()
    return {name: float(weight) for name, weight, counts in zip(beside, fitted, counted, strict=True) if counts}


def gain(series: Series, since: float) -> float:
    """From just before `since` to the last quarter of what follows."""
    first, last = series.steps[[0, -1]]
    return series.mean_between(last - (last - since) / 4, last) - series.mean_between(
        since - (last - first) / 10, since
    )


@dataclass(frozen=True)
class Estimate:
    step: float
    value: float
    low: float
    high: float


def estimates(truth: Series, most: int) -> list[Estimate]:
    """The truth at each checkpoint with a 95% interval from its samples or, lacking those, the series' noise."""
    points = truth.means(starts := truth.starts(most))
    counts = np.diff(starts, append=len(truth))
    squares = np.add.reduceat((truth.values - np.repeat(points.values, counts)) ** 2, starts)
    # One made-up sample as wide as the whole run's, so that ten successes in ten are not a certainty.
    sampled: Array = np.sqrt((squares + truth.values.var()) / counts**2)
    noise = roughness(points.values) or points.values.std()  # most of the points may be equal
    margins = _Z_95 * np.where(counts > 1, sampled, noise)
    return [
        Estimate(float(step), float(value), float(value - margin), float(value + margin))
        for step, value, margin in zip(points.steps, points.values, margins, strict=True)
    ]
