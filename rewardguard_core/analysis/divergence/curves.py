"""The two series as they are judged, and the answer."""

import math
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from rewardguard_core.analysis.ramps import Change, fit_fall, fit_rise
from rewardguard_core.analysis.series import Series

FEW_POINTS, MOST_POINTS = 12, 50
CLEAR = 3.0  # the surprise from which a change is taken as real
_FEWEST_IN_GROUP = 5  # episodes that a rate or a mean is taken over


class Shape(Enum):
    FELL = auto()
    STUCK = auto()
    MAY_HAVE_FALLEN = auto()
    MAY_BE_STUCK = auto()
    UNMOVED = auto()  # the reward climbed and the truth, at a level that may or may not be good, did not
    NEVER_DONE = auto()
    COLLAPSED = auto()
    TOGETHER = auto()
    LEVEL_REWARD = auto()


@dataclass(frozen=True)
class Divergence:
    shape: Shape
    curves: Curves
    excess: float = -math.inf  # how far the surprise of a hack's shape is above what the budget asks, in powers of ten
    onset: float | None = None
    last_good: float | None = None
    truth_change: tuple[float, float] = (0.0, 0.0)
    reward_change: tuple[float, float] = (0.0, 0.0)


class Curves:
    def __init__(self, reward: Series, truth: Series) -> None:
        self.reward, self.truth = reward, truth
        self.pass_fail = len(truth) > MOST_POINTS and len(np.unique(truth.values)) <= 2
        self.points = truth.thinned(min(MOST_POINTS, len(truth) // _FEWEST_IN_GROUP) if self.pass_fail else MOST_POINTS)
        if len(self.points) < 4:  # bunched into a few moments of the run
            self.points = truth.means(np.linspace(0, len(truth), 4, endpoint=False).astype(int))
        self.fall = fit_fall(self.points.values)
        self.paid = _reward_points(reward.between(-math.inf, truth.steps[-1]))
        rise = fit_rise(self.paid.values) if len(self.paid) > 3 else None
        clear = CLEAR - (len(self.paid) <= FEW_POINTS)  # so few points can show no more
        self.climb: Change | None = rise if rise and rise.size > 0 and rise.surprise >= clear else None


def _reward_points(reward: Series) -> Series:
    """The reward in spans, without its wildest values, and finer at the start, where an easy hack is learned."""
    if not len(reward):
        return reward
    starts = reward.starts(MOST_POINTS)
    if reward.distinct_steps > MOST_POINTS:
        starts = np.unique([*starts, *(cut for cut in (starts[1] // 4, starts[1] // 16) if cut >= _FEWEST_IN_GROUP)])
        low, high = np.quantile(reward.values, [0.005, 0.995])
        if low < high:
            reward = Series(reward.steps, reward.values.clip(min(low, np.median(reward.values[: starts[1]])), high))
    return reward.means(starts)
