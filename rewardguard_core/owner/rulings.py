"""The owner's word on one model: a waiver of one finding, or the withdrawal of its promotion."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from re import fullmatch

from rewardguard_core.controls.registry import CONTROLS
from rewardguard_core.files import locked
from rewardguard_core.gate.decision import Judge
from rewardguard_core.gate.finding_ids import get_equivalent_ids
from rewardguard_core.gate.ledger import Ledger
from rewardguard_core.gate.listings import WeightsLookup, identify_promoted
from rewardguard_core.gate.promotion import withdraw_promotions
from rewardguard_core.owner.signing import revising
from rewardguard_core.records.schemas.gate import Waiver
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.trust.withdrawals import Withdrawal, read_withdrawals, write_withdrawals
from rewardguard_core.verdict import Finding, Missing, Refusal
from rewardguard_core.workspace import Workspace


def waive(workspace: Workspace, name: str, control: str, wanted: str, days: float, reason: str) -> Waiver:
    """`wanted` is a finding's rule or, where several share one, its id."""
    _require_reason(reason)
    judge = Judge(workspace, name)
    if not judge.model:
        raise Refusal(judge.judge().decision.reason)
    findings = _list_findings(judge, control)
    chosen = [finding for finding, ids in findings if wanted == finding.rule or wanted in ids]
    if len(chosen) != 1:
        listed = "".join(f"\n{finding.id}  {finding.rule}: {finding.summary}" for finding, _ in findings)
        raise Refusal(f"{control} has {len(chosen)} finding(s) called {wanted!r} in {name}; name one by its id{listed}")
    waiver = Waiver(
        model_sha256=judge.model.sha256,
        control=control,
        finding=chosen[0].id,
        summary=chosen[0].summary,
        reason=reason,
        expires_at=datetime.now(UTC) + timedelta(days=days),
        candidate=name if chosen[0].candidate_only else None,
    )
    with revising(workspace) as inventory:
        inventory.waivers = [*(each for each in inventory.waivers if each.is_current), waiver]
    return waiver


def _list_findings(judge: Judge, control: str) -> list[tuple[Finding, set[str]]]:
    """Return each distinct finding that counts against the candidate, in its newest form, with all of its ids."""
    assert judge.model
    failures = list(judge.failures(CONTROLS[control]))
    all_findings = [failed.evidence.rewardguard.findings for failed in failures]
    newest = judge.ledger.latest(judge.name, control)
    distinct: list[tuple[Finding, set[str]]] = []
    for failed, findings in zip(failures, all_findings, strict=True):
        is_newest = newest is not None and failed.sha256 == newest.sha256
        for finding in findings:
            is_listed = any(finding.id in ids for _, ids in distinct)
            if not is_listed and (is_newest or not finding.candidate_only):
                distinct.append((finding, get_equivalent_ids(finding, findings, all_findings)))
    return distinct


def withdraw(workspace: Workspace, model: str, reason: str) -> str:
    """`model` is a promoted name, or a digest. Every promotion of those weights ends. Returns the model's digest."""
    _require_reason(reason)
    withdrawal = Withdrawal(reason=reason, withdrawn_at=datetime.now(UTC))
    digest = model
    if not fullmatch("[0-9a-f]{64}", model):
        promoted = identify_promoted(workspace.promoted(model))
        if promoted is None:
            cause = "nothing is promoted under this name; give the model's digest instead"
            raise Missing(cause, workspace.promoted(model))
        digest = promoted.sha256
        withdrawal.weights = promoted.weights
    Keyring(workspace.root).private("inventory")
    weights = update_withdrawals(workspace, {digest: withdrawal})[digest].weights
    withdraw_promotions(workspace, lambda other: other.sha256 == digest or (weights and other.has_weights(weights)))
    return digest


def update_withdrawals(workspace: Workspace, added: dict[str, Withdrawal]) -> dict[str, Withdrawal]:
    """Sign the withdrawals with `added`, and with the weights of each model that was withdrawn by digest alone.

    A deploy job that has only trust/ can then recognise those weights beside other files.
    """
    keyring = Keyring(workspace.root)
    with locked(workspace.policy, "withdrawals"):
        withdrawals = read_withdrawals(keyring) | added
        with suppress(Refusal):  # a damaged ledger must not prevent a withdrawal
            lookup = WeightsLookup(workspace, Ledger(workspace, keyring))
            for digest, withdrawal in withdrawals.items():
                withdrawal.weights = withdrawal.weights or lookup.find_weights(digest)
        if withdrawals != read_withdrawals(keyring):
            write_withdrawals(keyring, withdrawals)
    return withdrawals


def _require_reason(reason: str) -> None:
    if not reason.strip():
        raise Refusal("--reason is empty; it is signed, and shown with each verdict on this model")
