"""Opens sealed records as the auditor: checks them against their receipt, and countersigns a receipt that is new."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from rewardguard_core import strict_json
from rewardguard_core.files import read_bounded
from rewardguard_core.records.blocks import Expectations
from rewardguard_core.records.columns import first
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.kinds import Kind
from rewardguard_core.records.reader import Records, read_records
from rewardguard_core.strict_json import Versioned
from rewardguard_core.trust.artifacts import file_digest
from rewardguard_core.trust.bundles import MAX_BUNDLE_BYTES, signature_path, write_signature
from rewardguard_core.verdict import Missing, Outcome, Refusal

_LARGEST_REWARD = 1e100  # sums of squares stay finite below this


class Sealed[R: Versioned]:
    def __init__(self, inputs: Inputs, kind: Kind[R], folder: Path) -> None:
        self._inputs, self.kind, self.folder = inputs, kind, folder
        self.receipt_path, self.records_path = folder / kind.receipt_name, folder / kind.records_name
        if inputs.exists(compacted := self.records_path.with_suffix(".parquet")):
            self.records_path = compacted
        raw = inputs.read(self.receipt_path)
        request = None
        # The request is read first, because another auditor may be replacing it with the signature right now.
        with suppress(FileNotFoundError):
            request = read_bounded(kind.request_path(folder), MAX_BUNDLE_BYTES)
        self.pending = request is not None and not inputs.exists(signature_path(self.receipt_path))
        if self.pending:
            inputs.verify(self.receipt_path, raw.sha256, kind.collector, request)
        else:
            inputs.verify(self.receipt_path, raw.sha256, kind.completeness)
        self.receipt: R = strict_json.decode(raw.value, self.receipt_path, kind.receipt)
        self.receipt_sha256 = raw.sha256
        self.count: int = getattr(self.receipt, kind.count_field)
        self.records_sha256: str = getattr(self.receipt, kind.digest_field)

    def verify_records(self, digest: str) -> None:
        self._inputs.verify(self.records_path, digest, self.kind.collector)
        self._inputs.verify_cited(self.records_path, digest, self.records_sha256, self.receipt_path)

    def verify_unread(self) -> None:
        """Check the records' signature and digest without parsing them."""
        self._inputs.require(self.records_path)
        self.verify_records(file_digest(self.records_path))

    def read(self, outcome: Outcome, expect: Expectations, **options: Any) -> Records:
        self._inputs.require(self.records_path)
        records = read_records(self.records_path, self.kind.record, self.verify_records, expect, **options)
        if records.count != self.count:
            flaw = Missing if records.count < self.count else Refusal
            outcome.defect(
                flaw(f"holds {records.count:,} records, but its receipt counts {self.count:,}", records.path)
            )
        return records

    def countersign(self, outcome: Outcome) -> None:
        """Call once the records have been found to match the receipt in every way."""
        if not self.pending:
            return
        keyring, role = self._inputs.keyring, self.kind.completeness
        if not keyring.holds(role):
            outcome.lack(f"{self.receipt_path}: awaits the auditor's signature, and the {role} key is not here")
            return
        write_signature(self.receipt_path, self.receipt_sha256, keyring.private(role))
        self.kind.request_path(self.folder).unlink(missing_ok=True)
        self._inputs.verify(self.receipt_path, self.receipt_sha256, role)


def require_summable(records: Records, outcome: Outcome) -> None:
    """An overflow must not end in a pass. The published rules check their own statistics instead."""
    if not outcome.published and (row := first(abs(records.arrays["reward"]) > _LARGEST_REWARD)) is not None:
        outcome.defect(records.refusal(row, "this reward is so large that the statistics overflow"))


def of_asset(receipt: Any) -> dict[str, tuple[str, ...]]:
    """The expectation that every record is of the receipt's asset."""
    return {"asset_id": (receipt.asset_id,), "asset_version": (receipt.asset_version,)}
