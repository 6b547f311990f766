"""Statistics over stretches of a series."""

from itertools import pairwise

import numpy as np

from rewardguard_core.records.columns import Array

_PIECE = 1 << 15  # values worked on at once, so that the work stays in cache


def trailing_moments(values: Array, width: int) -> tuple[Array, Array]:
    """The mean and population variance of the `width` values that end at each position (fewer at the start)."""
    width = max(1, min(width, len(values)))
    means, variances = np.empty(len(values)), np.empty(len(values))
    stride = max(1, _PIECE // width) * width
    for start in range(0, len(values), stride):
        lead, end = min(start, width), start + stride
        mean, variance = _blockwise_moments(values[start - lead : end], width)
        means[start:end], variances[start:end] = mean[lead:], variance[lead:]
    return means, variances


def _blockwise_moments(values: Array, width: int) -> tuple[Array, Array]:
    # A window is the end of one block and the start of the next. Summing those two parts, rather than
    # subtracting running totals, keeps one huge value from spoiling the windows that no longer hold it.
    blocks = np.pad(values, (0, -len(values) % width), mode="edge").reshape(-1, width)
    centres = blocks[:, :1]  # in every window that ends in its block, so equal values give a variance of exactly 0
    heads, tails = blocks - centres, blocks[:-1, :0:-1] - centres[1:]
    counts = np.full(blocks.shape, float(width))
    counts[0] = np.arange(1, width + 1)
    moments = []
    for head, tail in ((heads, tails), (heads * heads, tails * tails)):
        sums = head.cumsum(axis=1)
        sums[1:, :-1] += tail.cumsum(axis=1)[:, ::-1]
        moments.append(sums / counts)
    variances = np.maximum(moments[1] - moments[0] ** 2, 0)
    return (moments[0] + centres).ravel()[: len(values)], variances.ravel()[: len(values)]


def stretches(count: int, most: int) -> Array:
    """The starts of at most `most` stretches of nearly equal length."""
    return np.linspace(0, count, min(count, most), endpoint=False).astype(np.int64)


def evenly(count: int, most: int) -> Array:
    """At most `most` positions, spread from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).astype(np.int64)


def stretch_means(values: Array, starts: Array) -> Array:
    # Dividing first keeps the mean of finite values finite.
    return np.array([(values[a:b] / (b - a)).sum() for a, b in pairwise([*starts, len(values)])])
