"""A role's key is rotated when it is old, and revoked when it may have been stolen."""

from pathlib import Path

from rewardguard_core.files import FileChange, apply_changes, read_bounded
from rewardguard_core.trust.keys import MAX_KEY_BYTES, Keyring, key_id, parse_public
from rewardguard_core.trust.withdrawals import attest_withdrawals, read_withdrawals
from rewardguard_core.verdict import Refusal
from rewardguard_core.workspace import Workspace


def rotate(workspace: Workspace, role: str, public: Path | None = None) -> str:
    """Retire the role's key for a new one, or for `public`, whose private half is elsewhere. Returns the old id."""
    keyring = Keyring(workspace.root)
    old = key_id(keyring.public(role))
    pem = read_bounded(public, MAX_KEY_BYTES) if public else b""
    if public and key_id(parse_public(pem, public)) in map(key_id, keyring.all_public()):
        raise Refusal("is, or has been, another of this workspace's keys", public)
    changes = [FileChange(keyring.former("retired", role) / f"{old}.pub", keyring.public_pem(role))]
    if public:
        changes += [FileChange(keyring.public_path(role), pem), FileChange(keyring.private_path(role), None)]
    else:
        changes += keyring.plan_generation(role)
    apply_changes(changes)
    return old


def revoke(workspace: Workspace, role: str, wanted: str) -> None:
    """Nothing that this retired key signed counts any more."""
    keyring = Keyring(workspace.root)
    retired = {path.stem: path for path in keyring.former("retired", role).glob("*.pub")}
    if wanted not in retired:
        known = ", ".join(retired) or "none"
        raise Refusal(f"{role} has no retired key {wanted!r} (it has: {known}); rotate its key first")
    changes = []
    if role == "inventory" and (withdrawn := read_withdrawals(keyring)):
        # Under the new key, or no model would verify.
        changes.append(FileChange(keyring.withdrawals_path, attest_withdrawals(keyring, withdrawn)))
    retired_path = retired[wanted]
    revoked_path = keyring.former("revoked", role) / retired_path.name
    changes += [FileChange(revoked_path, read_bounded(retired_path, MAX_KEY_BYTES)), FileChange(retired_path, None)]
    apply_changes(changes)
