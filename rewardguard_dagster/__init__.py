"""RewardGuard's assets, checks, sensors and schedules. All logic is in `rewardguard_core`."""

from rewardguard_dagster.component import RewardGuardComponent
from rewardguard_dagster.factory import build_definitions

__all__ = ["RewardGuardComponent", "build_definitions"]
