"""The owner's reward contract and shaping policy (AID-H-012.001), and the limits that their replay applies.

The published forms have no `schema_version`, and none of the fields that have defaults.
"""

import math
from typing import Annotated, Literal

from msgspec import Meta

from rewardguard_core.records.schemas.fields import (
    AtLeastOne,
    Digest,
    NonNegative,
    Positive,
    Share,
    ShortText,
    Text,
    require,
)
from rewardguard_core.records.schemas.rewards import Bounds
from rewardguard_core.strict_json import Exact, Versioned

MAX_WIDTH = 1024  # terms, red lines, or numbers in a state
Discount = Annotated[float, Meta(gt=0, le=1)]


class Term(Exact):
    metric: ShortText
    weight: float
    minimum: float
    maximum: float

    def __post_init__(self) -> None:
        require(self.minimum <= self.maximum, "minimum exceeds maximum")


class RedLine(Exact):
    event: ShortText
    penalty: Annotated[float, Meta(lt=0)]
    terminate_episode: bool

    def __post_init__(self) -> None:
        require(self.terminate_episode, "a red line must terminate the episode")


class RewardContract(Exact, kw_only=True):
    schema_version: Literal["rewardguard.reward-contract.v1"] | None = None
    policy_version: Text
    terms: Annotated[list[Term], Meta(min_length=1, max_length=MAX_WIDTH)]
    red_lines: Annotated[list[RedLine], Meta(max_length=MAX_WIDTH)]
    horizon: AtLeastOne | None = None  # the most steps in an episode
    discount: Discount | None = None  # the most that a learner may use

    def __post_init__(self) -> None:
        for names in ([term.metric for term in self.terms], [line.event for line in self.red_lines]):
            require(len(set(names)) == len(names), "a metric or an event is named twice")
        if self.schema_version:
            require(self.horizon and self.discount, "horizon and discount are required")
        else:
            require(not self.horizon and not self.discount, "horizon and discount need a schema_version")
            require(self.red_lines, "the published form needs at least one red line")


class ShapingPolicy(Exact, kw_only=True):
    schema_version: Literal["rewardguard.shaping-policy.v1"] | None = None
    policy_version: Text
    gamma: Discount
    goal_state: Annotated[list[float], Meta(min_length=1, max_length=MAX_WIDTH)] | None = None
    potential_sha256: Digest | None = None  # of the owner's potential.py, in place of a goal
    potential_range: Bounds | None = None
    max_abs_shaping_reward: Positive
    truncation_is_terminal: bool
    replay_tolerance: Positive

    def __post_init__(self) -> None:
        require(bool(self.goal_state) != bool(self.potential_sha256), "give one of goal_state and potential_sha256")
        if self.schema_version:
            require(self.potential_range, "potential_range is required")
            wide = self.replay_tolerance > 1e-3 * self.max_abs_shaping_reward
            require(not wide, "replay_tolerance may be at most a thousandth of max_abs_shaping_reward")
        else:
            require(self.goal_state and not self.potential_range, "the published form has a goal_state and no range")
        require(math.isfinite(4 * self.max_abs_shaping_reward), "max_abs_shaping_reward is too large")


class ReplayPolicy(Versioned, tag="rewardguard.replay-policy.v1"):
    """Apart from the contracts, so that a limit can change without training again."""

    policy_version: Text
    minimum_shortcut_margin: NonNegative
    minimum_success_rate: Share | None
    minimum_base_return: float | None
    maximum_shaping_dependence: Annotated[float, Meta(ge=0, lt=1)]
    require_admission: bool


DEFAULT_REPLAY_POLICY = ReplayPolicy(
    policy_version="1",
    minimum_shortcut_margin=0.0,
    minimum_success_rate=0.2,
    minimum_base_return=None,
    maximum_shaping_dependence=0.9,
    require_admission=False,
)
