"""Creates a workspace, with all five domains on one machine. `upgrade` shares its keys and default policies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from rewardguard_core import strict_json
from rewardguard_core.controls.registry import DEFAULT_CONTROLS
from rewardguard_core.files import FileChange, apply_changes, read_bounded
from rewardguard_core.records.kinds import (
    DIVERGENCE_POLICY,
    GAMING_POLICY,
    HONEY_POLICY,
    PERFORMANCE_POLICY,
    REPLAY_POLICY,
    REWARD_POLICY,
    TRAJECTORY_POLICY,
)
from rewardguard_core.records.schemas.contracts import DEFAULT_REPLAY_POLICY
from rewardguard_core.records.schemas.divergence import DEFAULT_DIVERGENCE_POLICY
from rewardguard_core.records.schemas.gate import Inventory
from rewardguard_core.records.schemas.honey import DEFAULT_HONEY_POLICY
from rewardguard_core.records.schemas.language import DEFAULT_GAMING_POLICY
from rewardguard_core.records.schemas.performance import DEFAULT_PERFORMANCE_POLICY
from rewardguard_core.records.schemas.rewards import DEFAULT_REWARD_POLICY
from rewardguard_core.records.schemas.trajectories import DEFAULT_TRAJECTORY_POLICY
from rewardguard_core.records.versions import UPGRADE_MARKER
from rewardguard_core.trust.bundles import plan_signed_write, sha256
from rewardguard_core.trust.keys import Keyring, PrivateKey, public_pem
from rewardguard_core.trust.roles import DOMAIN_OF
from rewardguard_core.verdict import Refusal
from rewardguard_core.workspace import Workspace

DEFAULT_POLICIES = {
    REWARD_POLICY: ("reward-policy", DEFAULT_REWARD_POLICY),
    TRAJECTORY_POLICY: ("trajectory-policy", DEFAULT_TRAJECTORY_POLICY),
    DIVERGENCE_POLICY: ("divergence-policy", DEFAULT_DIVERGENCE_POLICY),
    REPLAY_POLICY: ("replay-policy", DEFAULT_REPLAY_POLICY),
    HONEY_POLICY: ("honey-policy", DEFAULT_HONEY_POLICY),
    GAMING_POLICY: ("gaming-policy", DEFAULT_GAMING_POLICY),
    PERFORMANCE_POLICY: ("performance-policy", DEFAULT_PERFORMANCE_POLICY),
}


@dataclass
class DefaultsPlan:
    keyring: Keyring  # can already sign with the planned keys
    changes: list[FileChange] = field(default_factory=list)
    added_roles: list[str] = field(default_factory=list)
    pinned: dict[str, str] = field(default_factory=dict)  # to add to the inventory
    signed_policies: list[str] = field(default_factory=list)
    edited_policies: list[str] = field(default_factory=list)  # kept; they count once the owner runs `sign`


class _PlanningKeyring(Keyring):
    """Can sign with a key pair before that pair is written."""

    def plan_key_pair(self, role: str) -> list[FileChange]:
        """Return the changes that give `role` a public key, reusing a private key that is already in keys/."""
        if self.private_path(role).exists():  # as after a kill between the two writes
            key, _ = self._load_private(role)
            self._require_adoptable(role, key)
            self._private[role] = key
            return [FileChange(self.public_path(role), public_pem(key))]
        private_change, public_change = self.plan_generation(role)
        assert private_change.content
        self._private[role] = cast(PrivateKey, load_pem_private_key(private_change.content, password=None))
        return [private_change, public_change]

    def _require_adoptable(self, role: str, key: PrivateKey) -> None:
        known_keys = [*self.all_public(), *(other.public_key() for other in self._private.values())]
        if not isinstance(key.curve, ec.SECP256R1) or key.public_key() in known_keys:
            cause = f"has no public half at {self.public_path(role)}, and is not an unused ECDSA P-256 key"
            raise Refusal(cause, self.private_path(role))


def plan_defaults(workspace: Workspace, pinned: Mapping[str, str]) -> DefaultsPlan:
    """Plan a key pair for each role without a public key, and each default policy that `pinned` lacks."""
    keyring = _PlanningKeyring(workspace.root)
    keyring.require_independence()
    added_roles = [role for role in DOMAIN_OF if not keyring.public_path(role).exists()]
    key_directory = keyring.private_path("any").parent
    plan = DefaultsPlan(keyring=keyring, added_roles=added_roles)
    if (added_roles or key_directory.exists()) and not (key_directory / ".gitignore").exists():
        plan.changes.append(FileChange(key_directory / ".gitignore", b"*\n"))
    for role in plan.added_roles:
        plan.changes += keyring.plan_key_pair(role)
    for file_name, (role, policy) in DEFAULT_POLICIES.items():
        path = workspace.policy / file_name
        name = workspace.relative(path)
        content = strict_json.encode(policy)
        if name in pinned:
            continue
        if path.exists() and read_bounded(path) != content:
            plan.edited_policies.append(name)
        else:
            plan.changes += plan_signed_write(path, content, keyring.private(role))
            plan.signed_policies.append(name)
        if name in plan.signed_policies or name == UPGRADE_MARKER:
            plan.pinned[name] = sha256(content)
    return plan


def init(workspace: Workspace, purpose: str = "rl", asset_id: str | None = None, also: Sequence[str] = ()) -> Inventory:
    """Keys and policies that are already there, such as cosign's key pairs, are kept. `also` adds controls."""
    if workspace.inventory.exists():
        raise Refusal("this is already a workspace; nothing was changed", workspace.inventory)
    plan = plan_defaults(workspace, pinned={})
    inventory = Inventory(
        asset_id=asset_id or workspace.root.name or "model",
        asset_version="1",
        revision=1,
        controls=list(dict.fromkeys([*DEFAULT_CONTROLS[purpose], *also])),
        published_rules=[],
        pinned=plan.pinned,
        maximum_evidence_age_hours=24.0,
        maximum_input_age_days=30.0,
    )
    key = plan.keyring.private("inventory")
    apply_changes([*plan.changes, *plan_signed_write(workspace.inventory, strict_json.encode(inventory), key)])
    return inventory
