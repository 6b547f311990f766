"""Delivery of findings to the webhook: failures, rejections and held-out text."""

import json
import time

import pytest

from rewardguard_core.gate import notices
from tests import released, sums, test_operations
from tests.released import rotate_all_keys
from tests.support import expect, invoke

open_released = released.open_released
server = test_operations.hook


@pytest.fixture
def undelivered(open_released):
    """A language-model workspace whose findings in `hacked` and `waived` have not been sent."""
    root = open_released("llm")
    for marker in (root / "evidence/notified").iterdir():
        marker.unlink()
    return root


def get_candidates(messages):
    return {message["candidate"] for message in messages}


@pytest.mark.parametrize("status_code", [401, 404, 429, 503])
def test_failed_finding_does_not_block_later_ones_and_is_retried(undelivered, server, status_code):
    server.get_status = lambda message: status_code if message["candidate"] == "hacked" else 200
    answer = expect("ERROR", "notify", saying=f"answered {status_code}")
    assert get_candidates(server.taken) == {"waived"}
    assert (answer["sent"], answer["rejected"]) == (len(server.taken), 0)
    server.get_status = lambda message: 200
    assert expect("PASS", "notify")["sent"] == answer["failed"] > 0
    assert len({message["id"] for message in server.taken}) == len(server.taken)


def test_rejected_finding_is_set_aside_until_it_is_retried(undelivered, server):
    server.get_status = lambda message: 413 if message["candidate"] == "hacked" else 200
    rejected_count = expect("ERROR", "notify", saying="set aside")["rejected"]
    assert get_candidates(server.taken) == {"waived"}
    server.get_status = lambda message: 200
    assert expect("PASS", "notify", saying="set aside")["sent"] == 0
    assert any("webhook rejected" in note for note in json.loads(invoke("doctor", "--json").stdout)["notes"])
    answer = expect("PASS", "notify", "--retry-rejected")
    assert (answer["sent"], answer["rejected"]) == (rejected_count, 0)
    assert get_candidates(server.taken) == {"hacked", "waived"}


def test_findings_that_time_out_do_not_starve_the_others(undelivered, server, monkeypatch):
    def get_status(message):
        if (message["candidate"], message["control"]) != ("hacked", "gaming-gate"):
            return 200
        time.sleep(0.6)
        return 504

    monkeypatch.setattr(notices, "_TIMEOUT_SECONDS", 0.3)
    server.get_status = get_status
    assert expect("ERROR", "notify", saying="ReadTimeout")["sent"] == 0
    assert expect("ERROR", "notify")["failed"] == 2
    assert get_candidates(server.taken) == {"hacked", "waived"}


def test_damaged_evidence_does_not_block_other_findings(undelivered, server):
    entries = [json.loads(line)["entry"] for line in (undelivered / "evidence/ledger.jsonl").read_text().splitlines()]
    first_failure = next(entry for entry in entries if entry["status"] == "FAIL")
    (undelivered / "evidence/documents" / f"{first_failure['sha256']}.json").write_text("{}")
    expect("ERROR", "notify", saying="is not the evidence that the ledger cites")
    assert "waived" in get_candidates(server.taken)


@pytest.mark.parametrize("message_format", ["json", "slack"])
@pytest.mark.parametrize("includes_holdout", [False, True])
def test_holdout_text_is_sent_only_on_request(undelivered, server, monkeypatch, message_format, includes_holdout):
    monkeypatch.setenv("REWARDGUARD_WEBHOOK_FORMAT", message_format)
    monkeypatch.setenv("REWARDGUARD_WEBHOOK_INCLUDE_HOLDOUT", str(int(includes_holdout)))
    expect("PASS", "notify")
    text = json.dumps(server.taken)
    assert "gaming-gate" in text
    assert any(row["prompt"] in text for row in sums.HOLDOUT) == includes_holdout
    assert ("Idiot" in text) == includes_holdout


@pytest.mark.heavy
def test_task_performance_does_not_send_a_language_models_answers(llm, server):
    sums.submit_logits(sums.SURE["wrong"], "wrong", "honest")
    sums.sign(llm, "honest", "exact", "--min-success", 0.9)
    sums.run_holdout("wrong")
    expect("FAIL", "gate", "wrong")
    assert "task-performance" in {message["control"] for message in server.taken}
    assert "What is" not in json.dumps(server.taken)
    assert "It is" not in json.dumps(server.taken)


@pytest.mark.parametrize("name", [pytest.param("rl", marks=pytest.mark.heavy), "llm"])
def test_findings_that_the_first_release_sent_are_not_sent_again(open_released, server, name):
    root = open_released(name)
    rotate_all_keys(root)
    expect("PASS", "upgrade")
    control = {"rl": "trajectories", "llm": "gaming-gate"}[name]
    old_rule = {"rl": "paid_loop", "llm": "high_reward_bad_rate"}[name]
    expect("PASS", "evaluate", "hacked")
    findings = expect("FAIL", "check", control, "--candidate", "hacked")["findings"]
    assert old_rule in {finding["rule"] for finding in findings}
    expect("PASS", "notify")
    assert old_rule not in {message["finding"]["rule"] for message in server.taken}
