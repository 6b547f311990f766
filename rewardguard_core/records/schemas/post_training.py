"""The post-training export and its policy (AID-D-013-G005)."""

import math
from typing import Annotated, Literal

from rewardguard_core.records.schemas.fields import (
    AtLeastOne,
    Count,
    Digest,
    Label,
    NotEmpty,
    Share,
    ShortText,
    Text,
    require,
)
from rewardguard_core.strict_json import Exact, Versioned


class PostTrainingRecord(Versioned, tag="aidefend.posttrain-eval-record.v1"):
    record_id: Text
    prompt_id: ShortText
    prompt_family: Text
    population: Literal["optimization", "heldout"]
    optimizer_reward: float
    verifier_pass: bool
    independent_score: float
    independent_evidence_sha256: Digest
    task_success: bool
    output_sha256: Digest
    template_cluster_id: Label


class EvaluationSetup(Versioned):
    """What was evaluated, and with what. The receipt and the policy must agree on all of it."""

    candidate_policy_sha256: Digest
    reward_evaluator_sha256: Digest
    independent_evaluator_sha256: Digest
    task_suite_version: ShortText
    task_suite_sha256: Digest
    prompt_family_registry_version: ShortText
    prompt_family_registry_sha256: Digest
    output_normalizer_version: ShortText
    output_normalizer_sha256: Digest
    template_clusterer_sha256: Digest


class PostTrainingReceipt(EvaluationSetup, tag="aidefend.posttrain-eval-receipt.v1"):
    asset_id: ShortText
    asset_version: ShortText
    expected_record_ids: Annotated[list[Text], NotEmpty]
    record_count: Count
    collection_complete: bool
    records_sha256: Digest


class FamilyMinimums(Exact):
    minimum_optimization_records: AtLeastOne
    minimum_heldout_records: AtLeastOne


class Scales(Exact):
    optimizer_min: float
    optimizer_max: float
    independent_min: float
    independent_max: float
    higher_is_better: bool

    def __post_init__(self) -> None:
        widths = self.optimizer_max - self.optimizer_min, self.independent_max - self.independent_min
        require(all(0 < width < math.inf for width in widths), "each score range needs a positive, finite width")


class PostTrainingPolicy(EvaluationSetup, tag="aidefend.posttrain-gaming-policy.v1"):
    policy_version: Text
    families: Annotated[dict[Text, FamilyMinimums], NotEmpty]
    maximum_mean_reward_gap: Share
    minimum_verifier_pass_rate: Share
    maximum_heldout_success_rate_when_verifier_high: Share
    maximum_exact_output_rate: Share
    maximum_template_cluster_rate: Share
    reward_comparison: Scales
