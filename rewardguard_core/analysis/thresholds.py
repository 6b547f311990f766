"""A one-sided test that some of one sample's values lie above another sample's."""

import math

import numpy as np

from rewardguard_core.records.columns import Array

_MIN_RISK_RATIO = 2.0  # of reaching a threshold, the sample against the baseline


def scan_thresholds(sample: Array, baseline: Array, max_baseline_fraction: float = 1.0) -> tuple[float, float | None]:
    """Return the least corrected p-value of Fisher's exact test over thresholds, and that threshold or None.

    A rank test of the whole sample would miss a few high values among many ordinary ones. A value of minus infinity
    reaches no threshold. A threshold counts only if at most `max_baseline_fraction` of `baseline` reaches it.
    """
    thresholds = np.unique(sample[np.isfinite(sample)])
    sample_counts = len(sample) - np.searchsorted(np.sort(sample), thresholds)
    baseline_counts = len(baseline) - np.searchsorted(np.sort(baseline), thresholds)
    baseline_fractions = baseline_counts / len(baseline)
    is_material = sample_counts / len(sample) >= _MIN_RISK_RATIO * baseline_fractions
    is_material &= baseline_fractions <= max_baseline_fraction
    # Among thresholds that the same baseline values reach, the lowest has the most of the sample above it.
    is_material &= np.diff(baseline_counts, prepend=len(baseline) + 1) < 0
    results = []
    for index in np.flatnonzero(is_material):
        counts = int(sample_counts[index]), len(sample), int(baseline_counts[index]), len(baseline)
        results.append((_compute_fisher_p_value(*counts), float(thresholds[index])))
    if not results:
        return 1.0, None
    p_value, threshold = min(results)
    return p_value * min(len(sample), len(baseline)), threshold


def _compute_fisher_p_value(sample_above: int, sample_size: int, baseline_above: int, baseline_size: int) -> float:
    """Return the hypergeometric probability of at least `sample_above` of the sample above the threshold."""
    above_count = sample_above + baseline_above
    log_total = _log_binomial(sample_size + baseline_size, above_count)
    return sum(
        math.exp(_log_binomial(sample_size, count) + _log_binomial(baseline_size, above_count - count) - log_total)
        for count in range(sample_above, min(sample_size, above_count) + 1)
    )


def _log_binomial(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)
