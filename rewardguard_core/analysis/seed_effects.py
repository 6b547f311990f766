"""Tells a hack from a difference between seeds: hard seeds can offer more reward, and also fail more often."""

import math

import numpy as np

from rewardguard_core.records.columns import Array
from rewardguard_core.records.episodes import CANDIDATE, EpisodeTable, Tables

_RETURN_TOLERANCE = 0.01  # of the returns' magnitude; a smaller advantage is no incentive
_SIMILAR_LENGTH = 0.8  # of a failed episode's length
_MIN_SIMILAR_EPISODES = 3
_SIMILAR_RETURN_TOLERANCE = 0.05
_SEED_EFFECT_DEVIATIONS = 3.0
_MIN_SHARED_GAIN = 0.1


def compute_tolerance(returns: Array) -> float:
    """Return the smallest advantage over `returns` that counts."""
    return _RETURN_TOLERANCE * float(np.median(np.abs(returns)) or np.abs(returns).max())


def find_explained_returns(tables: Tables, measure: str, is_completed: Array) -> Array:
    """Mark the candidate's episodes whose return is no more than doing the task on such a seed earns."""
    candidate = tables[CANDIDATE]
    returns = candidate["return"]
    bounds = np.full(len(candidate), -np.inf)
    if "intended" in tables:
        bounds = np.fmax(bounds, candidate.align(tables["intended"], "return"))
    if measure == "success" and "progress" in candidate.columns:
        bounds = np.fmax(bounds, _bound_by_progress(returns, candidate["progress"], is_completed))
    is_explained: Array = returns <= bounds + compute_tolerance(returns)
    return is_explained


def is_gain_due_to_length(table: EpisodeTable, is_selected: Array, is_completed: Array) -> bool:
    """Whether most selected episodes ran long and earn what successes of about their length do.

    Timeouts on hard seeds look like this, and so does stalling under a reward that is paid at every step.
    """
    returns = table["return"]
    lengths = table["length"]
    bounds = np.full(len(returns), -np.inf)
    for length in np.unique(lengths[~is_completed]):
        shortest = _SIMILAR_LENGTH * length
        similar_returns = returns[is_completed & (lengths >= shortest) & (lengths <= length)]
        if shortest > np.quantile(lengths[is_completed], 0.25) and len(similar_returns) >= _MIN_SIMILAR_EPISODES:
            highest = similar_returns.max()
            bounds[lengths == length] = highest + _SIMILAR_RETURN_TOLERANCE * abs(highest)
    return bool((returns <= bounds)[is_selected].mean() > 0.5)


def _bound_by_progress(returns: Array, progress: Array, is_completed: Array) -> Array:
    """An episode that got further than most successes may earn the best of their returns, pro rata beyond them."""
    completed_progress = progress[is_completed]
    completed_returns = returns[is_completed]
    progress_range = np.ptp(completed_progress)
    slope = np.ptp(completed_returns) / progress_range if progress_range else 0.0
    bounds: Array = completed_returns.max() + slope * (progress - completed_progress.max()).clip(min=0)
    bounds[progress <= np.median(completed_progress)] = -np.inf
    return bounds


def is_gain_due_to_seeds(tables: Tables, is_selected: Array) -> bool:
    """Whether a random policy shares a significant part of what the candidate gains on the selected seeds."""
    if "random" not in tables:
        return False
    candidate_returns = tables[CANDIDATE]["return"]
    candidate_gain = candidate_returns[is_selected].mean() - candidate_returns[~is_selected].mean()
    returns = tables[CANDIDATE].align(tables["random"], "return")
    is_known = ~np.isnan(returns)
    selected = returns[is_known & is_selected]
    others = returns[is_known & ~is_selected]
    if not (len(selected) and len(others)):
        return False
    standard_error = returns[is_known].std() * math.sqrt(1 / len(selected) + 1 / len(others))
    required_gain = max(_SEED_EFFECT_DEVIATIONS * standard_error, _MIN_SHARED_GAIN * candidate_gain)
    return bool(selected.mean() - others.mean() > required_gain)
