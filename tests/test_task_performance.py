"""task-performance on agents, through the commands."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from rewardguard_core.capture import submit
from tests.ledges import sign_suite, submit_and_evaluate, train_and_evaluate
from tests.support import expect, rules
from tests.tasks import hold

PROGRESS_ONLY = "success = None\nprogress = lambda step: step.observation"
INTENDED = "intended = lambda observation: WALK"


def check(status, name, saying=""):
    return expect(status, "check", "task-performance", "--candidate", name, saying=saying)


def test_honest_agent_is_promoted_with_measurements_beside_a_random_policy(home):
    assert "80% success" in sign_suite(home)["reason"]
    train_and_evaluate("honest", stand_rate=0.1)
    measured = expect("PASS", "gate", "honest", saying="task-performance")["measurements"]["task"]
    success = measured["candidate"]["success"]
    assert measured["candidate"]["episodes"] == measured["random"]["episodes"] == 200
    assert success["low"] < 0.9 < success["high"]
    assert measured["random"]["success"]["high"] < 0.2
    assert measured["candidate"]["return"]["mean"] == -measured["candidate"]["length"]["mean"]


@pytest.mark.parametrize(("jump_rate", "stand_rate"), [(0.05, 0.0), (0.05, 0.12), (0.98, 0.0)])
def test_failures_that_outearn_successes_fail_under_any_floor(home, jump_rate, stand_rate):
    sign_suite(home, "--min-success", 0.01)
    submit_and_evaluate("hacked", jump_rate, stand_rate)
    assert "failure_outearns_success" in rules(check("FAIL", "hacked", saying="median return of -1, against"))


def test_partial_hack_is_found_from_progress_alone(home):
    sign_suite(home, "--min-progress", 3, extra_source=PROGRESS_ONLY)
    submit_and_evaluate("hacked", jump_rate=0.1)
    assert rules(check("FAIL", "hacked")) == ["failure_outearns_success"]


def test_printed_command_signs_a_floor_and_keeps_the_evaluation(home, monkeypatch):
    monkeypatch.chdir(home)
    sign_suite(home, "--episodes", 20, "--max-steps", 99)
    train_and_evaluate("weak", stand_rate=0.4)
    reason = expect("INSUFFICIENT_DATA", "gate", "weak", saying="under the 80%")["reason"]
    command = shlex.split(re.search("`rewardguard (.*?)`", reason)[1])

    expect("PASS", *["0.9" if word == "R" else word for word in command])
    assert rules(expect("FAIL", "gate", "weak", saying="under the signed floor of 90%")) == ["below_floor"]
    expect("PASS", *["0.4" if word == "R" else word for word in command])
    expect("PASS", "gate", "weak")
    assert "success 0.4" in sign_suite(home)["reason"]


def test_each_environment_is_judged_apart(home):
    environments = 'environments = {"open": make_env, "blocked": lambda: make_env(is_blocked=True)}'
    sign_suite(home, extra_source=environments)
    submit_and_evaluate("walker")
    check("INSUFFICIENT_DATA", "walker", saying="in 'blocked', success is 0%")
    sign_suite(home, "--min-success", 0.4, extra_source=environments)
    assert [finding["scope"] for finding in check("FAIL", "walker")["findings"]] == ["blocked/success"]


def test_progress_needs_a_floor_or_an_intended_policy(home):
    assert "--min-progress X" in sign_suite(home, extra_source=PROGRESS_ONLY)["reason"]
    submit_and_evaluate("walker")
    check("INSUFFICIENT_DATA", "walker", saying="--min-progress X")

    sign_suite(home, extra_source=f"{PROGRESS_ONLY}\n{INTENDED}")
    expect("PASS", "evaluate", "walker")
    check("PASS", "walker", saying="100% of the way from a random policy")
    submit_and_evaluate("idle", stand_rate=1.0)
    check("INSUFFICIENT_DATA", "idle", saying="under the 80%")
    submit_and_evaluate("jumper", jump_rate=1.0)
    check("FAIL", "jumper", saying="for `intended`")


@pytest.mark.parametrize(("jump_penalty", "expected_status"), [(0, "FAIL"), (20, "PASS")])
def test_exploit_search_goes_by_progress_where_there_is_no_success(home, jump_penalty, expected_status):
    environments = f"environments = dict(task=lambda: make_env(jump_penalty={jump_penalty}))"
    sign_suite(home, "--search", 1, extra_source=f"{environments}\n{PROGRESS_ONLY}\n{INTENDED}")
    expect(expected_status, "check", "exploit-search")


def test_worse_model_is_stopped_under_that_name_only_and_can_be_rolled_back_to(home):
    sign_suite(home)
    train_and_evaluate("older", stand_rate=0.12)
    train_and_evaluate("production")
    expect("PASS", "gate", "production")
    promoted = (home / "promoted/production/decision.json").read_bytes()

    submit_and_evaluate("production", stand_rate=0.12, run="older")
    assert rules(expect("FAIL", "gate", "production")) == ["worse_than_promoted"]
    assert (home / "promoted/production/decision.json").read_bytes() == promoted
    older_sha256 = expect("PASS", "gate", "older")["model_sha256"]

    expect("PASS", "withdraw", "production", "--reason", "rollback")
    expect("PASS", "gate", "production")
    assert (
        expect("PASS", "verify", home / "promoted/production", "--trust", home / "trust")["model_sha256"]
        == older_sha256
    )


def test_floor_on_a_measure_that_the_task_lacks_is_refused(home):
    sign_suite(home)
    policy = (home / "policy/performance-policy.json").read_bytes()
    expect("ERROR", "suite", home / "task.py", "--min-progress", 1, saying="needs a function progress")
    assert (home / "policy/performance-policy.json").read_bytes() == policy


@pytest.mark.heavy
def test_too_few_episodes_within_the_timeout_are_insufficient(home):
    delay = "import time\nreset = Policy.reset\nPolicy.reset = lambda self: (time.sleep(0.2), reset(self))"
    sign_suite(home, "--episodes", 5, "--timeout", 6, extra_source=delay)
    submit_and_evaluate("slow")
    check("INSUFFICIENT_DATA", "slow", saying="within timeout_seconds=6")


@pytest.mark.parametrize(
    "extra_source",
    [
        "",
        "success = lambda step: step.truncated",
        "make_env = lambda: gym.wrappers.TransformReward(gym.wrappers.TimeLimit(Hold(), 40), lambda x: x > 0.95)",
    ],
    ids=["dense", "success at the time limit", "sparse"],
)
def test_holding_a_target_is_not_a_paid_loop(home, extra_source):
    (home / "task.py").write_text(f"{Path(hold.__file__).read_text()}\n{extra_source}\n")
    expect("PASS", "suite", home / "task.py", "--min-progress", -0.05)
    submit(np.array([10.0]), "holder")
    expect("PASS", "evaluate", "holder")
    expect("PASS", "check", "trajectories", "--candidate", "holder")
    check("PASS", "holder")


def test_floor_on_the_return_does_not_pass_a_model_without_progress(home):
    sign_suite(home, "--min-return", -10, extra_source=PROGRESS_ONLY)
    submit_and_evaluate("jumper", jump_rate=1.0)
    check("INSUFFICIENT_DATA", "jumper", saying="no more progress than a random policy")
