"""A run holds a lock while it works. Dagster does not notice a worker that is killed, but the lock comes free."""

import time
from contextlib import AbstractContextManager

import dagster as dg

from rewardguard_core.files import is_locked, locked
from rewardguard_core.workspace import Workspace, checked_name

SILENT_SECONDS = 30  # longer than a run goes between its steps


def lease(workspace: Workspace, name: str) -> AbstractContextManager[None]:
    """Runs of one candidate take turns."""
    return locked(workspace.evidence / "locks", f"{checked_name(name)}.run")


def fail_if_dead(instance: dg.DagsterInstance, workspace: Workspace, name: str, run: dg.DagsterRun) -> bool:
    """Whether the run is dead, and has now been marked as failed."""
    if run.status is not dg.DagsterRunStatus.STARTED or is_locked(workspace.evidence / "locks", f"{name}.run"):
        return False
    (last,) = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    if dead := time.time() - last.timestamp > SILENT_SECONDS:
        instance.report_run_failed(run, "Its process has died, so its candidate will be gated again.")
    return dead
