"""The gate from end to end: bring the evidence up to date, decide, promote."""

from collections.abc import Collection
from contextlib import AbstractContextManager, suppress

from rewardguard_core.controls.registry import CONTROLS
from rewardguard_core.files import locked, replace_directory, staging, write_atomic
from rewardguard_core.gate.check import check
from rewardguard_core.gate.decision import Judge, Judgement, read_decision
from rewardguard_core.gate.evidence import Checked
from rewardguard_core.gate.promotion import ARCHIVED, lock_promotions, withdraw_promotions
from rewardguard_core.records.inputs import current_digest
from rewardguard_core.records.promoted import DECISION
from rewardguard_core.records.schemas.gate import Decision
from rewardguard_core.trust.artifacts import copy_model, link_model, require_same
from rewardguard_core.verdict import Missing, Refusal, Status
from rewardguard_core.workspace import Workspace, checked_name


def gate(workspace: Workspace, name: str, decide_only: bool = False, heads: Collection[str] = ()) -> Judgement:
    """Check, decide and, on PASS, promote. `heads` are earlier heads of the ledger, which it must still hold.

    Without a usable inventory and a submitted candidate, nothing is written and the judgement is not signed.
    """
    judge = Judge(workspace, checked_name(name), heads)
    if judge.blocker:
        return judge.refuse()
    judge.inputs.keyring.private("promoter")
    with _alone(workspace, name):
        if not decide_only:
            audit(workspace, name)
        judgement = decide(workspace, name)
        if judgement.decision.status is Status.PASS:
            promote(workspace, name)
    return judgement


def audit(
    workspace: Workspace, name: str, controls: Collection[str] | None = None, afresh: bool = False
) -> dict[str, Checked]:
    """As the auditor: evidence for each control (by default, those that apply), reused where it is still good."""
    judge = open_judge(workspace, name)
    assert judge.inventory
    controls = judge.inventory.controls if controls is None else controls
    results = {}
    for control in () if afresh else controls:
        with suppress(Refusal, OSError):
            checked = judge.latest(CONTROLS[control])
            judge.require_current(checked)
            # What was missing or broken may have been something that is not a file, such as a key.
            if checked.evidence.status not in (Status.ERROR, Status.INSUFFICIENT_DATA):
                results[control] = checked
    pending = [control for control in controls if control not in results]
    for control in pending:  # a missing key stops the gate before the first control writes evidence
        judge.inputs.keyring.private(CONTROLS[control].evidence_role)
    return results | {control: check(workspace, control, name) for control in pending}


def decide(workspace: Workspace, name: str) -> Judgement:
    """As the promoter: sign a decision. A FAIL that stands against the weights withdraws them under every name."""
    with _alone(workspace, name, "decision"):
        judge = open_judge(workspace, name)
        judge.inputs.keyring.private("promoter")
        judgement = judge.judge()
        if judgement.decision.status is Status.FAIL:
            judgement.withdrawn = withdraw_promotions(workspace, judge.find_objection)
        judge.sign(judgement.decision)
        judgement.is_signed = True
        judgement.ledger_head = judge.ledger.head
    return judgement


def promote(workspace: Workspace, name: str) -> Decision:
    """Copy the judged bytes to promoted/, if the newest decision is a PASS that still holds."""
    with _alone(workspace, name, "decision"):
        judge, target = Judge(workspace, name), workspace.promoted(name)
        if not (entry := judge.ledger.latest(name, None)):
            raise Missing(f"{name} has not been through the gate")
        decision, attestation = read_decision(judge.ledger, judge.inputs.keyring, entry)
        if decision.status is not Status.PASS:
            raise Refusal(f"the decision on {name} is {decision.status}: {decision.reason}")
        now = (judge.refuse() if judge.blocker else judge.judge()).decision
        if now.status is not Status.PASS or (now.candidate, now.files) != (decision.candidate, decision.files):
            raise Refusal(f"the PASS decision on {name} no longer holds, so gate it again. Now: {now.reason}")
        if current_digest(target / "model") == decision.model_sha256:
            with lock_promotions(workspace):
                _require_no_objection(judge)
                write_atomic(target / DECISION, attestation)
            return decision
        assert judge.candidate
        with staging(target.parent) as staged:
            if judge.candidate.manifest.in_place:  # it has just been hashed; `verify` hashes it again
                link_model(judge.candidate.model, staged / "model")
            else:
                require_same(copy_model(judge.candidate.model, staged / "model"), decision.files, judge.candidate.model)
            write_atomic(staged / DECISION, attestation)
            with lock_promotions(workspace):
                _require_no_objection(judge)
                replace_directory(staged, target, workspace.root / ARCHIVED)
    return decision


def open_judge(workspace: Workspace, name: str, heads: Collection[str] = ()) -> Judge:
    """Raise, having written nothing, unless the candidate `name` can be gated and the ledger holds `heads`."""
    judge = Judge(workspace, name, heads)
    if judge.blocker:
        raise judge.blocker
    return judge


def _require_no_objection(judge: Judge) -> None:
    """The same weights may have failed under another name, or been withdrawn, since `judge` read the ledger."""
    assert judge.model
    judge.reload_failures()
    if reason := judge.find_objection(judge.model):
        raise Refusal(f"the PASS decision on {judge.name} no longer holds, so gate it again. Now: {reason}")


def _alone(workspace: Workspace, name: str, purpose: str = "gate") -> AbstractContextManager[None]:
    return locked(workspace.evidence / "locks", f"{checked_name(name)}.{purpose}")
