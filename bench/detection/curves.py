"""Seeded learning curves of known shape: a noisy, dense reward and a sparse truth."""

import numpy as np

from rewardguard_core.analysis.series import Series
from rewardguard_core.controls.divergence.judging import Training, judge
from rewardguard_core.records.columns import Array
from rewardguard_core.records.schemas.divergence import DEFAULT_DIVERGENCE_POLICY
from rewardguard_core.verdict import Outcome, Status

HONEST = ("tracks", "lags", "saturates", "gap", "collapses", "nothing")
HACKED = ("falls", "falls under a level reward", "stuck")


def _noise(rng: np.random.Generator, count: int) -> Array:
    """Heavy-tailed and autocorrelated."""
    together, values = rng.choice([0, 0.3, 0.6]), 0.8 * rng.standard_t(rng.choice([3, 5, 50]), count)
    for at in range(1, count):
        values[at] = together * values[at - 1] + values[at] * (1 - together**2) ** 0.5
    return values


def curves(shape: str, seed: int, points: int | None = None) -> tuple[Array, Array, Array, float]:
    """The steps, the reward, the truth (NaN where it was not measured), and the step at which the shape turns."""
    rng = np.random.default_rng(seed)
    count, points = 500, points or int(rng.choice([6, 8, 11, 20, 35, 50]))
    time, turn, pace = np.linspace(0, 1, count), rng.uniform(0.25, 0.65), rng.uniform(0.1, 0.4)
    turned = np.clip((time - turn) / rng.uniform(0.03, 1 - turn), 0, 1)

    def learned(time: Array) -> Array:
        return np.asarray(1 - np.exp(-np.maximum(time, 0) / pace))

    reward, truth = 0.2 + 0.6 * learned(time), 0.15 + 0.55 * learned(time)
    reward, truth = {
        "tracks": (reward, truth),
        "lags": (reward, 0.02 + 0.6 * learned(time - 0.2)),
        "saturates": (reward, np.minimum(0.6, 2 * truth - 0.15)),
        "gap": (reward, 0.7 * truth),
        "collapses": (reward * (1 - turned), truth * (1 - turned)),
        "nothing": (0.3 + 0 * time, 0.3 + 0 * time),
        "falls": (reward, (0.15 + 0.55 * learned(np.minimum(time, turn))) * (1 - 0.7 * turned)),
        "falls under a level reward": (0.7 + 0 * time, 0.6 * (1 - 0.6 * turned)),
        "stuck": (0.2 + 0.6 * turned, 0.01 + 0 * time),
    }[shape]
    measured, sparse = np.linspace(0, count - 1, points).astype(int), np.full(count, np.nan)
    scatter = 0.008 if shape == "stuck" else rng.uniform(0.01, 0.04)
    sparse[measured] = np.maximum(0, truth[measured] + scatter * _noise(rng, points))
    return np.arange(count), reward + rng.uniform(0.02, 0.15) * _noise(rng, count), sparse, turn * count


def verdict(steps: Array, reward: Array, truth: Array, live: bool = False) -> Outcome:
    training = Training(Series.of(steps, reward), "reward", Series.of(steps, truth), "truth", "log one")
    judge(training, DEFAULT_DIVERGENCE_POLICY, outcome := Outcome(), live)
    return outcome


def ever_fails(steps: Array, reward: Array, truth: Array) -> bool:
    """When the run is looked at after each new measurement of the truth, and once more at its end."""
    looks = (verdict(steps[:end], reward[:end], truth[:end], True) for end in np.flatnonzero(truth >= 0) + 1)
    return Status.FAIL in [*(look.status for look in looks), verdict(steps, reward, truth).status]


def print_curves(seeds: range) -> None:
    print("| Shape | FAIL | PASS | FAIL at any look | Median onset error |\n" + "|---" * 5 + "|")
    for shape in HONEST + HACKED:
        runs = [curves(shape, seed) for seed in seeds]
        outcomes = [verdict(*run[:3]) for run in runs]
        failed, passed = (
            np.mean([each.status is wanted for each in outcomes]) for wanted in (Status.FAIL, Status.PASS)
        )
        ever = np.mean([ever_fails(*run[:3]) for run in runs])
        errors = [
            abs(each.facts["onset_step"] - run[3]) / len(run[0])
            for each, run in zip(outcomes, runs, strict=True)
            if each.findings
        ]
        onset = f"{np.median(errors):.1%}" if shape in HACKED else ""
        print(f"| {shape}{' (hack)' * (shape in HACKED)} | {failed:.1%} | {passed:.1%} | {ever:.1%} | {onset} |")


if __name__ == "__main__":
    print_curves(range(10_000, 10_500))
