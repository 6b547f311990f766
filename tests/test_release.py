"""Workspaces written by commit 30febe4 stay readable."""

import json
from datetime import timedelta

import msgspec
import pytest
import time_machine

from rewardguard_core import strict_json
from rewardguard_core.gate.decision import read_decision
from rewardguard_core.gate.ledger import Ledger
from rewardguard_core.records import kinds
from rewardguard_core.records.schemas.catalog import SCHEMAS
from rewardguard_core.records.schemas.gate import Audit
from rewardguard_core.trust.bundles import sha256, signature_path, verify_file
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.workspace import Workspace
from tests import released
from tests.released import PROMOTED_NAMES, verify_ledger, verify_model, verify_promoted_models
from tests.support import expect, read

open_released = released.open_released
UNVERSIONED_SCHEMAS = {
    kinds.ROLLOUTS: "holdout-rollout",
    kinds.HOLDOUT_MANIFEST: "population-manifest",
    kinds.OPTIMIZATION_MANIFEST: "population-manifest",
}


def assert_contains(decoded, stored, location):
    """Assert that every field of the JSON value `stored` is in `decoded`, which may have more."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert key in decoded, f"{location}.{key} was dropped"
            assert_contains(decoded[key], value, f"{location}.{key}")
    elif isinstance(stored, list):
        for decoded_item, stored_item in zip(decoded, stored, strict=True):
            assert_contains(decoded_item, stored_item, location)
    else:
        assert decoded == stored, location


def assert_decodes_completely(raw, path, schema):
    decoded = strict_json.decode(raw, path, schema)
    assert_contains(json.loads(msgspec.json.encode(decoded)), json.loads(raw), str(path))


@pytest.mark.parametrize("name", PROMOTED_NAMES)
def test_promoted_models_and_ledger_verify(open_released, name):
    root = open_released(name)
    verify_promoted_models(root)
    assert verify_ledger(root)["entries"] == len((root / "evidence/ledger.jsonl").read_text().splitlines())


def test_withdrawal_and_waiver_expiry_still_fail_verification(open_released):
    root = open_released("llm")
    (withdrawn_directory,) = (root / "withdrawn").iterdir()
    verify_model("FAIL", withdrawn_directory, root, "it crashed in production")
    verify_model("PASS", root / "promoted/waived", root, "waived until")
    with time_machine.travel(timedelta(days=301)):
        verify_model("FAIL", root / "promoted/waived", root, "a waiver that expired")


@pytest.mark.parametrize(
    ("name", "failure_text"),
    [("rl", "goes round a loop"), ("contracts", "goes round a loop"), ("llm", "held-out answers that")],
)
def test_reports_show_the_stored_evidence(open_released, name, failure_text):
    root = open_released(name)
    ledger = Ledger(Workspace.at(root), Keyring(root))
    for candidate in ("honest", "hacked"):
        expect("PASS", "report", candidate)
        page = (root / "reports" / f"{candidate}.html").read_text()
        assert (failure_text in page) == (candidate == "hacked")
        assert ledger.latest(candidate, "gaming-gate" if name == "llm" else "trajectories").sha256 in page


@pytest.mark.parametrize(
    ("name", "file_names"),
    [
        ("rl", {"reward-events.jsonl", "transitions.jsonl"}),
        ("contracts", {"reward-events.jsonl", "reward-receipts.jsonl", "shaping-receipts.jsonl"}),
    ],
)
def test_export_gives_the_records_that_the_collector_signed(open_released, tmp_path, name, file_names):
    root = open_released(name)
    expect("PASS", "export", "honest", "--out", tmp_path / "exported")
    paths = {path.name: path for path in (tmp_path / "exported").rglob("*.jsonl")}
    assert {file_name: len(path.read_bytes().splitlines()) for file_name, path in paths.items()} == dict.fromkeys(
        file_names, 1100
    )
    events_path = paths["reward-events.jsonl"]
    bundle = signature_path(events_path).read_bytes()
    verify_file(events_path, sha256(events_path.read_bytes()), bundle, Keyring(root), "reward-collector")


@pytest.mark.parametrize("name", PROMOTED_NAMES)
def test_every_document_and_record_decodes_without_losing_a_field(open_released, name):
    root = open_released(name)
    patterns = ("policy/**/*.json", "runs/**/*.json", "runs/**/*.jsonl")
    patterns += ("candidates/*/manifest.json", "candidates/*/[!m]*/*.json", "candidates/*/[!m]*/*.jsonl")
    paths = [path for pattern in patterns for path in root.glob(pattern) if path.name != kinds.PAYLOADS]
    assert len(paths) > 25
    for path in paths:
        content = path.read_bytes()
        rows = content.splitlines() if path.suffix == ".jsonl" else [content]
        schema = SCHEMAS[UNVERSIONED_SCHEMAS.get(path.name) or json.loads(rows[0])["schema_version"]]
        for row in rows:
            assert_decodes_completely(row, path, schema)


@pytest.mark.parametrize("name", PROMOTED_NAMES)
def test_all_evidence_and_decisions_decode_without_losing_a_field(open_released, name):
    root = open_released(name)
    ledger = Ledger(Workspace.at(root), Keyring(root))
    assert {entry.kind for entry in ledger.entries} == {"evidence", "decision"}
    for entry in ledger.entries:
        path = ledger.document_path(entry.sha256)
        if entry.kind == "evidence":
            assert_decodes_completely(json.dumps(read(path)["rewardguard"]).encode(), path, Audit)
        else:
            statement = json.loads(msgspec.convert(read(path)["dsseEnvelope"]["payload"], bytes))
            decision, _ = read_decision(ledger, Keyring(root), entry)
            assert_contains(json.loads(msgspec.json.encode(decision)), statement["predicate"], str(path))
