"""Each time is the best of three, beside a baseline from the same run."""

import hashlib
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from rewardguard_core.demo.dagster_process import dagster_variables
from rewardguard_core.records.kinds import REWARDS
from rewardguard_core.trust.artifacts import file_digest
from rewardguard_core.trust.bundles import file_bundle, signature_path
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.workspace import Workspace

_PEAK = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], stdout=-3); print(r.getrusage(-1).ru_maxrss)"
_CLI = [sys.executable, "-m", "rewardguard_core.cli"]


def once(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def best(work: Callable[[], object], before: Callable[[], object] = lambda: None) -> float:
    times = []
    for _ in range(3):
        before()
        times.append(once(work))
    return min(times)


def _spelled(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} µs" if seconds < 1e-3 else f"{seconds:.3g} s"


def row(what: str, seconds: float, baseline: str, floor: float) -> None:
    print(f"| {what} | {_spelled(seconds)} | {baseline} | {_spelled(floor)} | {seconds / floor:.3g} |", flush=True)


def command(
    line: list[str], workspace: Workspace, exits: tuple[int, ...] = (0,), **variables: str
) -> Callable[[], object]:
    env = dagster_variables(workspace) | variables

    def run() -> None:
        done = subprocess.run(line, env=env, cwd=workspace.root, capture_output=True)
        if done.returncode not in exits:
            raise RuntimeError(done)

    return run


def cli(workspace: Workspace, *arguments: str, exits: tuple[int, ...] = (0,)) -> Callable[[], object]:
    return command([*_CLI, *arguments], workspace, exits)


def peak_mib(*arguments: str) -> int:
    """Of the command's largest process. It is started by a small one, since a child's peak begins at its parent's."""
    return int(subprocess.check_output([sys.executable, "-c", _PEAK, *_CLI, *arguments])) >> 10


def hash_all(paths: list[Path]) -> None:
    for path in paths:
        with path.open("rb") as stream:
            hashlib.file_digest(stream, "sha256")


def unaudit(workspace: Workspace, run: str) -> None:
    """Put each window's receipt back to awaiting the auditor, so that its records are checked in full."""
    key = Keyring(workspace.root).private(REWARDS.collector)
    for receipt in workspace.run(run).rglob(REWARDS.receipt_name):
        REWARDS.request_path(receipt.parent).write_bytes(file_bundle(key, file_digest(receipt)))
        signature_path(receipt).unlink(missing_ok=True)
