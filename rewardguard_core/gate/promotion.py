"""Changes to promoted/. A model leaves it only on a FAIL in its weights, by its owner, or by being replaced."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from rewardguard_core.files import locked, set_aside
from rewardguard_core.gate.listings import identify_promoted
from rewardguard_core.trust.weights import ModelIdentity
from rewardguard_core.workspace import Workspace

ARCHIVED = "archived"  # models that a later one replaced
WITHDRAWN = "withdrawn"


def lock_promotions(workspace: Workspace) -> AbstractContextManager[None]:
    """Serialize changes to promoted/, so that a promotion under one name cannot miss a FAIL under another."""
    return locked(workspace.evidence / "locks", "_promotions")


def withdraw_promotions(workspace: Workspace, is_affected: Callable[[ModelIdentity], object]) -> list[str]:
    """Move each promoted model for which `is_affected` holds to withdrawn/, and return their names."""
    names = []
    with lock_promotions(workspace):
        for directory in sorted(workspace.root.glob("promoted/[!.]*")):
            model = identify_promoted(directory)
            if model and is_affected(model):
                set_aside(directory, workspace.root / WITHDRAWN)
                names.append(directory.name)
    return names
