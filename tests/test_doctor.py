"""What `rewardguard doctor` reports about permissions, signed files, floors and the sandbox."""

import pytest

from rewardguard_core.owner import doctor
from tests import released
from tests.support import amend, expect, run

open_released = released.open_released


@pytest.fixture(autouse=True)
def sandbox_is_available(monkeypatch):
    """Skip the worker process that detects the sandbox; test_sandbox.py covers the detection."""
    monkeypatch.setattr(doctor, "has_sandbox", lambda workspace: True)


def get_problems():
    return "\n".join(run("doctor")["problems"])


@pytest.mark.parametrize(
    ("directory_mode", "key_mode", "is_reported"),
    [(0o711, 0o644, True), (0o710, 0o640, True), (0o744, 0o644, False), (0o755, 0o600, False)],
)
def test_key_is_readable_only_if_its_directory_can_be_entered(home, directory_mode, key_mode, is_reported):
    (home / "keys").chmod(directory_mode)
    (home / "keys/promoter.key").chmod(key_mode)
    assert ("keys/promoter.key: others can read it" in get_problems()) == is_reported


def test_readable_audit_key_is_reported(home):
    (home / "reward.py").write_text("def reward(payload):\n    return 0.0\n")
    expect("PASS", "verifier", "init", home / "reward.py")
    assert "others can read" not in get_problems()
    (home / "identity").chmod(0o755)
    (home / "identity/oob-client.key").chmod(0o644)
    assert "identity/oob-client.key: others can read it" in get_problems()


@pytest.mark.parametrize("name", ["trust", "trust/promoter.pub", "policy", "policy/inventory.json"])
def test_trusted_path_that_others_can_write_is_reported(trained, name):
    expect("PASS", "doctor")
    path = trained / name
    path.chmod(path.stat().st_mode | 0o002)
    expect("INSUFFICIENT_DATA", "doctor", saying=f"{name}: others can write it")


def test_changed_potential_is_reported(home):
    (home / "mine.py").write_text("def potential(state):\n    return 0.0\n")
    expect("PASS", "shaping", "--gamma", 0.9, "--range", 0, 1, "--potential", home / "mine.py")
    assert "potential.py" not in get_problems()
    (home / "policy/rewards/main/potential.py").write_text("def potential(state):\n    return 1.0\n")
    expect("ERROR", "doctor", saying="potential.py: is not the file that")


def test_readable_holdout_text_is_reported(open_released):
    root = open_released("llm")
    problems = get_problems()
    assert "evidence/documents: others can read the held-out text" in problems
    assert "answers.jsonl: the trainer can read the held-out text" in problems
    assert "holdouts: others" not in problems
    (root / "holdouts").chmod(0o751)
    assert "holdouts: others can read the held-out text" in get_problems()


def test_new_language_model_workspace_has_no_problem(llm):
    expect("FAIL", "gate", "hacked")
    expect("PASS", "report", "hacked")
    assert any("contract --min-success" in note for note in expect("PASS", "doctor")["notes"])


def test_needs_of_task_performance_are_reported(home):
    amend(home / "policy/inventory.json", controls=["task-performance"])
    expect("INSUFFICIENT_DATA", "doctor", saying="task-performance applies, but neither a suite nor")
    amend(home / "policy/inventory.json", controls=["reward-stream"])
    assert any("task-performance does not apply" in note for note in expect("PASS", "doctor")["notes"])


def test_missing_floor_is_noted_until_one_is_signed(trained):
    assert any("No floor is signed" in note for note in expect("PASS", "doctor")["notes"])
    expect("PASS", "suite", trained / "task.py", "--episodes", 10, "--min-success", 0.5)
    assert not any("No floor is signed" in note for note in expect("PASS", "doctor")["notes"])


def test_machine_without_a_sandbox_is_reported_unless_the_owner_signed_that(trained, monkeypatch):
    monkeypatch.setattr(doctor, "has_sandbox", lambda workspace: False)
    expect("INSUFFICIENT_DATA", "doctor", saying="--no-sandbox")
    expect("PASS", "suite", trained / "task.py", "--episodes", 10, "--no-sandbox")
    assert any("Signed with --no-sandbox" in note for note in expect("PASS", "doctor")["notes"])
