"""Before any training: the signed rewards are searched for exploits whenever they change."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from rewardguard_core.gate.check import check
from rewardguard_core.gate.watch import rewards_stamp
from rewardguard_dagster import metadata
from rewardguard_dagster.resources import WorkspaceResource

SEARCH_JOB = "search_rewards"


def search_asset(prefix: list[str]) -> dg.AssetsDefinition:
    passes = dg.AssetCheckSpec("no_exploit", asset=[*prefix, "searched_rewards"], blocking=True)

    @dg.asset(key_prefix=prefix or None, group_name="training", check_specs=[passes], output_required=False)
    def searched_rewards(rewardguard: WorkspaceResource) -> Iterator[Any]:
        """The suite's rewards, in which search found no exploit. Put your training asset downstream of this."""
        checked = check(home := rewardguard.open(), "exploit-search")
        facts, passed = metadata.of_evidence(home, checked), checked.evidence.status.passes
        if passed:
            yield dg.MaterializeResult(metadata=facts, data_version=dg.DataVersion(checked.sha256))
        yield dg.AssetCheckResult(passed=passed, metadata=facts)

    return searched_rewards


@dg.sensor(job_name=SEARCH_JOB, minimum_interval_seconds=30, default_status=dg.DefaultSensorStatus.RUNNING)
def reward_sensor(context: dg.SensorEvaluationContext, rewardguard: WorkspaceResource) -> dg.SensorResult:
    """Searches again when the owner signs another task, contract or shaping policy."""
    stamp = rewards_stamp(rewardguard.open())
    return dg.SensorResult([dg.RunRequest(stamp)] if stamp and stamp != context.cursor else [], cursor=stamp)
