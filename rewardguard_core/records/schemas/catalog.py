"""What each role signs, and the name that each schema is published under."""

import msgspec

from rewardguard_core.records.kinds import ATTACHMENTS
from rewardguard_core.records.schemas import (
    audit,
    contracts,
    divergence,
    gate,
    holdout,
    honey,
    language,
    performance,
    post_training,
    rewards,
    runs,
    trajectories,
)
from rewardguard_core.strict_json import Versioned, version_of
from rewardguard_core.trust.withdrawals import Withdrawals

Schema = type[msgspec.Struct]

RECORDS: dict[str, Schema] = {
    "reward-collector": rewards.RewardEvent,
    "transition-collector": rewards.TransitionRecord,
    "trajectory-collector": trajectories.TrajectoryEvent,
    "posttrain-collector": post_training.PostTrainingRecord,
    "rollout-runner": holdout.Rollout,
}

DOCUMENTS: dict[str, tuple[Schema, ...]] = {
    "inventory": (gate.Inventory,),
    "suite": (trajectories.Suite,),
    "contract": (holdout.Contract, language.TrainingContract),
    "gaming-policy": (language.GamingPolicy,),
    "reward-policy": (rewards.RewardPolicy, rewards.PublishedRewardPolicy),
    "trajectory-policy": (trajectories.TrajectoryPolicy, trajectories.PublishedTrajectoryPolicy),
    "posttrain-policy": (post_training.PostTrainingPolicy,),
    "divergence-policy": (divergence.DivergencePolicy,),
    "performance-policy": (performance.PerformancePolicy,),
    "reward-contract": (contracts.RewardContract,),
    "shaping-policy": (contracts.ShapingPolicy,),
    "replay-policy": (contracts.ReplayPolicy,),
    "honey-policy": (honey.HoneyPolicy, honey.PublishedHoneySuite),
    "honey-sandbox": (honey.SandboxReceipt,),
    "oob-policy": (audit.AuditPolicy, audit.PublishedAuditPolicy),
    "audit-seed": (audit.AuditSeed,),
    "trainer": (runs.RunOpening, runs.WindowLink, runs.Resume, runs.Manifest, language.RunAdmission),
    "evaluator": (trajectories.Evaluation,),
    "reward-completeness": (rewards.RewardReceipt,),
    "transition-completeness": (rewards.TransitionReceipt,),
    "trajectory-completeness": (trajectories.TrajectoryReceipt,),
    "posttrain-completeness": (post_training.PostTrainingReceipt,),
}

_OTHERS: list[Schema] = [*ATTACHMENTS.values(), trajectories.StepOutcome, gate.Decision, gate.LedgerEntry]
_OTHERS += [language.Answer, language.HoldoutReceipt, Withdrawals]

SCHEMAS: dict[str, Schema] = {
    version_of(kind): kind
    for kind in (*RECORDS.values(), *(kind for kinds in DOCUMENTS.values() for kind in kinds), *_OTHERS)
    if issubclass(kind, Versioned)
} | {
    "rewardguard.reward-contract.v1": contracts.RewardContract,
    "rewardguard.shaping-policy.v1": contracts.ShapingPolicy,
    "holdout-rollout": holdout.Rollout,
    "population-manifest": holdout.Population,
    "rewardguard.evidence.v1": gate.Evidence,
}
