"""Candidates and hours are two graphs: an hourly asset upstream of `promoted_model` would break the CI command."""

import os
from datetime import UTC, datetime, timedelta

import dagster as dg

from rewardguard_core.records.runs import all_windows, window_hour
from rewardguard_core.workspace import Workspace, checked_name

CANDIDATES = "candidates"
HOUR_FORMAT = "%Y-%m-%d-%H:%M"


def candidate_partitions() -> dg.PartitionsDefinition[str]:
    # `--partition` refuses a dynamic key that is not registered yet, so CI names its candidate up front.
    if name := os.environ.get("REWARDGUARD_CANDIDATE"):
        return dg.StaticPartitionsDefinition([checked_name(name)])
    return dg.DynamicPartitionsDefinition(name=CANDIDATES)


def hour_partitions(workspace: Workspace) -> dg.TimeWindowPartitionsDefinition:
    """From a month ago or the oldest window, through the present hour: a window can close before its hour does."""
    start = min([datetime.now(UTC) - timedelta(days=30), *map(window_hour, all_windows(workspace.runs))])
    return dg.HourlyPartitionsDefinition(f"{start:%Y-%m-%d}-00:00", fmt=HOUR_FORMAT, end_offset=1)
