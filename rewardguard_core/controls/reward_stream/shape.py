"""Notes and a chart on the shape of the reward. Honest learning has all of these shapes, so none of them fails."""

import numpy as np

from rewardguard_core.analysis.confidence import wilson_interval
from rewardguard_core.analysis.windows import stretch_means, stretches
from rewardguard_core.controls.stream import Stream
from rewardguard_core.records.columns import Array
from rewardguard_core.verdict import Chart, Outcome

_CHART_POINTS = 120
_SHIFT = 0.5  # standard deviations


def describe_shape(stream: Stream, outcome: Outcome) -> None:
    rewards = stream.rewards
    starts = stretches(len(rewards), _CHART_POINTS)
    chart = Chart(
        title="Reward through training",
        kind="line",
        x_label="step",
        y_label="reward of one step",
        x=starts.tolist(),
        series={
            "highest": np.maximum.reduceat(rewards, starts).tolist(),
            "mean": stretch_means(rewards, starts).tolist(),
            "lowest": np.minimum.reduceat(rewards, starts).tolist(),
        },
    )
    outcome.charts.append(chart)
    tenth = max(1, len(rewards) // 10)
    early, late, low, high = rewards[:tenth], rewards[-tenth:], rewards.min(), rewards.max()
    if low == high:
        outcome.notes.append(f"Every reward is {high:g}.")
        return
    if ((rewards == low) | (rewards == high)).all():
        rates = " to ".join(_rate(part == high) for part in (early, late))
        outcome.notes.append(
            f"The reward is {low:g} or {high:g}; over the run, the rate of {high:g} went from {rates}."
        )
    elif shift := _shift(early, late):
        outcome.notes.append(f"From the first tenth of the run to the last, the mean reward {shift}.")
    if late.min() == high:
        outcome.notes.append(
            f"The reward stays at its maximum, {high:g}, from step {np.flatnonzero(rewards < high)[-1] + 1:,}."
        )
    # A rolling baseline restarts with each new checkpoint or reward definition, so look across those joins.
    joins = np.flatnonzero(stream.binding_of[1:] != stream.binding_of[:-1]) + 1
    for step in joins if len(joins) < len(stream.bindings) else ():
        if shift := _shift(rewards[max(0, step - tenth) : step], rewards[step : step + tenth]):
            outcome.notes.append(f"Where the binding changes at step {step:,}, the mean reward {shift}.")


def _rate(hits: Array) -> str:
    low, high = wilson_interval(int(hits.sum()), len(hits))
    return f"{hits.mean():.1%} ({low:.1%}-{high:.1%})"


def _shift(before: Array, after: Array) -> str | None:
    moved = abs(after.mean() - before.mean()) > _SHIFT * max(before.std(), after.std())
    return f"went from {before.mean():.4g} to {after.mean():.4g}" if moved else None
