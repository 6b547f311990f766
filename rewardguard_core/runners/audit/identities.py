"""The certificates of the verifier and its client, and the key that signs its answers."""

import ipaddress
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from rewardguard_core.files import write_atomic
from rewardguard_core.trust.keys import private_pem
from rewardguard_core.verdict import Missing, Refusal

_LIFETIME = timedelta(days=730)


@dataclass(frozen=True)
class Identities:
    root: Path

    @property
    def authority(self) -> Path:
        return self.root / "trust" / "oob-service-ca.pem"

    @property
    def client(self) -> tuple[Path, Path]:
        return self.root / "identity" / "oob-client.crt", self.root / "identity" / "oob-client.key"

    @property
    def server(self) -> tuple[Path, Path]:
        return self.root / "keys" / "verifier" / "server.crt", self.root / "keys" / "verifier" / "server.key"

    @property
    def signing_key(self) -> Path:
        return self.root / "keys" / "verifier" / "signing.key"

    def require(self, *paths: Path) -> None:
        for path in (self.authority, *paths):
            if not path.is_file():
                raise Missing("the file is missing; `rewardguard verifier init` creates it", path)

    def client_context(self) -> ssl.SSLContext:
        """It trusts the audit's own authority, and no other."""
        self.require(*self.client)
        try:
            context = ssl.create_default_context(cafile=self.authority)
            context.load_cert_chain(*self.client, password=b"")
        except ssl.SSLError as error:
            raise Refusal(f"the audit's certificates cannot be loaded: {error.reason}", self.client[0]) from None
        return context

    def signer(self) -> ed25519.Ed25519PrivateKey:
        self.require(self.signing_key)
        key = serialization.load_pem_private_key(self.signing_key.read_bytes(), None)
        if not isinstance(key, ed25519.Ed25519PrivateKey):
            raise Refusal("is not an Ed25519 key", self.signing_key)
        return key

    def create(self, hosts: list[str]) -> None:
        """The authority's own key is never stored, so nobody can issue another certificate."""
        from cryptography import x509

        authority, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)

        def issue(name: str, key: Any, *extensions: Any) -> bytes:
            subject, issuer = (
                x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"RewardGuard {each}")])
                for each in (name, "audit authority")
            )
            is_root, period = key is authority, (now - timedelta(days=1), now + _LIFETIME)
            builder = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number(), *period)
            usage = x509.KeyUsage(True, False, False, False, False, is_root, False, False, False)
            for critical in (x509.BasicConstraints(is_root, None), usage):
                builder = builder.add_extension(critical, critical=True)
            own = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
            for other in (own, x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()), *extensions):
                builder = builder.add_extension(other, critical=False)
            return builder.sign(authority, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

        def alternative_name(host: str) -> Any:
            try:
                return x509.IPAddress(ipaddress.ip_address(host))
            except ValueError:
                return x509.DNSName(host)

        usages, names = x509.oid.ExtendedKeyUsageOID, x509.SubjectAlternativeName(list(map(alternative_name, hosts)))
        for name, (certificate, key_path), extensions in (
            ("verifier", self.server, (x509.ExtendedKeyUsage([usages.SERVER_AUTH]), names)),
            ("auditor", self.client, (x509.ExtendedKeyUsage([usages.CLIENT_AUTH]),)),
        ):
            write_atomic(key_path, private_pem(key := ec.generate_private_key(ec.SECP256R1())), 0o600)
            write_atomic(certificate, issue(name, key, *extensions))
            write_atomic(key_path.with_name(".gitignore"), b"*\n")
        write_atomic(self.authority, issue("audit authority", authority))
        if not self.signing_key.exists():
            write_atomic(self.signing_key, private_pem(ed25519.Ed25519PrivateKey.generate()), 0o600)
