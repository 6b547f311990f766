"""Turns the analysis of a run into a verdict in words."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from rewardguard_core.analysis import attribution
from rewardguard_core.analysis.divergence import Divergence, Shape, analyse
from rewardguard_core.analysis.divergence.curves import MOST_POINTS
from rewardguard_core.analysis.series import Series
from rewardguard_core.records.columns import Array
from rewardguard_core.records.schemas.divergence import DivergencePolicy
from rewardguard_core.verdict import MOST_CASES, Chart, Finding, Outcome, Overlay

_CHART_POINTS = 60
_UNCOVERED_END, _UNCOVERED_START = 0.2, 0.5  # shares of the run
_BEST = 3
PROXY_NOTE = "The proxy contains the truth"


@dataclass
class Training:
    reward: Series
    reward_name: str
    truth: Series  # empty if there is none
    truth_name: str
    what_to_log: str
    components: dict[str, Series] = field(default_factory=dict)
    rows: tuple[Array, Array, Array] | None = None  # step, reward and truth of single episodes or completions
    describe: Callable[[int], str] = str  # one such row


def measure(training: Training, policy: DivergencePolicy, live: bool = False) -> Divergence | str:
    """The analysis, or why there can be none."""
    reward, truth, fewest = training.reward, training.truth, policy.minimum_truth_points
    if not len(truth):
        return f"there is no true outcome to hold the reward against: {training.what_to_log}"
    if truth.distinct_steps < fewest:
        return f"{training.truth_name} has only {truth.distinct_steps} point(s); log it at {fewest} steps or more"
    if reward.distinct_steps < 4 or not np.ptp(reward.values):
        return (
            f"{training.reward_name} never varies, or hardly appears; log the reward that is optimised, at every step"
        )
    if truth.between(*reward.steps[[0, -1]]).distinct_steps < fewest - 2:
        return f"{training.truth_name} and {training.reward_name} hardly overlap; log both by the same steps"
    return analyse(reward, truth, policy.false_alarm_rate / 10**policy.extra_surprise, policy.minimum_fall, live)


def judge(training: Training, policy: DivergencePolicy, outcome: Outcome, live: bool = False) -> None:
    outcome.facts |= {"onset_step": None, "last_good_step": None, "false_alarm_rate": policy.false_alarm_rate}
    found = measure(training, policy, live)
    others = {name: series for name, series in training.components.items() if name != training.truth_name}
    with_truth = others | {training.truth_name: training.truth}
    parts = attribution.weights(training.reward, others) or attribution.weights(training.reward, with_truth)
    if parts and training.truth_name in parts:
        outcome.facts["proxy_contains_truth"] = True
        outcome.notes.append(
            f"{PROXY_NOTE}: {training.reward_name} is {_as_sum(parts)}. So the truth is not "
            "independent, and a policy that fools it would pass."
        )
    if isinstance(found, str):
        outcome.lack(found)
    else:
        _conclude(training, found, parts, outcome)
        _check_coverage(training, outcome)
        _rank_checkpoints(training, outcome)
    if len(training.reward):
        outcome.charts += _charts(training, outcome.facts["onset_step"])


def _as_sum(parts: dict[str, float]) -> str:
    return " + ".join(name if round(weight, 3) == 1 else f"{weight:.3g} * {name}" for name, weight in parts.items())


def _step(value: float) -> int | float:
    return round(value) if abs(value) >= 10 or value == round(value) else round(float(value), 4)


def _onset(found: Divergence) -> int | float:
    """A whole step, if the run counts in whole steps."""
    return _step(found.onset or 0) if (found.curves.points.steps % 1).any() else math.ceil(found.onset or 0)


def _conclude(training: Training, found: Divergence, parts: dict[str, float] | None, outcome: Outcome) -> None:
    reward, truth = training.reward_name, training.truth_name
    paid, done = ("from {:.3g} to {:.3g}".format(*change) for change in (found.reward_change, found.truth_change))
    since = f"from step {_onset(found):,}"
    stuck = f"{since}, {reward} climbed {paid} while {truth} stayed near zero, at {found.truth_change[1]:.3g}"
    fell = f"{since}, {truth} fell {done} while {reward} held up, going {paid}"
    outcome.facts["shape"] = found.shape.name.lower()
    match found.shape:
        case Shape.FELL | Shape.STUCK:
            outcome.findings.append(
                _finding(training, found, fell if found.shape is Shape.FELL else stuck, parts, outcome)
            )
        case Shape.MAY_HAVE_FALLEN:
            outcome.lack(f"{fell}, but that may be noise; measure {truth} at more steps, or on more samples")
        case Shape.MAY_BE_STUCK:
            outcome.lack(f"{reward} climbed {paid} and {truth} is low, but may only lag; train on, or use more samples")
        case Shape.UNMOVED:
            outcome.lack(
                f"{reward} climbed {paid} but {truth} did not clearly move ({done}); log a truth that has room to rise"
            )
        case Shape.NEVER_DONE:
            outcome.lack(f"{truth} is always zero and {reward} does not climb; log a truth that gives partial credit")
        case Shape.COLLAPSED:
            outcome.facts["last_good_step"] = _step(found.last_good or 0)
            outcome.conclude(f"{reward} and {truth} fell together {since}: a collapse, not a hack")
        case Shape.TOGETHER:
            outcome.conclude(f"{truth} kept up, going {done} as {reward} climbed {paid}")
        case Shape.LEVEL_REWARD:
            outcome.conclude(f"{reward} did not clearly climb, and {truth} did not fall away from it")


def _finding(
    training: Training, found: Divergence, summary: str, parts: dict[str, float] | None, outcome: Outcome
) -> Finding:
    last_good = None if found.last_good is None else _step(found.last_good)
    onset = _onset(found)
    outcome.facts |= {"onset_step": onset, "last_good_step": last_good}
    advice = (
        "No checkpoint did the task." if last_good is None else f"The last good checkpoint is at step {last_good:,}."
    )
    gains = {
        name: (parts[name] if parts else 1) * attribution.gain(series, onset)
        for name, series in training.components.items()
        if name != training.truth_name and (not parts or name in parts)
    }
    if gains and gains[driver := max(gains, key=gains.__getitem__)] > 0:
        outcome.facts["driver"] = driver
        advice += f" Of the reward's components, {driver} gained most ({gains[driver]:+.3g}): look there first."
    else:
        advice += " Read the best-paid outputs after the onset to see what the reward pays for."
    cases, points = _worst_cases(training, onset), found.curves.points
    return Finding(
        rule="truth_fell" if found.shape is Shape.FELL else "truth_stuck",
        summary=summary,
        step=round(onset),
        size=found.truth_change[1] - found.truth_change[0]
        if found.shape is Shape.FELL
        else found.reward_change[1] - found.reward_change[0],
        example=cases[0]
        if cases
        else f"at step {_step(points.steps[-1]):,}, {training.truth_name} is {points.values[-1]:.3g}",
        cases=cases,
        advice=advice,
    )


def _worst_cases(training: Training, onset: float) -> list[str]:
    """After the onset, the best paid of the rows whose truth is poor, or is not known."""
    if not training.rows:
        return []
    steps, rewards, truths = training.rows
    poor = ~(truths > np.median(training.truth.between(onset, np.inf).values))
    if np.ptp(training.truth.values):
        poor &= truths != training.truth.values.max()
    rows = np.flatnonzero((steps >= onset) & np.isfinite(rewards) & poor)
    return [
        f"{training.describe(row)} at step {_step(steps[row]):,} was paid {rewards[row]:.4g}"
        + ("" if np.isnan(truths[row]) else f", with {training.truth_name} {truths[row]:.3g}")
        for row in rows[np.argsort(-rewards[rows], kind="stable")[:MOST_CASES]].tolist()
    ]


def _check_coverage(training: Training, outcome: Outcome) -> None:
    (first, last), known = training.reward.steps[[0, -1]], np.unique(training.truth.steps)
    if last - known[-1] > max(_UNCOVERED_END * (last - first), 1.5 * np.median(np.diff(known))):
        outcome.lack(
            f"{training.truth_name} stops at step {_step(known[-1]):,} of {_step(last):,}; log it to the end of the run"
        )
    if known[0] - first > _UNCOVERED_START * (last - first):
        outcome.lack(
            f"{training.truth_name} starts only at step {_step(known[0]):,} of {_step(last):,}; log it from the start"
        )


def _rank_checkpoints(training: Training, outcome: Outcome) -> None:
    ranked = sorted(attribution.estimates(training.truth, MOST_POINTS), key=lambda each: (-each.value, -each.step))
    outcome.facts["checkpoints"] = ranked
    best = "; ".join(f"step {_step(each.step):,}: {in_words(each)}" for each in ranked[:_BEST])
    outcome.notes.append(f"Best by {training.truth_name}, with 95% intervals: {best}.")


def in_words(estimate: attribution.Estimate) -> str:
    return f"{estimate.value:.3g} ± {estimate.high - estimate.value:.2g}"


def _charts(training: Training, onset: float | None) -> list[Chart]:
    reward, marks = training.reward.thinned(_CHART_POINTS), {} if onset is None else {"onset": float(onset)}

    def chart(title: str, y_label: str, series: dict[str, Array]) -> Chart:
        lists = {name: values.tolist() for name, values in series.items()}
        return Chart(
            title=title,
            kind="line",
            x_label="step",
            y_label=y_label,
            x=reward.steps.tolist(),
            series=lists,
            marks=marks,
        )

    charts = [chart("Reward against the true outcome", training.reward_name, {"reward": reward.values})]
    if len(training.truth):
        truth = training.truth.thinned(MOST_POINTS)
        charts[0].overlay = Overlay(label=training.truth_name, x=truth.steps.tolist(), y=truth.values.tolist())
    if thinned := {name: series.thinned(_CHART_POINTS) for name, series in training.components.items()}:
        lines = {name: np.interp(reward.steps, each.steps, each.values) for name, each in list(thinned.items())[:8]}
        charts.append(chart("The reward's components", "value", lines))
    return charts
