"""Starts Dagster on a workspace, as a child process."""

import os
import signal
import sys
from pathlib import Path

from rewardguard_core.files import write_atomic
from rewardguard_core.workspace import Workspace

DEFINITIONS = "rewardguard_dagster.definitions"
# Each run is a process that can fill two cores, and Dagster would otherwise report usage and start ten at once.
_SETTINGS = b"telemetry:\n  enabled: false\nnux:\n  enabled: false\nconcurrency:\n  runs:\n    max_concurrent_runs: 2\n"


def dagster_command(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "dagster", *arguments]


def heed_signals() -> None:
    """A script's `&` has SIGINT ignored. Dagster would inherit that, and then ignore SIGTERM too."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


def dagster_variables(workspace: Workspace) -> dict[str, str]:
    """Dagster keeps its history in the workspace, unless `$DAGSTER_HOME` says where."""
    home = Path(os.environ.get("DAGSTER_HOME") or workspace.root / ".dagster").resolve()
    if not (home / "dagster.yaml").exists():
        write_atomic(home / "dagster.yaml", _SETTINGS)
    variables = {name: value for name, value in os.environ.items() if name != "REWARDGUARD_CANDIDATE"}
    return variables | {"DAGSTER_HOME": str(home), "REWARDGUARD_HOME": str(workspace.root)}
