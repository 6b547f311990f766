"""Everything that one check reads: verified as it is read, and remembered by digest for the evidence."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rewardguard_core import strict_json
from rewardguard_core.files import MAX_DOCUMENT_BYTES, read_bounded
from rewardguard_core.records.schemas.gate import InputDigests
from rewardguard_core.trust.artifacts import file_digest, list_model, listing_digest
from rewardguard_core.trust.bundles import (
    MAX_BUNDLE_BYTES,
    get_pending_signature_path,
    sha256,
    signature_path,
    verify_file,
)
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.verdict import Missing, Refusal
from rewardguard_core.workspace import Workspace


@dataclass(frozen=True)
class Signed[T]:
    value: T
    sha256: str
    path: Path


class Inputs:
    def __init__(self, workspace: Workspace, keyring: Keyring | None = None) -> None:
        self.workspace = workspace
        self.keyring = keyring or Keyring(workspace.root)
        self.digests: InputDigests = {}
        self._independent = False

    def note(self, path: Path, digest: str | None) -> None:
        self.digests[self.workspace.relative(path)] = digest

    def exists(self, path: Path) -> bool:
        """An absence is an input too: the verdict may differ once the file arrives."""
        if not (found := path.exists()):
            self.note(path, None)
        return found

    def require(self, path: Path, advice: str = "") -> None:
        if not self.exists(path):
            raise Missing("the file is missing" + (advice and f"; {advice}"), path)

    def read(self, path: Path, limit: int = MAX_DOCUMENT_BYTES) -> Signed[bytes]:
        """Bytes that nothing vouches for yet."""
        self.require(path)
        raw = read_bounded(path, limit)
        self.note(path, digest := sha256(raw))
        return Signed(raw, digest, path)

    def verify(self, path: Path, digest: str, role: str, bundle: bytes | None = None) -> None:
        """Raise unless `role` signed the bytes of `path` that hash to `digest`."""
        self.note(path, digest)
        self._note_key(self.keyring.public_path(role))
        if not self._independent:
            self.keyring.require_independence()
            self._independent = True
        if bundle is None:
            if not self.exists(signature_path(path)):
                raise Refusal(f"is not signed: {signature_path(path).name} is missing", path)
            bundle = self.read(signature_path(path), MAX_BUNDLE_BYTES).value
        self._note_key(verify_file(path, digest, bundle, self.keyring, role))

    def _note_key(self, path: Path) -> None:
        """So that rotating or revoking it makes the evidence stale."""
        if self.workspace.relative(path) not in self.digests:
            self.note(path, current_digest(path))

    def verify_cited(self, path: Path, digest: str, cited: str, by: Path) -> None:
        """Raise unless `path` is the file that the signed document `by` cites."""
        self.note(path, digest)
        if digest != cited:
            raise Refusal(f"is not the file that {by} cites: its SHA-256 is {digest[:12]}…, not {cited[:12]}…", path)

    def first_change(self, signed: Mapping[str, str]) -> str | None:
        """The first of these files, by path in the workspace, that does not have its signed digest."""
        self.digests |= (now := {name: current_digest(self.workspace.root / name) for name in signed})
        return next((name for name in signed if now[name] != signed[name]), None)

    def document[T](self, path: Path, role: str, *kinds: type[T]) -> Signed[T]:
        raw = self.read(path)
        try:
            self.verify(path, raw.sha256, role)
        except Refusal:
            pending_path = get_pending_signature_path(path, raw.sha256)
            if not pending_path.exists():
                raise
            self.verify(path, raw.sha256, role, self.read(pending_path, MAX_BUNDLE_BYTES).value)
        return Signed(strict_json.decode(raw.value, path, *kinds), raw.sha256, path)


def current_digest(path: Path | str) -> str | None:
    """The digest of a file or a model folder; None if there is none to be had."""
    with suppress(OSError, Refusal):
        try:
            return file_digest(path)
        except Refusal:  # not a regular file
            return listing_digest(list_model(Path(path)))
    return None


def first_change(workspace: Workspace, digests: InputDigests) -> str | None:
    """The first input that no longer hashes as it did."""
    return next((name for name, digest in digests.items() if current_digest(workspace.root / name) != digest), None)
