"""Builds the webhook message for a finding. Held-out text is omitted unless the operator opts in."""

import os
from html import escape
from typing import Any
from urllib.parse import urlsplit

from rewardguard_core.gate.redaction import needs_redaction, redact_finding
from rewardguard_core.records.schemas.gate import Audit, LedgerEntry
from rewardguard_core.verdict import Finding

FORMAT_VARIABLE = "REWARDGUARD_WEBHOOK_FORMAT"
_MAX_SLACK_CHARACTERS = 3000


def build_message(url: str, message_id: str, entry: LedgerEntry, audit: Audit, finding: Finding) -> dict[str, Any]:
    """Return the JSON body that reports `finding`, one of `audit.findings`, to `url`."""
    finding_id = finding.id
    if needs_redaction(audit):
        finding = redact_finding(finding, entry.candidate)
    if urlsplit(url).hostname == "hooks.slack.com" or os.environ.get(FORMAT_VARIABLE) == "slack":
        text = f"{entry.candidate} fails {entry.control}: {finding.summary}\n{finding.example}\n{finding.advice}"
        return {"text": escape(text[:_MAX_SLACK_CHARACTERS], quote=False), "mrkdwn": False, "unfurl_links": False}
    return {
        "id": message_id,
        "candidate": entry.candidate,
        "model_sha256": entry.model_sha256,
        "control": entry.control,
        "evidence_sha256": entry.sha256,
        "finding": finding.to_json_object() | {"id": finding_id},
    }
