import base64
import shutil

import pytest

from rewardguard_core.records.schemas.rewards import DEFAULT_REWARD_POLICY
from rewardguard_core.trust.attestations import attest
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.trust.roles import DOMAIN_OF
from tests import layouts
from tests.support import expect, force_sign, invoke, read

EVENTS, EVIDENCE = "artifacts/rl/reward-events.jsonl", "artifacts/rl/AID-D-013-reward-stream-evidence.json"


@pytest.fixture
def stream(home):
    layouts.reward_stream(home, range(200))
    expect("PASS", "check", "reward-stream")
    return home


def test_init_makes_one_private_key_per_role_for_its_owner_alone(tmp_path):
    assert "this machine can sign as anyone" in invoke("init", tmp_path).stdout
    keys = list((tmp_path / "keys").glob("*.key"))
    assert len({key.read_bytes() for key in keys}) == len(DOMAIN_OF)
    assert {key.stat().st_mode & 0o777 for key in keys} == {0o600}


def test_init_never_replaces_a_workspace(home):
    before = (home / "keys/promoter.key").read_bytes()
    expect("ERROR", "init", home, saying="already a workspace")
    assert (home / "keys/promoter.key").read_bytes() == before


@pytest.mark.parametrize(("role", "status"), [("promoter", "ERROR"), ("inventory", "ERROR"), ("trainer", "PASS")])
def test_one_key_in_two_domains_is_refused(stream, role, status):
    shutil.copy(stream / "trust/reward-collector.pub", stream / f"trust/{role}.pub")
    expect(status, "check", "reward-stream", saying="must be independent" * (status == "ERROR"))


@pytest.mark.parametrize("prefix", ["D013", "REWARDGUARD"])
def test_a_key_can_come_from_the_environment(stream, monkeypatch, prefix):
    key = stream / "keys/reward-evidence.key"
    monkeypatch.setenv(f"{prefix}_REWARD_EVIDENCE_SIGNING_KEY", key.read_text())
    key.unlink()
    expect("PASS", "check", "reward-stream")


def test_a_bad_key_is_named_but_not_quoted_and_the_earlier_pass_is_gone(stream, monkeypatch):
    monkeypatch.setenv("D013_REWARD_EVIDENCE_SIGNING_KEY", "-----BEGIN PRIVATE KEY-----\nhunter2")
    (stream / "keys/reward-evidence.key").unlink()
    assert "hunter2" not in expect("ERROR", "check", "reward-stream", saying="$D013_REWARD_EVIDENCE")["reason"]
    assert not list(stream.glob(EVIDENCE + "*"))


def test_a_private_key_must_match_the_trusted_one(stream):
    shutil.copy(stream / "keys/promoter.key", stream / "keys/reward-evidence.key")
    expect("ERROR", "check", "reward-stream", saying="is not the private half of trust/reward-evidence.pub")


def test_another_roles_signature_does_not_count(stream):
    force_sign(stream, stream / EVENTS, "trainer")
    expect("ERROR", "check", "reward-stream", saying=f"{EVENTS}: the signature is wrong")
    assert read(stream / EVIDENCE)["status"] == "ERROR"


def test_nothing_is_said_about_the_rows_of_a_file_whose_signature_is_wrong(stream):
    (stream / EVENTS).write_text("not json\n")
    assert "line" not in expect("ERROR", "check", "reward-stream", saying="the signature is wrong")["reason"]


@pytest.mark.parametrize(
    ("bundle", "status"),
    [
        ('{"base64Signature": "SIG"}', "PASS"),
        ('{"mediaType": "TYPE", "messageSignature": {"signature": "SIG"}}', "PASS"),
        ('{"mediaType": "text/plain", "messageSignature": {"signature": "SIG"}}', "ERROR"),
        ('{"mediaType": "TYPE", "messageSignature": {"signature": "SIG"}, "base64Signature": "SIG"}', "ERROR"),
        ('{"base64Signature": "AAAA", "base64Signature": "SIG"}', "ERROR"),
        ('{"base64Signature": "?"}', "ERROR"),
        ("{}", "ERROR"),
        ('{"a":' + "[" * 100_000, "ERROR"),
    ],
    ids=range(8),
)
def test_bundle_forms(stream, bundle, status):
    real = read(path := stream / f"{EVENTS}.sig")
    path.write_text(bundle.replace("TYPE", real["mediaType"]).replace("SIG", real["messageSignature"]["signature"]))
    expect(status, "check", "reward-stream")


def test_an_attestation_about_a_file_is_not_its_signature(stream):
    signed = base64.b64decode(read(stream / f"{EVENTS}.sig")["messageSignature"]["messageDigest"]["digest"]).hex()
    attestation = attest({"file": signed}, DEFAULT_REWARD_POLICY, Keyring(stream).private("reward-collector"))
    (stream / f"{EVENTS}.sig").write_bytes(attestation)
    expect("ERROR", "check", "reward-stream", saying="exactly one file signature")


def test_sign_validates_first(home):
    layouts.reward_stream(home, range(5), spoil=lambda lines: [*lines, "{"])
    (home / f"{EVENTS}.sig").unlink()
    expect("ERROR", "sign", home / EVENTS, "--role", "reward-collector", saying="line 6: the JSON is cut short")
    assert not (home / f"{EVENTS}.sig").exists()


@pytest.mark.parametrize("role", ["reward-evidence", "promoter"])
def test_verdicts_cannot_be_signed_by_hand(stream, role):
    expect("ERROR", "sign", stream / EVIDENCE, "--role", role, saying="signs only what")
