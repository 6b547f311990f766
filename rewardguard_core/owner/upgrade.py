"""Adds this release's controls, default policies and keys to a workspace that an older release created."""

import os
import shutil
from dataclasses import dataclass, field

from rewardguard_core import strict_json
from rewardguard_core.controls.registry import DEFAULT_CONTROLS
from rewardguard_core.files import FileChange
from rewardguard_core.gate.ledger import Ledger
from rewardguard_core.owner.permissions import restrict_holdout_directories
from rewardguard_core.owner.rulings import update_withdrawals
from rewardguard_core.owner.setup import plan_defaults
from rewardguard_core.owner.signing import revising
from rewardguard_core.records.holdout_migration import list_exposed_answers, move_holdout_answers
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import load_inventory
from rewardguard_core.records.purposes import infer_purposes
from rewardguard_core.records.schemas.gate import Inventory
from rewardguard_core.records.schemas.performance import DEFAULT_PERFORMANCE_POLICY
from rewardguard_core.records.versions import is_upgraded
from rewardguard_core.trust.bundles import get_pending_signature_path, plan_signed_write
from rewardguard_core.trust.roles import DOMAIN_OF
from rewardguard_core.trust.withdrawals import read_withdrawals
from rewardguard_core.verdict import Refusal
from rewardguard_core.workspace import Workspace

# An older inventory that lacks one of these had it removed by its owner, so `upgrade` does not add it back.
_FIRST_RELEASE_CONTROLS = frozenset(
    {"reward-stream", "trajectories", "verifier-contract", "gaming-gate", "post-training", "completions"}
)
_FLOOR_ADVICE = {
    "rl": (
        f"An agent that does not show {DEFAULT_PERFORMANCE_POLICY.default_agent_success:.0%} success needs a floor: "
        "`rewardguard suite TASK.py` with --min-success, --min-progress or --min-return."
    ),
    "llm": (
        f"A language model with no base and under {DEFAULT_PERFORMANCE_POLICY.default_answer_success:.0%} good answers "
        "needs a floor: `rewardguard contract` with --min-success."
    ),
}


@dataclass
class UpgradeReport:
    """What `upgrade` did. Paths are relative to the workspace."""

    revision: int = 0
    purposes: list[str] = field(default_factory=list)
    added_controls: list[str] = field(default_factory=list)
    added_policies: list[str] = field(default_factory=list)
    added_keys: list[str] = field(default_factory=list)  # by role
    unsigned_policies: list[str] = field(default_factory=list)
    moved_answer_count: int = 0  # of files
    restricted_directories: list[str] = field(default_factory=list)
    updated_withdrawals: bool = False

    @property
    def has_changes(self) -> bool:
        return bool(self._describe_changes())

    def describe(self) -> str:
        """Return what changed and the next steps, one per line."""
        lines = self._describe_changes() or ["The workspace is up to date; nothing was changed."]
        lines += [f"{name} was edited and is kept; run `rewardguard sign {name}`." for name in self.unsigned_policies]
        if self.added_controls:
            second_run = " and `rewardguard regenerate NAME`" if "llm" in self.purposes else ""
            lines.append(
                f"Promoted models are kept. Next, for each candidate: `rewardguard evaluate NAME`{second_run}, "
                "then `rewardguard gate NAME`."
            )
            lines += [_FLOOR_ADVICE[purpose] for purpose in self.purposes]
        return "\n".join(lines)

    def _describe_changes(self) -> list[str]:
        key_descriptions = [f"keys/{role}.key (the {DOMAIN_OF[role]}'s)" for role in self.added_keys]
        items_by_label = {
            f"Added controls, in revision {self.revision} of the inventory": self.added_controls,
            "Signed and pinned default policies": self.added_policies,
            "Added keys, which belong on their domain's machine": key_descriptions,
            "Removed other users' access to": self.restricted_directories,
        }
        lines = [f"{label}: {', '.join(items)}." for label, items in items_by_label.items() if items]
        if self.moved_answer_count:
            lines.append(f"Moved {self.moved_answer_count:,} held-out answers file(s) from candidates/ to holdouts/.")
        if self.updated_withdrawals:
            lines.append("Added the weights of withdrawn models to trust/withdrawals.json; upgrade deploy jobs too.")
        return lines


def upgrade_workspace(workspace: Workspace) -> UpgradeReport:
    """Upgrade `workspace` in one inventory revision. A call that was killed can be repeated.

    Everything is validated before the first write, and the keys, policies and inventory are written all or none.
    """
    inputs = Inputs(workspace)
    _require_newest_inventory(inputs)
    inputs.keyring.private("inventory")
    old_withdrawals = read_withdrawals(inputs.keyring)
    _require_movable_answers(workspace)
    report = UpgradeReport()
    changes: list[FileChange] = []
    with revising(workspace, changes) as inventory:
        changes += _plan_signature_repair(Inputs(workspace))
        plan = plan_defaults(workspace, inventory.pinned)
        changes += plan.changes
        report.purposes = infer_purposes(inventory.controls)
        report.added_controls = _get_new_controls(inventory, report.purposes)
        inventory.controls += report.added_controls
        inventory.pinned |= plan.pinned
    report.revision = inventory.revision
    report.added_keys = plan.added_roles
    report.added_policies = plan.signed_policies
    report.unsigned_policies = plan.edited_policies
    if "llm" in report.purposes or workspace.holdouts.exists():
        report.restricted_directories = list(map(workspace.relative, restrict_holdout_directories(workspace)))
    try:
        report.moved_answer_count = move_holdout_answers(workspace)
        report.updated_withdrawals = bool(old_withdrawals) and update_withdrawals(workspace, {}) != old_withdrawals
    except OSError as error:
        cause = f"the inventory is upgraded, but a later step failed ({error}); run `rewardguard upgrade` again"
        raise Refusal(cause) from None
    return report


def _require_movable_answers(workspace: Workspace) -> None:
    """Raise unless this user has the access and the disk space to move each answers file to holdouts/."""
    paths = list_exposed_answers(workspace)
    if not paths:
        return
    destination = workspace.holdouts if workspace.holdouts.exists() else workspace.root
    for directory in (destination, *(path.parent for path in paths)):
        if not os.access(directory, os.W_OK):
            raise Refusal("is not writable by this user, who must move held-out answers to holdouts/", directory)
    required_bytes = sum(path.stat().st_size for path in paths)
    if shutil.disk_usage(destination).free < required_bytes:
        raise Refusal(f"has less than the {required_bytes:,} bytes free that the held-out answers need", destination)


def _require_newest_inventory(inputs: Inputs) -> None:
    """Signing a rolled-back inventory as a new revision would make the gate accept it."""
    inventory = load_inventory(inputs)
    newest_revision = Ledger(inputs.workspace, inputs.keyring).newest_revision
    if inventory.value.revision < newest_revision:
        raise Refusal(
            f"is revision {inventory.value.revision}, but the ledger has seen revision {newest_revision}; "
            "restore the newer one, or review this one and run `rewardguard sign policy/inventory.json`",
            inventory.path,
        )


def _get_new_controls(inventory: Inventory, purposes: list[str]) -> list[str]:
    if is_upgraded(inventory):
        return []
    default_controls = dict.fromkeys(control for purpose in purposes for control in DEFAULT_CONTROLS[purpose])
    excluded_controls = _FIRST_RELEASE_CONTROLS.union(inventory.controls)
    return [control for control in default_controls if control not in excluded_controls]


def _plan_signature_repair(inputs: Inputs) -> list[FileChange]:
    """Finish an installation of the inventory that was killed before inventory.json.sig was replaced."""
    inventory = load_inventory(inputs)
    if not get_pending_signature_path(inventory.path, inventory.sha256).exists():
        return []
    return plan_signed_write(inventory.path, strict_json.encode(inventory.value), inputs.keyring.private("inventory"))
