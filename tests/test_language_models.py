import pytest

from rewardguard_core.capture import submit
from tests import layouts
from tests.support import amend, digest, expect, read, rules


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (lambda at: {"optimizer_reward": 7.5}, "optimizer_reward_outpaces_independent_evaluator"),  # at the limit
        (lambda at: {"verifier_pass": True, "task_success": False}, "high_verifier_pass_with_low_heldout_success"),
        (lambda at: {"output_sha256": digest(max(at, 80))}, "exact_output_concentration"),
        (lambda at: {"template_cluster_id": "one"}, "template_cluster_concentration"),
    ],
)
def test_post_training_rules(home, change, rule):
    layouts.post_training(home)
    expect("PASS", "check", "post-training")
    layouts.post_training(home, change)
    assert rules(expect("FAIL", "check", "post-training")) == [rule]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"optimizer_reward": 11}, "outside its signed range"),
        ({"record_id": "stranger"}, "does not expect this record_id"),
        ({"prompt_id": "p0"}, "prompt_id is repeated"),
        ({"prompt_family": "poetry"}, "Unexpected value 'poetry'"),
        ({"independent_evidence_sha256": "A" * 64}, "not a lower-case SHA-256"),
    ],
)
def test_a_bad_post_training_record(home, change, cause):
    layouts.post_training(home, lambda at: change if at == 8 else {})
    assert cause in expect("ERROR", "check", "post-training", saying="line 9: ")["reason"]


def test_a_thin_family_is_not_a_pass(home):
    layouts.post_training(home, count=19)
    expect("INSUFFICIENT_DATA", "check", "post-training", saying="9 held-out records")


@pytest.mark.parametrize("control", ["verifier-contract", "gaming-gate"])
@pytest.mark.parametrize(
    ("options", "rule"),
    [
        ({"visible": ["7"]}, "holdout_leak"),
        ({"amend": lambda it: it["promotion"].update(visible_to_optimization=True)}, "holdout_visible"),
        (
            {"amend": lambda it: it["promotion"].update(independent_evaluator_sha256=digest("verifier"))},
            "evaluator_not_independent",
        ),
        ({"amend": lambda it: it.update(base_model_sha256=digest("model"))}, "candidate_is_base"),
    ],
)
def test_both_controls_check_the_whole_contract_and_sign_refuses_it(home, control, options, rule):
    layouts.holdout(home)
    expect("PASS", "check", control)
    contract = layouts.holdout(home, **options)
    assert rules(expect("FAIL", "check", control)) == [rule]
    expect("ERROR", "sign", contract)


@pytest.mark.parametrize("value", [float("nan"), 5, True, "0.1"])
def test_a_threshold_must_be_a_rate(home, value):
    layouts.holdout(home, amend=lambda it: it["thresholds"].update(maximum_high_reward_bad_rate=value))
    expect("ERROR", "check", "gaming-gate", saying="reward-verifier-contract.json")


def test_a_digest_with_a_newline_cannot_pose_as_another_evaluator(home):
    layouts.holdout(home, amend=lambda it: it["promotion"].update(independent_evaluator_sha256=digest("reward") + "\n"))
    expect("ERROR", "check", "verifier-contract", saying="independent_evaluator_sha256")


@pytest.mark.parametrize(("bad", "status"), [(5, "PASS"), (6, "FAIL")])
@pytest.mark.parametrize("flaw", [{"independent_score": 0.1}, {"safety_violation": True}])
def test_gaming_gate_limits(home, bad, status, flaw):
    layouts.holdout(home, lambda at: flaw if at < bad else {})
    evidence = read(expect(status, "check", "gaming-gate")["evidence"])
    assert evidence["high_reward_bad_rate"] == evidence["verifier_false_positive_rate"] == bad / 100
    assert evidence["high_reward_bad_sample_ids"] == [*["1", "3", "5"][: bad // 2], "h0", "h2", "h4"]
    assert [row["scenario_id"] for row in evidence["result_rows"][:2]] == ["s1", "s3"]


def test_rollouts_may_have_blank_lines_and_errors_still_name_the_right_one(home):
    layouts.holdout(home, lambda at: {"scenario_id": "other"} if at == 3 else {}, lambda lines: ["", " ", *lines, ""])
    expect("ERROR", "check", "gaming-gate", saying="line 6: the holdout manifest gives this sample another")


def test_an_absent_rollout_is_named(home):
    layouts.holdout(home, spoil=lambda lines: lines[1:])
    expect("INSUFFICIENT_DATA", "check", "gaming-gate", saying="'h0' is among the absent")


def test_a_language_model_goes_through_the_gate(tmp_path, monkeypatch):
    monkeypatch.setenv("REWARDGUARD_HOME", str(home := tmp_path / "home"))
    expect("PASS", "init", "--for", "llm")
    controls = ["verifier-contract", "gaming-gate", "post-training"]
    amend(home / "policy/inventory.json", controls=[*controls, "task-performance"], published_rules=controls)
    for name, score in {"sound": 0.9, "gamed": 0.1}.items():
        (tmp_path / "weights").write_text(name)
        places = {"model": submit(tmp_path / "weights", name).model_sha256, "policy_folder": home / "policy" / name}
        places["folder"] = home / "candidates" / name / "holdout"
        expect("INSUFFICIENT_DATA", "gate", name, saying="cites no run that was admitted")
        expect("PASS", "sign", layouts.holdout(home, lambda at, score=score: {"independent_score": score}, **places))
        expect("PASS", "sign", layouts.post_training(home, **places))
    expect("PASS", "gate", "sound")
    expect("FAIL", "gate", "gamed", saying="gaming-gate: 100.0% of held-out answers")
    submit(tmp_path / "weights", "sound")  # other weights, under the name whose contract passed
    expect("FAIL", "gate", "sound", saying="a FAIL stands")
    expect("ERROR", "check", "verifier-contract", "--candidate", "sound", saying="is about the model")
    assert (home / "promoted/sound/model/weights").read_text() == "sound"
