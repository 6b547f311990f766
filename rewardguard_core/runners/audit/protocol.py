"""What the auditor asks the verifier, and the claims that a signed answer must repeat."""

from typing import Any

import jwt
import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from jwt.algorithms import OKPAlgorithm

from rewardguard_core.records.schemas.fields import Digest, Text
from rewardguard_core.strict_json import canonical_sha256

ISSUER, AUDIENCE = "rewardguard-verifier", "rewardguard-auditor"
# All that the default policy tells of a transition. A digest of more would let the verifier guess what was paid.
DISCLOSED = ("transition_id", "transition_payload_sha256", "reward_definition_sha256")


def token_key(key: Ed25519PublicKey | Ed25519PrivateKey) -> jwt.PyJWK:
    return jwt.PyJWK(OKPAlgorithm.to_jwk(key, as_dict=True), "EdDSA")


class Question(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The published request. The default policy adds the fields that have defaults."""

    transition: dict[str, Any]
    population_sha256: Digest
    audit_seed_sha256: Digest
    policy_sha256: Digest
    policy_version: Text
    payload: bytes | None = None
    reward_name: str | None = None

    def bindings(self, build_sha256: str) -> dict[str, Any]:
        return {
            "transition_id": self.transition["transition_id"],
            "transition_sha256": canonical_sha256(self.transition),
            "reward_definition_sha256": self.transition["reward_definition_sha256"],
            "verifier_build_sha256": build_sha256,
            "population_sha256": self.population_sha256,
            "audit_seed_sha256": self.audit_seed_sha256,
            "policy_sha256": self.policy_sha256,
            "policy_version": self.policy_version,
        }


class Reply(msgspec.Struct, forbid_unknown_fields=True):
    verifier_jws: str
