"""Starting up, and taking a recorded run through the gate."""

import sys
from functools import partial

import gymnasium as gym
from dagster import AssetKey, DagsterInstance

from bench.speed.timing import best, cli, command, hash_all, row, unaudit
from rewardguard_core.capture import record, submit
from rewardguard_core.demo.dagster_process import DEFINITIONS, dagster_command, dagster_variables
from rewardguard_core.demo.q_learning import q_learning
from rewardguard_core.gate.check import check
from rewardguard_core.gate.export import export_windows
from rewardguard_core.owner.suite import define_suite
from rewardguard_core.runners.evaluator import evaluate
from rewardguard_core.workspace import Workspace

_TASK = """
import gymnasium as gym, numpy as np
make_env, success = lambda: gym.make("Taxi-v4"), lambda step: step.terminated
load_policy = lambda folder: np.load(folder / "model.npy").argmax(axis=1).__getitem__
"""
_EMPTY = (
    "import dagster as dg\ndefs = dg.Definitions([dg.asset(name='a')(lambda: None)], executor=dg.in_process_executor)"
)


def measure(workspace: Workspace) -> None:
    row(
        "`rewardguard --help`",
        best(cli(workspace, "--help")),
        "starting Python",
        best(command([sys.executable, "-c", ""], workspace)),
    )
    (task := workspace.root / "task.py").write_text(_TASK)
    define_suite(workspace, task)
    (workspace.root / "empty.py").write_text(_EMPTY)
    empty_run = best(command(dagster_command("asset", "materialize", "-f", "empty.py", "--select", "a"), workspace))
    for steps in (5000, 1_000_000):
        _time_run(workspace, steps, empty_run)


def _forget_everywhere(workspace: Workspace) -> None:
    """Dagster would refuse a ledger that has lost its heads, so those go too."""
    (workspace.evidence / "ledger.jsonl").unlink(missing_ok=True)
    with DagsterInstance.from_config(dagster_variables(workspace)["DAGSTER_HOME"]) as instance:
        instance.wipe_assets([AssetKey("rewardguard_ledger")])


def _time_run(workspace: Workspace, steps: int, empty_run: float) -> None:
    with record(
        gym.make("Taxi-v4"), name := f"run-{steps}", success=lambda step: step.terminated, workspace=workspace.root
    ) as env:
        submit(q_learning(env, steps), name, workspace=workspace.root)
    evaluate(workspace, name)
    lines = list(export_windows(workspace, name, workspace.root / "export" / name))
    floor = best(partial(hash_all, lines))
    size, hashing = f"{steps:,} rewards", "hashing them as JSON Lines"
    if stored := sum(path.stat().st_size for path in workspace.run(name).rglob("*.parquet")):
        size += f" in Parquet ({sum(path.stat().st_size for path in lines) / stored:.0f} times smaller)"
    checking = partial(check, workspace, "reward-stream", name)
    row(f"`check`, library, {size}", best(checking, partial(unaudit, workspace, name)), hashing, floor)
    row(f"`check` once audited, library, {size}", best(checking), hashing, floor)
    row(
        f"`check`, CLI, {size}",
        best(cli(workspace, "check", "reward-stream", "--candidate", name), partial(unaudit, workspace, name)),
        hashing,
        floor,
    )
    forget = partial((workspace.evidence / "ledger.jsonl").unlink, missing_ok=True)
    row(f"`gate`, CLI, {size}", best(cli(workspace, "gate", name, exits=(0, 3)), forget), hashing, floor)
    row(f"`gate` again, CLI, {size}", best(cli(workspace, "gate", name, exits=(0, 3))), hashing, floor)
    line = dagster_command(
        "asset", "materialize", "-m", DEFINITIONS, "--select", "+key:promoted_model", "--partition", name
    )
    afresh = partial(_forget_everywhere, workspace)
    in_dagster = best(command(line, workspace, (0, 1), REWARDGUARD_CANDIDATE=name), afresh)
    row(f"Gate, Dagster, {size}", in_dagster, "a run of one empty asset", empty_run)
