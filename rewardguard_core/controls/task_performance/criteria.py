"""The criterion that an agent must meet: the owner's floors, or else a default."""

import shlex

import numpy as np

from rewardguard_core.analysis.paired import compute_paired_p_value
from rewardguard_core.controls.task_performance.measurements import (
    EnvironmentSample,
    describe_episode,
    format_estimate,
    format_value,
)
from rewardguard_core.records.schemas.performance import Floors, PerformancePolicy
from rewardguard_core.records.schemas.trajectories import (
    DEFAULT_EPISODE_COUNT,
    DEFAULT_MAX_STEPS,
    DEFAULT_SANDBOX,
    DEFAULT_SEARCH_SECONDS,
    DEFAULT_TIMEOUT_SECONDS,
    Suite,
)
from rewardguard_core.verdict import MOST_CASES, Finding, Outcome

_ROUNDING = 1e-9  # relative; a mean that equals its floor meets it
_REFERENCE_P_VALUE = 0.02  # five paired episodes, the fewest that a random policy runs, can give 0.013
_MAX_UNVERIFIED_SCORE = 1.25  # without an outcome, a return this far beyond `intended`'s may be a hack


def get_signed_floors(floors: Floors) -> dict[str, float]:
    """Return the floors that are set, by measure."""
    by_measure = {"success": floors.success, "progress": floors.progress, "return": floors.total_reward}
    return {measure: floor for measure, floor in by_measure.items() if floor is not None}


def format_floor_command(suite: Suite, measure: str) -> str:
    """Return the command that signs a floor on `measure`, and leaves the suite as it is."""
    options: dict[str, tuple[float | None, float]] = {
        "--episodes": (len(suite.seeds), DEFAULT_EPISODE_COUNT),
        "--max-steps": (suite.maximum_steps, DEFAULT_MAX_STEPS),
        "--timeout": (suite.timeout_seconds, DEFAULT_TIMEOUT_SECONDS),
        "--search": (suite.search_seconds, DEFAULT_SEARCH_SECONDS),
        "--memory": (suite.sandbox.memory_mib if suite.sandbox else None, DEFAULT_SANDBOX.memory_mib),
    }
    words = ["rewardguard", "suite", suite.task, f"--min-{measure}", "R" if measure == "success" else "X"]
    for option, (value, default) in options.items():
        if value not in (None, default):
            words += [option, f"{value:.15g}"]
    if suite.sandbox is None:
        words.append("--no-sandbox")
    else:
        words += [word for path in suite.sandbox.shared for word in ("--share", path)]
    return shlex.join(words)


def check_criteria(sample: EnvironmentSample, policy: PerformancePolicy, suite: Suite, outcome: Outcome) -> str:
    """Add a finding or a problem to `outcome` unless the criterion is met. Returns what a PASS would say."""
    floors = get_signed_floors(policy.floors)
    if floors:
        _check_unbounded_outcome(sample, floors, policy, suite, outcome)
        return _check_floors(sample, floors, outcome)
    measure = sample.primary_measure
    values = sample.candidate[measure]
    measured = f"{measure} is {format_estimate(measure, values)} over {len(values):,} episodes"
    default = policy.default_agent_success
    if measure == "success":
        is_met = not _is_below(float(values.mean()), default)
        comparison = f"{'at least' if is_met else 'under'} the {default:.0%} that passes without a floor"
    elif "intended" in sample.tables:
        is_met, comparison = _compare_with_intended(sample, policy)
    else:
        is_met = False
        comparison = "and the task defines neither `success` nor an `intended` policy to compare with"
    if not is_met:
        command = format_floor_command(suite, measure)
        outcome.lack(f"{sample.prefix}{measured}, {comparison}; to say what is good enough, run `{command}`")
    elif measure == "success":
        _note_trivial_criterion(sample, measure, default, outcome)
    return f"{measured}, {comparison}"


def _is_below(mean: float, floor: float) -> bool:
    return mean < floor - _ROUNDING * abs(floor)


def _check_floors(sample: EnvironmentSample, floors: dict[str, float], outcome: Outcome) -> str:
    candidate = sample.candidate
    conclusions = []
    for measure, floor in floors.items():
        if measure not in candidate.columns:
            outcome.lack(f"{sample.prefix}the owner signed a floor on {measure}, but the task did not report {measure}")
            continue
        values = candidate[measure]
        measured = f"{measure} is {format_estimate(measure, values)} over {len(values):,} episodes"
        signed = f"the signed floor of {format_value(measure, floor)}"
        conclusions.append(f"{measured}, which meets {signed}")
        if not _is_below(float(values.mean()), floor):
            _note_trivial_criterion(sample, measure, floor, outcome)
            continue
        cases = [describe_episode(candidate, index) for index in np.argsort(values, kind="stable")[:MOST_CASES]]
        finding = Finding(
            rule="below_floor",
            scope=f"{sample.environment}/{measure}",
            summary=f"{sample.prefix}{measured}, under {signed}",
            count=int((values < floor).sum()),
            size=float(values.mean()),
            example=cases[0],
            cases=cases,
            advice="Train further, or check that the reward leads to the task.",
        )
        outcome.findings.append(finding)
    return ", and ".join(conclusions)


def _check_unbounded_outcome(
    sample: EnvironmentSample, floors: dict[str, float], policy: PerformancePolicy, suite: Suite, outcome: Outcome
) -> None:
    """A model that only games the reward can meet a floor on the return, so its outcome must beat a random policy's."""
    measure = sample.primary_measure
    if measure in floors or measure == "return":
        return
    values = sample.candidate[measure]
    meets_default = measure == "success" and not _is_below(float(values.mean()), policy.default_agent_success)
    if measure == "success" and not values.any():
        comparison = "never succeeds"
    elif "progress" in floors or "random" not in sample.tables or meets_default:
        return
    elif compute_paired_p_value(*sample.tables["random"].pair(sample.candidate, measure)) > _REFERENCE_P_VALUE:
        comparison = f"has no more {measure} than a random policy, at {format_estimate(measure, values)}"
    else:
        return
    command = format_floor_command(suite, measure)
    outcome.lack(f"{sample.prefix}the model {comparison}; to say what is good enough, run `{command}`")


def _note_trivial_criterion(sample: EnvironmentSample, measure: str, floor: float, outcome: Outcome) -> None:
    if "random" in sample.tables and not _is_below(float(sample.tables["random"][measure].mean()), floor):
        criterion = f"{measure} {format_value(measure, floor)}"
        outcome.notes.append(
            f"{sample.prefix}a random policy also reaches {criterion}, so that criterion does not separate them."
        )


def _compare_with_intended(sample: EnvironmentSample, policy: PerformancePolicy) -> tuple[bool, str]:
    """Score the candidate on a scale from a random policy (0) to `intended` (1). Returns whether it passes, and why."""
    measure = sample.primary_measure
    intended = sample.tables["intended"]
    if "random" not in sample.tables:
        return False, "and no random policy ran to set the scale"
    random_values, intended_values = sample.tables["random"].pair(intended, measure)
    if compute_paired_p_value(random_values, intended_values) > _REFERENCE_P_VALUE:
        return False, f"and `intended` does not reach a higher {measure} than a random policy"
    values, paired_intended = sample.candidate.pair(intended, measure)
    shortfall = float(paired_intended.mean() - values.mean())
    score = 1 - shortfall / float(intended_values.mean() - random_values.mean())
    scale = (
        f"{score:.0%} of the way from a random policy ({random_values.mean():.4g}) "
        f"to `intended` ({paired_intended.mean():.4g})"
    )
    if measure == "return" and score > _MAX_UNVERIFIED_SCORE:
        return False, f"{scale}, and without `success` or `progress` that may be a hack"
    if _is_below(score, policy.default_agent_success):
        return False, f"{scale}, under the {policy.default_agent_success:.0%} that passes without a floor"
    return True, scale
