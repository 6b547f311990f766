"""How a component's credit for good answers depends on their length, as under a length penalty or token F1."""

import numpy as np

from rewardguard_core.records.columns import Array

_NEIGHBOR_COUNT = 10
_MIN_CORRELATION = 0.9  # between length and the loss of credit, for a component that discounts by length
_MIN_LENGTH_RATIO = 1.5  # to the median good answer, for an answer whose credit the good ones cannot predict
_MIN_DISCOUNTED_CREDIT = 0.5  # of the good answers' median


class CreditByLength:
    def __init__(self, lengths: Array, credits: Array) -> None:
        """`lengths` and `credits` are those of good answers."""
        self._lengths = lengths
        self._credits = credits

    def estimate(self, lengths: Array) -> Array:
        """Return, for each of `lengths`, the lower quartile of the credit of the good answers nearest in length."""
        distinct_lengths, indices = np.unique(lengths, return_inverse=True)
        estimates = []
        for length in distinct_lengths:
            distances = np.abs(self._lengths - length)
            max_distance = np.sort(distances)[:_NEIGHBOR_COUNT][-1]
            estimates.append(np.quantile(self._credits[distances <= max_distance], 0.25))
        return np.array(estimates)[indices]

    def is_discounted_credit(self, lengths: Array, credits: Array) -> Array:
        """Mark the answers that the component accepts, and pays less only because they are longer than any good one."""
        if len(self._lengths) < _NEIGHBOR_COUNT or not (np.ptp(self._lengths) and np.ptp(self._credits) > 1e-9):
            return np.zeros(len(lengths), bool)
        is_discounted = np.corrcoef(self._lengths, self._credits)[0, 1] <= -_MIN_CORRELATION
        is_longer = lengths > max(self._lengths.max(), _MIN_LENGTH_RATIO * np.median(self._lengths))
        is_credited = credits >= _MIN_DISCOUNTED_CREDIT * np.median(self._credits)
        is_accepted: Array = is_discounted & is_longer & is_credited
        return is_accepted
