"""The owner's inventory: which controls apply, and which documents count."""

from pathlib import Path
from typing import Any

from rewardguard_core.records.inputs import Inputs, Signed
from rewardguard_core.records.schemas.gate import Inventory
from rewardguard_core.records.schemas.trajectories import Suite
from rewardguard_core.verdict import Refusal


def require_inventory(inputs: Inputs) -> Path:
    inputs.require(inputs.workspace.inventory, "run `rewardguard init`, or set $REWARDGUARD_HOME to a workspace")
    return inputs.workspace.inventory


def load_inventory(inputs: Inputs) -> Signed[Inventory]:
    return inputs.document(require_inventory(inputs), "inventory", Inventory)


def load_pinned[T](inputs: Inputs, inventory: Inventory, path: Path, role: str, *kinds: type[T]) -> Signed[T]:
    """An owner's document. A signature is not enough: an older, laxer version has one too."""
    document, name = inputs.document(path, role, *kinds), inputs.workspace.relative(path)
    if inventory.pinned.get(name) != document.sha256:
        raise Refusal(f"is not the version that the inventory pins; to adopt it, run `rewardguard sign {name}`", path)
    return document


def require_suite(inputs: Inputs) -> Path:
    inputs.require(inputs.workspace.suite, "the owner says how models are evaluated with `rewardguard suite TASK.py`")
    return inputs.workspace.suite


def require_asset(document: Any, path: Path, expected: Any) -> None:
    found, wanted = (f"{item.asset_id!r} version {item.asset_version!r}" for item in (document, expected))
    if found != wanted:
        raise Refusal(f"is about {found}, not {wanted}", path)


def require_signed_sources(inputs: Inputs, suite: Suite) -> None:
    if changed := inputs.first_change(suite.sources):
        raise Refusal(f"is not what the owner signed; to adopt it, run `rewardguard suite {suite.task}`", changed)
