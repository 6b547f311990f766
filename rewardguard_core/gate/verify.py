"""For a deploy job: is this folder exactly a model that was passed? It needs public keys only."""

import glob
from collections.abc import Collection
from pathlib import Path

from rewardguard_core.controls.registry import CONTROLS
from rewardguard_core.files import read_bounded
from rewardguard_core.gate.failures import Failures
from rewardguard_core.gate.ledger import LEDGER, Ledger
from rewardguard_core.gate.promotion import WITHDRAWN
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import load_inventory
from rewardguard_core.records.promoted import DECISION
from rewardguard_core.records.schemas.gate import Decision
from rewardguard_core.trust.artifacts import list_model, listing_digest, require_same
from rewardguard_core.trust.attestations import read_attestation
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.trust.weights import ModelIdentity, identify_model
from rewardguard_core.trust.withdrawals import get_withdrawal_reason
from rewardguard_core.verdict import Missing, Refusal, Status, explain
from rewardguard_core.workspace import Workspace


class Withdrawn(Refusal):
    status = Status.FAIL


def verify(promoted: Path, trust: Path, heads: Collection[str] = (), notes: list[str] | None = None) -> Decision:
    """Return the PASS decision on `promoted/model`, or raise a `Refusal`.

    If `trust` or `promoted` is in a workspace, its ledger is searched for a FAIL in the same weights, and must hold
    `heads`. `notes` receives the reason if that ledger cannot be read.
    """
    keyring, path = Keyring(trust.parent, trust), promoted / DECISION
    keyring.require_independence()
    _require_not_moved(promoted)
    subjects, decision = read_attestation(read_bounded(path), path, Decision, keyring, "promoter")
    if decision.status is not Status.PASS:
        raise Refusal(f"the decision is {decision.status}: {decision.reason}", path)
    # A waiver for one candidate only allowed its promotion, and excused nothing in the weights.
    if lapsed := [each for each in decision.waivers if not each.is_current and each.candidate is None]:
        raise Withdrawn(
            f"it passed on a waiver that expired on {lapsed[0].expires_at:%Y-%m-%d}: {lapsed[0].summary}", path
        )
    model = identify_model(decision.files, promoted / "model")
    reason = get_withdrawal_reason(keyring, model)
    workspace = _find_workspace(promoted, trust)
    if heads and not workspace:
        raise Missing("--ledger-head needs a ledger, but neither this model nor --trust is in a workspace", promoted)
    if workspace and not reason:
        try:
            reason = _search_ledger(Inputs(workspace, keyring), heads, decision, model)
        except (Refusal, OSError) as error:
            if heads:
                raise
            if notes is not None:
                notes.append(f"the ledger was not searched for a FAIL in these weights: {explain(error)[1]}")
    if reason:
        raise Withdrawn(reason, promoted)
    listing = list_model(promoted / "model")
    require_same(listing, decision.files, promoted / "model")
    if not subjects.get("model") == decision.model_sha256 == listing_digest(listing):
        raise Refusal("is about another model", path)
    return decision


def _require_not_moved(promoted: Path) -> None:
    withdrawn_directory = promoted.resolve().parent.parent / WITHDRAWN
    if not promoted.exists() and any(withdrawn_directory.glob(f"{glob.escape(promoted.name)}-{'[0-9]' * 8}T*")):
        cause = f"is missing: the model was moved to {WITHDRAWN}/; verify it there to see the reason"
        raise Missing(cause, promoted)


def _find_workspace(promoted: Path, trust: Path) -> Workspace | None:
    roots = [trust.resolve().parent]
    if promoted.resolve().parent.name == "promoted":
        roots.append(promoted.resolve().parent.parent)
    workspaces = map(Workspace, roots)
    return next((workspace for workspace in workspaces if (workspace.evidence / LEDGER).exists()), None)


def _search_ledger(inputs: Inputs, heads: Collection[str], decision: Decision, model: ModelIdentity) -> str | None:
    """Return why the ledger stands against `model`, or None."""
    ledger = Ledger(inputs.workspace, inputs.keyring)
    ledger.require_heads(heads)
    try:
        inventory = load_inventory(inputs).value
    except Refusal:  # such as an edit that is not signed yet; the decision records the terms that it was taken under
        failures = Failures(inputs, ledger, decision.inputs.values(), decision.waivers)
        controls = [verdict.control for verdict in decision.controls if verdict.evidence_sha256]
    else:
        failures = Failures(inputs, ledger, inventory.pinned.values(), inventory.waivers)
        controls = inventory.controls
    entries = failures.get_entries(model, CONTROLS.keys() & controls)
    return failures.get_withdrawal_reason(model) or failures.find_standing_reason(model, entries)
