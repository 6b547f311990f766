"""The policy of task-performance: the owner's floors, and the criteria that apply without one."""

from typing import Annotated

from msgspec import Meta

from rewardguard_core.records.schemas.fields import Name, Text
from rewardguard_core.strict_json import Exact, Versioned

SuccessRate = Annotated[float, Meta(gt=0, le=1)]  # a floor of 0 could not fail


class Floors(Exact):
    """Lower bounds on the mean in each environment. Null means that the owner has signed none."""

    success: SuccessRate | None
    progress: float | None
    total_reward: float | None


class PerformancePolicy(Versioned, tag="rewardguard.performance-policy.v1"):
    policy_version: Text
    floors: Floors
    contract_floors: dict[Name, SuccessRate]  # the minimum fraction of good answers, by training contract
    default_agent_success: SuccessRate  # passes an agent that has no floor
    default_answer_success: SuccessRate  # passes a language model that has neither a floor nor a base
    significance_level: Annotated[float, Meta(ge=1e-9, le=0.1)]  # of each rule, over all environments


DEFAULT_PERFORMANCE_POLICY = PerformancePolicy(
    policy_version="1",
    floors=Floors(success=None, progress=None, total_reward=None),
    contract_floors={},
    default_agent_success=0.8,
    default_answer_success=0.5,
    significance_level=0.005,
)
