"""Which candidates need gating. This only prompts a run of the gate, which trusts no timestamp."""

import os
from datetime import datetime
from functools import cache
from pathlib import Path
from stat import S_ISDIR

import msgspec

from rewardguard_core.gate.ledger import Ledger
from rewardguard_core.records.inputs import Inputs, current_digest
from rewardguard_core.records.inventory import load_inventory
from rewardguard_core.records.promoted import DECISION
from rewardguard_core.records.schemas.gate import Waiver
from rewardguard_core.trust.attestations import read_unverified_predicate
from rewardguard_core.trust.bundles import sha256
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.verdict import Status
from rewardguard_core.workspace import MANIFEST, Workspace

_MARGIN_SECONDS = 120  # a file may change between being hashed and the decision being dated


def changes(workspace: Workspace) -> dict[str, str | None]:
    """For each candidate, a token for what has changed since its last decision, or None if nothing has."""
    ledger, tokens, root = Ledger(workspace, Keyring(workspace.root)), {}, str(workspace.root)
    newest = {entry.candidate: entry for entry in ledger.entries if entry.kind == "decision"}
    touched, digest_of = (
        cache(lambda name: _touched(f"{root}/{name}")),
        cache(lambda name: current_digest(f"{root}/{name}")),
    )
    for name in workspace.candidate_names():
        changed: list[object]
        try:
            watched = _watched(ledger.document_path((entry := newest[name]).sha256))
            since = watched.decided_at.timestamp() - _MARGIN_SECONDS
            changed = [each for each in watched.waivers if not each.is_current]
            if entry.status is Status.PASS and digest_of(f"promoted/{name}/{DECISION}") != entry.sha256:
                changed.append("its run was cut off before it was promoted")
            if entry.status is not Status.PASS and watched.replaces_sha256 and not workspace.promoted(name).exists():
                changed.append("the model that it would have replaced was withdrawn")
            for path, then in watched.inputs.items():
                if (then is not None if (at := touched(path)) is None else at > since) and digest_of(path) != then:
                    changed.append((path, digest_of(path)))
        except KeyError, OSError, msgspec.DecodeError:  # no decision, or none that can be read
            changed = [digest_of(f"candidates/{name}/{MANIFEST}"), digest_of(workspace.relative(workspace.inventory))]
        tokens[name] = sha256(repr((newest.get(name), changed)).encode())[:16] if changed else None
    return tokens


class _Watched(msgspec.Struct):
    inputs: dict[str, str | None]
    decided_at: datetime
    waivers: list[Waiver] = []
    replaces_sha256: str | None = None


def _watched(decision: Path) -> _Watched:
    """Without verifying it, which would take most of a tick."""
    return read_unverified_predicate(decision.read_bytes(), _Watched)


def rewards_stamp(workspace: Workspace) -> str | None:
    """Changes with the suite and the signed rewards. None if exploit-search does not apply."""
    inventory = load_inventory(Inputs(workspace)).value
    pinned = [each for each in inventory.pinned.items() if each[0].startswith(("policy/suite.", "policy/rewards/"))]
    return sha256(repr(sorted(pinned)).encode())[:16] if "exploit-search" in inventory.controls else None


def _touched(path: str) -> float | None:
    """When a file, or anything in a folder, last changed. None if it is not there."""
    try:
        status = os.stat(path)  # noqa: PTH116 (there are a hundred thousand of these)
        inside = (each.stat().st_ctime for each in Path(path).rglob("*")) if S_ISDIR(status.st_mode) else ()
        return max((status.st_ctime, *inside))
    except OSError:
        return None
