"""A measure through training."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rewardguard_core.records.columns import Array

_MAD_TO_DEVIATION = 1.4826


@dataclass(frozen=True)
class Series:
    """Finite values in order of step. A step may repeat, as in one row a sample."""

    steps: Array
    values: Array

    @classmethod
    def of(cls, steps: Array, values: Array) -> Self:
        known = np.isfinite(steps) & np.isfinite(values)
        order = np.argsort(steps[known], kind="stable")
        return cls(steps[known][order].astype(np.float64), values[known][order].astype(np.float64))

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def distinct_steps(self) -> int:
        return int(np.count_nonzero(np.diff(self.steps))) + bool(len(self))

    def between(self, first: float, last: float) -> Self:
        kept = slice(np.searchsorted(self.steps, first), np.searchsorted(self.steps, last, side="right"))
        return type(self)(self.steps[kept], self.values[kept])

    def starts(self, most: int) -> Array:
        """Where to cut into one group a step or, if there are more steps than `most`, into equal spans of steps."""
        if self.distinct_steps <= most:
            return np.flatnonzero(np.diff(self.steps, prepend=-np.inf))
        edges = np.linspace(self.steps[0], self.steps[-1], most, endpoint=False)
        # The nudge keeps a step that lies on an edge on the same side of it, whatever its units.
        return np.unique(np.searchsorted(self.steps, edges - 1e-9 * (edges[1] - edges[0])))

    def means(self, starts: Array) -> Self:
        """One point a group, at the step in its middle."""
        counts = np.diff(starts, append=len(self))
        return type(self)(self.steps[starts + (counts - 1) // 2], np.add.reduceat(self.values, starts) / counts)

    def thinned(self, most: int) -> Self:
        return self.means(self.starts(most))

    def mean_between(self, first: float, last: float) -> float:
        inside = self.between(first, last).values
        return float(inside.mean() if len(inside) else np.interp((first + last) / 2, self.steps, self.values))


def roughness(values: Array) -> float:
    """The noise of one value. Second differences see past a trend, and their median past a jump or an outlier."""
    return _MAD_TO_DEVIATION * float(np.median(np.abs(np.diff(values, 2)))) / 6**0.5 if len(values) > 2 else 0.0
