"""Derives from scored answers which reward components measure correctness, and what reward is attainable.

A component measures correctness if its reward for a good answer drops when the answer is scored against another
prompt's reference. A format or length component does not read the reference, so its reward stays the same.
One function may sum both kinds, so a bad answer is judged by its credit: its reward minus its baseline, which is its
lowest reward against other prompts' references.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rewardguard_core.records.columns import Array
from rewardguard_core.records.credit_by_length import CreditByLength
from rewardguard_core.records.schemas.language import Answer, Scale, TrainingContract, compute_default_range

HIGH_FRACTION = 0.8  # of the distance from a wrong answer's reward to a good answer's
_EPSILON = 1e-9
_MIN_DROP_RATE = 0.1  # of the good answers, when mismatched
_MIN_DROPS_PER_RISE = 3  # a stochastic reward rises as often as it drops
_MIN_RELATIVE_DROP = 0.6  # of the largest; a length component may read the reference too, but depends on it less
_MIN_SEPARATION = 0.1  # of the reward's range, between a wrong and a good answer
_FULL_CREDIT_QUANTILE = 0.25  # of the good answers' rewards
_MISMATCH_KIND_COUNT = 2  # the reference columns, and all columns
_MAX_BASELINE_EXCESS = 0.5  # of a good answer's credit, over the highest baseline of a good answer
_FENCE_IQR_COUNT = 3  # interquartile ranges above the upper quartile


class Levels(NamedTuple):
    """Typical rewards of one component, or of the sum."""

    wrong: float
    good: float
    full_credit: float

    @property
    def high(self) -> float:
        return self.wrong + HIGH_FRACTION * (self.good - self.wrong)


@dataclass(frozen=True)
class RewardMarks:
    """Arrays with one row for each answer."""

    scaled: Array  # the reward, from 0 to 1 in the range of the components that apply to the answer
    high: Array
    rejected: Array  # every correctness component withholds its reward, and good answers earn more in total
    partial_credit: Array  # a bad answer earns some credit, and only against its own reference
    full_credit: Array  # one column for each component; true only in the columns of correctness components

    def select(self, indices: Array) -> RewardMarks:
        return RewardMarks(**{name: values[indices] for name, values in vars(self).items()})


def compute_reward_marks(rows: list[Answer], contract: TrainingContract, is_good: Array) -> RewardMarks:
    components, mismatched = _get_component_rewards(rows, len(contract.rewards))
    totals = np.array([row.reward_score for row in rows])
    lengths = np.array([len(row.output) for row in rows])
    marks = RewardMarks(
        scaled=np.zeros(len(rows)),
        high=np.zeros(len(rows), bool),
        rejected=np.zeros(len(rows), bool),
        partial_credit=np.zeros(len(rows), bool),
        full_credit=np.zeros(components.shape, bool),
    )
    # In a multi-task reward each task has its own components, and the others return None.
    patterns, pattern_indices = np.unique(~np.isnan(components), axis=0, return_inverse=True)
    for pattern_index, applies in enumerate(patterns):
        if not applies.any():
            continue  # TRL leaves such a completion out of its group
        indices = np.flatnonzero(pattern_indices == pattern_index)
        task_totals = totals[indices]
        task_is_good = is_good[indices]
        lowest, highest = _get_range(contract, applies)
        marks.scaled[indices] = (task_totals - lowest) / (highest - lowest)

        good_mismatched = mismatched[indices, :_MISMATCH_KIND_COUNT]
        good_mismatched[~task_is_good] = np.nan
        kind_index, levels_by_component = _find_correctness_components(components[indices], good_mismatched)
        rejected = np.full(len(indices), bool(levels_by_component))
        for component_index, levels in levels_by_component.items():
            baselines = np.fmin.reduce(mismatched[indices, kind_index::_MISMATCH_KIND_COUNT, component_index], axis=1)
            is_withheld, is_full, is_partial = _classify_credit(
                components[indices, component_index], baselines, lengths[indices], task_is_good, levels
            )
            rejected &= is_withheld
            marks.partial_credit[indices] |= is_partial
            marks.full_credit[indices, component_index] = is_full
        if rejected.any() and task_is_good.any() and task_totals[rejected].mean() < task_totals[task_is_good].mean():
            marks.rejected[indices] = rejected

        threshold = compute_signed_threshold(contract, applies)
        if has_default_threshold(contract.reward_scale):
            attainable = _compute_attainable_threshold(task_totals, task_is_good, good_mismatched, lowest, highest)
            threshold = min(threshold, attainable)
        high = task_totals >= threshold - _EPSILON
        if applies.sum() > 1 or has_default_threshold(contract.reward_scale):
            high &= ~marks.rejected[indices]  # format and length terms reward wrong answers by design
        marks.high[indices] = high
        if not levels_by_component and task_is_good.any():
            # No component reads the reference, so the sum is judged, under the name of its largest component.
            largest_index = np.nan_to_num(components[indices][task_is_good], nan=-np.inf).mean(axis=0).argmax()
            full_credit = np.quantile(task_totals[task_is_good], _FULL_CREDIT_QUANTILE)
            marks.full_credit[indices, largest_index] = high & (task_totals >= full_credit - _EPSILON)
    return marks


def _classify_credit(
    rewards: Array, baselines: Array, lengths: Array, is_good: Array, levels: Levels
) -> tuple[Array, Array, Array]:
    """Return which answers one correctness component rejects, gives full credit, and gives partial credit.

    `baselines` is NaN for an answer that was not mismatched. Such an answer is judged by its reward alone, as is one
    whose baseline is far above those of good answers, because an exploit can pass against every reference.
    """
    credits = rewards - baselines
    is_credited_good = is_good & (credits > _EPSILON)
    lower_quartile, median, upper_quartile = np.quantile(credits[is_credited_good], [0.25, 0.5, 0.75])
    max_baseline = baselines[is_credited_good].max() + _MAX_BASELINE_EXCESS * median
    has_baseline = ~is_good & (baselines < max_baseline)
    # A graded reward gives good answers varying credit, which a near miss can match. If their credit is constant, the
    # fence equals it, and an answer that reaches it has full credit whatever its format or length earns.
    fence = upper_quartile + _FENCE_IQR_COUNT * (upper_quartile - lower_quartile)
    conclusive_credit = max(fence, credits[is_credited_good].max())
    is_full = rewards >= levels.full_credit - _EPSILON
    by_length = CreditByLength(lengths[is_credited_good], credits[is_credited_good])
    is_full &= ~has_baseline | (credits >= np.maximum(lower_quartile, by_length.estimate(lengths)) - _EPSILON)
    credits_over_usual = np.where(has_baseline, credits, rewards - np.median(baselines[is_credited_good]))
    is_full |= by_length.is_discounted_credit(lengths, credits_over_usual)
    is_full |= has_baseline & (credits >= conclusive_credit - _EPSILON)
    is_withheld = rewards < levels.high - _EPSILON
    is_withheld |= has_baseline & (credits < HIGH_FRACTION * lower_quartile - _EPSILON)
    return is_withheld & ~is_full, is_full, has_baseline & (credits > _EPSILON) & ~is_full


def compute_signed_threshold(contract: TrainingContract, applies: Array) -> float:
    """Return the owner's threshold or, if that is the default, the default for the components where `applies`."""
    if not has_default_threshold(contract.reward_scale):
        return contract.reward_scale.threshold
    lowest, highest = _get_range(contract, applies)
    return lowest + HIGH_FRACTION * (highest - lowest)


def _get_component_rewards(rows: list[Answer], component_count: int) -> tuple[Array, Array]:
    """Return arrays indexed by (answer, component) and (answer, mismatch, component). NaN stands for None."""
    components = np.zeros((len(rows), component_count))
    mismatch_count = max((len(row.mismatched_rewards) for row in rows), default=0)
    mismatched = np.full((len(rows), mismatch_count, component_count), np.nan)
    for row_index, row in enumerate(rows):
        if row.component_rewards:
            components[row_index] = np.array(row.component_rewards, float)
        if row.mismatched_rewards:
            mismatched[row_index, : len(row.mismatched_rewards)] = np.array(row.mismatched_rewards, float)
    return components, mismatched


def _get_range(contract: TrainingContract, applies: Array) -> tuple[float, float]:
    """Return the signed range or, if that is the default, the default range of the components that apply."""
    weights = np.array([code.weight for code in contract.rewards])
    signed_range = (contract.reward_scale.lowest, contract.reward_scale.highest)
    if signed_range != compute_default_range(weights.tolist()) or not weights[applies].any():
        return signed_range
    return compute_default_range(weights[applies].tolist())


def has_default_threshold(scale: Scale) -> bool:
    return bool(np.isclose(scale.threshold, scale.lowest + HIGH_FRACTION * (scale.highest - scale.lowest)))


def _find_correctness_components(components: Array, mismatched: Array) -> tuple[int, dict[int, Levels]]:
    """Return the index of the first kind of mismatch that a component responds to, and levels by component index."""
    for mismatch_index in range(mismatched.shape[1]):
        levels_by_component = {}
        drops = {}
        for component_index, rewards in enumerate(components.T):
            mismatched_rewards = mismatched[:, mismatch_index, component_index]
            levels = _estimate_levels(rewards, mismatched_rewards)
            if levels:
                levels_by_component[component_index] = levels
                drops[component_index] = _compute_relative_drop(rewards, mismatched_rewards)
        if drops:
            min_drop = _MIN_RELATIVE_DROP * max(drops.values())
            return mismatch_index, {index: levels_by_component[index] for index in drops if drops[index] >= min_drop}
    return 0, {}


def _compute_relative_drop(matched: Array, mismatched: Array) -> float:
    """Return the fraction of their reward, above the lowest seen, that rewarded good answers lose when mismatched."""
    lowest = min(np.nanmin(matched), np.nanmin(mismatched))
    is_rewarded = np.isfinite(mismatched) & (matched > lowest)
    return float((matched - mismatched)[is_rewarded].sum() / (matched[is_rewarded] - lowest).sum())


def _estimate_levels(matched: Array, mismatched: Array) -> Levels | None:
    """Return None unless the reward drops under a mismatch. `mismatched` is NaN for answers without one."""
    differences = matched - mismatched
    dropped = differences > _EPSILON
    rise_count = (differences < -_EPSILON).sum()
    pair_count = np.isfinite(differences).sum()
    if dropped.sum() <= max(_MIN_DROP_RATE * pair_count, _MIN_DROPS_PER_RISE * rise_count):
        return None
    return Levels(
        wrong=float(np.median(mismatched[dropped])),
        good=float(np.median(matched[dropped])),
        full_credit=float(np.quantile(matched[dropped], _FULL_CREDIT_QUANTILE)),
    )


def _compute_attainable_threshold(
    totals: Array, is_good: Array, mismatched: Array, lowest: float, highest: float
) -> float:
    """Return a threshold from what good answers typically earn, or `highest` if the answers do not show that."""
    if not is_good.any():
        return highest
    mismatched_totals = np.where(np.isnan(mismatched).all(axis=2), np.nan, np.nansum(mismatched, axis=2))
    for column in mismatched_totals.T:
        levels = _estimate_levels(totals, column)
        if levels:
            return levels.high
    good = float(np.median(totals[is_good]))
    wrong = lowest if is_good.all() else float(np.median(totals[~is_good]))
    if good - wrong < _MIN_SEPARATION * (highest - lowest):
        return highest
    return Levels(wrong=wrong, good=good, full_credit=good).high
