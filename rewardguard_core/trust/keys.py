"""Each role's ECDSA P-256 key pair: public under trust/, private under keys/ or in the environment."""

import base64
import hashlib
import os
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Literal

import msgspec
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from rewardguard_core.files import FileChange, read_bounded
from rewardguard_core.trust.roles import DOMAIN_OF, key_variables
from rewardguard_core.verdict import Refusal

PublicKey = ec.EllipticCurvePublicKey
PrivateKey = ec.EllipticCurvePrivateKey

MAX_KEY_BYTES = 1 << 16
_COSIGN_PEM = re.compile(rb"-----BEGIN ENCRYPTED (?:SIGSTORE|COSIGN) PRIVATE KEY-----(.*?)-----END", re.S)
_SPKI = serialization.PublicFormat.SubjectPublicKeyInfo


class Revoked(Refusal):
    """A good signature, by a key that is no longer trusted."""


class Keyring:
    """A workspace's keys. Each file is read once, so one check sees one set of keys."""

    def __init__(self, root: Path, trust: Path | None = None) -> None:
        self._trust = trust or root / "trust"
        self._keys = root / "keys"
        self.withdrawals_path = self._trust / "withdrawals.json"
        self._pems: dict[str, bytes] = {}
        self._private: dict[str, PrivateKey] = {}

    def public_path(self, role: str) -> Path:
        return self._trust / f"{role}.pub"

    def private_path(self, role: str) -> Path:
        return self._keys / f"{role}.key"

    def public_pem(self, role: str) -> bytes:
        if role not in self._pems:
            if not self.public_path(role).exists():
                raise Refusal(f"no key is trusted for the role {role}; is this a workspace?", self.public_path(role))
            self._pems[role] = read_bounded(self.public_path(role), MAX_KEY_BYTES)
        return self._pems[role]

    def public(self, role: str) -> PublicKey:
        return parse_public(self.public_pem(role), self.public_path(role))

    def former(self, fate: Literal["retired", "revoked"], role: str) -> Path:
        return self._trust / fate / role

    def signer(self, role: str, signed: Callable[[PublicKey], bool], file: Path, even_revoked: bool = False) -> Path:
        """The file of the role's key, present or retired, for which `signed` holds."""
        if signed(self.public(role)):
            return self.public_path(role)
        for fate in ("revoked", "retired"):
            for path in self.former(fate, role).glob("*.pub"):
                if signed(parse_public(read_bounded(path, MAX_KEY_BYTES), path)):
                    if fate == "revoked" and not even_revoked:
                        raise Revoked(f"was signed by the {role} key {path.stem}, which has been revoked", file)
                    return path
        raise Refusal(f"the signature is wrong: the file changed, or the {role} key did not sign it", file)

    def all_public(self, roles: Iterable[str] = DOMAIN_OF) -> list[PublicKey]:
        """Past and present."""
        paths = (
            path for role in roles for name in (f"{role}.pub", f"*/{role}/*.pub") for path in self._trust.glob(name)
        )
        return [parse_public(read_bounded(path, MAX_KEY_BYTES), path) for path in paths]

    def holds(self, role: str) -> bool:
        return any(map(os.environ.get, key_variables(role))) or self.private_path(role).exists()

    def private(self, role: str) -> PrivateKey:
        if role not in self._private:
            key, source = self._load_private(role)
            if key.public_key() != self.public(role):
                raise Refusal(f"is not the private half of {self.public_path(role)}", source)
            self._private[role] = key
        return self._private[role]

    def _load_private(self, role: str) -> tuple[PrivateKey, str]:
        if (path := self.private_path(role)).exists():
            return _parse_private(read_bounded(path, MAX_KEY_BYTES), str(path)), str(path)
        for variable in key_variables(role):
            if pem := os.environ.get(variable):
                return _parse_private(pem.encode(), f"${variable}"), f"${variable}"
        raise Refusal(
            f"this needs the {DOMAIN_OF[role]}'s private key for the role {role}: "
            f"put it in {path} or ${key_variables(role)[0]}"
        )

    def plan_generation(self, role: str) -> list[FileChange]:
        """Return the changes that give `role` a new key pair."""
        key = ec.generate_private_key(ec.SECP256R1())
        self._keys.mkdir(0o700, parents=True, exist_ok=True)
        return [
            FileChange(self.private_path(role), private_pem(key), 0o600),
            FileChange(self.public_path(role), public_pem(key)),
        ]

    def require_independence(self) -> None:
        """Refuse one key in two domains: its holder would be checking their own work."""
        first_role: dict[bytes, str] = {}
        for role, domain in DOMAIN_OF.items():
            if self.public_path(role).exists():
                other = first_role.setdefault(fingerprint(self.public(role)), role)
                if DOMAIN_OF[other] != domain:
                    raise Refusal(
                        f"is the same key as {self.public_path(other)}, "
                        f"but the {domain} and the {DOMAIN_OF[other]} must be independent",
                        self.public_path(role),
                    )


def private_pem(key: PrivateKeyTypes) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def public_pem(key: PrivateKeyTypes) -> bytes:
    return key.public_key().public_bytes(serialization.Encoding.PEM, _SPKI)


def fingerprint(key: PublicKey) -> bytes:
    return hashlib.sha256(key.public_bytes(serialization.Encoding.DER, _SPKI)).digest()


def key_id(key: PublicKey) -> str:
    return fingerprint(key).hex()[:16]


@lru_cache(256)
def parse_public(pem: bytes, path: Path) -> PublicKey:
    try:
        key = serialization.load_pem_public_key(pem)
    except ValueError, UnsupportedAlgorithm:
        raise Refusal("is not a PEM public key", path) from None
    if not isinstance(key, PublicKey) or not isinstance(key.curve, ec.SECP256R1):
        raise Refusal("is not an ECDSA P-256 key", path)
    return key


def _parse_private(pem: bytes, source: str) -> PrivateKey:
    try:
        if boxed := _COSIGN_PEM.search(pem):
            key = serialization.load_der_private_key(_open_cosign_box(base64.b64decode(boxed[1]), source), None)
        else:
            key = serialization.load_pem_private_key(pem, None)
    except ValueError, TypeError, UnsupportedAlgorithm:
        # The library's message may quote the key, so it is dropped.
        raise Refusal("is neither a plain PEM private key nor one that cosign encrypted", source) from None
    if not isinstance(key, PrivateKey):
        raise Refusal("is not an ECDSA P-256 key", source)
    return key


class _Scrypt(msgspec.Struct):
    # cosign's three strengths. Anything else could ask for unbounded memory.
    N: Literal[32768, 65536, 131072]
    r: Literal[8]
    p: Literal[1]


class _Derivation(msgspec.Struct):
    params: _Scrypt
    salt: bytes


class _Cipher(msgspec.Struct):
    nonce: bytes


class _CosignBox(msgspec.Struct):
    kdf: _Derivation
    cipher: _Cipher
    ciphertext: bytes


def _open_cosign_box(raw: bytes, source: str) -> bytes:
    from nacl.exceptions import CryptoError
    from nacl.secret import SecretBox

    box = msgspec.json.decode(raw, type=_CosignBox)
    password, cost = os.environb.get(b"COSIGN_PASSWORD", b""), box.kdf.params
    secret = hashlib.scrypt(password, salt=box.kdf.salt, n=cost.N, r=cost.r, p=cost.p, dklen=32, maxmem=2**28)
    try:
        return SecretBox(secret).decrypt(box.ciphertext, box.cipher.nonce)
    except CryptoError:
        raise Refusal("is encrypted, and $COSIGN_PASSWORD does not open it", source) from None
