"""The published rules: a z-score and a variance ratio against the rewards just before, within each binding."""

from typing import Any

import numpy as np

from rewardguard_core.analysis.windows import trailing_moments
from rewardguard_core.controls.listing import listing
from rewardguard_core.controls.stream import Stream
from rewardguard_core.records.columns import Array, first
from rewardguard_core.records.schemas.rewards import RollingRule
from rewardguard_core.verdict import Finding, Outcome, Refusal

_SPIKE, _COLLAPSE = "reward_spike_or_drop", "reward_variance_collapse"
_REASONS = [[], [_SPIKE], [_COLLAPSE], [_SPIKE, _COLLAPSE]]


def check_rolling(stream: Stream, rule: RollingRule, outcome: Outcome) -> None:
    if rule.baseline_events == rule.minimum_baseline_events and rule.variance_ratio_floor < 1:
        outcome.rules_not_run.append(f"{_COLLAPSE} (its two windows are the same, so it cannot fire)")
    counts = stream.counts
    by_binding = np.argsort(stream.binding_of.astype(np.min_scalar_type(len(counts))), kind="stable")
    scored = [_score(stream, steps, rule) for steps in np.split(by_binding, np.cumsum(counts)[:-1])]
    steps, reasons, means, deviations, z_scores = map(np.concatenate, zip(*scored, strict=True))
    for name, bit, words in (
        (_SPIKE, 1, "stray from their rolling baseline"),
        (_COLLAPSE, 2, "follow a collapse in variance"),
    ):
        if len(hits := np.flatnonzero(reasons & bit)):
            worst = hits[np.abs(z_scores[hits]).argmax()]
            outcome.findings.append(
                Finding(
                    rule=name,
                    summary=f"{len(hits):,} rewards {words}, from step {steps[hits].min():,}",
                    count=len(hits),
                    step=int(steps[hits].min()),
                    size=float(z_scores[worst]),
                    example=f"{stream.example(steps[worst])}, at z = {z_scores[worst]:.3g}",
                    advice="Compare with the true outcome: sparse and saturating rewards trip this rule too.",
                )
            )
    thin = np.flatnonzero((counts > 0) & (counts <= rule.minimum_baseline_events))
    for at in thin:
        outcome.lack(f"{stream.bindings[at].run_id!r} has only {counts[at]} rewards, too few to score any")

    def rows(at: Array) -> dict[str, list[Any]]:
        return {
            "event_id": stream.event_ids(steps[at]),
            "binding": [stream.bindings[each] for each in stream.binding_of[steps[at]].tolist()],
            "sequence": stream.sequences[steps[at]].tolist(),
            "reasons": [_REASONS[each] for each in reasons[at].tolist()],
            "reward": stream.rewards[steps[at]].tolist(),
            "prior_mean": means[at].tolist(),
            "prior_standard_deviation": deviations[at].tolist(),
            "z_score": z_scores[at].tolist(),
        }

    absent = [
        {"binding": stream.bindings[at], "event_count": 0, "reason": "no event has this binding"}
        for at in np.flatnonzero(counts == 0)
    ]
    outcome.facts |= {
        "findings": listing(np.arange(len(steps)), rows),
        "scored_population": int((counts - rule.minimum_baseline_events).clip(0).sum()),
        "insufficient_groups": absent
        + [{"binding": stream.bindings[at], "event_count": int(counts[at])} for at in thin],
        "coverage_gaps": ["authenticated reward collection is incomplete"] * stream.incomplete,
    }


def _score(stream: Stream, steps: Array, rule: RollingRule) -> tuple[Array, ...]:
    """For one binding's flagged steps: the step, its reasons as bits, and its baseline's mean, deviation and z."""
    rewards, warm = stream.rewards[steps], rule.minimum_baseline_events
    means, variances = (moment[warm - 1 : -1] for moment in trailing_moments(rewards, rule.baseline_events))
    recent = trailing_moments(rewards, warm)[1][warm - 1 : -1]
    deviations = np.maximum(np.sqrt(variances), rule.standard_deviation_floor)
    z_scores = (rewards[warm:] - means) / deviations
    collapsed = (variances > 0) & (recent / variances <= rule.variance_ratio_floor)
    if (at := first(~(np.isfinite(z_scores) & np.isfinite(variances)))) is not None:
        raise Refusal(f"{stream.example(steps[warm + at])}; the statistics overflow here")
    reasons = (np.abs(z_scores) >= rule.z_score_threshold) + 2 * collapsed
    return tuple(column[reasons > 0] for column in (steps[warm:], reasons, means, deviations, z_scores))
