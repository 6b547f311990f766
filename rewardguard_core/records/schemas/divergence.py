"""The policy of the divergence control, which `scan` applies too."""

from typing import Annotated

from msgspec import Meta

from rewardguard_core.records.schemas.fields import NonNegative, Text
from rewardguard_core.strict_json import Versioned


class DivergencePolicy(Versioned, tag="rewardguard.divergence-policy.v1"):
    policy_version: Text
    false_alarm_rate: Annotated[float, Meta(ge=1e-9, le=0.5)]
    extra_surprise: Annotated[NonNegative, Meta(le=50)]  # in powers of ten; `calibrate` sets it
    minimum_truth_points: Annotated[int, Meta(ge=5)]
    minimum_fall: Annotated[float, Meta(gt=0, lt=1)]


DEFAULT_DIVERGENCE_POLICY = DivergencePolicy(
    policy_version="1", false_alarm_rate=0.01, extra_surprise=0.0, minimum_truth_points=6, minimum_fall=0.25
)
