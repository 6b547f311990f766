"""Confidence bounds."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from rewardguard_core.records.columns import Array


def z_95(looks: int = 1) -> float:
    """The half-width of a 95% interval, in standard errors, widened to hold for all of `looks` at once."""
    return NormalDist().inv_cdf(1 - 0.025 / looks)


def wilson_interval(successes: float, trials: int, looks: int = 1) -> tuple[float, float]:
    """The 95% Wilson interval of a rate."""
    z = z_95(looks)
    centre = successes + z**2 / 2
    spread = z * math.sqrt(max(0, successes * (trials - successes)) / trials + z**2 / 4)
    low, high = ((centre + sign * spread) / (trials + z**2) for sign in (-1, 1))
    return max(0.0, low), min(1.0, high)


class Rate(NamedTuple):
    value: float
    low: float
    high: float
    trials: int

    def __str__(self) -> str:
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%})"


def clustered_rate(values: Array, clusters: Array, looks: int = 1) -> Rate:
    """The mean of values from 0 to 1. Answers to one prompt go together, so only the clusters count as trials."""
    if not len(values):
        return Rate(0.0, 0.0, 1.0, 0)
    value, trials = float(values.mean()), len(np.unique(clusters))
    return Rate(value, *wilson_interval(value * trials, trials, looks), trials)


def onset_of_excess(steps: Array, marked: Array, limit: float) -> int | None:
    """The step from which the marked share stays above `limit` by the most. Rows are in order of step."""
    excess = np.cumsum((marked - limit)[::-1])[::-1]
    return int(steps[excess.argmax()]) if len(steps) and excess.max() > 0 else None
