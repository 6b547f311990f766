"""What the contract and shaping wrappers store. A lane is one wrapper; lanes and episodes are numbered by process."""

from rewardguard_core.records.schemas.fields import AtLeastOne, Count, Digest, Name, Text, Vector
from rewardguard_core.strict_json import Versioned


class Receipt(Versioned, gc=False):
    transition_sha256: Digest  # of the action and the observation that followed
    episode: Count
    step: Count
    total_reward: float
    terminated: bool
    truncated: bool


class RewardReceiptRow(Receipt, tag="rewardguard.reward-receipt.v1"):
    observed: Vector  # each term's metric, then 1 or 0 for each red line
    contributions: Vector


class ShapingReceiptRow(Receipt, tag="rewardguard.shaping-receipt.v1"):
    base_reward: float
    shaping_reward: float
    potential_before: float
    potential_after: float
    state: Vector  # after the step


class EpisodeOpening(Versioned, tag="rewardguard.episode-opening.v1", gc=False):
    episode: Count
    lane: Count
    reward: Name
    policy_sha256: Digest
    seed: int | None
    started: float  # Unix time
    state_sha256: Digest  # of the first observation
    state: Vector  # for shaping
    base_episode: Count | None  # for shaping: the same episode among the contract's receipts


class EpisodeClosing(Versioned, tag="rewardguard.episode-closing.v1", gc=False):
    """An episode's receipts in one window."""

    episode: Count
    steps: AtLeastOne
    receipts_sha256: Digest


class Withheld(Versioned, tag="rewardguard.withheld.v1"):
    """A transition that the learner never saw. It ended its episode."""

    episode: Count
    step: Count
    error: Text
    breach: bool  # of the signed policy, rather than a fault of the disk or the environment


class Learner(Versioned, tag="rewardguard.learner.v1"):
    lane: Count
    algorithm: Text
    gamma: float
    bootstraps_truncation: bool
    seed: int | None
    settings_sha256: Digest


class Admission(Versioned, tag="rewardguard.admission.v1"):
    """Consecutive steps of a lane, as they were read back from the learner's buffer."""

    lane: Count
    first: Count
    steps: AtLeastOne
    raw_sha256: Digest  # of the rewards before normalisation, then the terminal flags, as float32
    raw_sum: float
    buffer_sum: float  # normalised, if the learner does that
    altered: Count  # steps that the buffer holds otherwise than the learner was handed them


class Observation(Versioned, tag="rewardguard.observed-terms.v1", gc=False):
    step: AtLeastOne
    reward: float
    terms: dict[str, float]
