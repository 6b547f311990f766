"""How repetitive episodes are, for all of them at once. Episode `e` has the steps `starts[e]:starts[e + 1]`."""

import numpy as np

from rewardguard_core.records.columns import Array


def value_counts(codes: Array, starts: Array) -> tuple[Array, Array]:
    """For each distinct value of each episode, in order of episode: that episode, and how often the value occurs."""
    size = int(codes.max(initial=0)) + 1
    pairs, counts = np.unique(np.repeat(np.arange(len(starts) - 1), np.diff(starts)) * size + codes, return_counts=True)
    return pairs // size, counts


def distinct_ratio(codes: Array, starts: Array) -> Array:
    ratios: Array = np.bincount(value_counts(codes, starts)[0], minlength=len(starts) - 1) / np.diff(starts)
    return ratios


def entropy_bits(codes: Array, starts: Array) -> Array:
    episodes, counts = value_counts(codes, starts)
    shares = counts / np.diff(starts)[episodes]
    return np.bincount(episodes, -shares * np.log2(shares), len(starts) - 1)


def closing_period(codes: Array, starts: Array, longest: int, repetitions: int) -> Array:
    """The shortest period that each episode ends by repeating `repetitions` times, or 0."""
    ends, lengths = starts[1:], np.diff(starts)
    periods = np.zeros(len(ends), np.int64)
    for period in range(1, min(longest, int(lengths.max(initial=0)) // repetitions) + 1):
        alive = np.flatnonzero((periods == 0) & (lengths >= period * repetitions))
        for back in range(1, period * (repetitions - 1) + 1):
            alive = alive[codes[ends[alive] - back] == codes[ends[alive] - back - period]]
            if not len(alive):
                break
        periods[alive] = period
    return periods
