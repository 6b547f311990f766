"""Against the real cosign, and Dagster's real daemon and web server."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import dagster as dg
import pytest
import requests

from rewardguard_core.capture import record, submit
from rewardguard_core.demo.dagster_process import dagster_command, dagster_variables
from rewardguard_core.demo.q_learning import q_learning
from rewardguard_core.workspace import Workspace
from tests import layouts
from tests.support import eventually, expect, free_port
from tests.tasks import corridor

pytestmark = pytest.mark.heavy


@pytest.fixture
def cosign(tmp_path, monkeypatch):
    """Runs cosign offline. Returns whether it succeeded."""
    monkeypatch.setenv("COSIGN_PASSWORD", "correct horse")
    (root := tmp_path / "root.json").write_text(
        '{"mediaType":"application/vnd.dev.sigstore.trustedroot+json;version=0.1"}'
    )
    signing = ["--yes", "--use-signing-config=false", "--tlog-upload=false"]
    verifying = ["--insecure-ignore-tlog", "--trusted-root", root]
    flags = {"sign-blob": signing, "verify-blob": verifying, "verify-blob-attestation": verifying}
    return lambda command, *rest: (
        not subprocess.run(["cosign", command, *flags.get(command, []), *rest], cwd=tmp_path).returncode
    )


def test_cosign_verifies_what_we_sign(trained, cosign):
    evidence = expect("PASS", "check", "trajectories", "--candidate", "honest", "--out", trained / "out.json")[
        "evidence"
    ]
    for role, accepted in (("trajectory-evidence", True), ("promoter", False)):
        assert (
            cosign("verify-blob", "--key", trained / f"trust/{role}.pub", "--bundle", f"{evidence}.sig", evidence)
            == accepted
        )
    expect("PASS", "gate", "honest")
    decision = ["--key", trained / "trust/promoter.pub", "--bundle", trained / "promoted/honest/decision.json"]
    for folder, accepted in (("promoted/honest", True), ("candidates/hacked", False)):
        model = trained / folder / "model/model.npy"
        assert cosign("verify-blob-attestation", *decision, "--type", "urn:rewardguard:decision:v1", model) == accepted


@pytest.mark.parametrize("new_format", ["true", "false"])
def test_we_verify_what_cosign_signs_and_open_its_keys(home, cosign, tmp_path, monkeypatch, new_format):
    assert cosign("generate-key-pair")
    shutil.copy(tmp_path / "cosign.pub", home / "trust/reward-collector.pub")
    shutil.copy(tmp_path / "cosign.key", home / "keys/reward-collector.key")
    layouts.reward_stream(home, range(200))
    (signature := home / "artifacts/rl/reward-events.jsonl.sig").unlink()
    events = signature.with_suffix("")
    assert cosign(
        "sign-blob", f"--new-bundle-format={new_format}", "--key", "cosign.key", "--bundle", signature, events
    )
    expect("PASS", "check", "reward-stream")
    monkeypatch.setenv("REWARDGUARD_REWARD_COLLECTOR_SIGNING_KEY", (tmp_path / "cosign.key").read_text())
    expect("PASS", "sign", events, "--role", "reward-collector")
    assert cosign("verify-blob", "--key", "cosign.pub", "--bundle", signature, events)
    monkeypatch.setenv("COSIGN_PASSWORD", "wrong")
    expect("ERROR", "sign", events, "--role", "reward-collector", saying="$COSIGN_PASSWORD does not open it")


PARTITIONS = """{ assetNodeOrError(assetKey: {path: ["gate_decision"]}) { ... on AssetNode {
  assetPartitionStatuses { ... on DefaultPartitionStatuses { materializedPartitions failedPartitions } } } } }"""


def test_the_daemon_gates_a_dropped_in_candidate_and_materializes_its_window(home):
    expect("PASS", "suite", shutil.copy(corridor.__file__, home / "task.py"))
    port = free_port()

    def partitions():
        with suppress(requests.ConnectionError):
            answer = requests.post(f"http://127.0.0.1:{port}/graphql", json={"query": PARTITIONS}, timeout=60).json()
            return answer["data"]["assetNodeOrError"].get("assetPartitionStatuses")

    variables = dagster_variables(Workspace.at())
    command = dagster_command("dev", "-w", str(Path(__file__).parents[1] / "workspace.yaml"), "-p", str(port))
    with subprocess.Popen(command, env=variables, cwd=home, start_new_session=True) as daemon:
        try:
            eventually(partitions)
            for name, make_env in {"honest": corridor.sound, "hacked": corridor.flawed}.items():
                with record(make_env(), name) as env:
                    submit(q_learning(env, 3000), name)
            eventually(lambda: partitions() == {"materializedPartitions": ["honest"], "failedPartitions": ["hacked"]})
            with dg.DagsterInstance.from_config(variables["DAGSTER_HOME"]) as instance:
                eventually(lambda: instance.get_materialized_partitions(dg.AssetKey("reward_windows")))
                time.sleep(25)  # two more ticks, which must start nothing
                assert len(instance.get_runs(dg.RunsFilter(job_name="gate_candidate"))) == 2
        finally:
            daemon.terminate()
            with suppress(subprocess.TimeoutExpired):
                daemon.wait(30)
            with suppress(ProcessLookupError):
                os.killpg(daemon.pid, signal.SIGKILL)
    expect("PASS", "verify", home / "promoted/honest", "--trust", home / "trust")
