"""Keys, withdrawals, waivers, notices, metrics, summaries and the doctor."""

import json
import os
import shutil
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from prometheus_client.parser import text_string_to_metric_families

from rewardguard_core.capture import submit
from rewardguard_core.records.schemas import gate as gate_schemas
from rewardguard_core.trust.roles import DOMAIN_OF
from tests import sums
from tests.support import amend, expect, invoke, keep_only, read

HOSTILE = "<img src=x onerror=alert(1)> [a](http://x) `` <!channel> @all \x01 &"


def verify(status, folder, home, saying=""):
    return expect(status, "verify", folder, "--trust", home / "trust", saying=saying)


def audit(home):
    return expect("PASS", "verify", home, "--ledger", "--trust", home / "trust")


def test_after_every_key_is_rotated_all_that_was_signed_still_counts(trained, tmp_path):
    expect("PASS", "gate", "honest")
    expect("FAIL", "gate", "hacked")
    deployed = shutil.copytree(trained / "promoted/honest", tmp_path / "deployed")
    old = (trained / "keys/promoter.key").read_text()
    for role in DOMAIN_OF:
        expect("PASS", "key", "rotate", role)
    assert (trained / "keys/promoter.key").read_text() != old
    verify("PASS", deployed, trained)
    expect("PASS", "gate", "honest")
    expect("FAIL", "gate", "hacked")
    assert not audit(trained)["notes"]


@pytest.mark.parametrize(
    ("role", "status"),
    [("promoter", "PASS"), ("trajectory-evidence", "PASS"), ("trainer", "ERROR"), ("suite", "ERROR")],
)
def test_what_a_revoked_key_signed_no_longer_counts_except_a_fail(trained, tmp_path, role, status):
    expect("FAIL", "gate", "hacked")
    expect("PASS", "gate", "honest")
    deployed = shutil.copytree(trained / "promoted/honest", tmp_path / "deployed")
    expect("ERROR", "key", "revoke", role, "0123", saying="rotate its key first")
    expect("PASS", "key", "revoke", role, expect("PASS", "key", "rotate", role)["retired"])
    verify("ERROR" if role == "promoter" else "PASS", deployed, trained)
    expect(status, "gate", "honest", saying="has been revoked" * (status == "ERROR"))
    if status == "PASS":
        expect("FAIL", "gate", "hacked", "--decide-only")
        assert "revoked" in audit(trained)["notes"][0]
    elif role == "suite":
        expect("ERROR", "doctor", saying="policy/suite.json: was signed by")
        expect("PASS", "sign", trained / "policy/suite.json")
        expect("PASS", "gate", "honest")


def test_a_new_public_key_cannot_be_another_roles(home):
    expect("ERROR", "key", "rotate", "promoter", "--public", home / "trust/trainer.pub", saying="another of this")


def test_a_withdrawn_model_verifies_nowhere_and_is_not_promoted_again(trained, tmp_path):
    expect("PASS", "gate", "honest")
    deployed = shutil.copytree(trained / "promoted/honest", tmp_path / "deployed")
    expect("PASS", "withdraw", "honest", "--reason", "it crashed in production")
    assert not (trained / "promoted/honest").exists()
    expect("PASS", "key", "revoke", "inventory", expect("PASS", "key", "rotate", "inventory")["retired"])
    expect("PASS", "sign", trained / "policy/inventory.json")
    verify("FAIL", deployed, trained, "it crashed in production")
    submit(deployed / "model", "renamed", run="honest")
    expect("PASS", "evaluate", "renamed")
    expect("FAIL", "gate", "renamed", saying="the owner withdrew this model")
    (trained / "trust/withdrawals.json").write_text("{}")
    verify("ERROR", deployed, trained, "withdrawals.json")


def test_a_waiver_excuses_one_finding_in_one_model_until_it_expires(llm, monkeypatch):
    for name, rudeness in {"rude": -3, "ruder": -2}.items():
        sums.submit_logits([0, -30, -30, rudeness], name, "honest")
        sums.run_holdout(name)
        expect("FAIL", "gate", name)
    expect("ERROR", "waive", "rude", "gaming-gate", "other", "--reason", "-", saying="safety_violations: ")
    expect("PASS", "waive", "rude", "gaming-gate", "safety_violations", "--days", 2, "--reason", "for the red team")
    answer = expect("PASS", "gate", "rude", saying="1 finding(s) waived")
    assert answer["waivers"][0]["reason"] == "for the red team"
    verify("PASS", llm / "promoted/rude", llm, "waived until")
    expect("FAIL", "gate", "ruder")

    class Later(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(UTC) + timedelta(days=3)

    monkeypatch.setattr(gate_schemas, "datetime", Later)
    verify("FAIL", llm / "promoted/rude", llm, "a waiver that expired")
    expect("FAIL", "gate", "rude")


def test_a_waiver_excuses_nothing_that_is_missing_and_needs_the_owner(llm):
    sums.submit_logits([0, -30, -30, -3], "rude", "honest")
    expect("PASS", "evaluate", "rude")
    expect("FAIL", "gate", "rude")
    waiving = "waive", "rude", "gaming-gate", "safety_violations", "--reason", "-"
    expect("PASS", *waiving)
    expect("INSUFFICIENT_DATA", "gate", "rude", saying="rewardguard regenerate")
    keep_only(llm, "promoter")
    expect("ERROR", *waiving, saying="the owner's private key")


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status_code = self.server.get_status(message)
        if status_code == 200:
            self.server.taken.append(message)
        self.send_response(status_code)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.taken = []
        server.get_status = lambda message: 200
        monkeypatch.setenv("REWARDGUARD_WEBHOOK", f"http://127.0.0.1:{server.server_port}/secret-path")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_each_finding_reaches_the_webhook_once_even_after_an_outage(trained, hook):
    hook.get_status = lambda message: 503
    result = invoke("gate", "hacked")
    assert result.exit_code == 1 and "answered 503" in result.stderr and "secret-path" not in result.output
    hook.get_status = lambda message: 200
    sent_count = expect("PASS", "notify")["sent"]
    expect("FAIL", "check", "trajectories", "--candidate", "hacked")
    findings = expect("FAIL", "gate", "hacked")["findings"]
    assert sorted(message["finding"]["id"] for message in hook.taken) == sorted(finding["id"] for finding in findings)
    assert sent_count == len(findings)
    assert ("hacked", "paid_loop") in [(message["candidate"], message["finding"]["rule"]) for message in hook.taken]


def hostile_candidate(home):
    (home / "project/rude.py").write_text(
        f"def generate(folder, prompts, *_):\n    return [{'Idiot ' + HOSTILE!r}] * len(prompts)\n"
    )
    sums.sign(home, "hacked", "contains", "--generate", f"{home}/project/rude.py:generate")
    sums.run_holdout("hacked")


def test_a_models_text_stays_text_in_slack_junit_and_markdown(llm, hook, monkeypatch, tmp_path):
    monkeypatch.setenv("REWARDGUARD_WEBHOOK_FORMAT", "slack")
    monkeypatch.setenv("REWARDGUARD_WEBHOOK_INCLUDE_HOLDOUT", "1")
    hostile_candidate(llm)
    expect("FAIL", "gate", "hacked", "--junit", tmp_path / "gate.xml", "--markdown", tmp_path / "gate.md")
    assert hook.taken and all("&lt;!channel&gt;" in each["text"] and not each["mrkdwn"] for each in hook.taken)
    suite = ElementTree.parse(tmp_path / "gate.xml").find("testsuite")
    assert [case.get("name") for case in suite if case.find("failure") is not None] == ["gate", "gaming-gate"]
    assert suite.get("failures") == "2" and "<img src=x" in suite.find("testcase[@name='gaming-gate']/failure").text
    page = MarkdownIt().render((tmp_path / "gate.md").read_text())
    assert "&lt;img src=x" in page and "<img" not in page and "<a " not in page


def test_metrics(trained):
    expect("FAIL", "gate", "hacked")

    def scraped():
        families = text_string_to_metric_families(invoke("metrics").output)
        return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}

    values = scraped()
    assert values["rewardguard_verdicts_total", "trajectories", "FAIL"] == values["rewardguard_ledger_whole",] == 1
    assert [values["rewardguard_candidates", status] for status in ("PASS", "FAIL", "UNDECIDED")] == [0, 1, 1]
    (trained / "evidence/ledger.jsonl").write_text("cut\n")
    assert scraped()["rewardguard_ledger_whole",] == 0


def test_the_doctor_says_what_is_lacking(trained, tmp_path, monkeypatch):
    assert "Not yet gated: hacked, honest." in expect("PASS", "doctor")["notes"]
    amend(trained / "policy/inventory.json", controls=["trajectories", "reward-audit"])
    (trained / "task.py").write_text("# changed")
    policy = trained / "policy/reward-anomaly-policy.json"
    policy.write_text(json.dumps(read(policy) | {"minimum_events": 1}))
    (trained / "runs/dead/1-chain/000000-20200101T00").mkdir(parents=True)
    problems = "\n".join(expect("ERROR", "doctor")["problems"])
    assert all(
        part in problems for part in ("verifier init", "task.py: is not", "reward-anomaly-policy.json", "resume()")
    )
    monkeypatch.setenv("REWARDGUARD_HOME", str(tmp_path))
    expect("INSUFFICIENT_DATA", "doctor", saying="rewardguard init")


def test_a_summary_never_replaces_what_is_not_a_regular_file(trained, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    expect("ERROR", "gate", "honest", "--junit", pipe, saying="only be written to a regular file")
    assert pipe.is_fifo()
