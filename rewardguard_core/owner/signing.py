"""Validates a file as what its role signs, signs it, and pins an owner's document in the inventory."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rewardguard_core import strict_json
from rewardguard_core.controls.registry import require_known
from rewardguard_core.controls.verifier_contract import published, training
from rewardguard_core.files import FileChange, apply_changes, locked
from rewardguard_core.gate.ledger import Ledger
from rewardguard_core.records import kinds
from rewardguard_core.records.contracts import read_potential
from rewardguard_core.records.inputs import Inputs, Signed
from rewardguard_core.records.inventory import load_inventory
from rewardguard_core.records.reader import read_records
from rewardguard_core.records.schemas.catalog import DOCUMENTS, RECORDS
from rewardguard_core.records.schemas.contracts import RewardContract, ShapingPolicy
from rewardguard_core.records.schemas.gate import Inventory
from rewardguard_core.records.schemas.holdout import Contract, Rollout
from rewardguard_core.records.schemas.language import TrainingContract
from rewardguard_core.records.schemas.trajectories import Suite
from rewardguard_core.records.training_contracts import load_gaming_policy
from rewardguard_core.reward.contract import require_no_paying_exit
from rewardguard_core.reward.shaping import require_reachable_bound
from rewardguard_core.trust.bundles import file_bundle, plan_signed_write, sha256, signature_path, write_signature
from rewardguard_core.trust.roles import DOMAIN_OF
from rewardguard_core.verdict import Outcome, Refusal
from rewardguard_core.workspace import Workspace

ROLE_BY_NAME = {
    "inventory.json": "inventory",
    "suite.json": "suite",
    kinds.CONTRACT: "contract",
    kinds.TRAINING_CONTRACT: "contract",
    kinds.GAMING_POLICY: "gaming-policy",
    kinds.REWARD_POLICY: "reward-policy",
    kinds.TRAJECTORY_POLICY: "trajectory-policy",
    kinds.DIVERGENCE_POLICY: "divergence-policy",
    kinds.PERFORMANCE_POLICY: "performance-policy",
    kinds.POST_TRAINING_POLICY: "posttrain-policy",
    kinds.REWARD_CONTRACT: "reward-contract",
    kinds.SHAPING_POLICY: "shaping-policy",
    kinds.REPLAY_POLICY: "replay-policy",
    kinds.HONEY_POLICY: "honey-policy",
    kinds.AUDIT_POLICY: "oob-policy",
}
# An owner who signs one of these expects the gate to hold candidates to it.
_CONTROL_OF = {"reward-contract": "reward-replay", "shaping-policy": "shaping-replay", "oob-policy": "reward-audit"}


@dataclass(frozen=True)
class Signature:
    sha256: str
    pinned: bool = False
    controls: Sequence[str] = ()  # that it switched on


def sign(workspace: Workspace, path: Path, role: str) -> Signature:
    """What is signed is the digest of the very bytes that were validated."""
    if role not in RECORDS and role not in DOCUMENTS:
        raise Refusal(f"the {role} key signs only what `rewardguard check` and `rewardguard gate` conclude")
    inputs, path = Inputs(workspace), path.resolve()
    inputs.keyring.require_independence()
    key = inputs.keyring.private(role)
    if role in RECORDS:
        digest = read_records(path, RECORDS[role], lambda _: None, allow_blank_lines=RECORDS[role] is Rollout).sha256
        write_signature(path, digest, key)
        return Signature(digest)
    raw = inputs.read(path)
    document = strict_json.decode(raw.value, path, *DOCUMENTS[role])
    if isinstance(document, Inventory):
        with locked(workspace.policy, "inventory"):
            apply_changes(_plan_revision(inputs, document, path))
        return Signature(sha256(strict_json.encode(document)))
    signed = Signed(document, raw.sha256, path)
    _require_sound(inputs, signed)
    changes = [FileChange(signature_path(path), file_bundle(key, raw.sha256))]
    return _apply_and_pin(workspace, signed, role, changes)


def install_document(
    workspace: Workspace, path: Path, role: str, document: Any, attachments: Sequence[FileChange] = ()
) -> Signature:
    """Validate the struct `document`, then write it to `path`, sign it as `role`, and pin it in the inventory.

    `attachments` are written with it; validation sees those that are beside `path`. An error changes no file. After a
    kill every document still verifies, and the call can be repeated.
    """
    inputs = Inputs(workspace)
    inputs.keyring.require_independence()
    key = inputs.keyring.private(role)
    content = strict_json.encode(document)
    signed = Signed(strict_json.decode(content, path, *DOCUMENTS[role]), sha256(content), path)
    with tempfile.TemporaryDirectory() as directory:
        for attachment in attachments:
            if attachment.path.parent == path.parent and attachment.content is not None:
                Path(directory, attachment.path.name).write_bytes(attachment.content)
        try:
            _require_sound(inputs, replace(signed, path=Path(directory, path.name)) if attachments else signed)
        except Refusal as refusal:
            raise type(refusal)(str(refusal).replace(directory, str(path.parent))) from None
    return _apply_and_pin(workspace, signed, role, [*attachments, *plan_signed_write(path, content, key)])


def _apply_and_pin(workspace: Workspace, document: Signed[Any], role: str, changes: list[FileChange]) -> Signature:
    """Apply `changes` and, for an owner's document in policy/, the inventory's new revision, all or none."""
    is_policy = DOMAIN_OF[role] == "owner" and document.path.is_relative_to(workspace.policy)
    if not is_policy or not workspace.inventory.exists():
        apply_changes(changes)
        return Signature(document.sha256)
    controls = [_CONTROL_OF[role]] if role in _CONTROL_OF else []
    if isinstance(document.value, Suite):
        if document.value.honey_fixtures:
            controls.append("honey-state")
        if document.value.search_seconds:
            controls.append("exploit-search")
    with revising(workspace, changes) as inventory:
        name = workspace.relative(document.path)
        if inventory.pinned.get(name) != document.sha256:
            inventory.pinned[name] = document.sha256
            inventory.controls = list(dict.fromkeys([*inventory.controls, *controls]))
    return Signature(sha256=document.sha256, pinned=True, controls=controls)


def _require_sound(inputs: Inputs, document: Signed[Any]) -> None:
    """What a schema cannot say."""
    outcome = Outcome()
    if isinstance(document.value, Contract):
        published.validate(inputs, document, outcome)
    elif isinstance(document.value, TrainingContract):
        training.validate(inputs, document, load_gaming_policy(inputs), outcome)
    elif isinstance(document.value, RewardContract):
        require_no_paying_exit(document.value, document.path)
    elif isinstance(document.value, ShapingPolicy):
        require_reachable_bound(document.value, document.path)
        read_potential(inputs, document)
    if outcome.findings:
        raise Refusal(outcome.reason, document.path)


@contextmanager
def revising(workspace: Workspace, changes: Sequence[FileChange] = ()) -> Iterator[Inventory]:
    """The inventory, which is signed again if it is changed. `changes` are applied with it, all or none."""
    with locked(workspace.policy, "inventory"):
        inputs = Inputs(workspace)
        inventory = load_inventory(inputs).value
        before = strict_json.encode(inventory)
        yield inventory
        is_changed = strict_json.encode(inventory) != before
        revision = _plan_revision(inputs, inventory, workspace.inventory) if is_changed else []
        apply_changes([*changes, *revision])


def leave_out(workspace: Workspace, control: str) -> None:
    with revising(workspace) as inventory:
        inventory.controls = [each for each in inventory.controls if each != control]


def _plan_revision(inputs: Inputs, inventory: Inventory, path: Path) -> list[FileChange]:
    """Return the changes that sign `inventory` as a new revision, so that the gate can refuse older ones."""
    require_known([*inventory.controls, *inventory.published_rules], path)
    inventory.revision = max(inventory.revision, Ledger(inputs.workspace, inputs.keyring).newest_revision) + 1
    content = strict_json.encode(inventory)
    strict_json.decode(content, path, Inventory)  # an invalid inventory would stop every later command
    return plan_signed_write(path, content, inputs.keyring.private("inventory"))
