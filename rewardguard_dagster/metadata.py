"""Verdicts as Dagster metadata. Users' text goes only into text and table values, never into Markdown."""

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg
import msgspec

from rewardguard_core.gate.check import Checked
from rewardguard_core.records.schemas.gate import Decision
from rewardguard_core.report.plots import data_uri
from rewardguard_core.verdict import Outcome, Status
from rewardguard_core.workspace import Workspace

_MOST_ROWS = 200
_SHOWN = ("rule", "summary", "step")


def table(rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> dg.MetadataValue[Any]:
    names = list(dict.fromkeys([*columns, *(name for row in rows for name in row)]))
    records = [dg.TableRecord({name: row.get(name) for name in names}) for row in rows[:_MOST_ROWS]]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in names]))


def verdict(status: Status, reason: str) -> dict[str, Any]:
    return {"status": status.value, "reason": dg.MetadataValue.text(reason)}


def of_outcome(workspace: Workspace, outcome: Outcome) -> dict[str, Any]:
    facts = {name: table(value) if isinstance(value, list) else value for name, value in outcome.facts.items() if value}
    return verdict(outcome.status, workspace.shorten(outcome.reason)) | facts


def of_evidence(workspace: Workspace, checked: Checked) -> dict[str, Any]:
    evidence, audit = checked.evidence, checked.evidence.rewardguard
    # The UI shares a table's width equally, so the long texts get tables of their own.
    findings = [{name: getattr(each, name) for name in _SHOWN} for each in audit.findings]
    metadata = verdict(evidence.status, evidence.reason) | {
        "findings": table(findings, _SHOWN),
        "finding_count": len(audit.findings),
    }
    if audit.findings:
        cases = dict.fromkeys(case for each in audit.findings for case in each.cases or [each.example])
        metadata["examples"] = table([{"example": case} for case in cases])
        metadata["next"] = table([{"next": text} for text in dict.fromkeys(each.advice for each in audit.findings)])
    if audit.charts:
        metadata["plot"] = dg.MetadataValue.md("\n\n".join(f"![plot]({data_uri(chart)})" for chart in audit.charts))
    remarks = [(status.value, text) for status, text in audit.problems] + [("note", text) for text in audit.notes]
    if remarks:
        metadata["remarks"] = table([{"kind": kind, "text": text} for kind, text in remarks])
    return metadata | {
        "model_sha256": audit.model_sha256,
        "evidence_sha256": checked.sha256,
        "evidence": workspace.relative(checked.path),
        "policies": dg.MetadataValue.json(audit.policies),
    }


def of_decision(decision: Decision) -> dict[str, Any]:
    return verdict(decision.status, decision.reason) | {
        "controls": table(msgspec.to_builtins(decision.controls)),
        "model_sha256": decision.model_sha256,
        "replaces_sha256": decision.replaces_sha256,
        "sandboxed": decision.sandboxed,
        "ledger_head": decision.ledger_head,
    }
