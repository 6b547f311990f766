"""The FAIL evidence that stands against a model's weights, and the waivers that excuse it."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from rewardguard_core.controls.registry import CONTROLS
from rewardguard_core.gate.evidence import Checked, read_checked
from rewardguard_core.gate.finding_ids import get_equivalent_ids
from rewardguard_core.gate.ledger import Ledger
from rewardguard_core.gate.listings import WeightsLookup
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.schemas.gate import LedgerEntry, Waiver
from rewardguard_core.trust.weights import ModelIdentity
from rewardguard_core.trust.withdrawals import get_withdrawal_reason
from rewardguard_core.verdict import Refusal, Status


class Failures:
    """A FAIL follows the weights, under any name, for as long as the policies that it broke stay pinned."""

    def __init__(
        self, inputs: Inputs, ledger: Ledger, pinned_digests: Iterable[str | None], waivers: Iterable[Waiver]
    ) -> None:
        self._keyring = inputs.keyring
        self._ledger = ledger
        self._pinned_digests = set(pinned_digests)
        self._waivers = [waiver for waiver in waivers if waiver.is_current]
        self._lookup = WeightsLookup(inputs.workspace, ledger)
        self._entries = [entry for entry in reversed(ledger.entries) if entry.control and entry.status is Status.FAIL]

    def get_withdrawal_reason(self, model: ModelIdentity) -> str | None:
        return get_withdrawal_reason(self._keyring, model, self._lookup.find_weights)

    def get_entries(self, model: ModelIdentity, controls: Collection[str]) -> list[LedgerEntry]:
        """Return the FAILs of `controls` in the weights of `model` under policies that are pinned, newest first."""
        return [
            entry
            for entry in self._entries
            if entry.control in controls
            and self._pinned_digests.issuperset(entry.policies)
            and self._is_about(entry, model)
        ]

    def read_failures(self, model: ModelIdentity, control: str) -> Iterator[Checked]:
        return map(self._read_entry, self.get_entries(model, [control]))

    def get_waivers(self, checked: Checked, model: ModelIdentity) -> dict[str, Waiver]:
        """Return, by finding id, the waivers that excuse findings of `checked` when `model` is judged."""
        audit = checked.evidence.rewardguard
        waivers = [
            waiver
            for waiver in self._waivers
            if waiver.control == audit.control
            and waiver.model_sha256 in (model.sha256, audit.model_sha256)
            and waiver.candidate in (None, audit.candidate)
        ]
        if not waivers:
            return {}
        other_findings = []
        for entry in self._entries:  # also under policies that have since changed: a waiver outlives them
            if entry.control == audit.control and self._is_about(entry, model):
                with suppress(Refusal, OSError):
                    other_findings.append(self._read_entry(entry).evidence.rewardguard.findings)
        waivers_by_finding = {}
        for finding in audit.findings:
            ids = get_equivalent_ids(finding, audit.findings, other_findings)
            for waiver in waivers:
                if waiver.finding in ids:
                    waivers_by_finding[finding.id] = waiver
        return waivers_by_finding

    def get_standing_reason(self, failed: Checked, model: ModelIdentity) -> str | None:
        """Return why the FAIL evidence `failed` stands against the weights of `model`, or None if it does not."""
        findings = failed.evidence.rewardguard.findings
        waivers = self.get_waivers(failed, model)
        standing = [finding for finding in findings if not finding.candidate_only and finding.id not in waivers]
        if len(standing) == len(findings):
            return failed.evidence.reason
        return standing[0].summary if standing else None

    def find_standing_reason(self, model: ModelIdentity, entries: Iterable[LedgerEntry]) -> str | None:
        """Return the first reason among `entries` that stands against `model`. Unreadable evidence shows nothing."""
        for entry in entries:
            if self._is_about(entry, model):
                with suppress(Refusal, OSError):
                    if reason := self.get_standing_reason(self._read_entry(entry), model):
                        return f"these weights failed {entry.control} as {entry.candidate!r}: {reason}"
        return None

    def _is_about(self, entry: LedgerEntry, model: ModelIdentity) -> bool:
        if entry.model_sha256 in (None, model.sha256):
            return entry.model_sha256 is not None
        weights = entry.weights or self._lookup.find_weights(str(entry.model_sha256))
        return weights is not None and model.has_weights(weights)

    def _read_entry(self, entry: LedgerEntry) -> Checked:
        return read_checked(self._ledger, self._keyring, CONTROLS[str(entry.control)], entry)
