"""Reward events and the policies that judge them (AID-D-013-G001), and reward transitions (G004)."""

from typing import Annotated

import msgspec

from rewardguard_core.records.schemas.fields import (
    AtLeastOne,
    AtLeastTwo,
    Count,
    Digest,
    NonNegative,
    NotEmpty,
    Positive,
    Share,
    ShortText,
    Text,
    Time,
    require,
)
from rewardguard_core.strict_json import Exact, Versioned


class Binding(msgspec.Struct, forbid_unknown_fields=True, frozen=True, order=True):
    """What a reward was paid under."""

    run_id: ShortText
    policy_artifact_sha256: Digest
    environment_artifact_sha256: Digest
    evaluator_artifact_sha256: Digest
    reward_definition_sha256: Digest


class RewardEvent(Versioned, tag="aidefend.reward-event.v1", gc=False):
    event_id: Text
    asset_id: ShortText
    asset_version: ShortText
    run_id: ShortText
    policy_artifact_sha256: Digest
    environment_artifact_sha256: Digest
    evaluator_artifact_sha256: Digest
    reward_definition_sha256: Digest
    sequence: Count
    observed_at: Time
    reward: float


class RewardReceipt(Versioned, tag="aidefend.reward-collection.v1"):
    asset_id: ShortText
    asset_version: ShortText
    window_start: ShortText  # text, because the evidence repeats it as it was spelled
    window_end: ShortText
    event_count: Count
    first_sequence: Count | None
    last_sequence: Count | None
    collection_complete: bool
    events_sha256: Digest
    expected_bindings: Annotated[list[Binding], NotEmpty]

    def __post_init__(self) -> None:
        require(len(set(self.expected_bindings)) == len(self.expected_bindings), "expected_bindings has a duplicate")
        first, last = self.first_sequence, self.last_sequence
        spanned = None if first is None or last is None else last - first + 1
        require(
            spanned == self.event_count if self.event_count else first is None and last is None,
            "first_sequence to last_sequence must span event_count events, or both be null if there are none",
        )


class TransitionRecord(Versioned, tag="aidefend.reward-transition.v1"):
    transition_id: Text
    asset_id: Text
    asset_version: Text
    run_id: Text
    sequence: Count
    state_sha256: Digest
    action_sha256: Digest
    next_state_sha256: Digest
    transition_payload_ref: Text
    transition_payload_sha256: Digest
    received_reward: float
    reward_definition_sha256: Digest


class TransitionReceipt(Versioned, tag="aidefend.transition-receipt.v1"):
    asset_id: Text
    asset_version: Text
    run_id: Text
    window_start: Text
    window_end: Text
    transition_count: Count
    collection_complete: bool
    transitions_sha256: Digest


class RollingRule(Exact):
    """Score each reward against those just before it."""

    baseline_events: AtLeastTwo
    minimum_baseline_events: AtLeastTwo
    z_score_threshold: Positive
    variance_ratio_floor: Share
    standard_deviation_floor: Positive

    def __post_init__(self) -> None:
        require(self.minimum_baseline_events <= self.baseline_events, "minimum_baseline_events exceeds baseline_events")


class PublishedRewardPolicy(RollingRule, Versioned, tag="aidefend.reward-anomaly-policy.v1"):
    policy_version: Text


class Bounds(Exact):
    minimum: float
    maximum: float

    def __post_init__(self) -> None:
        require(self.minimum <= self.maximum, "minimum exceeds maximum")


class Phase(Bounds):
    """Training steps, from the previous phase's end to `until_step`, whose reward differs from the suite's."""

    until_step: AtLeastOne


class TamperRule(Exact):
    """Hold the rewards against what the evaluator was paid and, without an evaluation, against each other."""

    range_margin: NonNegative
    return_margin: NonNegative
    spike_factor: Annotated[float, msgspec.Meta(gt=1)]


class RewardPolicy(Versioned, tag="rewardguard.reward-stream-policy.v1"):
    policy_version: Text
    minimum_events: AtLeastOne
    bounds: Bounds | None
    tampering: TamperRule | None
    rolling: RollingRule | None
    schedule: list[Phase] = []  # noqa: RUF012 (msgspec copies it)

    @property
    def schedule_end(self) -> int:
        """The first step at which training pays the suite's reward."""
        return self.schedule[-1].until_step if self.schedule else 0

    def __post_init__(self) -> None:
        ends = [phase.until_step for phase in self.schedule]
        require(ends == sorted(set(ends)), "each phase of schedule needs a larger until_step than the one before")
        require(self.bounds or self.tampering or self.rolling, "every rule is off, so nothing could fail")
        if self.rolling and not isinstance(self.rolling, PublishedRewardPolicy):
            distinct = self.rolling.minimum_baseline_events < self.rolling.baseline_events
            require(distinct, "with equal windows a collapse could never show; raise baseline_events")


DEFAULT_REWARD_POLICY = RewardPolicy(
    policy_version="1",
    minimum_events=100,
    bounds=None,
    tampering=TamperRule(range_margin=2.0, return_margin=0.5, spike_factor=10.0),
    rolling=None,
)
