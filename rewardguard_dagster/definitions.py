"""The code location, for the workspace in `$REWARDGUARD_HOME` or else the current folder."""

import atexit
import gc

import dagster as dg

from rewardguard_dagster.factory import build_definitions

defs = dg.Definitions.merge(build_definitions(), dg.Definitions(executor=dg.in_process_executor))

# This process is ours, and what it has imported is never garbage. Searching it takes a tenth of a short run.
gc.freeze()
atexit.register(gc.freeze)
