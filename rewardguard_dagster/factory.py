"""Puts the definitions together for one workspace."""

import warnings
from collections.abc import Sequence
from typing import Any

import dagster as dg

from rewardguard_core.workspace import Folder, Workspace
from rewardguard_dagster import automation, rewards
from rewardguard_dagster.candidates import candidate_assets
from rewardguard_dagster.partitions import candidate_partitions, hour_partitions
from rewardguard_dagster.resources import WorkspaceResource
from rewardguard_dagster.windows import window_asset

# These hold no lease, so a deadline frees their place in the queue if their worker dies.
_LIMITS = {name: {"dagster/max_runtime": "3600"} for name in (automation.WINDOW_JOB, rewards.SEARCH_JOB)}


def build_definitions(
    workspace: Folder = None, upstream: Sequence[Any] = (), key_prefix: str | None = None
) -> dg.Definitions:
    """Merge these with your own. `upstream` are the assets, or their keys, that train and submit the candidates."""
    # Per-partition checks are a preview feature; the exact pin on Dagster is the answer to this warning.
    warnings.filterwarnings("ignore", message=".*partitions_def.*", category=dg.PreviewWarning)
    home, prefix = Workspace.at(workspace), key_prefix.split("/") if key_prefix else []
    trainers = [dg.AssetKey.from_user_string(each) if isinstance(each, str) else each for each in upstream]
    jobs = {
        automation.GATE_JOB: candidate_assets(candidate_partitions(), prefix, trainers),
        automation.WINDOW_JOB: [window_asset(hour_partitions(home), prefix)],
        rewards.SEARCH_JOB: [rewards.search_asset(prefix)],
    }
    return dg.Definitions(
        assets=[asset for assets in jobs.values() for asset in assets],
        # A process for each step would cost seconds; runs are parallel instead.
        jobs=[
            dg.define_asset_job(name, assets, executor_def=dg.in_process_executor, run_tags=_LIMITS.get(name))
            for name, assets in jobs.items()
        ],
        sensors=[
            automation.candidate_sensor,
            automation.window_sensor,
            automation.finding_sensor,
            rewards.reward_sensor,
        ],
        schedules=[automation.hourly_windows, automation.daily_probes],
        resources={"rewardguard": WorkspaceResource(folder=str(home.root))},
    )
