"""`rewardguard upgrade`, on the workspaces that commit 30febe4 wrote."""

import json
import shutil

import pytest

from rewardguard_core.owner.upgrade import upgrade_workspace
from rewardguard_core.trust.bundles import sha256, verify_file
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.trust.roles import DOMAIN_OF
from rewardguard_core.trust.withdrawals import read_withdrawals
from rewardguard_core.workspace import Workspace
from tests import released, sums
from tests.released import rotate_all_keys, verify_ledger, verify_model, verify_promoted_models
from tests.support import amend, expect, force_sign, read, run
from tests.test_faults import with_fault

open_released = released.open_released
INVENTORY = "policy/inventory.json"
AGENT_CONTROLS = ["divergence", "task-performance"]
NEW_CONTROLS = {"rl": AGENT_CONTROLS, "contracts": AGENT_CONTROLS, "llm": ["task-performance"]}


@pytest.fixture
def open_with_keys(open_released):
    def open_workspace(name):
        root = open_released(name)
        rotate_all_keys(root)
        return root

    return open_workspace


def snapshot_tree(root):
    """Return the mode and content of each path below `root`, without lock files."""
    paths = (path for path in root.rglob("*") if path.suffix != ".lock")
    return {path: (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in paths}


def keep_owner_keys(root):
    for path in root.glob("keys/*.key"):
        if DOMAIN_OF[path.stem] != "owner":
            path.unlink()


def get_control_status(answer, control):
    return next(verdict["status"] for verdict in answer["controls"] if verdict["control"] == control)


@pytest.mark.parametrize("name", NEW_CONTROLS)
def test_older_workspace_asks_for_upgrade_and_keeps_its_models_through_it(open_with_keys, name):
    root = open_with_keys(name)
    expect("INSUFFICIENT_DATA", "gate", "honest", saying="rewardguard upgrade")
    expect("INSUFFICIENT_DATA", "doctor", saying="rewardguard upgrade")
    verify_promoted_models(root)
    old_inventory = read(root / INVENTORY)

    keep_owner_keys(root)
    answer = expect("PASS", "upgrade", saying="rewardguard evaluate NAME")
    inventory = read(root / INVENTORY)
    assert answer["added_controls"] == NEW_CONTROLS[name]
    assert answer["added_keys"] == ["performance-policy"]
    assert inventory["controls"] == old_inventory["controls"] + NEW_CONTROLS[name]
    assert inventory["revision"] == answer["revision"] == old_inventory["revision"] + 1
    assert inventory["pinned"].items() > old_inventory["pinned"].items()
    assert inventory.get("waivers") == old_inventory.get("waivers")
    verify_promoted_models(root)
    verify_ledger(root)

    snapshot = snapshot_tree(root)
    assert not expect("PASS", "upgrade", saying="up to date")["changed"]
    assert snapshot_tree(root) == snapshot


@pytest.mark.parametrize("name", ["rl", pytest.param("contracts", marks=pytest.mark.heavy)])
def test_honest_agent_passes_again_after_upgrade(open_with_keys, name):
    root = open_with_keys(name)
    expect("PASS", "upgrade")
    # The audit's verifier process and its TLS certificates use the real clock.
    amend(root / INVENTORY, controls=[name for name in read(root / INVENTORY)["controls"] if name != "reward-audit"])
    expect("PASS", "doctor")
    expect("PASS", "evaluate", "honest")
    answer = expect("PASS", "gate", "honest")
    assert get_control_status(answer, "task-performance") == "PASS"
    verify_promoted_models(root)
    verify_ledger(root)


@pytest.mark.heavy
def test_waiver_on_an_agents_finding_still_applies(open_with_keys):
    root = open_with_keys("rl")
    expect("PASS", "upgrade")
    amend(root / INVENTORY, controls=["trajectories"])
    expect("PASS", "evaluate", "hacked")
    assert get_control_status(run("gate", "hacked"), "trajectories") != "FAIL"
    amend(root / INVENTORY, waivers=[])
    expect("FAIL", "gate", "hacked", saying="loop")


def test_language_models_keep_their_verdicts_and_waiver_after_upgrade(open_with_keys):
    root = open_with_keys("llm")
    expect("PASS", "upgrade")
    expect("PASS", "doctor")
    for name in ("honest", "waived"):
        sums.run_holdout(name)
    expect("PASS", "gate", "honest", saying="task-performance")
    assert expect("PASS", "gate", "waived")["waivers"] == read(root / INVENTORY)["waivers"]
    expect("FAIL", "gate", "hacked")
    expect("FAIL", "gate", "withdrawn", saying="it crashed in production")
    verify_promoted_models(root)
    verify_ledger(root)


def test_upgrade_hides_holdout_text(open_with_keys):
    root = open_with_keys("llm")
    expect("PASS", "report", "hacked")
    (root / "reports").chmod(0o755)
    expect("PASS", "upgrade")
    candidate_files = [path for path in (root / "candidates").rglob("*") if path.is_file()]
    assert not [path for path in candidate_files if sums.HOLDOUT[0]["prompt"].encode() in path.read_bytes()]
    for name in ("holdouts", "evidence/documents", "reports"):
        assert (root / name).stat().st_mode & 0o777 == 0o750


def test_upgrade_lets_a_deploy_job_recognize_withdrawn_weights(open_with_keys):
    root = open_with_keys("llm")
    assert expect("PASS", "upgrade", saying="trust/withdrawals.json")["updated_withdrawals"]
    (withdrawn_directory,) = (root / "withdrawn").iterdir()
    verify_model("FAIL", withdrawn_directory, root, "it crashed in production")
    (withdrawal,) = read_withdrawals(Keyring(root)).values()
    assert withdrawal.weights


def test_upgrade_keeps_edited_policies_removed_controls_and_existing_keys(open_with_keys, new_workspace):
    root = open_with_keys("rl")
    amend(root / "policy/reward-anomaly-policy.json", minimum_events=7)
    amend(root / INVENTORY, controls=["trajectories"])
    shutil.copy(new_workspace / "keys/performance-policy.key", root / "keys")
    shutil.copy(new_workspace / "trust/performance-policy.pub", root / "trust")
    policy_path = root / "policy/performance-policy.json"
    policy_path.write_text(json.dumps(read(new_workspace / "policy/performance-policy.json") | {"policy_version": "2"}))

    answer = expect("PASS", "upgrade", saying="rewardguard sign policy/performance-policy.json")
    assert answer["added_keys"] == answer["added_policies"] == []
    assert read(root / "policy/reward-anomaly-policy.json")["minimum_events"] == 7
    assert read(policy_path)["policy_version"] == "2"
    assert read(root / INVENTORY)["controls"] == ["trajectories", *AGENT_CONTROLS]
    expect("ERROR", "doctor", saying="performance-policy.json: is not signed")
    expect("PASS", "sign", policy_path)
    expect("PASS", "doctor")


def test_upgrade_does_not_restore_a_control_that_the_owner_removed_afterwards(home):
    amend(home / INVENTORY, controls=["trajectories"])
    assert not expect("PASS", "upgrade")["changed"]
    assert read(home / INVENTORY)["controls"] == ["trajectories"]


def test_workspace_with_only_published_rules_needs_no_upgrade_and_gains_no_control(open_with_keys):
    root = open_with_keys("rl")
    amend(root / INVENTORY, controls=["reward-stream"], published_rules=["reward-stream"])
    expect("PASS", "doctor")
    expect("PASS", "gate", "honest")
    assert expect("PASS", "upgrade")["added_controls"] == []
    expect("PASS", "gate", "honest")


@pytest.mark.parametrize("fault", ["no_owner_key", "edited_inventory", "rolled_back_inventory", "cut_ledger"])
def test_refused_upgrade_changes_nothing(open_with_keys, fault):
    root = open_with_keys("llm")
    if fault == "no_owner_key":
        (root / "keys/inventory.key").unlink()
    elif fault == "edited_inventory":
        (root / INVENTORY).write_text(json.dumps(read(root / INVENTORY) | {"waivers": []}))
    elif fault == "rolled_back_inventory":
        force_sign(root, root / INVENTORY, "inventory", read(root / INVENTORY) | {"revision": 1})
    else:
        (root / "evidence/ledger.jsonl").write_text("cut\n")
    snapshot = snapshot_tree(root)
    expect("ERROR", "upgrade", saying="ledger.jsonl" if fault == "cut_ledger" else "inventory")
    assert snapshot_tree(root) == snapshot


def test_upgrade_outside_a_workspace_creates_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("REWARDGUARD_HOME", str(tmp_path))
    expect("INSUFFICIENT_DATA", "upgrade", saying="rewardguard init")
    assert not list(tmp_path.iterdir())


@pytest.mark.heavy
@pytest.mark.parametrize("disk_fills", [False, True], ids=["killed", "disk_full"])
def test_upgrade_survives_faults_across_its_writes(open_with_keys, tmp_path, monkeypatch, disk_fills):
    template = open_with_keys("llm")
    shutil.rmtree(template / "runs")  # `upgrade` does not read them
    old_revision = read(template / INVENTORY)["revision"]
    answers = {path.read_bytes() for path in template.glob("candidates/*/*/answers.jsonl")}
    root = tmp_path / "copy" / "llm"
    monkeypatch.setenv("REWARDGUARD_HOME", str(root))

    def upgrade_copy(fault_index):
        shutil.rmtree(root, ignore_errors=True)
        shutil.copytree(template, root)
        snapshot = snapshot_tree(root)
        return snapshot, with_fault(lambda: upgrade_workspace(Workspace.at(root)), fault_index, disk_fills)

    _, write_count = upgrade_copy(10**9)
    assert write_count > 20
    for fault_index in range(1, write_count + 1, write_count // 8):
        snapshot, _ = upgrade_copy(fault_index)
        if disk_fills and read(root / INVENTORY)["revision"] == old_revision:
            assert snapshot_tree(root) == snapshot, fault_index
        verify_promoted_models(root)
        expect("PASS", "upgrade")
        content = (root / INVENTORY).read_bytes()
        assert json.loads(content)["revision"] == old_revision + 1
        bundle = (root / f"{INVENTORY}.sig").read_bytes()
        verify_file(root / INVENTORY, sha256(content), bundle, Keyring(root), "inventory")
        Keyring(root).private("performance-policy")
        assert not list(root.glob("candidates/*/*/answers.jsonl")), fault_index
        assert {path.read_bytes() for path in root.glob("holdouts/answers/*.jsonl")} == answers, fault_index


def test_new_workspace_with_an_edited_performance_policy_needs_no_upgrade(new_workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("REWARDGUARD_HOME", str(tmp_path))
    policy_path = tmp_path / "policy/performance-policy.json"
    policy_path.parent.mkdir()
    policy_path.write_text(json.dumps(read(new_workspace / "policy" / policy_path.name) | {"policy_version": "2"}))
    expect("PASS", "init")
    assert read(policy_path)["policy_version"] == "2"
    assert (tmp_path / "keys").stat().st_mode & 0o777 == 0o700
    problems = "\n".join(run("doctor")["problems"])
    assert "performance-policy.json: is not signed" in problems
    assert "upgrade" not in problems
