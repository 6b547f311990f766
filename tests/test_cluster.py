"""Postgres, Redis and Celery workers, as `make cluster` starts them."""

import os
import shutil
import signal
import subprocess

import numpy as np
import pytest

from rewardguard_core.capture import submit
from rewardguard_core.files import is_locked
from rewardguard_core.gate.ledger import Ledger
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.workspace import Workspace
from tests.support import eventually, expect, free_port, in_background, run

pytestmark = pytest.mark.heavy


def test_the_verdicts_are_those_of_one_machine_though_a_worker_is_killed(trained, tmp_path, monkeypatch):
    for number in range(18):
        name = ("honest", "hacked")[number % 2]
        submit(np.load(trained / f"candidates/{name}/model/model.npy") + number + 1, f"{name}-{number}", run=name)
    names = Workspace.at().candidate_names()
    with monkeypatch.context() as patch:
        patch.setenv("REWARDGUARD_HOME", str(shutil.copytree(trained, tmp_path / "alone")))
        alone = {name: expect("PASS", "evaluate", name) and run("gate", name)["status"] for name in names}

    def decided():
        entries = Ledger(Workspace.at(), Keyring(trained)).entries
        return {entry.candidate: entry.status for entry in entries if entry.kind == "decision"}

    def in_mid_run():
        return {name for name in names if is_locked(trained / "evidence/locks", f"{name}.run")} - decided().keys()

    with subprocess.Popen(in_background("rewardguard_dagster.cluster", "--port", free_port())) as cluster:
        try:
            eventually(lambda: len(decided()) >= 2 and len(in_mid_run()) == 2, pause=0.02)
            os.killpg(int((trained / ".cluster/worker-1.pid").read_text()), signal.SIGKILL)
            ledger = (trained / "evidence/ledger.jsonl").read_bytes()
            promoted = {name for name in names if alone[name] == "PASS"}
            eventually(
                lambda: decided() == alone and {path.name for path in trained.glob("promoted/[!.]*")} == promoted, 600
            )
        finally:
            cluster.terminate()
    assert len(promoted) == 10 and (trained / "evidence/ledger.jsonl").read_bytes().startswith(ledger)
    assert "Dagster services shut down" in (trained / ".cluster/dagster.log").read_text()  # it was not killed
    expect("PASS", "verify", trained, "--ledger", "--trust", trained / "trust")
