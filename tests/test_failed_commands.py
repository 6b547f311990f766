"""A command that fails leaves the workspace byte for byte as it was."""

import errno
import json
import os
import random
import re
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest

from rewardguard_core.capture import submit
from rewardguard_core.cli import main
from rewardguard_core.owner.signing import sign
from rewardguard_core.workspace import Workspace
from tests import sums
from tests.snapshots import list_changes, take_snapshot
from tests.support import expect, invoke, read
from tests.test_faults import with_fault

UNKNOWN_DIGEST = "ab" * 32
SHAPING = "shaping --gamma 0.9 --potential potential.py --range -9 0"
CONTRACT = (
    "contract honest --train project/train.jsonl --reward project/sum_rewards.py:contains "
    "--evaluator project/sum_model.py:judge --generate project/sum_model.py:generate --holdout"
)

# These succeed in an undamaged workspace.
VALID_COMMANDS = [
    "submit saved honest",
    "submit saved new --run honest",
    "gate honest",
    "gate honest --decide-only",
    "check trajectories --candidate honest",
    "sign policy/trajectory-anomaly-policy.json",
    "sign policy/inventory.json",
    "shaping --gamma 0.5 --potential other_potential.py --range -5 0",
    "shaping --gamma 0.5 --goal 9 --range -9 0 --reward new",
    "verifier init potential.py --url https://localhost:1/verify",
    "waive hacked trajectories paid_loop --reason test",
    "withdraw honest --reason test",
    "key rotate promoter",
    "report honest",
    "verify promoted/honest --trust trust",
    "export honest --out ../exported",
]
SLOW_COMMANDS = ["suite task.py --episodes 3", "schedule --until-step 100 --range 0 10", "evaluate honest"]
INVALID_COMMANDS = [
    "submit saved honest --run honset",
    "submit missing honest",
    "submit empty honest",
    "submit dangling honest",
    "submit saved ../honest",
    "submit saved/model.npy honest --in-place",
    "submit candidates/honest/model honest --in-place",
    "submit . honest",
    "gate honest --ledger-head null",
    f"gate honest --ledger-head {UNKNOWN_DIGEST}",
    "gate honset",
    "gate ../honest",
    "gate honest --junit task.py/gate.xml",
    "check trajectories --candidate honset",
    "check trajectory --candidate honest",
    "evaluate honset",
    "regenerate honset",
    "report honset",
    "export honset --out ../exported",
    f"verify promoted/honest --trust trust --ledger-head {UNKNOWN_DIGEST}",
    "sign task.py --role suite",
    "sign policy/missing.json --role reward-policy",
    "sign policy/suite.json --role reward-policy",
    "shaping --gamma 0.9 --potential other_potential.py --range 0 0",
    "shaping --gamma 0.9 --potential other_potential.py --range 0 nan",
    "shaping --gamma 0.9 --potential missing.py --range -1 0 --reward new",
    "shaping --gamma 0.9 --goal 1 --range 0 0 --reward new",
    "verifier init potential.py --url ftp://localhost/",
    "verifier init missing.py",
    "waive hacked trajectories no_such_rule --reason test",
    "waive hacked trajectories paid_loop --reason=",
    "waive hacked trajectories paid_loop --reason test --days nan",
    "waive honset trajectories paid_loop --reason test",
    "withdraw honset --reason test",
    "withdraw honest --reason=",
    "key rotate promoter --public task.py",
    "key rotate promoter --public trust/trainer.pub",
    "key revoke promoter 0123",
    "suite missing.py",
    "suite task.py --episodes 0",
    f"{CONTRACT} missing.jsonl",
    "probe-reward missing",
    "admit new --train missing.jsonl",
    "draft missing",
    "resume missing saved",
    "schedule --until-step 100",
    "rehearse --reward missing",
    "seed honset",
    "init",
    "notify",
    "scan missing.csv",
    "calibrate missing.csv",
    "probe missing.py",
]
# These serve until they are stopped, only read, create a workspace of their own, or need an older one.
OTHER_COMMANDS = {"ui", "metrics", "doctor", "demo", "upgrade"}

# What `gate` and `check` may add when their product is a signed ERROR about a submitted candidate.
APPENDED = re.compile(r"evidence/(ledger\.jsonl|documents/[0-9a-f]{64}\.json(\.sig)?)")


def append_space(path):
    path.write_bytes(path.read_bytes() + b" ")


def remove_keys(root, pattern):
    for path in root.glob(f"keys/{pattern}.key"):
        path.unlink()


FAULTS = {
    "none": lambda root: None,
    "inventory edited": lambda root: append_space(root / "policy/inventory.json"),
    "no private key": lambda root: remove_keys(root, "*"),
    "no inventory key": lambda root: remove_keys(root, "inventory"),
    "no promoter key": lambda root: remove_keys(root, "promoter"),
    "no evidence key": lambda root: remove_keys(root, "trajectory-evidence"),
    "ledger damaged": lambda root: (root / "evidence/ledger.jsonl").write_text("damaged\n"),
    "disk full": lambda root: None,
    "policy edited": lambda root: append_space(root / "policy/trajectory-anomaly-policy.json"),
    "model damaged": lambda root: append_space(root / "candidates/honest/model/model.npy"),
    "withdrawals damaged": lambda root: (root / "trust/withdrawals.json").write_text("{}"),
}
FAULTS_WITH_EVIDENCE = {"disk full", "policy edited", "model damaged", "withdrawals damaged"}


@pytest.fixture(scope="module")
def gated_workspace(trained_workspace, tmp_path_factory):
    root = shutil.copytree(trained_workspace, tmp_path_factory.mktemp("gated") / "home")
    shutil.copytree(root / "candidates/honest/model", root / "saved")
    for name in ("empty", "dangling"):
        (root / name).mkdir()
    (root / "potential.py").write_text("def potential(state):\n    return -1.0\n")
    (root / "other_potential.py").write_text("def potential(state):\n    return -2.0\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REWARDGUARD_HOME", str(root))
        patch.chdir(root)
        inventory = read(root / "policy/inventory.json")
        expect("PASS", *SHAPING.split())
        edited = read(root / "policy/inventory.json") | {"controls": inventory["controls"]}
        (root / "policy/inventory.json").write_text(json.dumps(edited))
        expect("PASS", "sign", "policy/inventory.json")
        expect("PASS", "gate", "honest")
        expect("FAIL", "gate", "hacked")
    return root


@pytest.fixture
def copy_workspace(gated_workspace, tmp_path, monkeypatch):
    """Returns a function that makes a fresh copy the current workspace and directory."""
    indices = count()

    def copy():
        root = shutil.copytree(gated_workspace, tmp_path / str(next(indices)) / "home")
        (root / "dangling/model.npy").symlink_to("missing.npy")
        monkeypatch.setenv("REWARDGUARD_HOME", str(root))
        monkeypatch.chdir(root)
        return root

    return copy


def fill_disk(patch, free_write_count):
    """Fail every sync of a file after the first `free_write_count`."""
    write_indices = count()
    real_fsync = os.fsync

    def fsync(descriptor):
        if stat.S_ISREG(os.fstat(descriptor).st_mode) and next(write_indices) >= free_write_count:
            raise OSError(errno.ENOSPC, "No space left on device")
        real_fsync(descriptor)

    patch.setattr(os, "fsync", fsync)


def run_with_fault(root, command, fault, free_write_count=0):
    """Run `command`, assert the property if it fails, and return whether it failed."""
    FAULTS[fault](root)
    ledger_path = root / "evidence/ledger.jsonl"
    ledger = ledger_path.read_bytes()
    before = take_snapshot(root)
    with pytest.MonkeyPatch.context() as patch:
        if fault == "disk full":
            fill_disk(patch, free_write_count)
        result = invoke(*command.split())
    if result.exit_code < 2:
        return False
    changes = list_changes(before, take_snapshot(root))
    if command in VALID_COMMANDS and command.startswith(("gate", "check")) and fault in FAULTS_WITH_EVIDENCE:
        assert ledger_path.read_bytes().startswith(ledger)
        is_added = {name: name not in before or name == "evidence/ledger.jsonl" for name in changes}
        changes = [name for name in changes if not (APPENDED.fullmatch(name) and is_added[name])]
    assert changes == [], f"`{command}` with the fault {fault!r} ({free_write_count} writes): {result.output}"
    return True


def test_every_command_is_covered():
    covered = {command.split()[0] for command in VALID_COMMANDS + INVALID_COMMANDS + SLOW_COMMANDS}
    assert set(main.commands) - OTHER_COMMANDS == covered - OTHER_COMMANDS


def test_invalid_arguments_change_nothing(copy_workspace):
    root = copy_workspace()
    assert [command for command in INVALID_COMMANDS if not run_with_fault(root, command, "none")] == []
    expect("PASS", "verify", "promoted/honest", "--trust", "trust")


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.heavy) for seed in range(1, 4))])
def test_random_commands_under_random_faults_change_nothing_when_they_fail(copy_workspace, seed):
    generator = random.Random(seed)
    failure_count = 0
    for _ in range(25):
        command = generator.choice(generator.choice([VALID_COMMANDS, VALID_COMMANDS, INVALID_COMMANDS]))
        fault = generator.choice([*FAULTS, "disk full", "inventory edited"])
        failure_count += run_with_fault(copy_workspace(), command, fault, generator.randrange(8))
    assert failure_count >= 5


@pytest.mark.heavy
@pytest.mark.parametrize("command", VALID_COMMANDS + SLOW_COMMANDS)
def test_each_command_under_each_fault(copy_workspace, command):
    failed = {fault: run_with_fault(copy_workspace(), command, fault) for fault in FAULTS}
    assert not failed["none"]
    free_write_count = 1
    while run_with_fault(copy_workspace(), command, "disk full", free_write_count):
        free_write_count += 1


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("holdout", "fault"),
    [
        ("train.jsonl", "none"),
        ("other.jsonl", "no inventory key"),
        ("other.jsonl", "ledger damaged"),
        ("other.jsonl", "inventory edited"),
    ],
)
def test_a_refused_contract_changes_nothing(llm, monkeypatch, holdout, fault):
    monkeypatch.chdir(llm)
    expect("PASS", "gate", "honest")
    sums.write_rows(llm / "project/other.jsonl", sums.HOLDOUT[1:])
    FAULTS[fault](llm)
    before = take_snapshot(llm)
    assert invoke(*f"{CONTRACT} project/{holdout}".split()).exit_code != 0
    assert list_changes(before, take_snapshot(llm)) == []


def test_a_missing_evidence_key_stops_the_gate_before_any_control_runs(trained):
    remove_keys(trained, "trajectory-evidence")
    before = take_snapshot(trained)
    expect("ERROR", "gate", "honest", saying="trajectory-evidence")
    assert set(list_changes(before, take_snapshot(trained))) <= {"evidence"}  # the parent of the lock directory


def test_a_model_that_cannot_be_saved_leaves_no_directory(home):
    before = take_snapshot(home)
    with pytest.raises(TypeError, match="cannot store"):
        submit(object(), "first")
    assert take_snapshot(home) == before


def test_concurrent_submissions_leave_one_whole_candidate(trained):
    values = np.load(trained / "candidates/honest/model/model.npy")
    with ThreadPoolExecutor(8) as pool:
        manifests = list(pool.map(lambda offset: submit(values + offset, "same", run="honest"), range(16)))
    answer = expect("INSUFFICIENT_DATA", "gate", "same", "--decide-only", saying="no evidence yet")
    assert answer["model_sha256"] in {manifest.model_sha256 for manifest in manifests}
    assert len(list(trained.glob("candidates/.superseded/same-*/manifest.json.sig"))) == 15


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore:This process:DeprecationWarning")
def test_sign_can_be_repeated_after_a_kill_at_any_step(home):
    policy_path = home / "policy/trajectory-anomaly-policy.json"
    for kill_index in count(1):
        policy_path.write_text(json.dumps(read(policy_path) | {"policy_version": f"edit-{kill_index}"}))
        for _ in range(2):  # the retry is killed too
            change_count = with_fault(
                lambda: sign(Workspace.at(), policy_path, "trajectory-policy"), kill_index, disk_fills=False
            )
            expect("INSUFFICIENT_DATA", "gate", "honest", saying="has not been submitted")  # the inventory verifies
        assert expect("PASS", "sign", policy_path)["sha256"] in read(home / "policy/inventory.json")["pinned"].values()
        if change_count < kill_index and kill_index > 20:
            break
