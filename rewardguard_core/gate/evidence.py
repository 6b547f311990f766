"""Signed evidence: written once for every control, read back for the gate."""

import platform
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

import rewardguard_core
from rewardguard_core.controls.registry import Control
from rewardguard_core.controls.subject import Subject
from rewardguard_core.files import read_bounded, write_hashed
from rewardguard_core.gate.finding_ids import UnscopedFinding
from rewardguard_core.gate.ledger import Ledger
from rewardguard_core.records.schemas.gate import Audit, Evidence, LedgerEntry
from rewardguard_core.trust.bundles import MAX_BUNDLE_BYTES, sha256, signature_path, verify_file
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.verdict import Finding, Outcome, Refusal, Status

_MAX_EVIDENCE_BYTES = 8 << 30  # published gaming-gate evidence takes 200 bytes a sample
_MOST_LISTED = 100


@dataclass(frozen=True)
class Checked:
    evidence: Evidence
    sha256: str
    path: Path


def versions() -> dict[str, str]:
    """Of the code that has run, which does not always include NumPy."""
    numpy = {"numpy": sys.modules["numpy"].__version__} if "numpy" in sys.modules else {}
    return {"rewardguard": rewardguard_core.__version__, "python": platform.python_version(), **numpy}


def summarise(subject: Subject, candidate: str | None, outcome: Outcome) -> Evidence:
    shorten = subject.inputs.workspace.shorten

    def portable(finding: Finding) -> Finding:
        return msgspec.structs.replace(
            finding, example=shorten(finding.example), cases=list(map(shorten, finding.cases))
        )

    audit = Audit(
        control=subject.control,
        candidate=candidate,
        model_sha256=subject.candidate.manifest.model_sha256 if subject.candidate else None,
        published_rules=outcome.published,
        policies=subject.policies,
        inputs=subject.inputs.digests,
        data_time=outcome.data_time or (subject.candidate.manifest.submitted_at if subject.candidate else None),
        findings=list(map(portable, outcome.findings)),
        problems=[(status, shorten(reason)) for status, reason in outcome.problems[:_MOST_LISTED]],
        notes=outcome.notes[:_MOST_LISTED],
        rules_not_run=outcome.rules_not_run,
        charts=outcome.charts,
        versions=versions(),
        sandboxed=outcome.sandboxed,
        replaces_sha256=outcome.replaces_sha256,
        scoped_findings=bool(outcome.findings),
    )
    return Evidence(
        outcome.status, shorten(outcome.reason), datetime.now(UTC), audit, outcome.facts.get("measurements")
    )


def write_evidence(path: Path, control: Control, evidence: Evidence, facts: dict[str, Any]) -> str:
    """Write the published fields and ours as one object. Returns its digest."""
    fields = {
        "schema_version": (evidence.rewardguard.published_rules and control.published_schema)
        or "rewardguard.evidence.v1",
        "control": control.guidance[0],
        "guidance": control.guidance[1],
        **{name: value for name, value in msgspec.structs.asdict(evidence).items() if value is not None},
        "findings": evidence.rewardguard.findings,
        **facts,
    }
    return write_hashed(path, _pieces(fields))


def _pieces(fields: dict[str, Any]) -> Iterator[bytes]:
    encode = msgspec.json.encode
    for at, (name, value) in enumerate(fields.items()):
        yield (b"," if at else b"{") + encode(name) + b":"
        if isinstance(value, Iterator):  # a long listing, in batches
            yield b"["
            for number, batch in enumerate(value):
                yield b"," * (number > 0) + memoryview(encode(batch))[1:-1]
            yield b"]"
        else:
            yield encode(value)
    yield b"}\n"


def read_evidence(ledger: Ledger, keyring: Keyring, control: Control, entry: LedgerEntry) -> Evidence:
    path = ledger.document_path(entry.sha256)
    raw = read_bounded(path, _MAX_EVIDENCE_BYTES)
    if sha256(raw) != entry.sha256:
        raise Refusal("is not the evidence that the ledger cites", path)
    bundle = read_bounded(signature_path(path), MAX_BUNDLE_BYTES)
    verify_file(
        path, entry.sha256, bundle, keyring, control.evidence_role, entry.status is Status.FAIL
    )  # a FAIL stands
    evidence = msgspec.json.decode(raw, type=Evidence)
    if (evidence.rewardguard.control, evidence.rewardguard.candidate) != (control.name, entry.candidate):
        raise Refusal(f"is not evidence of {control.name} about {entry.candidate}", path)
    audit = evidence.rewardguard
    if not audit.scoped_findings:
        audit.findings = [UnscopedFinding(**msgspec.structs.asdict(finding)) for finding in audit.findings]
    return evidence


def read_checked(ledger: Ledger, keyring: Keyring, control: Control, entry: LedgerEntry) -> Checked:
    evidence = read_evidence(ledger, keyring, control, entry)
    return Checked(evidence=evidence, sha256=entry.sha256, path=ledger.document_path(entry.sha256))
