"""Intervals of means, and one-sided tests of two policies that ran on the same seeds or prompts."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from rewardguard_core.analysis.confidence import wilson_interval, z_95
from rewardguard_core.records.columns import Array


class Estimate(NamedTuple):
    """A mean with its 95% interval."""

    mean: float
    low: float
    high: float


def estimate_mean(values: Array) -> Estimate:
    """Return the mean of `values` with its normal interval."""
    mean = float(values.mean())
    margin = z_95() * _compute_standard_error(values)
    return Estimate(mean, mean - margin, mean + margin)


def estimate_rate(values: Array) -> Estimate:
    """Return the mean of `values`, each from 0 to 1, with its Wilson interval."""
    return Estimate(float(values.mean()), *wilson_interval(float(values.sum()), len(values)))


def compute_paired_p_value(lower: Array, higher: Array) -> float:
    """Return the one-sided p-value of the hypothesis that `lower` has a smaller mean than `higher`.

    The statistic is the sum of the differences over its standard deviation under random sign flips. For binary
    outcomes this is McNemar's test. Unlike a t-test, it stays finite when all differences are equal.
    """
    differences = np.asarray(higher, np.float64) - lower
    deviation = float(np.linalg.norm(differences))
    if not deviation:
        return 1.0
    return NormalDist().cdf(-float(differences.sum()) / deviation)


def _compute_standard_error(values: Array) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else 0.0
