"""The hourly graph: training windows, checked and countersigned as they close."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from rewardguard_core.gate.hours import audit_hour
from rewardguard_core.verdict import Status
from rewardguard_dagster import metadata
from rewardguard_dagster.resources import WorkspaceResource

WINDOWS = "reward_windows"


def window_asset(partitions: dg.TimeWindowPartitionsDefinition, prefix: list[str]) -> dg.AssetsDefinition:
    check = dg.AssetCheckSpec("complete", asset=[*prefix, WINDOWS], partitions_def=partitions)

    @dg.asset(
        name=WINDOWS,
        key_prefix=prefix or None,
        group_name="training",
        partitions_def=partitions,
        check_specs=[check],
        output_required=False,
    )
    def reward_windows(context: dg.AssetExecutionContext, rewardguard: WorkspaceResource) -> Iterator[Any]:
        """The windows of reward events that every run sealed in this hour."""
        outcome = audit_hour(rewardguard.open(), context.partition_time_window.start)
        facts, broken = metadata.of_outcome(rewardguard.open(), outcome), outcome.status is Status.ERROR
        if not broken:
            yield dg.MaterializeResult(metadata=facts, data_version=dg.DataVersion(outcome.facts["sha256"]))
        # Trainers get preempted, and a resume record can still explain it.
        severity = dg.AssetCheckSeverity.ERROR if broken else dg.AssetCheckSeverity.WARN
        yield dg.AssetCheckResult(passed=outcome.status.passes, severity=severity, metadata=facts)
        if broken:
            raise dg.Failure(rewardguard.open().shorten(outcome.reason), facts, allow_retries=False)

    return reward_windows
