"""Ten million rewards, and a workspace of a thousand candidates."""

import subprocess
from functools import partial

import dagster as dg
import numpy as np

from bench.speed.timing import best, cli, peak_mib, row, unaudit
from rewardguard_core.capture import submit
from rewardguard_core.capture.chain import chain_for
from rewardguard_core.gate import pipeline
from rewardguard_core.owner.signing import leave_out
from rewardguard_core.records.schemas.rewards import Binding
from rewardguard_core.workspace import Workspace
from rewardguard_dagster import build_definitions

_BATCH = 1000
_CANDIDATES, _WINDOWS = 1000, 10  # for each


def record_run(workspace: Workspace, name: str, windows: int, batches: int, size: int) -> None:
    chain, chance = chain_for(str(workspace.root), name), np.random.default_rng(len(name))
    for _ in range(windows):
        for _ in range(batches):
            chain.record(Binding(name, *["0" * 64] * 4), chance.normal(size=size).tolist(), [], [])
        chain.seal()
    submit(np.frombuffer(name.encode(), np.uint8), name)


def measure(workspace: Workspace) -> None:
    leave_out(workspace, "trajectories")
    times = {}
    for millions in (1, 10):
        record_run(workspace, name := f"run-{millions}", millions, 1000, _BATCH)
        checking = "check", "reward-stream", "--candidate", name
        times[millions] = best(cli(workspace, *checking), partial(unaudit, workspace, name))
    unaudit(workspace, name)
    row(f"`check`, CLI, 10,000,000 rewards, in {peak_mib(*checking)} MiB", times[10], "1,000,000", times[1])
    _time_sensors(workspace)


def _time_sensors(workspace: Workspace) -> None:
    for number in range(_CANDIDATES):
        record_run(workspace, f"small-{number}", _WINDOWS, 1, 10)
    for name in (names := workspace.candidate_names()):
        pipeline.gate(workspace, name)
    with dg.instance_for_test() as instance:
        instance.add_dynamic_partitions("candidates", names)
        defs = build_definitions()
        for sensor in ("candidate_sensor", "window_sensor"):

            def tick(sensor: str = sensor) -> None:
                with dg.build_sensor_context(
                    instance_ref=instance.get_ref(), definitions=defs, resources=defs.resources
                ) as context:
                    defs.resolve_sensor_def(sensor).evaluate_tick(context)

            listing = best(lambda: subprocess.run(["find", workspace.runs, "-size", "0"], capture_output=True))
            row(
                f"A tick of `{sensor}`, 1,000 candidates and 10,000 windows",
                best(tick),
                "`find` on their files",
                listing,
            )
