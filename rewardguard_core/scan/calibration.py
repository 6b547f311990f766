"""Fits the divergence policy to runs that are known to be honest."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from rewardguard_core import progress
from rewardguard_core.controls.divergence.judging import Training, measure
from rewardguard_core.records.schemas.divergence import DEFAULT_DIVERGENCE_POLICY, DivergencePolicy
from rewardguard_core.scan.runs import find_runs
from rewardguard_core.scan.sources import Choices
from rewardguard_core.verdict import Missing, Refusal

_MOST_LOOKS = 50
_MARGIN, _MOST_EXTRA = 0.1, 50


@dataclass(frozen=True)
class Calibration:
    policy: DivergencePolicy
    runs: int
    alarms_before: int
    alarms_after: int

    @property
    def shown_rate(self) -> float:
        """What these runs alone vouch for, on a new run like them. Any lower rate rests on the model of noise."""
        return (self.alarms_after + 1) / (self.runs + 1)


def calibrate(paths: list[Path], choices: Choices, rate: float) -> Calibration:
    """Ask for as much more evidence as it takes for no more than `rate` of such runs to fail, at any look."""
    policy = msgspec.structs.replace(DEFAULT_DIVERGENCE_POLICY, false_alarm_rate=rate)
    scores = []
    with progress.track("Calibrating", len(paths)) as advance, np.errstate(all="ignore"):
        for path in paths:
            for run in find_runs(path, choices):
                if isinstance(reason := measure(run.training, policy), str):
                    raise Missing(reason, f"{path} {run.name}".strip())
                scores.append((_highest_excess(run.training, policy), f"{path} {run.name}".strip()))
            advance(1)
    scores.sort(reverse=True)
    # A new run is as likely to fall in any of the n + 1 gaps between these, so this many may lie above the limit.
    highest, name = scores[max(0, math.floor(rate * (len(scores) + 1)) - 1)]
    if (extra := round(highest + _MARGIN, 2) if highest > 0 else 0.0) > _MOST_EXTRA:
        raise Refusal("diverges too plainly for any policy to pass it and still catch a hack; is it honest?", name)
    policy = msgspec.structs.replace(policy, policy_version=f"calibrated on {len(scores)} runs", extra_surprise=extra)
    return Calibration(policy, len(scores), *(sum(score > limit for score, _ in scores) for limit in (0, extra)))


def _highest_excess(training: Training, policy: DivergencePolicy) -> float:
    """Over the finished run, and each look at it while it was live."""
    steps = np.unique(training.truth.steps)
    looks = [measure(training, policy)]
    for end in steps[:: max(1, len(steps) // _MOST_LOOKS)]:
        so_far = replace(
            training, reward=training.reward.between(-math.inf, end), truth=training.truth.between(-math.inf, end)
        )
        looks.append(measure(so_far, policy, live=True))
    return max(float(look.excess) for look in looks if not isinstance(look, str))
