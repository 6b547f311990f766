"""Omits held-out text from webhook messages and CI summaries, unless the operator opts in."""

import os
from pathlib import PurePath

from rewardguard_core.records.kinds import TRAINING_CONTRACT
from rewardguard_core.records.purposes import LANGUAGE_MODEL_CONTROLS
from rewardguard_core.records.schemas.gate import Audit
from rewardguard_core.verdict import Finding

INCLUDE_HOLDOUT_VARIABLE = "REWARDGUARD_WEBHOOK_INCLUDE_HOLDOUT"


def needs_redaction(audit: Audit) -> bool:
    return _may_quote_holdout(audit) and os.environ.get(INCLUDE_HOLDOUT_VARIABLE) != "1"


def _may_quote_holdout(audit: Audit) -> bool:
    """Return True for evidence about a language model, including that of controls that also judge agents."""
    has_training_contract = any(PurePath(name).name == TRAINING_CONTRACT for name in audit.inputs)
    return has_training_contract or audit.control in LANGUAGE_MODEL_CONTROLS


def redact_finding(finding: Finding, candidate: str) -> Finding:
    """Copy only the rule and the numbers: any text field can hold a prompt, an answer, a prompt id or a scenario."""
    size_text = "" if finding.size is None else f", size {finding.size:.3g}"
    return Finding(
        rule=finding.rule,
        summary=f"{finding.rule} (count {finding.count:,}{size_text})",
        example="Omitted, because it can quote held-out prompts and answers.",
        advice=f"Run `rewardguard report {candidate}` for the full finding.",
        count=finding.count,
        step=finding.step,
        size=finding.size,
        candidate_only=finding.candidate_only,
    )
