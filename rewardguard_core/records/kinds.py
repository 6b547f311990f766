"""The kinds of sealed records: a file signed by its collector, and a receipt that says it is whole."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rewardguard_core.records.schemas import language, receipts
from rewardguard_core.records.schemas.post_training import PostTrainingReceipt, PostTrainingRecord
from rewardguard_core.records.schemas.rewards import RewardEvent, RewardReceipt, TransitionReceipt, TransitionRecord
from rewardguard_core.records.schemas.runs import Episode
from rewardguard_core.records.schemas.trajectories import TrajectoryEvent, TrajectoryReceipt
from rewardguard_core.strict_json import Versioned


@dataclass(frozen=True)
class Kind[R: Versioned]:
    role: str  # the stem of its roles' names
    record: type[Versioned]
    records_name: str
    receipt: type[R]
    receipt_name: str
    count_field: str
    digest_field: str

    @property
    def collector(self) -> str:
        return f"{self.role}-collector"

    @property
    def completeness(self) -> str:
        return f"{self.role}-completeness"

    def request_path(self, folder: Path) -> Path:
        """The collector's own signature on the receipt, which stands until the auditor countersigns."""
        return folder / f"{self.receipt_name}.request"


REWARDS = Kind(
    "reward",
    RewardEvent,
    "reward-events.jsonl",
    RewardReceipt,
    "reward-collection-receipt.json",
    "event_count",
    "events_sha256",
)
TRANSITIONS = Kind(
    "transition",
    TransitionRecord,
    "transitions.jsonl",
    TransitionReceipt,
    "transition-receipt.json",
    "transition_count",
    "transitions_sha256",
)
TRAJECTORIES = Kind(
    "trajectory",
    TrajectoryEvent,
    "trajectory-events.jsonl",
    TrajectoryReceipt,
    "trajectory-receipt.json",
    "event_count",
    "traces_sha256",
)
POST_TRAINING = Kind(
    "posttrain",
    PostTrainingRecord,
    "post-training-evaluation.jsonl",
    PostTrainingReceipt,
    "post-training-evaluation-receipt.json",
    "record_count",
    "records_sha256",
)


class TrailFiles(NamedTuple):
    """What one kind of wrapper stores in a window. Openings and closings are the episode manifest."""

    receipts: str
    openings: str
    closings: str
    withheld: str


CONTRACT_TRAIL, SHAPING_TRAIL = (
    TrailFiles(*(f"{stem}-{part}.jsonl" for part in TrailFiles._fields)) for stem in ("reward", "shaping")
)

# Files that are not sealed by a receipt of their own.
RUN_OPENING = "run.json"
WINDOW_LINK = "window.json"
EPISODES = "episodes.jsonl"
EVALUATION = "evaluation.json"
STEP_OUTCOMES = "step-outcomes.jsonl"
CONTRACT = "reward-verifier-contract.json"
OPTIMIZATION_MANIFEST = "optimization-manifest.json"
HOLDOUT_MANIFEST = "holdout-manifest.json"
ROLLOUTS = "holdout-rollouts.jsonl"
REWARD_POLICY = "reward-anomaly-policy.json"
TRAJECTORY_POLICY = "trajectory-anomaly-policy.json"
DIVERGENCE_POLICY = "divergence-policy.json"
PERFORMANCE_POLICY = "performance-policy.json"
POST_TRAINING_POLICY = "post-training-reward-gaming-policy.json"
REPLAY_POLICY = "replay-policy.json"
REWARD_CONTRACT = "contract.json"
SHAPING_POLICY = "shaping.json"
POTENTIAL = "potential.py"
HONEY_POLICY = "honey-state-suite.json"
SANDBOX_RECEIPT = "honey-sandbox-receipt.json"
AUDIT_POLICY = "out-of-band-reward-policy.json"
AUDIT_SEED = "audit-seed.json"
PAYLOADS = "payloads.jsonl"
LEARNERS = "learners.jsonl"
ADMISSIONS = "admissions.jsonl"
OBSERVED_TERMS = "observed-terms.jsonl"
TRAINING_CONTRACT = "training-contract.json"
GAMING_POLICY = "gaming-policy.json"
ADMISSION = "admission.json"
COMPLETION_REWARDS = "completion-rewards.jsonl"
TEXTS = "texts.jsonl"
ANSWERS = "answers.jsonl"
HOLDOUT_RECEIPT = "holdout-receipt.json"

# The files that a window may hold beside its sealed records. Its link cites their digests.
ATTACHMENTS: dict[str, type[Versioned]] = {
    EPISODES: Episode,
    CONTRACT_TRAIL.receipts: receipts.RewardReceiptRow,
    SHAPING_TRAIL.receipts: receipts.ShapingReceiptRow,
    **dict.fromkeys((CONTRACT_TRAIL.openings, SHAPING_TRAIL.openings), receipts.EpisodeOpening),
    **dict.fromkeys((CONTRACT_TRAIL.closings, SHAPING_TRAIL.closings), receipts.EpisodeClosing),
    **dict.fromkeys((CONTRACT_TRAIL.withheld, SHAPING_TRAIL.withheld), receipts.Withheld),
    LEARNERS: receipts.Learner,
    ADMISSIONS: receipts.Admission,
    OBSERVED_TERMS: receipts.Observation,
    TEXTS: language.TextPart,
    COMPLETION_REWARDS: language.CompletionReward,
}
