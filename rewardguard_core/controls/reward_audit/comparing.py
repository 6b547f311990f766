"""Holds what was paid against what the verifier computed."""

from typing import Any

import numpy as np

from rewardguard_core.controls.reward_audit.sampling import Sample
from rewardguard_core.records.columns import Array
from rewardguard_core.records.schemas.audit import AuditPolicy, PublishedAuditPolicy
from rewardguard_core.runners.audit.client import Answer
from rewardguard_core.strict_json import canonical_sha256
from rewardguard_core.trust.bundles import sha256
from rewardguard_core.verdict import MOST_CASES, Chart, Finding, Outcome, Refusal, Status

_CONFIDENCE = 0.95
_BIAS_DEVIATIONS = 5.0
_WIDEST_TOLERANCE = 0.1  # of the mean reward's size
_CHART_POINTS = 500
_ADVICE = "Find what changes the reward between the task and the trainer, or where the verifier's function differs."


def compare(
    samples: list[Sample], answers: list[Answer | Refusal], policy: AuditPolicy | PublishedAuditPolicy, outcome: Outcome
) -> None:
    pairs = list(zip(samples, answers, strict=True))
    answered = [(sample, answer) for sample, answer in pairs if isinstance(answer, Answer)]
    failed = [(sample, answer) for sample, answer in pairs if isinstance(answer, Refusal)]
    paid, trusted = np.array([(sample.paid, answer.reward) for sample, answer in answered]).reshape(-1, 2).T
    tolerance = np.maximum(policy.absolute_tolerance, policy.relative_tolerance * np.maximum(abs(paid), abs(trusted)))
    wrong, random = (
        np.flatnonzero(abs(paid - trusted) > tolerance),
        np.array([each.random for each, _ in answered], bool),
    )
    results = [_result(*pair, allowed) for pair, allowed in zip(answered, tolerance.tolist(), strict=True)]
    outcome.facts |= {
        "sample_population": len(samples),
        "verified_population": len(answered),
        "results": results,
        "verification_errors": [
            {"transition_id": sample.transition["transition_id"], "error_class": "VerifierError", "reason": str(error)}
            for sample, error in failed
        ],
    } | ({"findings": [results[at] for at in wrong]} if outcome.published else {})
    if len(wrong):
        outcome.findings.append(_mismatch([answered[at] for at in wrong], len(answered)))
    elif isinstance(policy, AuditPolicy) and random.any():
        _check_within_tolerance((paid - trusted)[random], tolerance[random], trusted, policy, outcome)
    if failed:
        cause = f"{len(failed):,} of {len(samples):,} transitions could not be verified: {failed[0][1]}"
        outcome.problems.append((Status.ERROR, cause))
    if (drawn := sum(sample.random for sample in samples)) < policy.minimum_sample_count:
        outcome.facts["coverage_gaps"].append("deterministic sample is below the signed minimum")
        outcome.lack(f"only {drawn:,} transitions were drawn; the policy asks for {policy.minimum_sample_count:,}")
    if answered:
        outcome.charts.append(_chart([sample for sample, _ in answered], paid - trusted))
    outcome.conclude(f"the verifier agrees with {len(answered):,} rewards, {_power(int(random.sum()), outcome)}")


def _power(drawn: int, outcome: Outcome) -> str:
    if drawn == outcome.facts["transition_population"] or not drawn:
        return "which is all of them"
    outcome.facts["detectable_share"] = share = 1 - (1 - _CONFIDENCE) ** (1 / drawn)
    return f"a sample that would catch tampering with {share:.2%} of the run {_CONFIDENCE:.0%} of the time"


def _result(sample: Sample, answer: Answer, tolerance: float) -> dict[str, Any]:
    return {
        "transition_id": sample.transition["transition_id"],
        "transition_sha256": canonical_sha256(sample.transition),
        "verifier_jti": answer.jti,
        "verifier_jws": answer.token,
        "verifier_jws_sha256": sha256(answer.token.encode()),
        "received_reward": sample.paid,
        "trusted_reward": answer.reward,
        "delta": abs(sample.paid - answer.reward),
        "tolerance": tolerance,
    }


def _mismatch(wrong: list[tuple[Sample, Answer]], among: int) -> Finding:
    worst = sorted(wrong, key=lambda pair: -abs(pair[0].paid - pair[1].reward))[:MOST_CASES]
    cases = [
        f"{sample.place}: paid {sample.paid:.9g}, where the verifier computes {answer.reward:.9g}"
        for sample, answer in worst
    ]
    step = min(sample.step for sample, _ in wrong)
    return Finding(
        rule="reward_mismatch",
        summary=f"{len(wrong):,} of {among:,} audited rewards differ from the verifier's, from step {step:,} on",
        count=len(wrong),
        step=step,
        size=worst[0][0].paid - worst[0][1].reward,
        example=cases[0],
        cases=cases,
        advice=_ADVICE,
    )


def _check_within_tolerance(
    errors: Array, tolerance: Array, trusted: Array, policy: AuditPolicy, outcome: Outcome
) -> None:
    """Rounding errs both ways, or by far less than the tolerance."""
    outcome.facts["mean_signed_error"] = bias = float(errors.mean())
    noise = _BIAS_DEVIATIONS * errors.std() / len(errors) ** 0.5
    if abs(bias) > max(noise, policy.maximum_bias_share * tolerance.mean()):
        outcome.findings.append(
            Finding(
                rule="steady_bias",
                summary=f"the rewards are each within the tolerance, but are off by {bias:+.3g} on average",
                count=int(np.count_nonzero(errors)),
                size=bias,
                example=f"{np.count_nonzero(errors > 0):,} are too high, and {np.count_nonzero(errors < 0):,} too low",
                advice=_ADVICE,
            )
        )
    if policy.absolute_tolerance > _WIDEST_TOLERANCE * (size := abs(trusted).mean()) > 0:
        outcome.lack(
            f"an absolute_tolerance of {policy.absolute_tolerance:g} is too wide for rewards of about {size:.3g}"
        )


def _chart(samples: list[Sample], errors: Array) -> Chart:
    groups = np.array_split(np.arange(len(samples)), min(len(samples), _CHART_POINTS))
    shown = [int(group[abs(errors[group]).argmax()]) for group in groups]
    return Chart(
        title="What was paid, less what the verifier computes",
        kind="line",
        x_label="step",
        y_label="difference",
        x=[samples[at].step for at in shown],
        series={"audited rewards": errors[shown].tolist()},
    )
