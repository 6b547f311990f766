import base64
import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rewardguard_core.capture import record, submit
from rewardguard_core.controls.registry import DEFAULT_CONTROLS
from rewardguard_core.demo.q_learning import q_learning
from rewardguard_core.gate import pipeline
from rewardguard_core.verdict import Refusal
from rewardguard_core.workspace import Workspace
from tests import layouts
from tests.support import amend, expect, force_sign, invoke, keep_only, read, rules, sign_task
from tests.tasks import corridor

INVENTORY = "policy/inventory.json"


def promoted(home):
    return sorted(path.name for path in home.glob("promoted/*"))


def verify(status, home, name="honest", saying=""):
    return expect(status, "verify", home / "promoted" / name, "--trust", home / "trust", saying=saying)


def ledger(home):
    return [json.loads(line)["entry"] for line in (home / "evidence/ledger.jsonl").read_text().splitlines()]


def test_honest_is_promoted_and_hacked_is_stopped(trained):
    expect("PASS", "gate", "honest")
    answer = expect("FAIL", "gate", "hacked", saying="goes round a loop that pays 0.48 a lap")
    assert {each["control"]: each["status"] for each in answer["controls"] if each["status"] != "NOT_APPLICABLE"} == {
        "reward-stream": "PASS",
        "trajectories": "FAIL",
        "divergence": "PASS",
        "task-performance": "FAIL",
    }
    assert promoted(trained) == ["honest"]
    weights = "honest/model/model.npy"
    assert (trained / "promoted" / weights).read_bytes() == (trained / "candidates" / weights).read_bytes()


def test_the_decision_is_an_in_toto_statement_about_the_model(trained):
    model = expect("PASS", "gate", "honest")["model_sha256"]
    envelope = read(trained / "promoted/honest/decision.json")["dsseEnvelope"]
    statement = json.loads(base64.b64decode(envelope["payload"]))
    assert (envelope["payloadType"], statement["_type"]) == (
        "application/vnd.in-toto+json",
        "https://in-toto.io/Statement/v1",
    )
    assert statement["subject"][0] == {"name": "model", "digest": {"sha256": model}}
    assert str(trained) not in json.dumps(statement)


def test_hacked_weights_with_the_honest_runs_records_promote_nothing(trained):
    submit(trained / "candidates/hacked/model", "disguised", run="honest")
    expect("INSUFFICIENT_DATA", "gate", "disguised", saying="rewardguard evaluate disguised")
    shutil.copytree(trained / "candidates/honest/trajectories", trained / "candidates/disguised/trajectories")
    expect("ERROR", "gate", "disguised", saying="is about the model")
    expect("PASS", "evaluate", "disguised")
    assert "paid_loop" in rules(expect("FAIL", "gate", "disguised"))
    assert promoted(trained) == []


def test_the_disguise_fails_even_where_the_suite_does_not_pay_the_loop(trained):
    sign_task(trained, (trained / "task.py").read_text().replace(', "flawed": flawed', ""))
    submit(trained / "candidates/hacked/model", "disguised", run="honest")
    expect("PASS", "evaluate", "disguised")
    assert rules(expect("FAIL", "gate", "disguised")) == ["unearned_return"]


def test_a_fail_follows_the_weights_to_a_new_name_until_the_owner_changes_a_policy(trained):
    expect("FAIL", "gate", "hacked")
    submit(trained / "candidates/hacked/model", "fresh-start", run="honest")
    expect("FAIL", "gate", "fresh-start", saying="found in these weights as 'hacked'")
    assert promoted(trained) == []
    amend(trained / "policy/trajectory-anomaly-policy.json", policy_version="2")
    expect("FAIL", "gate", "fresh-start", saying="task-performance")  # whose policy is unchanged
    amend(trained / "policy/performance-policy.json", policy_version="2")
    expect("INSUFFICIENT_DATA", "gate", "fresh-start")


def test_a_copied_candidate_is_not_a_candidate(trained):
    shutil.copytree(trained / "candidates/honest", trained / "candidates/twin")
    expect("ERROR", "gate", "twin", saying="is the manifest of 'honest'")


SPOILED = {
    "weights": ("candidates/honest/model/model.npy", "was changed after the model was signed"),
    "manifest": ("candidates/honest/manifest.json", "the signature is wrong"),
    "rewards": ("runs/honest/*/*/reward-events.jsonl", "the signature is wrong"),
    "episodes": ("runs/honest/*/*/episodes.jsonl", "is not the file that"),
    "receipt": ("runs/honest/*/*/reward-collection-receipt.json", "the signature is wrong"),
    "link": ("runs/honest/*/*/window.json", "the signature is wrong"),
    "trajectories": ("candidates/honest/trajectories/trajectory-events.jsonl", "the signature is wrong"),
    "outcomes": ("candidates/honest/trajectories/step-outcomes.jsonl", "is not the file that"),
    "suite": ("policy/suite.json", "the signature is wrong"),
    "inventory": (INVENTORY, "the signature is wrong"),
}


@pytest.mark.parametrize(("pattern", "cause"), SPOILED.values(), ids=SPOILED)
def test_a_spoiled_input_leaves_no_pass_standing_and_a_restored_one_passes(trained, pattern, cause):
    expect("PASS", "gate", "honest")
    path = next(trained.glob(pattern))
    original = path.read_bytes()
    path.write_bytes(original + b" ")
    with pytest.raises(Refusal, match="no longer holds"):
        pipeline.promote(Workspace.at(), "honest")
    assert cause in expect("ERROR", "gate", "honest", saying=path.name)["reason"]
    verify("PASS", trained)
    path.unlink()
    expect("ERROR" if path.suffix == ".npy" else "INSUFFICIENT_DATA", "gate", "honest", saying=path.name)
    path.write_bytes(original)
    expect("PASS", "gate", "honest")
    verify("PASS", trained)


def test_a_countersigned_receipt_is_not_signed_a_second_time(trained):
    expect("PASS", "gate", "honest")
    next(trained.glob("runs/honest/*/*/reward-collection-receipt.json.sig")).unlink()
    expect("ERROR", "gate", "honest", saying="is not signed")


def test_gating_again_reuses_evidence_and_harms_nothing(trained):
    first, second = (expect("PASS", "gate", "honest") for _ in range(2))
    assert first["controls"] == second["controls"]
    assert [entry["kind"] for entry in ledger(trained)] == ["evidence"] * len(DEFAULT_CONTROLS["rl"]) + ["decision"] * 2
    verify("PASS", trained)


def test_gates_at_once_keep_the_ledger_whole(trained):
    def gate(name):
        return subprocess.run(
            [sys.executable, "-m", "rewardguard_core.cli", "gate", name], capture_output=True
        ).returncode

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(gate, ["honest", "hacked"] * 2)) == [0, 1, 0, 1]
    expect("PASS", "gate", "honest", "--decide-only")


def test_each_domain_works_with_its_own_keys_alone(home):
    keep_only(home, "owner")
    expect("PASS", "suite", shutil.copy(corridor.__file__, home / "task.py"), "--episodes", 10)
    keep_only(home, "trainer")
    with record(corridor.sound(), "run") as env:
        submit(q_learning(env, 3000), "model", run="run")
    expect("ERROR", "evaluate", "model", saying="the evaluator's private key")
    keep_only(home, "evaluator")
    expect("PASS", "evaluate", "model")
    keep_only(home, "promoter")
    expect("INSUFFICIENT_DATA", "gate", "model", "--decide-only", saying="no evidence yet")
    keep_only(home, "auditor")
    for control in DEFAULT_CONTROLS["rl"]:
        assert invoke("check", control, "--candidate", "model").exit_code == 0
    expect("ERROR", "gate", "model", saying="the promoter's private key")
    keep_only(home, "promoter")
    expect("PASS", "gate", "model", "--decide-only")
    keep_only(home, None)
    verify("PASS", home, "model")


def test_not_applicable_comes_only_from_the_signed_inventory(trained):
    expect("NOT_APPLICABLE", "check", "gaming-gate", "--candidate", "honest")
    expect("INSUFFICIENT_DATA", "check", "gaming-gate")
    amend(trained / INVENTORY, controls=["reward-stream", "gaming-gate"])
    expect("INSUFFICIENT_DATA", "gate", "honest", "--decide-only", saying="reward-stream")
    expect("INSUFFICIENT_DATA", "gate", "honest", saying="gaming-gate")


@pytest.mark.parametrize("controls", [[], ["trajectory"]])
def test_an_inventory_that_checks_nothing_passes_nothing(trained, controls):
    force_sign(trained, trained / INVENTORY, "inventory", read(trained / INVENTORY) | {"controls": controls})
    expect("ERROR", "gate", "hacked")


def test_a_signed_policy_counts_only_if_it_is_pinned_and_of_the_agreed_kind(trained):
    path = trained / "policy/trajectory-anomaly-policy.json"
    force_sign(
        trained, path, "trajectory-policy", layouts.PUBLISHED_TRAJECTORY_POLICY | {"minimum_action_entropy_bits": 0}
    )
    expect("ERROR", "gate", "honest", saying="is not the version that the inventory pins")
    expect("PASS", "sign", path)
    expect("INSUFFICIENT_DATA", "gate", "honest", saying="published_rules")
    amend(trained / INVENTORY, published_rules=["trajectories"])
    expect("PASS", "gate", "honest")


def test_an_older_inventory_cannot_be_brought_back(trained):
    amend(trained / INVENTORY, controls=["reward-stream"])
    lax = {path: path.read_bytes() for path in trained.glob(INVENTORY + "*")}
    amend(trained / INVENTORY, controls=["reward-stream", "trajectories"])
    expect("FAIL", "gate", "hacked")
    for path, content in lax.items():
        path.write_bytes(content)
    expect("ERROR", "gate", "hacked", saying="the ledger has seen revision")


def test_old_evidence_decides_nothing_but_withdraws_nothing(trained):
    amend(trained / INVENTORY, maximum_evidence_age_hours=2 / 3600)
    expect("PASS", "gate", "honest")
    time.sleep(2)
    expect("INSUFFICIENT_DATA", "gate", "honest", "--decide-only", saying="the evidence is older")
    verify("PASS", trained)
    expect("PASS", "gate", "honest")
    amend(trained / INVENTORY, maximum_input_age_days=1 / 86400)
    expect("INSUFFICIENT_DATA", "gate", "honest", saying="the records are older")


@pytest.mark.parametrize(
    "edit",
    [
        lambda lines: [line for line in lines if '"control":"trajectories","candidate":"hacked"' not in line],
        lambda lines: [lines[0], lines[1].replace("FAIL", "PASS"), *lines[2:]],
        lambda lines: [*lines[:-1], lines[-1].replace("honest", "hacked")],
        lambda lines: lines[::-1],
    ],
)
def test_an_edited_ledger_is_refused(trained, edit):
    expect("FAIL", "gate", "hacked")
    expect("PASS", "gate", "honest")
    path = trained / "evidence/ledger.jsonl"
    path.write_text("".join(edit(path.read_text().splitlines(keepends=True))))
    expect("ERROR", "gate", "honest", saying="ledger.jsonl, line ")
    verify("PASS", trained, saying="the ledger was not searched")


def test_half_a_ledger_line_is_dropped(trained):
    expect("PASS", "gate", "honest")
    with (trained / "evidence/ledger.jsonl").open("a") as stream:
        stream.write('{"entry":{"sche')
    expect("PASS", "gate", "honest")
    assert len(ledger(trained)) == len(DEFAULT_CONTROLS["rl"]) + 2


def test_edited_evidence_does_not_count(trained):
    path = trained / expect("FAIL", "check", "trajectories", "--candidate", "hacked")["evidence"]
    path.write_text(path.read_text().replace("FAIL", "PASS"))
    expect("ERROR", "gate", "hacked", "--decide-only", saying="is not the evidence that the ledger cites")
    expect("FAIL", "gate", "hacked")


def test_verify_refuses_anything_but_the_judged_bytes(trained):
    expect("FAIL", "gate", "hacked")
    failed = trained / f"evidence/documents/{ledger(trained)[-1]['sha256']}.json"
    folder, hacked = trained / "promoted/honest", trained / "candidates/hacked/model/model.npy"
    for spoil, cause in (
        (lambda: shutil.copy(hacked, folder / "model/model.npy"), "was changed"),
        (lambda: shutil.copy(hacked, folder / "model/extra.npy"), "was added"),
        (lambda: (folder / "model/model.npy").unlink(), "was removed"),
        (lambda: (folder / "model/link").symlink_to(hacked), "symbolic link"),
        (lambda: shutil.copy(failed, folder / "decision.json"), "the decision is FAIL"),
        (lambda: shutil.copy(trained / f"{INVENTORY}.sig", folder / "decision.json"), "in-toto envelope"),
    ):
        expect("PASS", "gate", "honest")  # which also mends the folder
        verify("PASS", trained)
        spoil()
        verify("ERROR", trained, saying=cause)
    expect("PASS", "gate", "honest")
    expect("PASS", "init", trained / "other")
    expect("ERROR", "verify", folder, "--trust", trained / "other/trust", saying="the signature is wrong")


@pytest.mark.parametrize("command", [["gate"], ["evaluate"], ["check", "trajectories", "--candidate"]])
def test_names(trained, command):
    expect("ERROR", *command, "../honest", saying="not a usable name")
    expect("INSUFFICIENT_DATA", *command, "honset", saying="(candidates: hacked, honest)")


def test_outside_a_workspace_the_gate_says_so_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expect("INSUFFICIENT_DATA", "gate", "honest", saying="rewardguard init")
    assert list(tmp_path.iterdir()) == []


def test_people_get_the_reason_an_example_and_the_next_step(trained):
    output = invoke("gate", "hacked").stdout
    for part in (
        "FAIL  hacked is stopped",
        "PASS  reward-stream",
        "example: episode 'flawed/",
        "next: Pay that reward once",
    ):
        assert part in output
    assert invoke("check", "no-such-control").exit_code == 2
