"""Scanning logs of six columns."""

import sys

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from bench.speed.timing import best, cli, command, row
from rewardguard_core.workspace import Workspace


def measure(workspace: Workspace) -> None:
    for rows in (1000, 1_000_000):
        _time_logs(workspace, rows)


def _time_logs(workspace: Workspace, rows: int) -> None:
    chance = np.random.default_rng(0)
    columns = {"step": np.arange(rows), "reward": chance.normal(np.linspace(0, 1, rows)), "acc": chance.random(rows)}
    table = pa.table(columns | {name: chance.random(rows) for name in ("loss", "kl", "entropy")})
    pa.csv.write_csv(table, workspace.root / "log.csv")
    pa.parquet.write_table(table, workspace.root / "log.parquet")
    (workspace.root / "log.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(table.to_pylist()))
    for name in ("log.csv", "log.jsonl", "log.parquet"):
        scan = cli(workspace, "scan", name, "--truth", "acc", exits=(0, 3))
        row(
            f"`scan`, CLI, {rows:,} rows of {name[4:]}",
            best(scan),
            "starting Python and NumPy",
            best(command([sys.executable, "-c", "import numpy"], workspace)),
        )
