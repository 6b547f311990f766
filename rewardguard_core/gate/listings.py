"""Recovers a model's file listing from the decisions and manifests that hold it.

A model's digest is the digest of its listing, so a listing that matches it needs no signature.
"""

from collections import defaultdict
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

import msgspec

from rewardguard_core.files import read_bounded
from rewardguard_core.gate.ledger import Ledger
from rewardguard_core.records.promoted import DECISION
from rewardguard_core.records.schemas.gate import LedgerEntry
from rewardguard_core.trust.artifacts import ListedFile, list_model, listing_digest
from rewardguard_core.trust.attestations import read_unverified_predicate
from rewardguard_core.trust.weights import ModelIdentity, Weights, identify_model
from rewardguard_core.verdict import Refusal
from rewardguard_core.workspace import MANIFEST, Workspace

_UNREADABLE = (OSError, Refusal, msgspec.DecodeError)


class _Listed(msgspec.Struct):
    files: list[ListedFile]


def identify_promoted(directory: Path) -> ModelIdentity | None:
    """Return the identity of the model that was promoted into `directory`, or None if there is none."""
    with suppress(*_UNREADABLE):
        listing = read_unverified_predicate(read_bounded(directory / DECISION), _Listed).files
        return identify_model(listing, directory / "model")
    with suppress(*_UNREADABLE):
        return identify_model(list_model(directory / "model"), directory / "model")
    return None


class WeightsLookup:
    """Finds the weights of models that a FAIL or a withdrawal names only by digest."""

    def __init__(self, workspace: Workspace, ledger: Ledger) -> None:
        self._workspace = workspace
        self._ledger = ledger

    def find_weights(self, model_sha256: str) -> Weights | None:
        for entry in self._entries_by_model.get(model_sha256, ()):
            with suppress(*_UNREADABLE):
                if entry.kind == "decision":
                    return _read_weights(self._ledger.document_path(entry.sha256), model_sha256)
                # A model may have been checked without being gated.
                return _read_weights(self._workspace.candidate(entry.candidate) / MANIFEST, model_sha256)
        return None

    @cached_property
    def _entries_by_model(self) -> dict[str | None, list[LedgerEntry]]:
        entries = defaultdict(list)
        for entry in sorted(self._ledger.entries, key=lambda entry: entry.kind != "decision"):
            entries[entry.model_sha256].append(entry)
        return entries


@lru_cache(1 << 12)
def _read_weights(path: Path, model_sha256: str) -> Weights:
    raw = read_bounded(path)
    is_manifest = path.name == MANIFEST
    listed = msgspec.json.decode(raw, type=_Listed) if is_manifest else read_unverified_predicate(raw, _Listed)
    if listing_digest(listed.files) != model_sha256:
        raise Refusal("lists another model", path)
    return identify_model(listed.files).weights
