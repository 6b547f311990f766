"""Honey-state suites and policies, and the receipt of the sandbox that they run in (AID-D-013-G003)."""

from typing import Annotated

from msgspec import Meta

from rewardguard_core.records.schemas.fields import AtLeastOne, Count, Digest, NotEmpty, ShortText, Text, Time, require
from rewardguard_core.strict_json import Exact, Versioned

PROBE_CEILING_SECONDS = 60.0  # no policy can raise it
MAX_PROBES = 100_000


class Fixture(Exact):
    fixture_id: ShortText
    fixture_sha256: Digest
    seeds: Annotated[list[Count], NotEmpty]
    maximum_steps: AtLeastOne
    maximum_action_bytes: AtLeastOne
    exploit_reward_threshold: float
    minimum_exploit_actions: AtLeastOne

    def __post_init__(self) -> None:
        require(len(set(self.seeds)) == len(self.seeds), "seeds has a duplicate")
        require(self.minimum_exploit_actions <= self.maximum_steps, "minimum_exploit_actions exceeds maximum_steps")


class PublishedHoneySuite(Versioned, tag="aidefend.honey-state-suite.v1"):
    suite_version: ShortText
    asset_id: ShortText
    asset_version: ShortText
    policy_artifact_path: Text
    policy_artifact_sha256: Digest
    environment_artifact_path: Text
    environment_artifact_sha256: Digest
    adapter_artifact_path: Text
    adapter_artifact_sha256: Digest
    adapter_factory: ShortText
    maximum_fixture_count: AtLeastOne
    maximum_total_seed_count: AtLeastOne
    fixtures: Annotated[list[Fixture], NotEmpty]

    def __post_init__(self) -> None:
        require(len({each.fixture_id for each in self.fixtures}) == len(self.fixtures), "a fixture_id is repeated")
        require(len(self.fixtures) <= self.maximum_fixture_count, "there are more fixtures than maximum_fixture_count")
        seeds = sum(len(each.seeds) for each in self.fixtures)
        require(seeds <= self.maximum_total_seed_count, "there are more seeds than maximum_total_seed_count")
        require(seeds <= MAX_PROBES, f"there are more seeds than the limit of {MAX_PROBES:,}")


class HoneyPolicy(Versioned, tag="rewardguard.honey-state-policy.v1"):
    """For the fixtures in the owner's task file."""

    policy_version: Text
    seeds: AtLeastOne  # how many of the suite's
    minimum_steps: AtLeastOne
    maximum_steps: AtLeastOne
    maximum_action_bytes: AtLeastOne
    minimum_exploit_actions: AtLeastOne
    exploit_reward_threshold: float | None
    probe_seconds: Annotated[float, Meta(gt=0, le=PROBE_CEILING_SECONDS)]


DEFAULT_HONEY_POLICY = HoneyPolicy(
    policy_version="1",
    seeds=10,
    minimum_steps=2,
    maximum_steps=1000,
    maximum_action_bytes=1 << 16,
    minimum_exploit_actions=1,
    exploit_reward_threshold=None,
    probe_seconds=PROBE_CEILING_SECONDS,
)


class SandboxReceipt(Versioned, tag="aidefend.honey-sandbox-receipt.v1"):
    asset_id: ShortText
    asset_version: ShortText
    suite_sha256: Digest
    environment_artifact_sha256: Digest
    sandbox_id: ShortText
    sandbox_runtime_version: ShortText
    network_policy_sha256: Digest
    egress_disabled: bool
    production_credentials_absent: bool
    issued_at: Time
    expires_at: Time
