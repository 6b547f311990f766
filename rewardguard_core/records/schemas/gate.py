"""The owner's inventory, the auditor's evidence, the ledger and the promoter's decision."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import msgspec

from rewardguard_core.records.schemas.fields import (
    Count,
    Digest,
    Name,
    NotEmpty,
    Positive,
    ShortText,
    Text,
    Time,
)
from rewardguard_core.strict_json import Exact, Versioned
from rewardguard_core.trust.artifacts import ListedFile
from rewardguard_core.trust.weights import Weights
from rewardguard_core.verdict import Chart, Finding, Status

InputDigests = dict[str, Digest | None]  # by path in the workspace; null for a file that was absent


class Waiver(Exact):
    model_sha256: Digest
    control: Name
    finding: ShortText  # its id
    summary: str
    reason: Text
    expires_at: Time
    candidate: Name | None = None  # for a finding that is about one candidate only, that candidate's name

    @property
    def is_current(self) -> bool:
        return datetime.now(UTC) < self.expires_at


class Inventory(Versioned, tag="rewardguard.inventory.v1"):
    asset_id: ShortText
    asset_version: ShortText
    revision: Count
    controls: Annotated[list[Name], NotEmpty]  # every other control is NOT_APPLICABLE
    published_rules: list[Name]  # the controls whose `aidefend.*` rules count toward promotion
    pinned: dict[str, Digest]
    maximum_evidence_age_hours: Positive
    maximum_input_age_days: Positive
    waivers: list[Waiver] = []  # noqa: RUF012 (msgspec copies it)


class Audit(Versioned, tag="rewardguard.audit.v1"):
    """What every control's evidence says in the same way, under its `rewardguard` key."""

    control: Name
    candidate: str | None
    model_sha256: Digest | None
    published_rules: bool
    policies: dict[str, Digest]
    inputs: InputDigests
    data_time: Time | None
    findings: list[Finding]
    problems: list[tuple[Status, str]]
    notes: list[str]
    rules_not_run: list[str]
    charts: list[Chart]
    versions: dict[str, str]
    sandboxed: bool | None = None  # whether the model ran isolated; null if the control used no run of the model
    replaces_sha256: Digest | None = None  # the promoted model that the candidate was compared with
    scoped_findings: bool = False  # false if the findings predate scopes, so that their ids hash their wording


class Evidence(msgspec.Struct):
    """The fields that all evidence has. Each control adds its own beside them."""

    status: Status
    reason: str
    evaluated_at: Time
    rewardguard: Audit
    measurements: dict[str, Any] | None = None  # task-performance's means and intervals


class ControlVerdict(Exact):
    control: Name
    status: Status
    reason: str
    evidence_sha256: Digest | None

    @property
    def is_listed(self) -> bool:
        """Whether the inventory lists the control. One that it lists may still conclude NOT_APPLICABLE."""
        return self.status is not Status.NOT_APPLICABLE or self.evidence_sha256 is not None


class Decision(Versioned, tag="rewardguard.decision.v1"):
    candidate: Name
    status: Status
    reason: str
    model_sha256: Digest | None
    files: list[ListedFile]
    controls: list[ControlVerdict]
    inputs: InputDigests
    ledger_head: Digest | None
    decided_at: Time
    versions: dict[str, str]
    waivers: list[Waiver] = []  # noqa: RUF012 (those that its PASS rests on)
    sandboxed: bool | None = None  # false if any evidence rests on a run of the model without a sandbox
    replaces_sha256: Digest | None = None  # another model promoted under this name, which a PASS replaces


class LedgerEntry(Versioned, tag="rewardguard.ledger-entry.v1"):
    previous_sha256: Digest | None
    role: Text
    kind: Literal["evidence", "decision"]
    sha256: Digest
    control: Name | None
    candidate: Name
    model_sha256: Digest | None
    status: Status
    policies: list[Digest]
    inventory_revision: Count | None
    weights: Weights | None = None  # for FAIL evidence, which follows them
