"""Runs one control as the auditor, and signs whatever came of it."""

import shutil
import sys
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

from rewardguard_core import crew
from rewardguard_core.controls.registry import CONTROLS, Control, require_known
from rewardguard_core.controls.subject import Subject
from rewardguard_core.files import clear_output, publish, staging
from rewardguard_core.gate.evidence import Checked as Checked
from rewardguard_core.gate.evidence import summarise, write_evidence
from rewardguard_core.gate.ledger import Ledger
from rewardguard_core.records.candidates import load_candidate, require_submitted
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import load_inventory
from rewardguard_core.trust.bundles import signature_path, write_signature
from rewardguard_core.trust.weights import identify_model
from rewardguard_core.verdict import Outcome, Status
from rewardguard_core.workspace import Workspace

NOT_LISTED = "the signed inventory does not list this control"


def check(workspace: Workspace, name: str, candidate: str | None = None, out: Path | None = None) -> Checked:
    """Check a candidate, into the ledger, or else the specification's layout. `out` gets the evidence as well."""
    require_known([name])
    control, subject, outcome = CONTROLS[name], Subject(name, Inputs(workspace)), Outcome()
    out = out.resolve() if out else (None if candidate is not None else workspace.artifacts / control.evidence_name)
    if out:
        _clear(out)
    key = subject.inputs.keyring.private(control.evidence_role)
    ledger = None if candidate is None else Ledger(workspace, subject.inputs.keyring)
    if candidate is not None:  # without these there is nothing for evidence to be about, so none is written
        subject.inventory = load_inventory(subject.inputs).value
        require_known(subject.inventory.controls, workspace.inventory)
        require_submitted(subject.inputs, candidate)
    with outcome.catching(), crew.hired(0 if ledger else _longest_records(workspace.artifacts)):
        _evaluate(control, subject, candidate, outcome)
    evidence = summarise(subject, candidate, outcome)
    weights = None
    if subject.candidate and evidence.status is Status.FAIL:
        weights = identify_model(subject.candidate.manifest.files, subject.candidate.model).weights
    directory = ledger.create_documents_directory() if ledger else out and out.parent
    assert directory
    with staging(directory) as staged:
        digest = write_evidence(staged, control, evidence, outcome.facts)
        path = ledger.document_path(digest) if ledger else out
        assert path
        write_signature(path, digest, key)
        publish(staged, path)
    if ledger:
        ledger.append(
            role=control.evidence_role,
            kind="evidence",
            sha256=digest,
            control=name,
            candidate=candidate,
            model_sha256=evidence.rewardguard.model_sha256,
            status=evidence.status,
            policies=sorted(subject.policies.values()),
            inventory_revision=subject.inventory.revision if subject.inventory else None,
            weights=weights,
        )
        if out:
            with staging(out.parent) as staged:
                shutil.copyfile(path, staged)
                write_signature(out, digest, key)
                publish(staged, out)
    return Checked(evidence, digest, out or path)


def _longest_records(folder: Path) -> int:
    """Known this early, it lets the helpers start while the control is imported."""
    return max((path.stat().st_size for path in folder.glob("*.jsonl") if path.is_file()), default=0)


def _clear(out: Path) -> None:
    """Whatever goes wrong from here on, an earlier PASS must not be left standing."""
    clear_output(out, "evidence")
    signature_path(out).unlink(missing_ok=True)


def _evaluate(control: Control, subject: Subject, candidate: str | None, outcome: Outcome) -> None:
    if candidate is not None:
        inventory = subject.inventory
        assert inventory
        outcome.facts |= {"asset_id": inventory.asset_id, "asset_version": inventory.asset_version}
        subject.candidate = load_candidate(subject.inputs, inventory, candidate)
        outcome.facts["candidate_sha256"] = subject.candidate.manifest.model_sha256
        if control.name not in inventory.controls:
            outcome.conclude(NOT_LISTED, Status.NOT_APPLICABLE)
            return
    module = import_module(f"rewardguard_core.controls.{control.identifier}")
    numpy = sys.modules.get("numpy")  # slow to import, and not every control needs it
    with numpy.errstate(all="ignore") if numpy else nullcontext():  # overflow is reported, not printed as a warning
        module.evaluate(subject, outcome)
