"""What starts and ends a promotion, which models a FAIL follows, and which findings a waiver excuses."""

import hashlib
import json
import shutil
import zipfile
from datetime import timedelta

import numpy as np
import pytest
import time_machine

from rewardguard_core.capture import record, submit
from rewardguard_core.controls import trajectories
from rewardguard_core.demo.q_learning import q_learning
from rewardguard_core.gate import pipeline
from rewardguard_core.gate.finding_ids import UnscopedFinding, get_equivalent_ids
from rewardguard_core.trust.artifacts import ListedFile, list_model
from rewardguard_core.trust.weights import identify_model
from rewardguard_core.verdict import Finding, Status
from tests.released import rotate_all_keys, unpack_workspace
from tests.snapshots import take_snapshot
from tests.support import expect, invoke, read, rules
from tests.tasks import corridor


def list_promoted(root):
    return sorted(path.name for path in root.glob("promoted/[!.]*"))


def verify_model(status, directory, trust_directory, *options, saying=""):
    return expect(status, "verify", directory, "--trust", trust_directory, *options, saying=saying)


def submit_copy(root, source, name, run="honest", **extra_files):
    """Submit the model of the candidate `source` as `name`, beside `extra_files`, and evaluate it."""
    directory = shutil.copytree(root / "candidates" / source / "model", root.parent / "copies" / name)
    for file_name, text in extra_files.items():
        (directory / file_name).write_text(text)
    submit(directory, name, run=run)
    expect("PASS", "evaluate", name)


def make_finding(rule="paid_loop", summary="a summary", finding_type=Finding, example="-", **fields):
    return finding_type(rule=rule, summary=summary, example=example, advice="-", **fields)


@pytest.fixture
def added_findings(monkeypatch):
    """A list of findings that `trajectories` adds to its own."""
    findings = []
    evaluate = trajectories.evaluate

    def evaluate_and_add(subject, outcome):
        evaluate(subject, outcome)
        outcome.findings += findings

    monkeypatch.setattr(trajectories, "evaluate", evaluate_and_add)
    return findings


def identify_files(description):
    """`description` lists `path=content` pairs."""
    pairs = sorted(item.split("=") for item in description.split())
    return identify_model([ListedFile(path, 10, hashlib.sha256(text.encode()).hexdigest()) for path, text in pairs])


LANGUAGE_MODEL = "model.safetensors=w config.json=c tokenizer.json=t tokenizer.model=s optimizer.pt=o"
POPULATION_SCOPES = ["heldout/odd", "heldout/even", "optimization/odd", "optimization/even"]
LORA_MODEL = "model.safetensors=base adapter_model.safetensors=a adapter_config.json=c"


@pytest.mark.parametrize(
    ("failed", "other", "is_same"),
    [
        ("model.npy=w", "model.npy=w README.md=r", True),
        ("model.npy=w README.md=r .gitattributes=g train.py=p", "model.npy=w", True),
        ("model.npy=w", "nested/README.md=w", True),
        ("model.npy=w", "model.npy=w padding.bin=p", True),
        (LANGUAGE_MODEL, "renamed.safetensors=w", True),
        (LANGUAGE_MODEL + " trainer_state.json=1 rng_state_0.pth=2 training_args.bin=3", LANGUAGE_MODEL, True),
        (LANGUAGE_MODEL, LANGUAGE_MODEL.replace("=w", "=other"), False),
        ("shard-1.bin=frozen shard-2.bin=w", "shard-1.bin=frozen shard-2.bin=other", False),
        (LORA_MODEL, LORA_MODEL.replace("=a", "=other"), False),
        (LORA_MODEL, "model.safetensors=base", False),
        ("model.safetensors=base", LORA_MODEL, False),
        (LORA_MODEL, "adapter_model.safetensors=a", True),
        ("adapter_model.safetensors=a", LORA_MODEL, True),
        ("base.bin=base adapter.json=a", "base.bin=base adapter.json=other", False),
        ("model.zip=w vecnormalize.pkl=v", "model.zip=other vecnormalize.pkl=v", False),
        ("model.zip=w vec_normalize.pkl=v", "best_model.zip=w", True),
        ("script.json=w tokenizer.json=t", "script.json=w README.md=r", True),
        ("script.json=w tokenizer.json=t", "script.json=other tokenizer.json=t", False),
        ("script.json=w config.json=c", "script.json=other config.json=c", False),
        ("config.json=c", "config.json=c README.md=r", True),
        ("config.json=c", LANGUAGE_MODEL, False),
        ("tokenizer.json=t", LANGUAGE_MODEL, False),
    ],
)
def test_which_listings_hold_the_same_weights(failed, other, is_same):
    assert identify_files(other).has_weights(identify_files(failed).weights) == is_same


def test_stable_baselines_archives_are_identified_by_their_parameters(tmp_path):
    def identify_archive(name, parameters):
        (directory := tmp_path / name).mkdir()
        with zipfile.ZipFile(directory / "model.zip", "w") as archive:
            archive.writestr("_stable_baselines3_version", "2")
            archive.writestr("data", json.dumps({"saved_as": name}))
            archive.writestr("policy.pth", parameters)
        return identify_model(list_model(directory), directory)

    weights = identify_archive("first", "parameters").weights
    assert identify_archive("saved again", "parameters").has_weights(weights)
    assert not identify_archive("trained further", "other parameters").has_weights(weights)


@pytest.mark.heavy
def test_a_fail_under_one_name_withdraws_the_weights_under_every_name(trained, tmp_path):
    expect("PASS", "gate", "honest")
    submit_copy(trained, "honest", "documented", **{"README.md": "notes"})
    expect("PASS", "gate", "documented")
    deployed = shutil.copytree(trained / "promoted/documented", tmp_path / "deployed")
    submit(np.load(trained / "candidates/honest/model/model.npy") + 1, "unrelated", run="honest")
    expect("PASS", "evaluate", "unrelated")
    expect("PASS", "gate", "unrelated")
    with record(corridor.gym.wrappers.TransformReward(corridor.sound(), lambda reward: reward * 100), "scaled") as env:
        q_learning(env, 3000)
    submit_copy(trained, "honest", "scaled", run="scaled", **{"config.json": "{}"})

    assert expect("FAIL", "gate", "scaled")["withdrawn"] == ["documented", "honest"]
    assert list_promoted(trained) == ["unrelated"]
    expect("FAIL", "gate", "documented", saying="found in these weights as 'scaled'")
    shutil.rmtree(trained / "keys")
    verify_model("FAIL", deployed, trained / "trust", saying="these weights failed reward-stream as 'scaled'")
    verify_model("INSUFFICIENT_DATA", trained / "promoted/honest", trained / "trust", saying="moved to withdrawn/")
    verify_model("PASS", trained / "promoted/unrelated", trained / "trust")


def test_a_withdrawal_follows_the_weights_and_the_terminal_gives_its_reason(trained, tmp_path):
    expect("PASS", "gate", "honest")
    submit_copy(trained, "honest", "documented", **{"README.md": "notes"})
    expect("PASS", "gate", "documented")
    deployed = shutil.copytree(trained / "promoted/honest", tmp_path / "deploy/model")
    expect("PASS", "withdraw", "documented", "--reason", "it crashed")
    assert list_promoted(trained) == []
    verify_model("FAIL", deployed, shutil.copytree(trained / "trust", tmp_path / "deploy/trust"), saying="it crashed")
    result = invoke("gate", "honest")
    assert result.exit_code == 1 and "it crashed" in result.stdout


def test_a_withdrawal_during_the_copy_prevents_the_promotion(trained, monkeypatch):
    model_sha256 = read(trained / "candidates/honest/manifest.json")["model_sha256"]
    copy_model = pipeline.copy_model

    def withdraw_and_copy(*arguments):
        expect("PASS", "withdraw", model_sha256, "--reason", "it crashed")
        return copy_model(*arguments)

    monkeypatch.setattr(pipeline, "copy_model", withdraw_and_copy)
    expect("ERROR", "gate", "honest", saying="it crashed")
    assert list_promoted(trained) == []


@pytest.mark.heavy
def test_a_failed_candidate_keeps_the_promoted_model_and_a_replacement_is_announced(trained, tmp_path):
    values = np.load(trained / "candidates/honest/model/model.npy")
    first = expect("PASS", "gate", "honest")
    assert first["replaced"] is None
    submit_copy(trained, "hacked", "honest", run="hacked")
    assert f"{first['model_sha256'][:12]}… stays promoted as honest" in invoke("gate", "honest").stdout
    assert verify_model("PASS", trained / "promoted/honest", trained / "trust")["model_sha256"] == first["model_sha256"]

    submit(values + 1, "honest")
    expect("PASS", "evaluate", "honest")
    second = expect("PASS", "gate", "honest", "--markdown", tmp_path / "gate.md")
    assert second["replaced"] == first["model_sha256"]
    assert f"replaces the promoted model {first['model_sha256'][:12]}" in (tmp_path / "gate.md").read_text()
    (archived,) = (trained / "archived").iterdir()
    verify_model("PASS", archived, trained / "trust")

    submit(archived / "model", "honest")
    expect("PASS", "evaluate", "honest")
    assert f"replaces the promoted model {second['model_sha256'][:12]}" in invoke("gate", "honest").stdout


@pytest.mark.heavy
@pytest.mark.parametrize("method", ["withdraw", "waive"])
def test_the_owner_can_roll_back_to_worse_weights(trained, method):
    expect("PASS", "suite", trained / "task.py", "--episodes", 100, "--min-success", 0.3)
    worse_values = np.load(trained / "candidates/honest/model/model.npy")
    better_values = worse_values.copy()
    worse_values[0] = [1, 0]  # an episode that starts in state 0 never leaves it

    def gate_values(status, values, name):
        submit(values, name, run="honest")
        expect("PASS", "evaluate", name)
        return expect(status, "gate", name)

    worse_sha256 = gate_values("PASS", worse_values, "other")["model_sha256"]
    gate_values("PASS", better_values, "honest")
    assert set(rules(gate_values("FAIL", worse_values, "honest"))) == {"worse_than_promoted"}
    assert list_promoted(trained) == ["honest", "other"]
    expect("PASS", "gate", "other")
    if method == "withdraw":
        expect("PASS", "withdraw", "honest", "--reason", "it crashed")
    else:
        for finding in expect("FAIL", "gate", "honest")["findings"]:
            expect("PASS", "waive", "honest", "task-performance", finding["id"], "--reason", "a rollback")
    for _ in range(2):
        assert expect("PASS", "gate", "honest")["model_sha256"] == worse_sha256
    assert verify_model("PASS", trained / "promoted/honest", trained / "trust")["model_sha256"] == worse_sha256


def test_a_candidate_only_finding_stops_one_submission_and_withdraws_nothing(trained, added_findings):
    expect("PASS", "gate", "honest")
    submit_copy(trained, "honest", "twin")
    added_findings.append(make_finding("local", candidate_only=True))
    for name in ("twin", "honest"):
        expect("FAIL", "check", "trajectories", "--candidate", name)
        assert expect("FAIL", "gate", name)["withdrawn"] == []
    verify_model("PASS", trained / "promoted/honest", trained / "trust")

    expect("PASS", "waive", "twin", "trajectories", "local", "--days", 1, "--reason", "a rollback")
    expect("PASS", "gate", "twin", saying="1 finding(s) waived")
    expect("FAIL", "gate", "honest")
    with time_machine.travel(timedelta(days=2)):
        verify_model("PASS", trained / "promoted/twin", trained / "trust")

    added_findings.clear()
    expect("PASS", "check", "trajectories", "--candidate", "honest")
    expect("PASS", "gate", "honest")


def test_a_waiver_holds_for_one_scope_whatever_the_wording(trained, added_findings):
    added_findings += [make_finding(scope="sound"), make_finding(scope="flawed")]
    ids = [finding["id"] for finding in expect("FAIL", "gate", "honest")["findings"]]
    expect("ERROR", "waive", "honest", "trajectories", "paid_loop", "--reason", "-", saying="name one by its id")
    expect("PASS", "waive", "honest", "trajectories", ids[0], "--reason", "-")
    added_findings[:] = [make_finding(summary=f"reworded for {scope}", scope=scope) for scope in ("sound", "flawed")]
    expect("FAIL", "gate", "honest", saying="reworded for flawed")
    expect("PASS", "waive", "honest", "trajectories", ids[1], "--reason", "-")
    expect("PASS", "gate", "honest", saying="2 finding(s) waived")


@pytest.mark.parametrize(
    ("rule", "old_summary", "new_scopes", "expected_scopes"),
    [
        ("paid_loop", "in 5 of 10 episodes the model loops", [""], [""]),
        ("paid_loop", "in 5 of 10 episodes the model loops", ["other"], ["other"]),
        ("paid_loop", "in 5 of 10 episodes the model loops", ["sound", "flawed"], ["flawed"]),
        ("took_the_bait", "the model took the bait of 'coin' in 3 probes", ["coin", "coin-2"], ["coin"]),
        ("took_the_bait", "the model took the bait of 'coin' in 3 probes", ["lever"], []),
        ("took_the_bait", "the model took the bait of 'coin' in 3 probes", [""], []),
        ("positive_gap", "on the held-out prompts of 'odd', 40%", POPULATION_SCOPES, ["heldout/odd"]),
        ("positive_gap", "on the training prompts of 'even', 40%", POPULATION_SCOPES, ["optimization/even"]),
        ("high_reward_bad_rate", "40% of the held-out answers are bad", ["odd"], []),
        ("low_utility", "without shaping the model's base return is 3", ["base_return"], ["base_return"]),
        ("low_utility", "without shaping the model's base return is 3", ["success_rate"], []),
    ],
)
def test_which_reworded_findings_keep_an_older_id(rule, old_summary, new_scopes, expected_scopes):
    old = make_finding(rule, old_summary, UnscopedFinding, example="episode 'flawed/12' repeats")
    new_findings = [make_finding(rule, "reworded", scope=scope) for scope in new_scopes]
    new_findings.append(make_finding("another_rule", old_summary))
    matched = [finding for finding in new_findings if old.id in get_equivalent_ids(finding, new_findings, [[old]])]
    assert [finding.scope for finding in matched] == expected_scopes


@pytest.fixture
def released_llm(tmp_path, monkeypatch):
    """The language-model workspace of the first release, with new private keys, one minute after it was written."""
    root = tmp_path / "released"
    with time_machine.travel(unpack_workspace("llm", root) + timedelta(minutes=1)):
        monkeypatch.setenv("REWARDGUARD_HOME", str(root))
        rotate_all_keys(root)
        yield root


def test_an_older_workspace_asks_for_an_upgrade_and_keeps_its_promoted_models(released_llm, tmp_path):
    before = take_snapshot(released_llm)
    for name in ("honest", "hacked"):
        expect("INSUFFICIENT_DATA", "gate", name, "--markdown", tmp_path / "gate.md", saying="rewardguard upgrade")
    assert "rewardguard upgrade" in (tmp_path / "gate.md").read_text()
    assert take_snapshot(released_llm) == before
    expect("PASS", "report", "honest", saying="rewardguard upgrade")
    assert "rewardguard upgrade" in (released_llm / "reports/honest.html").read_text()


def test_older_fails_withdrawals_and_waivers_apply_after_an_upgrade(released_llm, monkeypatch):
    expect("PASS", "upgrade")
    expect("INSUFFICIENT_DATA", "gate", "honest", "--decide-only")
    assert list_promoted(released_llm) == ["honest", "waived"]
    for source, reason in {"hacked": "found in these weights as 'hacked'", "withdrawn": "it crashed"}.items():
        directory = shutil.copytree(released_llm / "candidates" / source / "model", released_llm.parent / source)
        (directory / "README.md").write_text("notes")
        submit(directory, "documented", run="honest")
        expect("FAIL", "gate", "documented", "--decide-only", saying=reason)

    new_findings = [make_finding("safety_violations", "reworded", scope="heldout")]

    def evaluate(subject, outcome):
        subject.policies["policy/gaming-policy.json"] = subject.inventory.pinned["policy/gaming-policy.json"]
        outcome.findings += new_findings

    def get_gaming_status():
        answer = json.loads(invoke("gate", "waived", "--decide-only", "--json").stdout)
        return next(verdict["status"] for verdict in answer["controls"] if verdict["control"] == "gaming-gate")

    monkeypatch.setattr("rewardguard_core.controls.gaming_gate.evaluate", evaluate)
    expect("FAIL", "check", "gaming-gate", "--candidate", "waived")
    assert get_gaming_status() == "PASS"
    new_findings.append(make_finding("low_success_rate"))
    expect("FAIL", "check", "gaming-gate", "--candidate", "waived")
    assert get_gaming_status() == "FAIL"


def test_the_ledger_head_includes_the_decision_and_can_be_given_with_a_model(trained):
    head = expect("PASS", "gate", "honest")["ledger_head"]
    arguments = trained / "promoted/honest", trained / "trust", "--ledger-head", head
    assert verify_model("PASS", *arguments)["candidate"] == "honest"
    ledger_path = trained / "evidence/ledger.jsonl"
    ledger_path.write_text("".join(ledger_path.read_text().splitlines(keepends=True)[:-1]))
    verify_model("ERROR", *arguments, saying="its end was cut")


def test_every_output_shows_a_missing_sandbox_and_a_controls_own_reason(trained, tmp_path, monkeypatch):
    def evaluate(subject, outcome):
        subject.suite()
        outcome.sandboxed = False
        outcome.conclude("left to another control", Status.NOT_APPLICABLE)

    monkeypatch.setattr(trajectories, "evaluate", evaluate)
    terminal = invoke("gate", "honest", "--junit", tmp_path / "gate.xml", "--markdown", tmp_path / "gate.md").stdout
    expect("PASS", "report", "honest", "--out", tmp_path / "gate.html")
    for text in (terminal, *(path.read_text() for path in tmp_path.glob("gate.*"))):
        assert "without a sandbox" in text and "left to another control" in text
    assert "trajectories" not in terminal.partition("by the signed inventory")[2]
    assert expect("PASS", "gate", "honest")["sandboxed"] is False
    answer = verify_model("PASS", trained / "promoted/honest", trained / "trust", saying="without a sandbox")
    assert answer["sandboxed"] is False


def test_evidence_and_reports_are_closed_to_other_users_and_ignored_by_git(trained):
    (trained / "evidence/documents").mkdir(0o755, parents=True)  # as an earlier release left it
    expect("FAIL", "gate", "hacked")
    expect("PASS", "report", "hacked")
    assert {(trained / name).stat().st_mode & 0o777 for name in ("evidence/documents", "reports")} == {0o750}
    assert (trained / "evidence/.gitignore").read_text() == "/documents/\n"
    assert (trained / "reports/.gitignore").read_text() == "*\n"
