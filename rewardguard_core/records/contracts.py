"""A named reward: `policy/rewards/<name>/` holds its contract, its shaping policy, or both."""

import json
from pathlib import Path
from typing import Any

from rewardguard_core.records.inputs import Inputs, Signed
from rewardguard_core.records.kinds import POTENTIAL
from rewardguard_core.records.schemas.contracts import ShapingPolicy
from rewardguard_core.strict_json import canonical_sha256
from rewardguard_core.workspace import Workspace, checked_name


def reward_path(workspace: Workspace, name: str, file: str) -> Path:
    return workspace.policy / "rewards" / checked_name(name) / file


def read_potential(inputs: Inputs, policy: Signed[ShapingPolicy]) -> Signed[bytes] | None:
    """The source of the owner's own potential, if the policy names one."""
    if not policy.value.potential_sha256:
        return None
    source = inputs.read(policy.path.with_name(POTENTIAL))
    inputs.verify_cited(source.path, source.sha256, policy.value.potential_sha256, policy.path)
    return source


def published_digest(inputs: Inputs, document: Signed[Any]) -> str:
    """Published receipts name a policy by its canonical form, while its signature covers its bytes."""
    raw = inputs.read(document.path)
    inputs.verify_cited(raw.path, raw.sha256, document.sha256, inputs.workspace.inventory)
    return canonical_sha256(json.loads(raw.value))
