"""In-toto statements in DSSE envelopes, inside a Sigstore bundle so that cosign can check them too."""

from pathlib import Path
from typing import Any

import msgspec

from rewardguard_core import strict_json
from rewardguard_core.trust.bundles import Bundle, Envelope, bundle_of, sha256, sign_digest, signs
from rewardguard_core.trust.keys import Keyring, PrivateKey
from rewardguard_core.verdict import Refusal

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"


class _Subject(strict_json.Exact):
    name: str
    digest: dict[str, str]


class _Statement(strict_json.Exact, rename={"kind": "_type", "predicate_type": "predicateType"}):
    kind: str
    subject: list[_Subject]
    predicate_type: str
    predicate: msgspec.Raw


def predicate_type(kind: type[strict_json.Versioned]) -> str:
    return "urn:" + strict_json.version_of(kind).replace(".", ":")


def _signed_digest(payload: bytes) -> str:
    return sha256(b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload))


def attest(subjects: dict[str, str], predicate: strict_json.Versioned, key: PrivateKey) -> bytes:
    """A bundle in which `key` says `predicate` of the subjects, given as name and SHA-256."""
    named = [_Subject(name, {"sha256": digest}) for name, digest in subjects.items()]
    said = msgspec.Raw(msgspec.json.encode(predicate))
    payload = msgspec.json.encode(_Statement(STATEMENT_TYPE, named, predicate_type(type(predicate)), said))
    signatures: list[Any] = [{"sig": sign_digest(key, _signed_digest(payload))}]
    return bundle_of(key, dsseEnvelope=Envelope(payload, PAYLOAD_TYPE, signatures))


def read_unverified_predicate[T](raw: bytes, kind: type[T]) -> T:
    """Decode the predicate without checking the signature. Raises `msgspec.DecodeError`."""
    envelope = msgspec.json.decode(raw, type=Bundle).dsse_envelope
    statement = msgspec.json.decode(envelope.payload if envelope else b"", type=_Statement)
    return msgspec.json.decode(statement.predicate, type=kind)


def read_attestation[T: strict_json.Versioned](
    raw: bytes, path: Path, kind: type[T], keyring: Keyring, role: str
) -> tuple[dict[str, str], T]:
    """The subjects and the predicate, once the signature and all three types have been checked."""
    match strict_json.decode(raw, path, Bundle):
        case Bundle(str(), None, Envelope(payload, payload_type, [signature]), None) if payload_type == PAYLOAD_TYPE:
            keyring.signer(role, lambda key: signs(key, signature.sig, _signed_digest(payload)), path)
        case _:
            raise Refusal("is not a Sigstore bundle with one signed in-toto envelope", path)
    statement = strict_json.decode(payload, path, _Statement)
    if (statement.kind, statement.predicate_type) != (STATEMENT_TYPE, predicate_type(kind)):
        raise Refusal(f"attests {statement.predicate_type}, not {predicate_type(kind)}", path)
    subjects = {subject.name: subject.digest.get("sha256", "") for subject in statement.subject}
    return subjects, strict_json.decode(bytes(statement.predicate), path, kind)
