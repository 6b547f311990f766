"""Audits a whole ledger with public keys only: every signature, and every document that it cites."""

from collections.abc import Iterable
from pathlib import Path

from rewardguard_core.controls.registry import CONTROLS, require_known
from rewardguard_core.gate.decision import read_decision
from rewardguard_core.gate.evidence import read_evidence
from rewardguard_core.gate.ledger import Ledger
from rewardguard_core.records.schemas.gate import LedgerEntry
from rewardguard_core.trust.keys import Keyring, Revoked
from rewardguard_core.verdict import Missing, Outcome, Refusal, Status
from rewardguard_core.workspace import Workspace


def audit_ledger(workspace: Workspace, trust: Path, heads: Iterable[str]) -> Outcome:
    """`heads` were noted elsewhere at some time, and show whether lines have since been cut from the end."""
    keyring, outcome = Keyring(trust.parent, trust), Outcome()
    keyring.require_independence()
    ledger, earlier, revoked = Ledger(workspace, keyring, every_signature=True), dict[str, LedgerEntry](), 0
    if not ledger.entries:
        raise Missing("there is no ledger here, or it is empty", ledger.path)
    ledger.require_heads(heads)
    for line, entry in enumerate(ledger.entries, 1):
        with outcome.catching():
            try:
                _audit_entry(ledger, keyring, entry, line, earlier)
            except Revoked:
                revoked += 1
        earlier[entry.sha256] = entry
    if revoked:
        outcome.notes.append(
            f"{revoked:,} document(s) are whole, but were signed by a key that has since been revoked."
        )
    outcome.facts = {"entries": len(ledger.entries), "head": ledger.head}
    outcome.conclude(f"all {len(ledger.entries):,} entries and their documents are whole; the head is {ledger.head}")
    return outcome


def _audit_entry(
    ledger: Ledger, keyring: Keyring, entry: LedgerEntry, line: int, earlier: dict[str, LedgerEntry]
) -> None:
    if entry.control:
        require_known([entry.control], ledger.path)
        status = read_evidence(ledger, keyring, CONTROLS[entry.control], entry).status
    else:
        decision = read_decision(ledger, keyring, entry)[0]
        status = decision.status
        for verdict in decision.controls if status is Status.PASS else ():
            cited = earlier.get(str(verdict.evidence_sha256))
            if verdict.status is Status.PASS and (not cited or cited.model_sha256 != decision.model_sha256):
                raise Refusal(
                    f"this PASS rests on evidence of {verdict.control} that is not in the ledger", ledger.path, line
                )
    if status is not entry.status:
        raise Refusal(f"says {entry.status}, but its document says {status}", ledger.path, line)
