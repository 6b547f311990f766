"""Reads and signs the owner's floors in the performance policy."""

from rewardguard_core import strict_json
from rewardguard_core.owner.signing import install_document
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import load_inventory, load_pinned
from rewardguard_core.records.kinds import PERFORMANCE_POLICY
from rewardguard_core.records.schemas.performance import PerformancePolicy
from rewardguard_core.workspace import Workspace

_ROLE = "performance-policy"


def load_performance_policy(inputs: Inputs) -> PerformancePolicy:
    """Return the pinned policy. Raises `Missing` in a workspace that has not been upgraded."""
    path = inputs.workspace.policy / PERFORMANCE_POLICY
    inputs.require(path, "run `rewardguard upgrade`")
    return load_pinned(inputs, load_inventory(inputs).value, path, _ROLE, PerformancePolicy).value


def validate_performance_policy(inputs: Inputs, policy: PerformancePolicy) -> None:
    """Raise `Refusal` unless `policy` is valid and its signing key is available. Writes nothing."""
    inputs.keyring.private(_ROLE)
    strict_json.decode(strict_json.encode(policy), inputs.workspace.policy / PERFORMANCE_POLICY, PerformancePolicy)


def sign_performance_policy(workspace: Workspace, policy: PerformancePolicy) -> None:
    """Write, sign and pin `policy`."""
    install_document(workspace, workspace.policy / PERFORMANCE_POLICY, _ROLE, policy)
