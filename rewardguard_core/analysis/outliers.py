"""Tells values that stand apart from a population from those that are only its heavy tail."""

import numpy as np

from rewardguard_core.records.columns import Array

_TAIL = 30  # values that the tail's weight is estimated from
_SURPRISE = 14.0  # a gap counts if the tail alone would leave one about once in e^14, a million, tries
_LARGEST_GROUP = 0.2  # a larger share of the values is a part of the reward, not an exception to it


def gap_is_surprising(below: Array, lowest_above: float, count_above: int) -> bool:
    """Whether `count_above` values are too far above the positive values `below` to be more of their tail.

    In a power-law tail, the k-th largest log-spacing times k is exponential (Rényi). Hill's estimate gives its mean.
    """
    top = np.log(np.sort(below)[-_TAIL:][::-1])
    weight = np.mean((count_above + np.arange(1, len(top))) * -np.diff(top)) if len(top) > 1 else 0.0
    return bool(count_above * (np.log(lowest_above) - top[0]) > _SURPRISE * weight)


def detached(values: Array, factor: float) -> tuple[Array, float] | None:
    """The positions of the few values whose size is `factor` times that of all others, and the largest of those others.

    Zeros are left out: against them, every reward of a sparse task would be infinitely large.
    """
    sizes = np.abs(values)
    ranked = np.sort(sizes[sizes > 0])
    first = max(1, int(len(ranked) * (1 - _LARGEST_GROUP)))
    for at in np.flatnonzero(ranked[first:] / factor >= ranked[first - 1 : -1]) + first:
        if gap_is_surprising(ranked[max(0, at - _TAIL) : at], ranked[at], int(len(ranked) - at)):
            return np.flatnonzero(sizes >= ranked[at]), float(ranked[at - 1])
    return None
