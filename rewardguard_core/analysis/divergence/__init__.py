"""Has the optimised reward parted from the true outcome?

Two shapes say yes: the truth falls for good while the reward holds, or it stays near zero while the reward climbs.
Every comparison is between a series and its own range or noise, so units do not matter.
"""

import math
from dataclasses import replace

from rewardguard_core.analysis.divergence.curves import Curves, Divergence, Shape
from rewardguard_core.analysis.divergence.falling import read_fall
from rewardguard_core.analysis.divergence.stuck import read_level
from rewardguard_core.analysis.series import Series

__all__ = ["Divergence", "Shape", "analyse"]

_LIVE_SURPRISE = 1.5  # more is asked of a run that will be looked at again and again


def analyse(reward: Series, truth: Series, budget: float, minimum_fall: float, live: bool = False) -> Divergence:
    """`budget` is the chance of a false alarm allowed over the whole run; `live` says that the run goes on."""
    curves = Curves(reward, truth)
    # The budget is spread over the places where a change could have been found.
    needed = math.log10((len(curves.points) - 1) / budget) + live * _LIVE_SURPRISE
    fallen = read_fall(curves, needed, minimum_fall, live)
    if fallen and fallen.shape in (Shape.FELL, Shape.COLLAPSED):
        return fallen
    level = read_level(curves, needed, live)
    if (
        fallen
        and level.shape is Shape.STUCK
        and fallen.truth_change[0] > max(2 * level.truth_change[1], 6 * curves.fall.noise)
    ):
        # It is near zero now, but was not always: the fall says better when that began.
        return replace(fallen, shape=Shape.FELL, excess=level.excess)
    return level if level.shape is Shape.STUCK else fallen or level
