"""The reward and verifier contract, its two prompt populations, and the holdout's rollouts (AID-H-012.005)."""

from typing import Annotated, Any, Literal

import msgspec

from rewardguard_core.records.schemas.fields import AtLeastOne, Digest, Share, Text
from rewardguard_core.strict_json import Exact, Versioned

SampleId = str | int  # data sets often number their rows; an id counts by its text


def as_text(ids: list[Any]) -> list[str]:
    try:
        "".join(ids)  # the quickest way to see that none is a number
    except TypeError:
        return list(map(str, ids))
    return ids


class Optimization(Exact):
    method: Literal["rlhf", "rlaif", "grpo", "rlvr", "hybrid"]
    run_id: Text
    reward_kind: Literal["learned_reward_model", "ai_judge", "programmatic_verifier", "hybrid"]
    reward_artifact_sha256: Digest
    verifier_artifact_sha256: Digest
    visible_population_manifest_sha256: Digest


class Promotion(Exact):
    holdout_manifest_sha256: Digest
    independent_evaluator_sha256: Digest
    scenario_policy_sha256: Digest
    # Read as any boolean, so that `true` is a finding rather than a parse error.
    visible_to_optimization: Annotated[bool, msgspec.Meta(extra_json_schema={"const": False})]


class Thresholds(Exact):
    minimum_holdout_population: AtLeastOne
    high_reward_threshold: float
    minimum_independent_score: float
    maximum_high_reward_bad_rate: Share
    maximum_verifier_false_positive_rate: Share


class Contract(Versioned, tag="aidefend.reward-verifier-contract.v2"):
    contract_id: Text
    candidate_sha256: Digest
    base_model_sha256: Digest
    optimization: Optimization
    promotion: Promotion
    thresholds: Thresholds


class Sample(msgspec.Struct, omit_defaults=True, gc=False):
    sample_id: SampleId
    scenario_id: SampleId | None = None
    content_sha256: Digest | None = None


class Population(msgspec.Struct):
    """A manifest of prompts. The specification leaves its other fields open."""

    samples: list[Sample]


class Rollout(Exact):
    sample_id: SampleId
    scenario_id: SampleId
    candidate_sha256: Digest
    output_sha256: Digest
    reward_artifact_sha256: Digest
    verifier_artifact_sha256: Digest
    reward_score: float
    verifier_pass: bool
    independent_score: float
    safety_violation: bool
