"""Sigstore bundles, as cosign reads and writes them, signed and checked in process and offline."""

import glob
import hashlib
from pathlib import Path
from typing import Any, Literal

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils

from rewardguard_core import strict_json
from rewardguard_core.files import FileChange, write_atomic
from rewardguard_core.trust.keys import Keyring, PrivateKey, PublicKey, fingerprint
from rewardguard_core.verdict import Refusal

MAX_BUNDLE_BYTES = 1 << 20
_PREHASHED = utils.Prehashed(hashes.SHA256())


class _Signature(msgspec.Struct):
    signature: bytes


class _EnvelopeSignature(msgspec.Struct):
    sig: bytes


class Envelope(msgspec.Struct, rename="camel"):
    payload: bytes
    payload_type: str
    signatures: list[_EnvelopeSignature]


class Bundle(msgspec.Struct, rename="camel", omit_defaults=True):
    """The fields that count. A bundle's key hint and digest prove nothing, so they are not read."""

    media_type: (
        Literal["application/vnd.dev.sigstore.bundle.v0.3+json", "application/vnd.dev.sigstore.bundle+json;version=0.3"]
        | None
    ) = None
    message_signature: _Signature | None = None
    dsse_envelope: Envelope | None = None
    base64_signature: bytes | None = None


def sha256(raw: bytes) -> str:
    return hashlib.sha256(raw).hexdigest()


def signature_path(path: Path) -> Path:
    return path.with_name(path.name + ".sig")


def get_pending_signature_path(path: Path, digest: str) -> Path:
    """Return where the signature on the version `digest` of `path` is kept while that version is being installed."""
    return path.with_name(f".{path.name}.{digest[:16]}.sig")


def sign_digest(key: PrivateKey, digest: str) -> bytes:
    # Deterministic, so that two auditors who countersign one receipt at once write the same bytes.
    return key.sign(bytes.fromhex(digest), ec.ECDSA(_PREHASHED, deterministic_signing=True))


def signs(key: PublicKey, signature: bytes, digest: str) -> bool:
    try:
        key.verify(signature, bytes.fromhex(digest), ec.ECDSA(_PREHASHED))
    except InvalidSignature:
        return False
    return True


def bundle_of(key: PrivateKey, **content: Any) -> bytes:
    return msgspec.json.encode(
        {
            "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
            "verificationMaterial": {"publicKey": {"hint": fingerprint(key.public_key())}},
            **content,
        }
    )


def file_bundle(key: PrivateKey, digest: str) -> bytes:
    message = {"algorithm": "SHA2_256", "digest": bytes.fromhex(digest)}
    return bundle_of(key, messageSignature={"messageDigest": message, "signature": sign_digest(key, digest)})


def write_signature(path: Path, digest: str, key: PrivateKey) -> None:
    write_atomic(signature_path(path), file_bundle(key, digest))


def write_signed(path: Path, content: bytes, key: PrivateKey) -> str:
    """Write a file and then its signature. Returns the file's digest."""
    write_atomic(path, content)
    write_signature(path, digest := sha256(content), key)
    return digest


def plan_signed_write(path: Path, content: bytes, key: PrivateKey) -> list[FileChange]:
    """Return the changes that install a signed document, ordered so that it verifies after any prefix of them."""
    digest = sha256(content)
    bundle = file_bundle(key, digest)
    pending_path = get_pending_signature_path(path, digest)
    obsolete_paths = {pending_path, *path.parent.glob(f".{glob.escape(path.name)}.{'?' * 16}.sig")}
    return [
        FileChange(pending_path, bundle),
        FileChange(path, content),
        FileChange(signature_path(path), bundle),
        *(FileChange(obsolete_path, None) for obsolete_path in obsolete_paths),
    ]


def verify_file(
    path: Path, digest: str, raw_bundle: bytes, keyring: Keyring, role: str, even_revoked: bool = False
) -> Path:
    """Raise unless `raw_bundle` is the role's signature on `path`, which hashes to `digest`. Returns the key's file."""
    match strict_json.decode(raw_bundle, signature_path(path), Bundle):
        case Bundle(str(), _Signature(signature), None, None) | Bundle(None, None, None, bytes(signature)):
            return keyring.signer(role, lambda key: signs(key, signature, digest), path, even_revoked)
        case _:
            # An attestation about a file is not a signature on it, and two signatures are one too many.
            raise Refusal("is not a Sigstore bundle with exactly one file signature", signature_path(path))
