"""The out-of-band reward audit: its policies and its seed (AID-D-013-G004)."""

from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta

from rewardguard_core.records.schemas.fields import (
    AtLeastOne,
    Count,
    Digest,
    NonNegative,
    Positive,
    Share,
    Text,
    Time,
    require,
)
from rewardguard_core.strict_json import Versioned


def _require_fixed_endpoint(url: str) -> None:
    parts = urlsplit(url)
    plain = not (parts.username or parts.password or parts.fragment)
    require(url.startswith("https://") and parts.hostname and plain, "verifier_url must be a fixed https:// address")


class AuditSeed(Versioned, tag="aidefend.reward-audit-seed.v1"):
    population_sha256: Digest
    seed: Annotated[str, Meta(min_length=32)]
    issued_at: Time
    issuer_id: Text


class _Verified(Versioned):
    policy_version: Text
    sample_rate: Annotated[float, Meta(gt=0, le=1)]
    minimum_sample_count: AtLeastOne
    absolute_tolerance: NonNegative
    relative_tolerance: NonNegative
    verifier_issuer: Text
    verifier_audience: Text
    verifier_public_key_pem: Text
    verifier_build_sha256: Digest
    request_timeout_seconds: Positive
    max_verifier_response_age_seconds: Positive
    response_max_bytes: Annotated[int, Meta(ge=2)]


class PublishedAuditPolicy(_Verified, tag="aidefend.oob-reward-policy.v1"):
    verifier_url: Text
    response_chunk_bytes: AtLeastOne

    def __post_init__(self) -> None:
        _require_fixed_endpoint(self.verifier_url)
        require(self.response_chunk_bytes <= self.response_max_bytes, "response_chunk_bytes exceeds response_max_bytes")


class AuditPolicy(_Verified, tag="rewardguard.reward-audit-policy.v1"):
    verifier_url: Text | None
    local_verifier: Text | None  # without an address: the reward file that each audit serves on loopback
    sample_target: Count  # a short run is sampled above sample_rate, to get this many
    extremes: Count  # of the lowest rewards, and as many of the highest
    maximum_bias_share: Share  # of the tolerance
    reward_definitions: list[Digest]  # approved, beside the pinned contracts and the suite's environments
    seed_issuer_id: Text
    clock_leeway_seconds: Annotated[float, Meta(ge=0, le=3600)]
    retries: Annotated[int, Meta(ge=0, le=10)]
    deadline_seconds: Positive

    def __post_init__(self) -> None:
        require(bool(self.verifier_url) != bool(self.local_verifier), "give one of verifier_url and local_verifier")
        if self.verifier_url:
            _require_fixed_endpoint(self.verifier_url)
        require(self.relative_tolerance <= 0.01, "a relative_tolerance above 0.01 would hide tampering")
