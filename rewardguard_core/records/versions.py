"""Detects a workspace that predates this release's default controls, from its signed inventory."""

from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import load_inventory
from rewardguard_core.records.kinds import PERFORMANCE_POLICY
from rewardguard_core.records.schemas.gate import Inventory
from rewardguard_core.verdict import Missing

# `init` and `upgrade` always pin this policy, and it stays pinned when the owner removes a control.
UPGRADE_MARKER = f"policy/{PERFORMANCE_POLICY}"


def uses_only_published_rules(inventory: Inventory) -> bool:
    """Return True if every control of `inventory` is listed under `published_rules`."""
    return set(inventory.controls) <= set(inventory.published_rules)


def is_upgraded(inventory: Inventory) -> bool:
    """Return False if the gate must wait for `rewardguard upgrade`.

    A workspace that gates only by published `aidefend.*` rules needs no upgrade: their verdicts never change.
    """
    return UPGRADE_MARKER in inventory.pinned or uses_only_published_rules(inventory)


def require_upgraded(inputs: Inputs) -> None:
    """Raise `Missing` unless the workspace's signed inventory is upgraded."""
    inventory = load_inventory(inputs)
    if not is_upgraded(inventory.value):
        raise Missing(
            "this workspace was created by an older release, and lacks the control task-performance; "
            "its owner must run `rewardguard upgrade` (promoted models are kept)",
            inventory.path,
        )
