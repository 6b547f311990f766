"""The promoted model that a candidate would replace."""

from contextlib import suppress

import msgspec

from rewardguard_core.files import read_bounded
from rewardguard_core.records.inputs import current_digest
from rewardguard_core.records.schemas.runs import Manifest
from rewardguard_core.trust.attestations import read_unverified_predicate
from rewardguard_core.verdict import Refusal
from rewardguard_core.workspace import Workspace

DECISION = "decision.json"


class _Decided(msgspec.Struct):
    model_sha256: str


def get_promoted_sha256(workspace: Workspace, manifest: Manifest) -> str | None:
    """Return the digest of the model promoted under `manifest.name`, or None if there is none.

    A damaged copy of this very candidate counts as this candidate, so that gating it again repairs the copy.
    """
    directory = workspace.promoted(manifest.name)
    with suppress(OSError, Refusal, msgspec.DecodeError):
        decided = read_unverified_predicate(read_bounded(directory / DECISION), _Decided)
        if decided.model_sha256 == manifest.model_sha256:
            return manifest.model_sha256
    return current_digest(directory / "model")


def get_replaced_sha256(workspace: Workspace, manifest: Manifest) -> str | None:
    """Return the digest of the model promoted under `manifest.name`, or None if there is none or it is this model.

    The digest is not recorded as an input of the evidence, because promoting the candidate changes it.
    """
    promoted_sha256 = get_promoted_sha256(workspace, manifest)
    return None if promoted_sha256 == manifest.model_sha256 else promoted_sha256
