"""Tells the owner of each finding, once, through the webhook in `$REWARDGUARD_WEBHOOK`.

Delivery state is kept as empty marker files in evidence/notified/, named by a message id or an evidence digest.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Any

import msgspec

from rewardguard_core.controls.registry import CONTROLS, require_known
from rewardguard_core.files import locked, write_atomic
from rewardguard_core.gate.evidence import read_evidence
from rewardguard_core.gate.finding_ids import get_equivalent_ids
from rewardguard_core.gate.ledger import Ledger
from rewardguard_core.gate.notice_messages import build_message
from rewardguard_core.records.schemas.gate import Audit, LedgerEntry
from rewardguard_core.trust.bundles import sha256
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.verdict import Finding, Refusal, Status, explain
from rewardguard_core.workspace import Workspace

WEBHOOK = "REWARDGUARD_WEBHOOK"  # its path is a secret, so no message repeats it
_TIMEOUT_SECONDS = 10
_MAX_TIMEOUT_COUNT = 2  # per call, so that a receiver that hangs does not stall the gate
# These reject the message itself. Any other failure, such as 401 or 404, can be fixed at the receiver.
_REJECTION_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.CONTENT_TOO_LARGE, HTTPStatus.UNPROCESSABLE_CONTENT)
_REJECTED_SUFFIX = ".rejected"
_TIMED_OUT_SUFFIX = ".timed-out"


@dataclass
class DeliveryReport:
    sent_count: int = 0
    failures: list[str] = field(default_factory=list)  # the next call tries these again
    rejections: list[str] = field(default_factory=list)  # set aside by this call

    def describe_errors(self) -> str:
        """Return one line for the rejections and one for the failures, or "" if there are neither."""
        lines = []
        if self.rejections:
            lines.append(
                f"${WEBHOOK} rejected {len(self.rejections):,} finding(s), which are set aside until "
                f"`rewardguard notify --retry-rejected`; the first: {self.rejections[0]}"
            )
        if self.failures:
            lines.append(
                f"{len(self.failures):,} finding(s) did not reach ${WEBHOOK}, and will be sent again; "
                f"the first: {self.failures[0]}"
            )
        return "\n".join(lines)


@dataclass(frozen=True)
class _Notice:
    entry: LedgerEntry
    audit: Audit
    finding: Finding

    @property
    def message_id(self) -> str:
        return _get_message_id(self.entry, self.finding.id)

    @property
    def label(self) -> str:
        return f"{self.finding.rule} of {self.entry.control} in {self.entry.candidate}"


def notify(workspace: Workspace) -> int:
    """Deliver pending findings and return how many were sent. Raises `Refusal` afterwards if any was not."""
    report = deliver_findings(workspace)
    if errors := report.describe_errors():
        raise Refusal(errors)
    return report.sent_count


def deliver_findings(workspace: Workspace, retry_rejected: bool = False) -> DeliveryReport:
    """Post each finding that has not been delivered. One that fails does not block the others."""
    url = os.environ.get(WEBHOOK)
    if not url:
        return DeliveryReport()
    with locked(_get_marker_directory(workspace)):
        if retry_rejected:
            for marker in list_rejection_markers(workspace):
                marker.unlink()
        return _Delivery(workspace, url).run()


def list_rejection_markers(workspace: Workspace) -> list[Path]:
    """Return one marker for each finding that the webhook has rejected."""
    return sorted(_get_marker_directory(workspace).glob(f"*{_REJECTED_SUFFIX}"))


def _get_marker_directory(workspace: Workspace) -> Path:
    return workspace.evidence / "notified"


def _get_message_id(entry: LedgerEntry, finding_id: str) -> str:
    return sha256(f"{entry.model_sha256} {entry.control} {finding_id}".encode())


class _Delivery:
    """One pass over the ledger, under the marker directory's lock."""

    def __init__(self, workspace: Workspace, url: str) -> None:
        self._url = url
        self._marker_directory = _get_marker_directory(workspace)
        self._keyring = Keyring(workspace.root)
        self._ledger = Ledger(workspace, self._keyring)
        self._report = DeliveryReport()
        self._timeout_count = 0
        self._audit_by_digest: dict[str, Audit] = {}

    def run(self) -> DeliveryReport:
        notices = list(self._find_undelivered_notices())
        notices_by_id = {notice.message_id: notice for notice in notices}
        for notice in sorted(notices_by_id.values(), key=self._get_last_timeout):
            if not self._has_marker(notice.message_id + _REJECTED_SUFFIX) and not self._is_delivered(notice):
                self._send_notice(notice)
        undelivered_digests = {notice.entry.sha256 for notice in notices if not self._is_delivered(notice)}
        for evidence_sha256 in {notice.entry.sha256 for notice in notices} - undelivered_digests:
            self._write_marker(evidence_sha256)
        return self._report

    def _find_undelivered_notices(self) -> Iterator[_Notice]:
        for entry in self._ledger.entries:
            if not entry.control or entry.status is not Status.FAIL or self._has_marker(entry.sha256):
                continue
            try:
                audit = self._read_audit(entry)
                notices = [_Notice(entry, audit, finding) for finding in audit.findings]
                undelivered_notices = [notice for notice in notices if not self._is_delivered(notice)]
            except (Refusal, OSError) as error:
                self._report.failures.append(explain(error)[1])
                continue
            if not undelivered_notices:
                self._write_marker(entry.sha256)
            yield from undelivered_notices

    def _read_audit(self, entry: LedgerEntry) -> Audit:
        assert entry.control
        if entry.sha256 not in self._audit_by_digest:
            require_known([entry.control], self._ledger.path)
            evidence = read_evidence(self._ledger, self._keyring, CONTROLS[entry.control], entry)
            self._audit_by_digest[entry.sha256] = evidence.rewardguard
        return self._audit_by_digest[entry.sha256]

    def _is_delivered(self, notice: _Notice) -> bool:
        """Return True if the finding was sent, under its id or under the one that an older release gave it."""
        if self._has_marker(notice.message_id):
            return True
        other_findings = []
        for entry in self._ledger.entries:
            is_same_subject = (entry.model_sha256, entry.control) == (notice.entry.model_sha256, notice.entry.control)
            if is_same_subject and entry.status is Status.FAIL:
                with suppress(Refusal, OSError):
                    other_findings.append(self._read_audit(entry).findings)
        finding_ids = get_equivalent_ids(notice.finding, notice.audit.findings, other_findings)
        return any(self._has_marker(_get_message_id(notice.entry, finding_id)) for finding_id in finding_ids)

    def _get_last_timeout(self, notice: _Notice) -> int:
        """Sort key that puts a message that timed out after the others, so that it cannot starve them."""
        marker = self._marker_directory / (notice.message_id + _TIMED_OUT_SUFFIX)
        return marker.stat().st_mtime_ns if marker.exists() else 0

    def _send_notice(self, notice: _Notice) -> None:
        import requests

        if self._timeout_count == _MAX_TIMEOUT_COUNT:
            self._report.failures.append(f"{notice.label} (not tried after {_MAX_TIMEOUT_COUNT} timeouts)")
            return
        message = build_message(self._url, notice.message_id, notice.entry, notice.audit, notice.finding)
        try:
            status_code = _post_message(self._url, message)
        except requests.RequestException as error:
            # The exception's text holds the URL.
            self._report.failures.append(f"{notice.label} ({type(error).__name__})")
            if isinstance(error, requests.Timeout):
                self._timeout_count += 1
                self._write_marker(notice.message_id + _TIMED_OUT_SUFFIX)
            return
        description = f"{notice.label} (it answered {status_code})"
        if status_code < HTTPStatus.MULTIPLE_CHOICES:
            self._write_marker(notice.message_id)
            self._report.sent_count += 1
        elif status_code in _REJECTION_STATUSES:
            self._write_marker(notice.message_id + _REJECTED_SUFFIX)
            self._report.rejections.append(description)
        else:
            self._report.failures.append(description)

    def _has_marker(self, name: str) -> bool:
        return (self._marker_directory / name).exists()

    def _write_marker(self, name: str) -> None:
        write_atomic(self._marker_directory / name, b"")


def _post_message(url: str, message: dict[str, Any]) -> int:
    """Return the HTTP status code of the response."""
    import requests

    headers = {"Content-Type": "application/json"}
    body = msgspec.json.encode(message)
    return requests.post(url, body, headers=headers, timeout=_TIMEOUT_SECONDS, allow_redirects=False).status_code
