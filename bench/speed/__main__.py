"""`python -m bench.speed [PART...]` prints the table in docs/speed.md."""

import os
import sys
import tempfile
from importlib import import_module

from rewardguard_core.owner.setup import init
from rewardguard_core.workspace import Workspace

PARTS = ("gating", "lines", "scanning", "training", "replay", "scale", "language", "probing", "browsing")

if __name__ == "__main__":
    print(f"{os.cpu_count()} cores\n\n| What | Time | Baseline | Its time | Ratio |\n|---|---|---|---|---|")
    for part in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["REWARDGUARD_HOME"] = folder
            init(workspace := Workspace.at())
            import_module(f"bench.speed.{part}").measure(workspace)
